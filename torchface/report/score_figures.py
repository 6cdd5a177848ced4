"""Figures of how training went, and of how well the model identifies."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter

from torchface.experiment.result import Result
from torchface.metrics.predictions import NOBODY, Predictions
from torchface.metrics.rates import OpenSet
from torchface.report.canvas import BLUE, INK, MUTED, ORANGE, NamedFigure, named
from torchface.report.grid_figures import matrix_axes
from torchface.report.lettering import told_apart
from torchface.report.plots import (
    ERROR_BARS,
    Curve,
    add_legend,
    draw_curves,
    plot_frame,
    use_whole_ticks,
)
from torchface.stages.diagnostics import TrainingHistory
from torchface.text import exact_percent, percent

MAX_CONFUSED, MAX_LISTED = 50, 15


def _history(history: TrainingHistory) -> Axes:
    labels = ["Loss", "Accuracy"]
    axes = plot_frame("Epoch", "Training loss", labels, right=0.8)
    epochs, has_markers = np.arange(1, len(history.loss) + 1), len(history.loss) < 20
    lines = axes.plot(epochs, history.loss, "o" * has_markers + "-", color=BLUE)
    axes.set_ylim(bottom=0)
    axes.yaxis.label.set_color(BLUE)
    twin = axes.twinx()
    lines += twin.plot(epochs, 100 * history.accuracy, "s" * has_markers + "--", color=ORANGE)
    twin.set_ylabel("Training accuracy (%)", color=ORANGE)
    twin.set_ylim(0, 102)
    add_legend(axes, lines, labels)
    return axes


def frequent_confusions(result: Result) -> list[tuple[str, str, int]]:
    """The commonest errors of rank 1: the true class, the class that it was taken for, and how often."""
    if not (found := result.predictions):
        return []
    wrong = found[~found.correct & (found.predicted != NOBODY)]
    pairs = Counter(zip(wrong.truth.tolist(), wrong.predicted.tolist(), strict=True)).most_common(MAX_LISTED)
    return [(result.classes[truth], result.classes[taken_for], count) for (truth, taken_for), count in pairs]


def _confusion(predictions: Predictions, names: list[str]) -> tuple[Axes, str]:
    predictions = predictions[predictions.predicted != NOBODY]
    classes = np.union1d(predictions.truth, predictions.predicted)
    caption = (
        "Each row shows whom one class's test images were taken for, with nobody refused. A darker cell is a larger "
        "share of the row. Every cell off the diagonal is an error."
    )
    if len(classes) > MAX_CONFUSED:
        wrong = predictions[~predictions.correct]
        errors = np.bincount(np.concatenate([wrong.truth, wrong.predicted]), minlength=classes[-1] + 1)[classes]
        caption += f" These are the {MAX_CONFUSED} of {len(classes):,} classes that are in the most errors."
        classes = np.sort(classes[np.argsort(-errors, stable=True)[:MAX_CONFUSED]])
    shown = predictions[np.isin(predictions.truth, classes) & np.isin(predictions.predicted, classes)]
    counts = np.zeros((len(classes), len(classes)), dtype=int)
    np.add.at(counts, (np.searchsorted(classes, shown.truth), np.searchsorted(classes, shown.predicted)), 1)
    shares = counts / np.bincount(predictions.truth, minlength=classes[-1] + 1)[classes, None].clip(min=1)
    labels = told_apart([names[index] for index in classes], 18)
    side = float(np.clip(3.2 / len(classes), 0.125, 1.3))
    axes = matrix_axes(shares, labels, labels, (side, side), ("True class", "Taken for"), "Blues")
    axes.collections[0].set_clim(0, 1)
    for (row, column), count in np.ndenumerate(counts) if len(classes) <= 15 else ():
        axes.text(
            column + 0.5,
            row + 0.5,
            str(count or ""),
            ha="center",
            va="center",
            color="white" if shares[row, column] > 0.5 else INK,
        )
    return axes, caption


def match_curves(curves: Sequence[tuple[np.ndarray, np.ndarray | None]], labels: Sequence[str] = ()) -> Axes:
    """Plots cumulative match curves, each given as its rates at ranks 1, 2, ... and their standard deviations."""
    axes = plot_frame("Rank", "True class within this rank (%)", labels)
    in_per_cent = [
        Curve(np.arange(1, len(rates) + 1), 100 * rates, None if spread is None else 100 * spread)
        for rates, spread in curves
    ]
    draw_curves(axes, [curve if len(curve.x) else None for curve in in_per_cent], labels)
    use_whole_ticks(axes)
    axes.set_ylim(min(90, axes.dataLim.y0 - 3), 100.5)
    return axes


def _open_set(open_set: OpenSet) -> Axes:
    axes = plot_frame("Strangers let in, FPIR (%)", "Named rightly, DIR (%)")
    axes.step(*(100 * open_set.curve.T), where="post", color=BLUE)
    axes.set_xscale("symlog", linthresh=1)
    axes.set_xticks([0, 0.5, 1, 2, 5, 10, 20, 50, 100])
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.set(xlim=(0, 100), ylim=(0, 102))
    reached = f"reached: {percent(open_set.false_accept_rate)} let in, {percent(open_set.identification_rate)} named"
    axes.plot(
        100 * open_set.false_accept_rate,
        100 * open_set.identification_rate,
        "o",
        color=ORANGE,
        clip_on=False,
        label=reached,
    )
    if open_set.asked:
        asked = f"asked for: {exact_percent(open_set.asked)}"
        axes.axvline(100 * open_set.asked, color=MUTED, linestyle="--", label=asked)
    axes.legend(loc="lower right", frameon=True, edgecolor="white")
    return axes


def score_figures(result: Result) -> Iterator[NamedFigure]:
    if open_set := result.open_set:
        caption = (
            "The curve shows what every possible threshold would give. The dot is the model's threshold, which was set "
            "without these images."
        )
        yield named(_open_set(open_set), "Outcomes", "open_set", "Identification against false accepts", caption)
    for history in result.diagnostics.offered(TrainingHistory):
        yield named(
            _history(history),
            "Training",
            "bp_training",
            "Training the BP network",
            "Mean loss and accuracy on the training set.",
        )
    if result.predictions and (result.predictions.predicted != NOBODY).any():
        axes, caption = _confusion(result.predictions, result.classes)
        yield named(axes, "Errors", "confusion", "Confusion matrix", caption)
        caption = (
            "The share of probes whose true class is among the best-scored few (CMC). It starts at the rank-1 rate."
        )
        spread = result.predictions.cumulative_match_spread(len(result.model.names))
        caption += ERROR_BARS * (spread is not None)
        axes = match_curves([(result.cumulative_match, spread)])
        yield named(axes, "Errors", "cumulative_match", "Cumulative match curve", caption)
