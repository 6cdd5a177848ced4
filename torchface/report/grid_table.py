"""A grid of any number of axes, laid flat: its last axis across, and all the others down."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from torchface.config.schema import without_folders
from torchface.config.specs import summary
from torchface.experiment.result import Grid
from torchface.text import printable, table_lines


@dataclass
class GridTable:
    row_axes: list[str]
    rows: list[str]
    column_axis: str
    columns: list[str]
    # The columns' values, if they are numbers.
    positions: list[float] | None
    rates: np.ndarray  # in per cent
    marked: tuple[int, int] | None
    caption: str

    @classmethod
    def of(cls, grid: Grid) -> "GridTable":
        *row_axes, column_axis = grid.axes
        axes = without_folders("", grid.axes)
        values = axes[column_axis]
        rows = [printable(", ".join(map(summary, cell))) for cell in product(*(axes[axis] for axis in row_axes))]
        marked = (
            divmod(int(np.ravel_multi_index(grid.marked, grid.accuracy.shape)), len(values)) if grid.marked else None
        )
        saved = "The marked cell is the saved model" if marked else "The saved model's settings are not on the grid"
        return cls(
            row_axes,
            rows,
            column_axis,
            [printable(summary(value)) for value in values],
            values if all(type(value) in (int, float) for value in values) else None,
            100 * grid.accuracy.reshape(len(rows), len(values)),
            marked,
            " ".join(
                [
                    f"Per cent of test images named rightly. {saved}; test rates play no part in choosing it.",
                    *grid.conventions,
                ]
            ),
        )

    @property
    def row_axis(self) -> str:
        return ", ".join(self.row_axes)

    def row_title(self, row: int) -> str:
        return f"{self.row_axis} = {self.rows[row]}" if self.row_axes else "accuracy"

    def cell_text(self, row: int, column: int) -> str:
        rate = self.rates[row, column]
        return "–" if np.isnan(rate) else f"{rate:.1f}"

    def lines(self) -> list[str]:
        """As plain text, with a star for the mark."""

        def cell(row: int, column: int) -> str:
            return self.cell_text(row, column) + ("*" if (row, column) == self.marked else " ")

        corner = " \\ ".join(filter(None, (self.row_axis, self.column_axis)))
        rows = (
            [label, *(cell(row, column) for column in range(len(self.columns)))] for row, label in enumerate(self.rows)
        )
        return [*table_lines([corner, *(f"{column} " for column in self.columns)], rows), self.caption]
