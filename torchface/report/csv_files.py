"""CSV files that a spreadsheet opens safely."""

import csv
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from torchface.experiment.result import Result
from torchface.metrics.predictions import NOBODY
from torchface.text import spreadsheet_text


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(map(spreadsheet_text, header))
        writer.writerows([spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)


def write_predictions(path: Path, result: Result) -> None:
    def rows() -> Iterator[list[Any]]:
        for predictions in filter(None, (result.predictions, result.strangers)):
            columns = (
                predictions.sample,
                predictions.truth,
                predictions.predicted,
                predictions.score,
                predictions.rank,
                predictions.reason,
                predictions.split,
            )
            for sample, truth, predicted, score, rank, reason, split in zip(
                *(column.tolist() for column in columns), strict=True
            ):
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

    write_csv(path, ["file", "label", "predicted", "correct", "score", "rank", "rejected", "stranger", "split"], rows())


def write_pairs(path: Path, result: Result) -> None:
    rows = (
        [*(result.samples[index].source for index in pair), int(same), _score_cell(score), int(correct), number]
        for number, fold in enumerate(result.pairs, 1)
        for pair, same, score, correct in zip(fold.samples, fold.same, fold.score, fold.correct, strict=True)
    )
    write_csv(path, ["first", "second", "same", "score", "correct", "fold"], rows)


def _score_cell(score: float) -> float | str:
    return float(f"{score:.6g}") if math.isfinite(score) else ""
