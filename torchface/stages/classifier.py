"""The base of every classifier."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from torchface.errors import UserError
from torchface.ops.streams import Rows, collect, map_rows
from torchface.stages.inputs import as_tensor, finite, training_labels, training_rows
from torchface.stages.stage import FeatureSet, Stage


class Classifier(Stage):
    """`forward` gives (N, classes) scores: higher is better, and comparable between queries."""

    refit_in_folds = True
    classes: Tensor  # the label that each column of scores stands for

    def __init__(self) -> None:
        super().__init__()
        self.learns("classes")

    def training_set(self, x: Any, y: Any) -> tuple[Tensor, Tensor]:
        """Checked rows, and the column of each. Sets `classes`."""
        x = training_rows(x, self.device)
        self.classes, columns = training_labels(y, len(x), x.device).unique(return_inverse=True)
        return x, columns

    def queries(self, x: Any, learned: Tensor) -> Tensor:
        return finite(self.rows_like(x, learned))

    def rows_at_once(self, x: Rows) -> int:
        return max(64, min(4096, (1 << 24) // max(1, len(self.classes))))

    def pass_on(self, data: FeatureSet) -> FeatureSet:
        return data

    def predict(self, x: Any) -> Tensor:
        """The label with the highest score."""
        x = as_tensor(x, self.device)
        with torch.no_grad():
            return self.classes[collect(map_rows(lambda batch: self(batch).argmax(1), x, self.rows_at_once(x)))]

    @classmethod
    def predict_together(cls, stages: Sequence[Self], x: Rows) -> list[Tensor]:
        """The predictions of classifiers that `fit_together` fitted to the same data."""
        return [collect(map_rows(lambda batch, s=stage: s.predict(s.fed(batch)), x, len(x))) for stage in stages]  # type: ignore[misc]

    def add(self, x: Tensor, column: int) -> None:
        """Takes in more examples of a class, or of a new one if `column` is one past the last."""
        raise UserError(
            f"A {type(self).__name__} classifier cannot enrol anyone without retraining. "
            "Train again with the new photos, or use a knn or centroid classifier."
        )

    def remove(self, column: int) -> None:
        """Drops a class and all that is stored for it alone. Later columns move up."""
        raise UserError(f"A {type(self).__name__} classifier cannot forget anyone without retraining.")


def without_row(x: Tensor, index: int) -> Tensor:
    return torch.cat([x[:index], x[index + 1 :]])
