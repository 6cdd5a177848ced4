"""The named arrays in a MATLAB file, v5 or v7.3, or in a NumPy file."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from torchface.errors import UserError, some, suggest

ARRAY_SUFFIXES = (".mat", ".npy", ".npz")
LABEL_NAMES = frozenset("gnd label labels y target targets id ids class classes name names person subject".split())


def is_matlab(path: Path) -> bool:
    return path.suffix.lower() not in (".npy", ".npz")


def read_variables(path: Path) -> dict[str, np.ndarray]:
    """The numeric and text arrays in a file, shaped as the program that wrote them shows them."""
    try:
        variables = _read_matlab(path) if is_matlab(path) else _read_numpy(path)
    except (MemoryError, FileNotFoundError):
        raise
    except Exception as error:  # the readers raise all kinds
        if is_matlab(path):
            raise UserError(f"{path} is not a readable MATLAB file ({error}). Save it again.") from None
        raise UserError(
            f"{path} is not a {path.suffix} file of numbers or text. Save it again with NumPy, "
            "after turning any array of objects into one of those with astype."
        ) from None
    return {name: array for name, array in variables.items() if array.dtype.kind in "buifSU" and array.size}


def _read_numpy(path: Path) -> dict[str, np.ndarray]:
    with path.open("rb") as file:
        loaded = np.load(file, allow_pickle=False)
        return {path.stem: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)


def _read_matlab(path: Path) -> dict[str, np.ndarray]:
    from scipy.io import loadmat

    try:
        return {name: _plain(value) for name, value in loadmat(path, appendmat=False).items() if name[0] != "_"}
    except NotImplementedError:  # SciPy's answer to v7.3, which is HDF5
        return _read_hdf5(path)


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
    usual = [name for name in fitting if name.lower() in LABEL_NAMES]
    if len(fitting) == 1 or (len(usual) == 1 and is_vector(variables[usual[0]])):
        return (usual or fitting)[0]
    held = some((f"{name} ({'x'.join(map(str, array.shape))})" for name, array in variables.items()), 10)
    raise UserError(
        f"It is not clear which variable of {path.name} to read: it has {held or 'no arrays'}. Set {setting}."
    )


def is_numeric(array: np.ndarray) -> bool:
    return array.dtype.kind in "buif"
