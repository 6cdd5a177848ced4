"""A sweep's curves: each method's accuracy against the setting that varies."""

import numpy as np
from matplotlib.axes import Axes

from torchface.experiment.comparison import Comparison
from torchface.report.canvas import colours, draw_curves, legible, plot_frame, told_apart, use_whole_ticks

# Values that span this factor or more would crowd at one end of a linear axis.
LOG_SPAN = 100


def sweep_axes(comparison: Comparison, protocol: str) -> Axes:
    """A blank cell leaves a gap. Each bar reaches one standard deviation over the splits to either side."""
    sweep, labels = comparison.config.sweep, told_apart(comparison.methods, 40)
    assert sweep
    axes = plot_frame(legible(sweep.axis, 40), "Accuracy (%)", labels)
    is_numeric = all(type(value) in (int, float) for value in sweep.values)
    places = np.array(sweep.values if is_numeric else range(len(sweep.values)))
    order, curves = places.argsort(), []
    for method, colour in zip(comparison.methods, colours(len(labels)), strict=True):
        cells = [comparison[method, protocol, sweep.values[index]] for index in order]
        rates, spreads = 100 * np.array([[cell.accuracy, cell.spread] for cell in cells], dtype=float).T
        curves.append((places[order], rates))
        axes.vlines(places[order], rates - spreads, (rates + spreads).clip(max=100), color=colour, linewidth=0.8)
    draw_curves(axes, curves, labels)
    if not is_numeric:
        axes.set_xticks(places, told_apart(sweep.labels, 48 // len(places) + 2))
    elif places.max() >= LOG_SPAN * places.min() > 0:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
    elif places.dtype.kind == "i":
        use_whole_ticks(axes, most=8)
    return axes
