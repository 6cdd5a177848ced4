"""Figures of what the features look like: spectra, scatters and scores."""

from collections.abc import Iterator, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, NullLocator

from torchface.experiment.result import Result
from torchface.report.canvas import BLUE, INK, MUTED, ORANGE, NamedFigure, named
from torchface.report.lettering import told_apart
from torchface.report.plots import (
    MARKERS,
    add_legend,
    colours,
    frame_3d,
    plot_frame,
    use_whole_ticks,
)
from torchface.stages.diagnostics import Spectrum

SECTION = "Features"
MAX_LEGEND = 14


def spectrum(explained: np.ndarray, kept: int | None = None) -> Axes:
    """Plots each component's share of the variance, on a logarithmic scale if there are many components."""
    axes = plot_frame("Component", "Share of the variance (%)")
    numbers = np.arange(1, len(explained) + 1)
    axes.plot(numbers, 100 * explained, "o-" if len(numbers) <= 30 else "-", color=BLUE)
    use_whole_ticks(axes, 8)
    if len(numbers) > 30 and explained[0] > 30 * explained[-1]:
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axes.yaxis.set_minor_locator(NullLocator())
    else:
        axes.set_ylim(bottom=0)
    kept = kept or len(explained)
    axes.axvline(kept, color=ORANGE, linestyle="--", linewidth=1)
    axes.text(
        0.97,
        0.95,
        f"{kept} kept, with {100 * explained[:kept].sum():.1f}% of the variance",
        color=ORANGE,
        ha="right",
        va="top",
        transform=axes.transAxes,
        backgroundcolor="white",
    )
    return axes


def _legend_dots(palette: np.ndarray) -> list[Line2D]:
    return [
        Line2D([], [], marker=marker, linestyle="", color=colour) for colour, marker in zip(palette, cycle(MARKERS))
    ]


def _draw_dots(axes: Any, points: np.ndarray, shades: np.ndarray, palette: np.ndarray, size: float) -> None:
    """Draws each group with its own colour and shape of dot, so that they also differ in black and white."""
    for number, marker in enumerate(MARKERS[: len(palette)]):
        chosen = shades % len(MARKERS) == number
        axes.scatter(*points[chosen].T, c=palette[shades[chosen]], marker=marker, s=size, linewidths=0, alpha=0.9)


def scatter(points: np.ndarray, groups: np.ndarray, names: Sequence[str], axis_names: Sequence[str]) -> Axes:
    """Plots points of two or three dimensions, with one colour for each group."""
    present, shades = np.unique(groups, return_inverse=True)
    palette = colours(len(present))
    labels = told_apart([names[group] for group in present], 200) if 1 < len(present) <= MAX_LEGEND else []
    axes: Any
    if points.shape[1] == 2:
        axes = plot_frame(axis_names[0], axis_names[1], labels)
    else:
        axes = frame_3d(labels)
        for axis, name in zip((axes.xaxis, axes.yaxis, axes.zaxis), axis_names, strict=True):
            axis.set_label_text(name)
            axis.labelpad = 9
        axes.locator_params(nbins=3)
    _draw_dots(axes, points, shades, palette, 22 if len(points) < 500 else 9)
    if labels:
        add_legend(axes, _legend_dots(palette), labels)
    return axes


def _score_plot(sets: dict[str, tuple[np.ndarray, np.ndarray]], names: Sequence[str]) -> Axes:
    scores, classes = next(iter(sets.values()))
    present = np.unique(np.concatenate([labels_of_set for _, labels_of_set in sets.values()]))
    labels = [*told_apart([names[index] for index in present], 200), "midpoint"]
    axes = plot_frame("Sample", "Score", labels)
    start = 0
    for title, (set_scores, set_classes) in sets.items():
        order = set_classes.argsort(stable=True)
        points = np.column_stack([start + np.arange(len(order)), set_scores[order]])
        _draw_dots(axes, points, np.searchsorted(present, set_classes[order]), colours(len(present)), 9)
        axes.text(start + len(order) / 2, 1.01, title, ha="center", color=MUTED, transform=axes.get_xaxis_transform())
        if start:
            axes.axvline(start, color=MUTED, linewidth=0.8)
        start += len(order)
    midpoint = np.mean([scores[classes == index].mean() for index in np.unique(classes)])
    dots = _legend_dots(colours(len(present)))
    add_legend(axes, [*dots, axes.axhline(midpoint, color=INK, linestyle="--", linewidth=1.2)], labels)
    return axes


def feature_figures(result: Result) -> Iterator[NamedFigure]:
    diagnostics = result.diagnostics
    if diagnostics.axis_scores:
        first = next(iter(diagnostics.axis_scores)).lower()
        caption = f"Each sample on the one discriminant axis. The line is midway between the {first} means."
        yield named(
            _score_plot(diagnostics.axis_scores, result.classes),
            SECTION,
            "scores",
            "Scores of the two classes",
            caption,
        )
    for explained, kept in diagnostics.offered(Spectrum)[:1]:
        caption = "The eigenvalues, as shares of the total variance. The line marks the saved model's dimension."
        yield named(spectrum(explained.numpy(), kept), SECTION, "spectrum", "Eigenvalue spectrum", caption)
    if diagnostics.embedding is not None and diagnostics.embedded_classes is not None:
        images = "Test images" if result.predictions else "Training images"
        for width, word in ((2, "two"), (3, "three")):
            if diagnostics.embedding.shape[1] >= width:
                axes = scatter(
                    diagnostics.embedding[:, :width],
                    diagnostics.embedded_classes,
                    result.classes,
                    [f"Component {n}" for n in (1, 2, 3)],
                )
                yield named(
                    axes, SECTION, f"scatter_{width}d", f"The first {word} components", f"{images}, one colour a class."
                )
