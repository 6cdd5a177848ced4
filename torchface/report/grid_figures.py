"""Figures of the recognition-rate grid."""

from collections.abc import Iterator, Mapping

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from mpl_toolkits.mplot3d.art3d import Poly3DCollection

from torchface.experiment.grid_table import GridTable
from torchface.report.canvas import INK, ORANGE, WIDTH, NamedFigure, named
from torchface.report.lettering import FONT_POINTS, inches, legible, told_apart
from torchface.report.plots import (
    ERROR_BARS,
    Curve,
    calls_for_logarithms,
    draw_curves,
    frame,
    frame_3d,
    plot_frame,
    scale_x_for,
    use_whole_ticks,
)

SECTION = "Grid"
RATE = "Recognition rate (%)"
MAX_ANNOTATED, MAX_LABELS, MAX_CURVES = 600, 40, 28
MAX_SHEETS = 16


def matrix_axes(
    values: np.ndarray,
    rows: list[str],
    columns: list[str],
    cell: tuple[float, float],
    labels: tuple[str, str],
    colour_map: str,
) -> Axes:
    """Draws a heat map. Its labels are plain text, because Matplotlib is slow to make dozens of ticks."""
    width, height = min(14, cell[0] * len(columns)), min(14, cell[1] * len(rows))
    longest = max(map(inches, columns))
    upright = longest + 0.04 > width / min(len(columns), MAX_LABELS)
    left, below = 0.55 + max(map(inches, rows)), 0.15 + (longest if upright else 0.17)
    axes = frame(width, height, left=left, bottom=below + 0.35, right=max(0.25, WIDTH - left - width), top=0.1)
    axes.pcolormesh(
        np.ma.masked_invalid(values), cmap=colour_map, edgecolors="white", linewidth=0.6 * (values.size < 4000)
    )
    axes.set(xlim=(0, len(columns)), ylim=(len(rows), 0))
    axes.set_axis_off()
    size, step = min(FONT_POINTS, 64 * cell[1]), (len(columns) / width, len(rows) / height)  # cells to the inch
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
    return axes


def _heat_map(table: GridTable) -> Axes:
    rows, columns = (told_apart(texts, 40) for texts in (table.rows, table.columns))
    cell = (
        max(0.48, min(1.6, 0.1 + max(map(inches, columns))) * (len(columns) <= 8)),
        max(0.42, 1.3 / len(rows)),
    )
    axes = matrix_axes(
        table.rates,
        rows,
        columns,
        cell,
        (legible(table.row_axis, 60), legible(table.column_axis, 60)),
        "viridis",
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
                fontsize=FONT_POINTS,
                color=ink,
                fontweight="bold" if table.highest[row, column] else "normal",
            )
    if table.marked:
        axes.add_patch(
            Rectangle(
                (table.marked[1], table.marked[0]), 1, 1, fill=False, edgecolor=ORANGE, linewidth=3, clip_on=False
            )
        )
    return axes


def _places(table: GridTable) -> tuple[np.ndarray, np.ndarray]:
    """The columns' positions on the x axis, sorted, and the order of the columns that sorts them."""
    places = np.array(table.positions or range(len(table.columns)))
    return np.sort(places), places.argsort()


def _curves(table: GridTable, rows: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> Axes:
    """Draws a curve for each of the `rows`, which gives rates and their standard deviations under a title.

    If there are more than MAX_CURVES, an even sample of them is drawn.
    """
    titles = list(rows)[:: -(-len(rows) // MAX_CURVES)]
    labels = told_apart(titles, 200) if len(table.rows) > 1 and any(rows) else []
    ticks = [] if table.positions else told_apart(table.columns, 18)
    upright = max(map(inches, ticks), default=0) * len(ticks) > WIDTH - 1.3
    room = max(map(inches, ticks)) if upright else 0
    axes = plot_frame(legible(table.column_axis, 50), RATE, labels, tick_room=room)
    x, order = _places(table)
    draw_curves(axes, [Curve(x, rows[title][0][order], rows[title][1][order]) for title in titles], labels)
    if ticks:
        step = -(-len(ticks) // MAX_SHEETS)
        axes.set_xticks(range(0, len(ticks), step), ticks[::step], rotation=90 * upright)
    else:
        scale_x_for(axes, x)
    return axes


def _waterfall(table: GridTable) -> Axes:
    axes = frame_3d()
    x, order = _places(table)
    if calls_for_logarithms(x):  # Matplotlib's 3D axes are linear, so the columns are evenly spaced and labelled
        step = -(-len(x) // 5)
        axes.set_xticks(range(0, len(x), step), [f"{value:g}" for value in x[::step]])
        x = np.arange(len(x))
    elif table.whole_positions:
        use_whole_ticks(axes)
    floor = max(0, 5 * (np.nanmin(table.rates) // 5) - 5)
    shown = range(0, len(table.rows), -(-len(table.rows) // MAX_SHEETS))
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
    axes.set_yticks(shown, told_apart([table.rows[row] for row in shown], 12))
    axes.set(
        xlim=(x[0], x[-1]), ylim=(len(table.rows) - 0.5, -0.5), zlim=(floor, max(floor + 1, np.nanmax(table.rates)))
    )
    axes.set(xlabel=legible(table.column_axis, 40), ylabel=legible(table.row_axis, 40), zlabel=RATE)
    axes.view_init(24, -52)
    return axes


def grid_figures(table: GridTable) -> Iterator[NamedFigure]:
    if np.isnan(table.rates).all():
        return
    title = "Recognition rate (%). Bold: highest" + "; framed: saved" * bool(table.marked)
    yield named(_heat_map(table), SECTION, "grid_heat_map", title, table.caption("framed"))
    if len(table.columns) < 2:
        return
    column_axis, row_axis = legible(table.column_axis, 30), legible(table.row_axis, 30)
    rows = {title: (table.rates[row], table.spreads[row]) for title, row in table.distinct_rows().items()}
    caption = "There is a curve for each row of the grid. Rows with equal rates share one curve."
    caption += f" An even sample of the {len(rows):,} curves is shown." * (len(rows) > MAX_CURVES)
    bars = ERROR_BARS * table.has_spread
    yield named(_curves(table, rows), SECTION, "grid_curves", f"Rate against {column_axis}", caption + bars)
    if len(table.rows) < 2:
        return
    mean = _curves(table, {"": table.mean_row})
    yield named(mean, SECTION, "grid_mean", f"Mean over {row_axis}", "The average of the grid's rows." + bars)
    if table.positions:
        caption = "Each row of the grid is drawn as an upright sheet, whose height is the recognition rate."
        yield named(_waterfall(table), SECTION, "grid_waterfall", "The grid as a waterfall", caption)
