"""Figures of the recognition-rate grid."""

import re
import textwrap
from collections.abc import Iterator
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator
from mpl_toolkits.mplot3d.art3d import Poly3DCollection

from torchface.report.canvas import (
    BLUE,
    INK,
    MUTED,
    ORANGE,
    RenderedFigure,
    colours,
    frame,
    legend_room,
    legible,
    plot_frame,
    render,
    side_legend,
    width_of,
)
from torchface.report.grid_table import GridTable

SECTION = "Grid"
RATE = "Recognition rate (%)"
MAX_ANNOTATED, MAX_LABELS, MAX_CURVES = 600, 40, 16


def matrix_axes(
    values: np.ndarray,
    rows: list[str],
    columns: list[str],
    cell: tuple[float, float],
    labels: tuple[str, str],
    colour_map: str,
    footer: str = "",
) -> Axes:
    """A labelled heat map. Plain text in place of ticks, which are slow to make by the dozen."""
    width, height = min(14, cell[0] * len(columns)), min(14, cell[1] * len(rows))
    longest = 0.075 * max(map(width_of, columns))
    upright = longest > width / min(len(columns), MAX_LABELS)
    left, below = 0.55 + 0.075 * max(map(width_of, rows)), 0.15 + (longest if upright else 0.17)
    right = max(0.25, 6 - left - width)
    lines = textwrap.wrap(footer, int((left + width + right) * 14.5))
    axes = frame(width, height, left=left, bottom=below + 0.35 + 0.17 * len(lines), right=right, top=0.1)
    axes.pcolormesh(
        np.ma.masked_invalid(values), cmap=colour_map, edgecolors="white", linewidth=0.6 * (values.size < 4000)
    )
    axes.set(xlim=(0, len(columns)), ylim=(len(rows), 0))
    axes.set_axis_off()
    size, step = min(9, 62 * cell[1]), (len(columns) / width, len(rows) / height)  # cells to the inch
    for row in range(0, len(rows), -(-len(rows) // (2 * MAX_LABELS))):
        axes.text(-0.06 * step[0], row + 0.5, rows[row], ha="right", va="center", fontsize=size)
    for column in range(0, len(columns), -(-len(columns) // (2 * MAX_LABELS))):
        axes.text(
            column + 0.5,
            len(rows) + 0.06 * step[1],
            columns[column],
            ha="center",
            va="top",
            fontsize=size,
            rotation=90 * upright,
        )
    axes.text(len(columns) / 2, len(rows) + below * step[1], labels[1], ha="center", va="top")
    axes.text((0.25 - left) * step[0], len(rows) / 2, labels[0], ha="center", va="center", rotation=90)
    axes.text(
        (0.15 - left) * step[0],
        len(rows) + (below + 0.28) * step[1],
        "\n".join(lines),
        va="top",
        fontsize=8,
        color=MUTED,
    )
    return axes


def _heat_map(table: GridTable) -> Axes:
    rows, columns = ([legible(text, 40) for text in texts] for texts in (table.rows, table.columns))
    cell = (
        max(0.48, min(1.6, 0.1 + 0.08 * max(map(width_of, columns))) * (len(columns) <= 8)),
        max(0.42, 1.3 / len(rows)),
    )
    axes = matrix_axes(
        table.rates,
        rows,
        columns,
        cell,
        (legible(table.row_axis, 60), legible(table.column_axis, 60)),
        "viridis",
        table.caption,
    )
    if table.rates.size <= MAX_ANNOTATED and len(columns) <= 28:
        middle = (np.nanmin(table.rates) + np.nanmax(table.rates)) / 2
        for (row, column), rate in np.ndenumerate(table.rates):
            ink = "white" if rate <= middle else "black"
            axes.text(
                column + 0.5,
                row + 0.5,
                table.cell_text(row, column).replace("100.0", "100"),
                ha="center",
                va="center",
                fontsize=11.5,
                color=ink,
            )
    if table.marked:
        axes.add_patch(
            Rectangle(
                (table.marked[1], table.marked[0]), 1, 1, fill=False, edgecolor=ORANGE, linewidth=3, clip_on=False
            )
        )
    return axes


def _two_lines(text: str, length: int) -> str:
    return "\n".join(legible(part, length) for part in re.split(r"(?=[=(])", text, maxsplit=1))


def _across(axes: Axes, table: GridTable) -> tuple[np.ndarray, np.ndarray]:
    """Where the columns go on the x axis, in rising order, and that order."""
    if table.positions is None:
        axes.set_xticks(
            range(len(table.columns)),
            [_two_lines(text, 60 // len(table.columns) + 3) for text in table.columns],
            fontsize=8.5,
        )
    elif all(isinstance(position, int) for position in table.positions):
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 5, 10]))
    places = np.array(table.positions or range(len(table.columns)), dtype=float)
    return np.sort(places), places.argsort()


def _curves(table: GridTable) -> Axes:
    labels = (
        [legible(table.row_title(row), 44) for row in range(len(table.rows))]
        if 1 < len(table.rows) <= MAX_CURVES
        else []
    )
    axes = plot_frame(legible(table.column_axis, 60), RATE, right=legend_room(labels) if labels else 0.25)
    x, order = _across(axes, table)
    shown = table.rates[:: -(-len(table.rows) // 100)]
    lines = [
        axes.plot(x, rates[order], "o-", color=colour, markersize=3.5)[0]
        for rates, colour in zip(shown, colours(len(shown)), strict=True)
    ]
    if labels:
        side_legend(axes, lines, labels)
    return axes


def _mean_curve(table: GridTable) -> Axes:
    axes = plot_frame(legible(table.column_axis, 60), RATE)
    x, order = _across(axes, table)
    axes.plot(x, table.rates.mean(0)[order], "o-", color=BLUE, markersize=4)
    return axes


def _waterfall(table: GridTable) -> Axes:
    axes: Any = frame(6, 4.2, left=0.1, bottom=0.2, right=0.4, top=-0.2, projection="3d")
    x, order = _across(axes, table)
    floor = max(0, 5 * (np.nanmin(table.rates) // 5) - 5)
    shown = range(0, len(table.rows), -(-len(table.rows) // MAX_CURVES))
    for row, colour in zip(shown, matplotlib.colormaps["viridis"](np.linspace(0, 0.85, len(shown))), strict=True):
        rates = np.nan_to_num(table.rates[row, order], nan=floor)
        outline = [
            (x[0], row, floor),
            *((place, row, rate) for place, rate in zip(x, rates, strict=True)),
            (x[-1], row, floor),
        ]
        axes.add_collection3d(
            Poly3DCollection([outline], facecolors=[(*colour[:3], 0.55)], edgecolors=[INK], linewidths=0.7)
        )
    axes.set_yticks(shown, [legible(table.rows[row], 12) for row in shown])
    axes.set(
        xlim=(x[0], x[-1]), ylim=(len(table.rows) - 0.5, -0.5), zlim=(floor, max(floor + 1, np.nanmax(table.rates)))
    )
    axes.set(xlabel=legible(table.column_axis, 40), ylabel=legible(table.row_axis, 40), zlabel=RATE)
    axes.view_init(24, -52)
    return axes


def grid_figures(table: GridTable) -> Iterator[RenderedFigure]:
    if np.isnan(table.rates).all():
        return
    yield render(_heat_map(table), SECTION, "grid_heat_map", "Recognition rate (%)", "")
    if len(table.columns) < 2:
        return
    column_axis, row_axis = legible(table.column_axis, 30), legible(table.row_axis, 30)
    yield render(
        _curves(table), SECTION, "grid_curves", f"Rate against {column_axis}", "One curve for each row of the grid."
    )
    if len(table.rows) > 1:
        yield render(
            _mean_curve(table), SECTION, "grid_mean", f"Mean over {row_axis}", "The average of the grid's rows."
        )
    if len(table.rows) > 1 and table.positions:
        yield render(
            _waterfall(table),
            SECTION,
            "grid_waterfall",
            "The grid as a waterfall",
            "One sheet for each row of the grid.",
        )
