"""scikit-learn's transformers and classifiers as stages. `torchface.sklearn` goes the other way."""

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from torchface.errors import UserError
from torchface.stages.classifier import Classifier
from torchface.stages.inputs import as_float, as_tensor, to_float
from torchface.stages.stage import Stage, shortened


def is_estimator(candidate: Any) -> bool:
    """Whether an object, or a class, follows scikit-learn's interface. Asking this does not import scikit-learn."""
    return hasattr(candidate, "get_params") and hasattr(candidate, "fit")


class EstimatorStage(Stage):
    """Holds the user's `estimator`, which stays as it is, and in `estimator_` a fitted clone of it.

    The clone is given (N, D) NumPy rows on the CPU, with pixels in 0-1.
    """

    is_built_in = False

    estimator_: Any = None

    def __init__(self, estimator: Any) -> None:
        super().__init__()
        self.estimator = estimator

    def _fit_clone(self, x: Tensor, y: Tensor | None) -> None:
        from sklearn.base import clone

        try:
            self.estimator_ = clone(self.estimator)
            self.estimator_.fit(self._rows(x), None if y is None else y.cpu().numpy())
        except ValueError as error:  # as a UserError, it costs one cell of a grid and not the whole run
            raise UserError(f"{type(self.estimator).__name__} cannot be fitted: {error}") from error

    def _rows(self, x: Tensor) -> np.ndarray:
        if self.estimator_ is None:
            raise UserError(f"This {type(self.estimator).__name__} has learned nothing yet. Call fit first.")
        if torch.compiler.is_exporting():
            raise UserError(f"{type(self.estimator).__name__} is scikit-learn's, and does not compute in torch.")
        return to_float(x).detach().flatten(1).cpu().numpy()

    def __repr__(self) -> str:
        return shortened(self.estimator)


class EstimatorFeature(EstimatorStage):
    """A scikit-learn transformer as a feature stage: (N, ...) -> (N, D)."""

    is_built_in = False

    def fit(self, x: Any, y: Any = None) -> Self:
        self._fit_clone(self.checked_input(x), None if y is None else self.checked_input(y))
        return self

    def forward(self, x: Tensor) -> Tensor:
        if not len(x):  # scikit-learn refuses an empty batch
            return self(x.new_ones((1, *x.shape[1:])))[:0]
        rows = self.estimator_.transform(self._rows(x))
        return as_float(as_tensor(rows.toarray() if hasattr(rows, "toarray") else rows, x.device))


class EstimatorClassifier(EstimatorStage, Classifier):
    """A scikit-learn classifier as the last stage: (N, ...) -> (N, classes).

    The scores are its `decision_function`, or else its `predict_proba`, and the best one is always that of the class
    which its `predict` gives.
    """

    is_built_in = False

    def fit(self, x: Any, y: Any = None) -> Self:
        self._fit_clone(*self.training_set(x, y))
        return self

    def forward(self, x: Tensor) -> Tensor:
        rows = self._rows(x)
        if not len(rows):
            return x.new_zeros((0, len(self.classes)))
        scores, predicted = self._scores(rows).astype(rows.dtype), self.estimator_.predict(rows)
        # `predict` may break ties in its own way, as the votes of an SVC do.
        overruled = np.flatnonzero(scores.argmax(1) != predicted)
        scores[overruled, predicted[overruled]] = np.nextafter(scores[overruled].max(1), np.inf)
        return as_tensor(scores, x.device)

    def _scores(self, rows: np.ndarray) -> np.ndarray:
        count = len(self.classes)
        # An SVC can be asked for a decision between each two classes, and those are no scores of single classes.
        is_by_pairs = "ovo" in (value for value in self.estimator_.get_params().values() if isinstance(value, str))
        if hasattr(self.estimator_, "decision_function") and not (is_by_pairs and count > 2):
            decisions = self.estimator_.decision_function(rows)
            return np.stack([-decisions, decisions], axis=1) if decisions.ndim == 1 else decisions
        if hasattr(self.estimator_, "predict_proba"):
            return self.estimator_.predict_proba(rows)
        return np.eye(count)[self.estimator_.predict(rows)]
