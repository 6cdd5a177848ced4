"""Face sets kept as arrays, in MATLAB's or NumPy's files."""

import math
from functools import partial
from pathlib import Path

import numpy as np

from torchface.data.images.decoding import DamagedImageError, to_8_bits
from torchface.data.sets.samples import Sample, Side, Source, positions
from torchface.data.sets.settings import DataSettings, typed_path
from torchface.data.sets.sides import SIDES, side_named, split_note
from torchface.data.variables import choose_variable, is_matlab, is_numeric, is_vector, read_variables
from torchface.errors import UserError, some
from torchface.filenames import clean_name

Variables = dict[str, np.ndarray]

MAX_CHANNELS = 4


def open_arrays(path: Path, settings: DataSettings) -> Source:
    """One array of images and its labels, or one such pair for each side of a split."""
    stacks, labels, sides = [], list[str](), list[Side | None]()
    for side, variables in _by_side(read_variables(path), settings).items():
        stack, side_labels = _labelled_stack(path, variables, settings)
        stacks.append(stack)
        labels += side_labels
        sides += [side] * len(stack)
    if len(shapes := dict.fromkeys(stack.shape[1:] for stack in stacks)) > 1:
        raise UserError(f"The sides of {path.name} differ in size: {some(shapes)}. Resize them to one.")
    people = settings.classes == "people"
    samples = [
        Sample(f"{path.name}#{row + 1}", label, label if people else None, number, row, side)
        for row, (label, number, side) in enumerate(zip(labels, positions(labels), sides, strict=True))
    ]
    pixels = _as_pixels(path, stacks[0] if len(stacks) == 1 else np.concatenate(stacks))
    return Source(samples, partial(_image_of, pixels), notes=split_note(samples))


def _image_of(stack: np.ndarray, sample: Sample) -> np.ndarray:
    return stack[sample.row]


def _by_side(variables: Variables, settings: DataSettings) -> dict[Side | None, Variables]:
    """Groups the variables by the side of a split, if their names are like x_train, y_train, x_test and y_test."""
    parts = {side: {name: array for name, array in variables.items() if side_named(name) == side} for side in SIDES}
    sides: dict[Side | None, Variables] = {
        side: part for side, part in parts.items() if sorted(map(is_vector, part.values())) == [False, True]
    }
    is_split = "train" in sides and len(sides) > 1 and not (settings.images_variable or settings.labels_variable)
    return sides if is_split else {None: variables}


def _labelled_stack(path: Path, variables: Variables, settings: DataSettings) -> tuple[np.ndarray, list[str]]:
    largest = max((array.size for array in variables.values()), default=0)

    def holds_images(array: np.ndarray) -> bool:
        return is_numeric(array) and not is_vector(array) and array.size * 20 > largest

    images = variables[choose_variable(path, variables, settings.images_variable, "data.images_variable", holds_images)]
    if not is_numeric(images) or not 2 <= images.ndim <= 4:
        raise UserError(f"{path.name} does not hold images: its array is {images.dtype} of {images.shape}.")

    def holds_labels(array: np.ndarray) -> bool:
        return is_vector(array) and array.size in (images.shape[0], images.shape[-1])

    labels_path = typed_path(settings.labels_file) if settings.labels_file else path
    if settings.labels_file:
        variables = read_variables(labels_path)
    elif settings.images_each or not (settings.labels_variable or any(map(holds_labels, variables.values()))):
        return _in_runs(path, images, settings)
    name = choose_variable(labels_path, variables, settings.labels_variable, "data.labels_variable", holds_labels)
    if not holds_labels(variables[name]):
        raise UserError(f"{path.name}: {name} does not hold one label for each image of an array of {images.shape}.")
    labels = _label_texts(labels_path, variables[name].ravel())
    stacks = [stack for stack in _stacks(images, settings) if len(stack) == len(labels)]
    return _as_images(path, _only(path, images, stacks), settings), labels


def _in_runs(path: Path, images: np.ndarray, settings: DataSettings) -> tuple[np.ndarray, list[str]]:
    """Labels images that have no labels, by taking each `images_each` of them in a row for one person's."""
    stacks = _stacks(images, settings)
    if len(stacks) > 1 and images.ndim > 2 and not is_matlab(path):
        # In NumPy's files, the first axis usually counts the images.
        stacks = stacks[:1]
    stacks = [stack for stack in stacks if _looks_like_images(stack, settings)] or stacks
    each = settings.images_each
    stacks = [stack for stack in stacks if each and not len(stack) % each] or stacks
    if not each or all(len(stack) % each for stack in stacks):
        stack = min(stacks, key=len)
        problem = f"which is no multiple of {each}" if each else "and no label for each"
        raise UserError(
            f"{path.name} has {len(stack):,} images, {problem}. If they are in order of person, say how many each has; "
            f"it looks like --set data.images_each={_likeliest_run(stack)}\n"
            "If the labels are in a file of their own, set data.labels_file."
        )
    # 4096 x 400 holds 400 faces of 64x64, not 4,096 of 20x20.
    stack = min(stacks, key=len) if images.ndim == 2 else _only(path, images, stacks)
    return _as_images(path, stack, settings), [str(row // each + 1) for row in range(len(stack))]


def _stacks(images: np.ndarray, settings: DataSettings) -> list[np.ndarray]:
    """The array with each axis that may count its images put first."""
    both = {"first": images, "last": np.moveaxis(images, -1, 0)}
    return [stack for axis, stack in both.items() if settings.axis in (None, axis)]


def _only(path: Path, images: np.ndarray, stacks: list[np.ndarray]) -> np.ndarray:
    if len(stacks) != 1:
        raise UserError(
            f"{path.name} has images of {images.shape}. Set data.axis to the one that counts the images: first or last."
        )
    return stacks[0]


def _looks_like_images(stack: np.ndarray, settings: DataSettings) -> bool:
    if stack.ndim == 2:
        return math.prod(_row_shape(stack, settings)) == stack.shape[1]
    *channels, short, long = sorted(stack.shape[1:])
    return long < 2 * short and max(channels, default=1) <= MAX_CHANNELS


def _likeliest_run(stack: np.ndarray) -> int:
    """How many images in a row seem to be one person's.

    It is the length at which images differ most from those of the next run, compared with those of their own run.
    """
    rows = stack.reshape(len(stack), -1)
    rows = rows[:, :: rows.shape[1] // 500 + 1].astype(np.float32)

    def contrast(length: int) -> float:
        runs = rows.reshape(-1, length, rows.shape[1])
        return float(np.square(np.diff(runs.mean(1), axis=0)).mean() - 2 * runs.var(1, ddof=1).mean() / length)

    return max((length for length in range(2, len(stack)) if not len(stack) % length), key=contrast, default=1)


def _row_shape(rows: np.ndarray, settings: DataSettings) -> tuple[int, int]:
    return settings.shape or (math.isqrt(rows.shape[1]), math.isqrt(rows.shape[1]))


def _as_images(path: Path, stack: np.ndarray, settings: DataSettings) -> np.ndarray:
    """Reshapes rows of pixels into images. An array that already holds images stays as it is."""
    if stack.ndim == 4 and min(stack.shape[1], stack.shape[3]) > MAX_CHANNELS:
        raise UserError(f"{path.name} has images of {stack.shape[1:]}. Reshape them to height x width, or x 3 as well.")
    if stack.ndim > 2:
        return stack
    height, width = _row_shape(stack, settings)
    if height * width != stack.shape[1]:
        raise UserError(
            f"{path.name} has images of {stack.shape[1]:,} pixels each. Set data.shape to their [height, width]."
        )
    by_columns = settings.order == "columns" if settings.order else is_matlab(path)
    return stack.reshape(-1, width, height).transpose(0, 2, 1) if by_columns else stack.reshape(-1, height, width)


def _label_texts(path: Path, labels: np.ndarray) -> list[str]:
    if not is_numeric(labels):
        texts = np.strings.decode(labels, "utf-8", "backslashreplace") if labels.dtype.kind == "S" else labels
        return [clean_name(label).strip() for label in texts.tolist()]
    if not np.isfinite(labels).all():
        raise UserError(f"{path.name}: the label of image {np.isfinite(labels).argmin() + 1} is NaN or infinite.")
    return [str(int(label) if label == int(label) else label) for label in labels.tolist()]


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
