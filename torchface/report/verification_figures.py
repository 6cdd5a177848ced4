"""ROC and DET curves."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from matplotlib.axes import Axes

from torchface.metrics.verification import Verification
from torchface.report.canvas import MUTED, NamedFigure, named
from torchface.report.plots import (
    Curve,
    draw_curves,
    plot_frame,
)
from torchface.text import percent

SECTION = "Verification"
FAR = "False accepts, FAR (%)"
_DET_TICKS = np.array([0.01, 0.1, 1, 5, 20, 50, 80])


def _corners(verification: Verification) -> tuple[np.ndarray, np.ndarray]:
    """The ROC curve without the points in the middle of its straight stretches, which add nothing to a plot."""
    far, tar = verification.roc()
    turns = np.r_[True, (far[:-2] != far[2:]) & (tar[:-2] != tar[2:]), True]
    return far[turns], tar[turns]


def _deviates(rates: np.ndarray) -> np.ndarray:
    return torch.special.ndtri(torch.from_numpy(rates).clamp(1e-9, 1 - 1e-9)).numpy()


def roc_axes(curves: Sequence[Verification], labels: Sequence[str] = ()) -> Axes:
    axes = plot_frame(FAR, "True accepts, TAR (%)", labels)
    decades = int(np.clip(np.log10(max(curve.impostor_count for curve in curves)), 1, 5))

    def points(far: np.ndarray, tar: np.ndarray) -> Curve:
        return Curve(np.log10(far.clip(1e-9)), 100 * tar)

    draw_curves(axes, [points(*_corners(curve)) if curve else None for curve in curves], labels, is_dense=True)
    axes.set_xticks(range(-decades, 1), [f"{100 * 10.0**power:g}" for power in range(-decades, 1)])
    axes.set(xlim=(-decades, 0), ylim=(0, 102))
    return axes


def _det_axes(verification: Verification) -> Axes:
    axes = plot_frame(FAR, "False rejects, FRR (%)")
    far, tar = _corners(verification)
    ticks, labels = _deviates(_DET_TICKS / 100), [f"{tick:g}" for tick in _DET_TICKS]
    ends = ticks[0] - 0.1, ticks[-1]
    axes.plot(ends, ends, ":", color=MUTED, linewidth=1)
    # Rates of zero lie infinitely far out, so they are drawn along the edge.
    draw_curves(axes, [Curve(*_deviates(np.stack([far, 1 - tar])).clip(ends[0] + 0.03))], is_dense=True)
    axes.set_xticks(ticks, labels)
    axes.set_yticks(ticks, labels)
    axes.set(xlim=ends, ylim=ends)
    return axes


def verification_figures(verification: Verification) -> Iterator[NamedFigure]:
    if not verification:
        return
    caption = (
        f"At every threshold, the share of the {verification.genuine_count:,} genuine scores (the same person) that "
        f"pass, against that of the {verification.impostor_count:,} impostor scores (another person). Higher is better."
    )
    yield named(roc_axes([verification]), SECTION, "roc", "ROC curve", caption)
    caption = (
        "The two kinds of error against each other, on normal-deviate scales. Lower is better. The curve crosses the "
        f"dotted line at the equal error rate (EER), {percent(verification.eer)}."
    )
    yield named(_det_axes(verification), SECTION, "det", "DET curve", caption)
