"""Tables of numbers: CSV, .npy and .mat."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from torchface.data.sets.mat import choose_variable, is_vector, read_variables
from torchface.errors import UserError


@dataclass
class Table:
    columns: list[str]
    values: np.ndarray  # (rows, columns), float64
    labels: dict[str, list[str]] = field(default_factory=dict)


def read_array_table(path: Path, variable: str | None) -> Table:
    labels = {}
    if path.suffix.lower() == ".npy":
        try:
            array = np.asarray(np.load(path, allow_pickle=False))
        except (ValueError, EOFError):
            raise UserError(f"{path} is not a .npy file of numbers. Save it with numpy.save.") from None
    else:
        variables = read_variables(path)
        array = variables[
            choose_variable(
                path, variables, variable, "--variable", lambda array: array.ndim == 2 and not is_vector(array)
            )
        ]
        beside = {name: other for name, other in variables.items() if is_vector(other) and other.size == len(array)}
        labels = {name: [str(value).rstrip() for value in other.ravel().tolist()] for name, other in beside.items()}
    if array.ndim != 2 or not array.size or array.dtype.kind not in "buif":
        raise UserError(f"{path} should hold rows and columns of numbers; it has {array.dtype} of shape {array.shape}.")
    for row, column in np.argwhere(~np.isfinite(array))[:1] + 1:
        raise UserError(f"{path}: row {row}, column {column} is missing or infinite. Fill it in, or remove the row.")
    return Table([f"column {number + 1}" for number in range(array.shape[1])], array.astype(np.float64), labels)
