"""MATLAB files, v5 and v7.3: reading their variables, and finding a face set among them."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from torchface.data.images.decoding import DamagedImageError, to_8_bits
from torchface.data.sets.samples import Sample, Source, positions
from torchface.data.sets.settings import DataSettings
from torchface.errors import UserError, some, suggest

_LABEL_NAMES = ("gnd", "label", "labels", "y", "target", "targets", "id", "ids", "class", "classes", "names")


def read_variables(path: Path) -> dict[str, np.ndarray]:
    """The numeric and text arrays in a file, shaped as MATLAB shows them."""
    from scipy.io import loadmat

    try:
        try:
            variables = {name: _plain(value) for name, value in loadmat(path, appendmat=False).items()}
        except NotImplementedError:  # SciPy's answer to v7.3, which is HDF5
            variables = _read_hdf5(path)
    except MemoryError:
        raise
    except Exception as error:  # the readers raise all kinds
        raise UserError(f"{path} is not a readable MATLAB file ({error}). Save it again.") from None
    return {
        name: array
        for name, array in variables.items()
        if array.dtype.kind in "buifU" and array.size and name[0] != "_"
    }


def _plain(value: Any) -> np.ndarray:
    array = np.asarray(value)
    if array.dtype == object and all(np.size(cell) == 1 for cell in array.flat):  # a cell array of names
        return np.array([np.ravel(cell)[0] for cell in array.flat])
    return array


def _read_hdf5(path: Path) -> dict[str, np.ndarray]:
    import h5py

    def read(node: Any) -> np.ndarray:
        array = np.asarray(node).T
        if node.attrs.get("MATLAB_class") == b"char":
            return np.array([row.astype("<u2").tobytes().decode("utf-16-le") for row in array])
        if h5py.check_ref_dtype(node.dtype):
            cells = [read(node.file[reference]) for reference in array.flat]
            return np.array([cell.item() for cell in cells] if all(cell.size == 1 for cell in cells) else [])
        return array

    with h5py.File(path, "r") as file:
        return {name: read(node) for name, node in file.items() if isinstance(node, h5py.Dataset)}


def is_vector(array: np.ndarray) -> bool:
    return array.size == max(array.shape, default=1)


def choose_variable(
    path: Path, variables: dict[str, np.ndarray], named: str | None, setting: str, fits: Callable[[np.ndarray], bool]
) -> str:
    """The variable that `setting` names, or else the only one that fits."""
    if named is not None:
        if named not in variables:
            raise UserError(f"{setting}: {path.name} has no variable {named}. {suggest(named, variables)}")
        return named
    fitting = [name for name, array in variables.items() if fits(array)]
    usual = [name for name in fitting if name.lower() in _LABEL_NAMES]
    if len(fitting) == 1 or (len(usual) == 1 and is_vector(variables[usual[0]])):
        return (usual or fitting)[0]
    held = some((f"{name} ({'x'.join(map(str, array.shape))})" for name, array in variables.items()), 10)
    raise UserError(
        f"It is not clear which variable of {path.name} to read: it has {held or 'no arrays'}. Set {setting}."
    )


def open_mat(path: Path, settings: DataSettings) -> Source:
    variables = read_variables(path)
    largest = max((array.size for array in variables.values()), default=0)

    def holds_images(array: np.ndarray) -> bool:
        return array.dtype.kind != "U" and not is_vector(array) and array.size * 20 > largest

    images = variables[choose_variable(path, variables, settings.images_variable, "data.images_variable", holds_images)]
    ends = (images.shape[0], images.shape[-1])

    def holds_labels(array: np.ndarray) -> bool:
        return is_vector(array) and array.size in ends

    name = choose_variable(path, variables, settings.labels_variable, "data.labels_variable", holds_labels)
    if not holds_labels(variables[name]) or images.dtype.kind == "U" or not 2 <= images.ndim <= 4:
        raise UserError(f"{path.name}: {name} does not hold one label for each image of an array of {images.shape}.")
    labels = _label_texts(path, variables[name].ravel())
    stack = _as_pixels(path, _as_stack(path, images, len(labels), settings))
    people = settings.classes == "people"
    samples = [
        Sample(f"{path.name}#{row + 1}", label, label if people else None, number, row)
        for row, (label, number) in enumerate(zip(labels, positions(labels), strict=True))
    ]
    return Source(samples, _Reader(stack))


class _Reader:
    def __init__(self, stack: np.ndarray) -> None:
        self.stack = stack

    def __call__(self, sample: Sample) -> np.ndarray:
        return self.stack[sample.row]


def _label_texts(path: Path, labels: np.ndarray) -> list[str]:
    if labels.dtype.kind == "U":
        return [label.rstrip() for label in labels.tolist()]
    if not np.isfinite(labels).all():
        raise UserError(f"{path.name}: the label of image {np.isfinite(labels).argmin() + 1} is NaN or infinite.")
    return [str(int(label) if label == int(label) else label) for label in labels.tolist()]


def _as_stack(path: Path, images: np.ndarray, count: int, settings: DataSettings) -> np.ndarray:
    """(N, H, W) or (N, H, W, C), from images along the first or the last axis, as matrices or as rows."""
    axes = [axis for axis, size in (("first", images.shape[0]), ("last", images.shape[-1])) if size == count]
    axes = [axis for axis in axes if settings.axis in (None, axis)]
    if len(axes) != 1:
        raise UserError(
            f"{path.name} has {count} labels and images of {images.shape}. Set data.axis to the one that counts "
            "the images: first or last."
        )
    stack = images if axes == ["first"] else np.moveaxis(images, -1, 0)
    if stack.ndim > 2:
        return stack
    side = math.isqrt(stack.shape[1])
    height, width = settings.shape or (side, side)
    if height * width != stack.shape[1]:
        raise UserError(
            f"{path.name} has images of {stack.shape[1]:,} pixels each. Set data.shape to their [height, width]."
        )
    by_rows = settings.order == "rows"
    return stack.reshape(-1, height, width) if by_rows else stack.reshape(-1, width, height).transpose(0, 2, 1)


def _as_pixels(path: Path, stack: np.ndarray) -> np.ndarray:
    if stack.dtype.kind == "f":
        finite = np.isfinite(stack).all(axis=tuple(range(1, stack.ndim)))
        if not finite.all():
            raise UserError(f"{path.name}: image {finite.argmin() + 1} holds NaN or infinity. Repair or remove it.")
        if 0 < (brightest := stack.max()) < 0.5:  # rows of unit length would keep only a few grey levels
            stack = stack / brightest
    try:
        return np.ascontiguousarray(to_8_bits(stack))
    except DamagedImageError as error:
        raise UserError(f"{path.name} does not hold pixels: {error}.") from None
