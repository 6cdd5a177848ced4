"""A result's numbers as files: metrics.json, predictions.csv, pairs.csv and grid.csv."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from torchface.config import specs
from torchface.config.paths import without_folders
from torchface.experiment.result import Grid, Result
from torchface.metrics.predictions import NOBODY
from torchface.report.csv_files import write_csv

PREDICTION_COLUMNS = ("file", "label", "predicted", "correct", "score", "rank", "rejected", "stranger", "split")


def write_numbers(folder: Path, result: Result) -> None:
    metrics = json.dumps(_metrics(result), indent=1, ensure_ascii=False)
    (folder / "metrics.json").write_text(metrics + "\n", "utf-8", errors="backslashreplace")
    write_csv(folder / "predictions.csv", PREDICTION_COLUMNS, _prediction_rows(result))
    if result.pairs:
        _write_pairs(folder / "pairs.csv", result)
    if result.grid:
        write_csv(folder / "grid.csv", [*result.grid.axes, "accuracy", "std", "saved"], _grid_rows(result.grid))


def _grid_rows(grid: Grid) -> Iterator[list[Any]]:
    accuracy, spread, axes = grid.accuracy, grid.spread, without_folders("", grid.axes).values()
    for cell in np.ndindex(accuracy.shape):
        values = (axis[place] for axis, place in zip(axes, cell, strict=True))
        settings = [value if type(value) in (int, float) else specs.summary(value) for value in values]
        rates = ["" if math.isnan(rate) else float(rate) for rate in (accuracy[cell], spread[cell])]
        yield [*settings, *rates, int(cell == grid.marked)]


def _metrics(result: Result) -> dict[str, Any]:
    values: dict[str, Any] = {
        "accuracy": result.accuracy,
        "accuracy_kind": result.accuracy_kind if result.accuracy is not None else None,
        "identified": result.identified,
        "outcomes": result.outcomes,
        "verification": _verification(result),
        "train_count": result.train_count,
        "test_count": result.test_count,
        "confidence_interval": result.interval,
        "grid": None,
        "data": result.counts,
        "class_accuracy": result.class_accuracies,
        "notes": result.notes,
    }
    if result.spread is not None:
        values["splits"] = {"mean": result.accuracy, "std": result.spread, "accuracy": result.split_accuracies}
    if grid := result.grid:
        rates, spread = (
            np.where(np.isnan(array), np.array(None), array).tolist() for array in (grid.accuracy, grid.spread)
        )
        values["grid"] = {"axes": grid.axes, "accuracy": rates, "saved_cell": grid.marked}
        values["grid"] |= {"std": spread} if np.isfinite(grid.spread).any() else {}
    if result.worked_out:
        values["worked_out"] = result.worked_out
    if result.chosen:
        values["chosen"] = result.chosen
    if result.predictions:
        values["cumulative_match"] = result.cumulative_match.tolist()
    if open_set := result.open_set:
        values["open_set"] = {
            "false_accept_rate_asked": open_set.asked,
            "false_accept_rate": open_set.false_accept_rate,
            "identification_rate": open_set.identification_rate,
            "stranger_count": open_set.stranger_count,
        }
    if math.isfinite(result.model.threshold):
        values["threshold"] = result.model.threshold
    return values


def _verification(result: Result) -> dict[str, Any] | None:
    if not (verification := result.verification):
        return None
    values: dict[str, Any] = {
        "eer": verification.eer,
        "tar_at_far": {f"{rate:g}": verification.tar_at(rate) for rate in result.false_accept_rates},
        "genuine_count": verification.genuine_count,
        "impostor_count": verification.impostor_count,
    }
    if result.pairs:
        values["thresholds"] = [fold.threshold if math.isfinite(fold.threshold) else None for fold in result.pairs]
    return values


def _prediction_rows(result: Result) -> Iterator[list[Any]]:
    for predictions in filter(None, (result.predictions, result.strangers)):
        arrays = (
            predictions.sample,
            predictions.truth,
            predictions.predicted,
            predictions.score,
            predictions.rank,
            predictions.reason,
            predictions.split,
        )
        for sample, truth, predicted, score, rank, reason, split in zip(*(a.tolist() for a in arrays), strict=True):
            yield [
                result.samples[sample].source,
                result.classes[truth],
                "" if predicted == NOBODY else result.classes[predicted],
                int(truth == predicted),
                _score_cell(score),
                int(rank) if math.isfinite(rank) else "",
                reason,
                int(predictions is result.strangers),
                split + 1,
            ]


def _write_pairs(path: Path, result: Result) -> None:
    rows = (
        [*(result.samples[index].source for index in pair), int(same), _score_cell(score), int(correct), number]
        for number, fold in enumerate(result.pairs, 1)
        for pair, same, score, correct in zip(fold.samples, fold.same, fold.score, fold.correct, strict=True)
    )
    write_csv(path, ["first", "second", "same", "score", "correct", "fold"], rows)


def _score_cell(score: float) -> float | str:
    return float(f"{score:.6g}") if math.isfinite(score) else ""
