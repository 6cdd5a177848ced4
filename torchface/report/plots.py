"""Axes, curves and legends.

Their margins are set here, in inches. Matplotlib's automatic layout would have to draw every figure once more.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullLocator

from torchface.report.canvas import BLUE, DPI, ORANGE, TITLE_HEIGHT, WIDTH, StyledFigure
from torchface.report.lettering import inches, wrapped

# These are in inches: the height of a legend's line, and the width that an entry needs besides its label.
LEGEND_LINE, LEGEND_HANDLE = 0.23, 0.7
# Seven markers and four dash patterns make 28 curves that all differ in black and white.
MARKERS, DASHES = "os^DvPX", ("-", "--", "-.", ":")
ERROR_BARS = " A bar reaches one standard deviation over the splits to either side."
# If the largest value is this many times the smallest, the values may crowd at one end of a linear axis.
LOG_SPAN = 100


class Curve(NamedTuple):
    """Rates in per cent against `x`. Each error bar reaches as far as `spread` to either side."""

    x: np.ndarray
    rates: np.ndarray
    spread: np.ndarray | None = None


def frame(
    width: float,
    height: float,
    left: float = 0.8,
    bottom: float = 0.6,
    right: float = 0.25,
    top: float = 0.2,
    **kind: Any,
) -> Axes:
    """Axes of this size in inches, with these margins."""
    size = left + width + right, TITLE_HEIGHT + top + height + bottom
    return StyledFigure(size, DPI).add_axes(
        (left / size[0], bottom / size[1], width / size[0], height / size[1]), **kind
    )


def plot_frame(
    x_label: str, y_label: str, legend: Sequence[str] = (), right: float = 0.25, tick_room: float = 0
) -> Axes:
    """Axes for a plot, with room below them for a `legend` with these labels.

    `tick_room` adds that many inches, for tick labels that stand upright.
    """
    axes = frame(WIDTH - 0.9 - right, 2.9, left=0.9, bottom=0.6 + tick_room + _legend_room(legend), right=right)
    axes.grid(True)
    axes.set_xlabel(x_label)
    axes.set_ylabel(y_label)
    # The labels' places are fixed, because Matplotlib would otherwise measure every tick again to place them.
    axes.xaxis.set_label_coords(0.5, -(0.32 + tick_room) / 2.9)
    axes.yaxis.set_label_coords(-0.66 / (WIDTH - 0.9 - right), 0.5)
    return axes


def use_whole_ticks(axes: Axes, most: int = 5) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(most, integer=True, steps=[1, 2, 5, 10]))


def calls_for_logarithms(values: np.ndarray) -> bool:
    """Whether the values span several powers of ten, and most would lie in the first fifth of a linear axis."""
    positive = values[values > 0]
    if len(positive) < 3 or values.min() < 0:
        return False
    return bool(positive.max() >= LOG_SPAN * positive.min() and np.median(positive) < positive.max() / 5)


def scale_x_for(axes: Axes, values: np.ndarray) -> None:
    """Gives the x axis a scale and ticks that suit these values of a setting."""
    if calls_for_logarithms(values):
        if values.min() > 0:
            axes.set_xscale("log")
        else:  # zero has no logarithm, so the axis is linear up to the next value
            axes.set_xscale("symlog", linthresh=values[values > 0].min())
        axes.locator_params("x", numticks=6)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_locator(NullLocator())
    elif values.dtype.kind == "i":
        use_whole_ticks(axes, most=7)


def frame_3d(legend: Sequence[str] = ()) -> Any:
    return frame(WIDTH - 0.65, 3.6, left=0.05, bottom=0.4 + _legend_room(legend), right=0.6, top=-0.2, projection="3d")


def _legend_layout(labels: Sequence[str]) -> tuple[list[str], int]:
    """The labels, with long ones broken into lines and none cut short, and the number of columns."""
    texts = [wrapped(label, WIDTH - 0.2 - LEGEND_HANDLE) for label in labels]
    return texts, max(1, int((WIDTH - 0.2) / (LEGEND_HANDLE + max(map(inches, texts), default=0))))


def _legend_room(labels: Sequence[str]) -> float:
    texts, columns = _legend_layout(labels)
    return LEGEND_LINE * (-(-len(texts) // columns) + 0.75 * sum(text.count("\n") for text in texts))


def add_legend(axes: Axes, handles: Sequence[Any], labels: Sequence[str]) -> None:
    texts, columns = _legend_layout(labels)
    spacing = {"handlelength": 3, "handletextpad": 0.4, "columnspacing": 1.2}  # long enough to show the dashes
    axes.figure.legend(handles, texts, loc="lower center", ncols=columns, **spacing)


def draw_curves(axes: Axes, curves: Sequence[Curve | None], labels: Sequence[str] = (), is_dense: bool = False) -> None:
    """Draws the curves, each with its own colour, dashes and marker.

    A curve that is None is not drawn but still uses up a style, so that a method looks the same in every figure. A
    dense curve, such as an ROC curve, gets a marker now and then instead of one at each point.
    """
    lines = {}
    for number, (curve, colour) in enumerate(zip(curves, colours(len(curves)), strict=True)):
        if curve is None:
            continue
        x, rates, spread = curve
        style: dict[str, Any] = {"linestyle": DASHES[number % len(DASHES)], "color": colour, "markersize": 4}
        if not (is_dense and len(curves) == 1):
            style |= {
                "marker": MARKERS[number % len(MARKERS)],
                "markevery": (0.02 * number, 0.15) if is_dense else None,
            }
        (lines[number],) = axes.plot(x, rates, **style)
        if spread is not None and np.isfinite(spread).any():
            bars = np.minimum(spread, [rates, 100 - rates]).clip(min=0)  # no rate lies outside 0 to 100
            axes.errorbar(x, rates, bars, fmt="none", ecolor=colour, elinewidth=0.8, capsize=2, capthick=0.8)
    if labels:
        add_legend(axes, list(lines.values()), [labels[number] for number in lines])


def colours(count: int) -> np.ndarray:
    if count <= 10:
        others = matplotlib.colormaps["tab10"]([2, 4, 5, 6, 7, 8, 9, 1])
        return np.vstack([matplotlib.colors.to_rgba_array([BLUE, ORANGE]), others])[:count]
    # Steps of the golden ratio keep neighbouring classes far apart in hue.
    steps = np.arange(count)
    hsv = np.stack([steps * 0.618034 % 1, 0.55 + 0.4 * (steps % 2), 0.95 - 0.17 * (steps % 3)], axis=1)
    return matplotlib.colors.hsv_to_rgb(hsv)
