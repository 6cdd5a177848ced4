"""Tables of numbers: what one holds, and reading one from an array file."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from torchface.data.variables import choose_variable, is_numeric, is_vector, read_variables
from torchface.errors import UserError


@dataclass
class Table:
    columns: list[str]
    values: np.ndarray  # (rows, columns), float64
    labels: dict[str, list[str]] = field(default_factory=dict)
    lines: tuple[int, int] | None = None  # the first and last lines of data, in a text file


def read_array_table(path: Path, variable: str | None) -> Table:
    """The file's matrix. Vectors of the same length beside it are labels."""
    variables = read_variables(path)
    if len(variables) == 1:
        variable = variable or next(iter(variables))
    array = variables[
        choose_variable(path, variables, variable, "--variable", lambda array: array.ndim == 2 and not is_vector(array))
    ]
    if array.ndim != 2 or not is_numeric(array):
        raise UserError(f"{path} should hold rows and columns of numbers; it has {array.dtype} of shape {array.shape}.")
    for row, column in np.argwhere(~np.isfinite(array))[:1] + 1:
        raise UserError(f"{path}: row {row}, column {column} is missing or infinite. Fill it in, or remove the row.")
    labels = {
        name: [str(value).rstrip() for value in other.ravel().tolist()]
        for name, other in variables.items()
        if other is not array and is_vector(other) and other.size == len(array)
    }
    return Table([f"column {number + 1}" for number in range(array.shape[1])], array.astype(np.float64), labels)
