"""A sweep's curves: each method's accuracy against the setting that varies."""

import numpy as np
from matplotlib.axes import Axes

from torchface.experiment.comparison_result import Comparison
from torchface.report.lettering import legible, told_apart
from torchface.report.plots import (
    Curve,
    draw_curves,
    plot_frame,
    scale_x_for,
)


def sweep_axes(comparison: Comparison, protocol: str) -> Axes:
    """Plots a curve for each method, with error bars of one standard deviation. A blank cell leaves a gap."""
    sweep, labels = comparison.config.sweep, told_apart(comparison.methods, 200)
    assert sweep
    axes = plot_frame(legible(sweep.axis, 40), "Accuracy (%)", labels)
    is_numeric = all(type(value) in (int, float) for value in sweep.values)
    places = np.array(sweep.values if is_numeric else range(len(sweep.values)))
    order, curves = places.argsort(), []
    for method in comparison.methods:
        cells = [comparison[method, protocol, sweep.values[index]] for index in order]
        curves.append(Curve(places[order], *100 * np.array([[c.accuracy, c.spread] for c in cells], dtype=float).T))
    draw_curves(axes, curves, labels)
    if is_numeric:
        scale_x_for(axes, places)
    else:
        axes.set_xticks(places, told_apart(sweep.labels, 48 // len(places) + 2))
    return axes
