"""A grid as a two-dimensional table. Its last axis gives the columns, and all its other axes give the rows."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from torchface.config.paths import without_folders
from torchface.config.specs import summary
from torchface.errors import some
from torchface.text import html_table, printable, table_lines

if TYPE_CHECKING:  # a Grid shows itself as this table
    from torchface.experiment.result import Grid


@dataclass
class GridTable:
    row_axes: list[str]
    rows: list[str]
    column_axis: str
    columns: list[str]
    # The columns' values, if they are numbers.
    positions: list[float] | None
    rates: np.ndarray  # in per cent
    spreads: np.ndarray  # their standard deviations over the splits
    mean_row: tuple[np.ndarray, np.ndarray]  # the average of the rows, and its standard deviation over the splits
    marked: tuple[int, int] | None
    conventions: list[str]

    @classmethod
    def of(cls, grid: "Grid") -> "GridTable":
        *row_axes, column_axis = grid.axes
        axes = without_folders("", grid.axes)
        values = axes[column_axis]
        rows = [printable(", ".join(map(summary, cell))) for cell in product(*(axes[axis] for axis in row_axes))]
        marked = (
            divmod(int(np.ravel_multi_index(grid.marked, grid.accuracy.shape)), len(values)) if grid.marked else None
        )
        return cls(
            row_axes,
            rows,
            column_axis,
            [printable(summary(value)) for value in values],
            values if all(type(value) in (int, float) for value in values) else None,
            100 * grid.accuracy.reshape(len(rows), len(values)),
            100 * grid.spread.reshape(len(rows), len(values)),
            _mean_row(grid.split_accuracies, len(values)),
            marked,
            grid.conventions,
        )

    @cached_property
    def highest(self) -> np.ndarray:
        """A mask of the cells with the highest rate."""
        return np.isclose(self.rates, np.nan_to_num(self.rates).max(), rtol=0, atol=1e-9)

    @property
    def whole_positions(self) -> list[float] | None:
        """The columns' values, if they are whole numbers."""
        return self.positions if all(isinstance(value, int) for value in self.positions or ()) else None

    @cached_property
    def has_spread(self) -> bool:
        return bool(np.isfinite(self.spreads).any())

    def caption(self, mark: str) -> str:
        """The table's caption. `mark` says how the saved model's cell is shown."""
        sentences = ["Each cell is the recognition rate on the test set, in per cent."]
        if cells := np.argwhere(self.highest).tolist():
            sentences.append(f"The highest is {self.cell_text(*cells[0])}, at {some(map(self._settings, cells), 1)}.")
        saved = "The saved model's settings are not on the grid"
        if self.marked:
            saved = f"The saved model ({mark}) has {self.cell_text(*self.marked)}, at {self._settings(self.marked)}"
        return " ".join([*sentences, f"{saved}; test rates play no part in choosing it.", *self.conventions])

    def _settings(self, cell: Sequence[int]) -> str:
        row = f"{self.row_title(cell[0])} with " if self.row_axes else ""
        return f"{row}{self.column_axis} = {self.columns[cell[1]]}"

    @property
    def corner(self) -> str:
        return " \\ ".join(filter(None, (self.row_axis, self.column_axis)))

    @property
    def row_axis(self) -> str:
        return ", ".join(self.row_axes)

    def row_title(self, row: int) -> str:
        return f"{self.row_axis} = {self.rows[row]}" if self.row_axes else "accuracy"

    def cell_text(self, row: int, column: int) -> str:
        rate = self.rates[row, column]
        return "–" if np.isnan(rate) else f"{rate:.1f}"

    def spread_text(self, row: int, column: int) -> str:
        spread = self.spreads[row, column]
        return "" if np.isnan(spread) else f"±{spread:.1f}"

    def full_text(self, row: int, column: int) -> str:
        return f"{self.cell_text(row, column)} {self.spread_text(row, column)}".strip()

    def distinct_rows(self) -> dict[str, int]:
        """Each row's number by its title. Equal rows, whose curves would hide each other, are given once."""
        alike = defaultdict(list)
        for row, rates in enumerate(self.rates):
            alike[rates.tobytes()].append(row)
        return {
            " and ".join([self.row_title(first), *(self.rows[row] for row in others)]): first
            for first, *others in alike.values()
        }

    def html(self) -> str:
        """For a notebook, with a star for the saved model."""

        def cell(row: int, column: int) -> str:
            return self.full_text(row, column) + " *" * ((row, column) == self.marked)

        rows = ([label, *(cell(row, at) for at in range(len(self.columns)))] for row, label in enumerate(self.rows))
        return html_table([self.corner, *self.columns], rows, self.caption("*"))

    def lines(self) -> list[str]:
        """As plain text, with a star for the saved model."""

        def block(text: Callable[[int, int], str]) -> list[str]:
            rows = (
                [
                    label,
                    *(text(row, at) + ("*" if (row, at) == self.marked else " ") for at in range(len(self.columns))),
                ]
                for row, label in enumerate(self.rows)
            )
            return table_lines([self.corner, *(f"{column} " for column in self.columns)], rows)

        spreads = ["", "Standard deviations over the splits:", *block(self.spread_text)] if self.has_spread else []
        return [*block(self.cell_text), self.caption("*"), *spreads]


def _mean_row(split_accuracies: list[np.ndarray], columns: int) -> tuple[np.ndarray, np.ndarray]:
    means, spreads = np.full((2, columns), np.nan)
    for column in range(columns):
        cells = split_accuracies[column::columns]
        means[column] = np.mean([rates.mean() for rates in cells])
        if len(set(map(len, cells))) == 1 and len(cells[0]) > 1:  # rows with other splits cannot be paired
            spreads[column] = np.mean(cells, axis=0).std(ddof=1)
    return 100 * means, 100 * spreads
