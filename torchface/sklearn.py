"""Stages as scikit-learn estimators, for its pipelines, searches and cross-validation."""

import copy
import inspect
from collections.abc import Sequence
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from torchface.classifiers.farthest import Farthest
from torchface.config import own_stages, plugins
from torchface.errors import MissingExtraError, UserError, counted
from torchface.recognizer.model import Recognizer
from torchface.stages import executor
from torchface.stages.chain import Chain, Frozen, as_stage
from torchface.stages.classifier import Classifier
from torchface.stages.inputs import as_tensor, to_float
from torchface.stages.stage import Augmentation, Stage, parameter_names

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError:
    raise MissingExtraError(
        'as_estimator needs the sklearn extra: pip install ".[sklearn]", or pip install "scikit-learn>=1.6"'
    ) from None

__all__ = ["as_estimator"]

_ARRAYS = {"allow_nd": True, "dtype": [np.float64, np.float32, np.uint8]}


def as_estimator(stage: nn.Module | Sequence[nn.Module]) -> Any:
    """An unfitted scikit-learn classifier or transformer, whose parameters are the stage's settings.

    It takes (N, D) rows, or (N, H, W) or (N, C, H, W) images as uint8 or floats in 0-1, and a transformer gives (N, D)
    rows. After `fit`, the fitted stage is its `stage_`. What has no settings that would make it again, such as a
    list of stages or a network with weights, is held whole in the one parameter `stage`.
    """
    parts = stage if isinstance(stage, list | tuple) else [stage]
    if not all(isinstance(part, nn.Module) and not isinstance(part, Recognizer) for part in parts):
        raise UserError(f"as_estimator takes a stage, such as PCA(50), or a list of stages; got {stage!r}.")
    own = as_stage(stage) if isinstance(stage, nn.Module) else Chain(stage)
    if isinstance(own, Chain) and any(isinstance(part, Classifier) for part in own):
        raise UserError("A list is for feature stages. Make its classifier the next step of a Pipeline.")
    if isinstance(own, Augmentation):
        raise UserError(f"A transformer cannot add rows. List {own!r} with the stages that are to learn from them.")
    cls, arguments = type(own_stages.unwrapped(own)), own_stages.arguments_of(own)
    is_anonymous = isinstance(own, Frozen) and not plugins.stage_name(cls)
    if arguments is None or is_anonymous or own_stages.has_given_weights(own):
        return (StageClassifier if isinstance(own, Classifier) else StageTransformer)(own)
    return _estimator_class(cls)(**copy.deepcopy(arguments))  # type: ignore[arg-type]


class _StageEstimator(BaseEstimator):
    stage_: Any

    def __init__(self, stage: Stage) -> None:
        self.stage = stage

    def _unfitted(self) -> Stage:
        return executor.unfitted(as_stage(copy.deepcopy(self.stage)))

    def _fit(self, images: np.ndarray, columns: np.ndarray | None) -> Tensor:
        """Fits `stage_`, and gives its output for one row."""
        stage, x = self._unfitted(), _as_input(images)
        try:
            stage.fit(x, None if columns is None else torch.from_numpy(columns))
        except UserError as error:
            classes = "" if columns is None else f", {counted(columns.max() + 1, 'class', 'classes')}"
            raise UserError(f"{error} (n_samples={len(x)}, n_features={x[0].numel()}{classes})") from None
        self.stage_ = stage
        return x[:1]

    def _checked(self, images: Any) -> Tensor:
        check_is_fitted(self, "stage_")
        return _as_input(validate_data(self, images, reset=False, **_ARRAYS))

    @torch.no_grad()
    def _rows(self, x: Tensor) -> np.ndarray:
        return executor.run(self.stage_, x).flatten(1).cpu().numpy()


class StageTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _StageEstimator):
    """A feature stage as a transformer."""

    def fit(self, X: Any, y: Any = None) -> Self:
        images = validate_data(self, X, **_ARRAYS)
        has_labels = y is not None and np.asarray(y).shape[1:] in ((), (1,))
        first = self._fit(images, np.unique(np.asarray(y).ravel(), return_inverse=True)[1] if has_labels else None)
        self._n_features_out = self._rows(first).shape[1]
        return self

    def transform(self, X: Any) -> np.ndarray:
        return self._rows(self._checked(X))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class StageClassifier(ClassifierMixin, _StageEstimator):
    """A classifier stage as a classifier, for labels of any kind."""

    def fit(self, X: Any, y: Any) -> Self:
        images, y = validate_data(self, X, y, **_ARRAYS)
        check_classification_targets(y)
        self.classes_, columns = np.unique(y, return_inverse=True)
        if len(self.classes_) > 2 and not self.__sklearn_tags__().classifier_tags.multi_class:
            raise UserError(f"Only binary classification is supported. There are {len(self.classes_)} classes.")
        self._fit(images, columns)
        self.stage_.classes = torch.arange(len(self.classes_), device=self.stage_.device)
        return self

    def predict(self, X: Any) -> np.ndarray:
        x = self._checked(X)
        return self.classes_[self.stage_.predict(x).cpu().numpy()]

    def decision_function(self, X: Any) -> np.ndarray:
        """(N, classes) scores; for two classes, the (N,) lead of the second, as scikit-learn has it."""
        scores = self._rows(self._checked(X))
        return scores[:, 1] - scores[:, 0] if len(self.classes_) == 2 else scores


class _FromSettings:
    """In place of holding a stage, makes one from parameters that mirror its constructor."""

    stage_class: ClassVar[type[nn.Module]]

    def _unfitted(self) -> Stage:
        settings = {name: getattr(self, name) for name in parameter_names(self.stage_class.__init__)}
        return own_stages.construct(self.stage_class, settings)

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle could not find a class that is made at run time by its name.
        return _blank_estimator, (self.stage_class,), self.__getstate__()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        if issubclass(self.stage_class, Farthest):
            tags.classifier_tags.multi_class = False
        return tags


@cache
def _estimator_class(cls: type[nn.Module]) -> Any:
    """scikit-learn reads parameters from a constructor's signature, so each kind of stage gets its own class."""
    declared = inspect.signature(cls.__init__).parameters
    signature = inspect.Signature([declared[name] for name in (next(iter(declared)), *parameter_names(cls.__init__))])

    def initialise(self: Any, /, *args: Any, **kwargs: Any) -> None:
        bound = signature.bind(self, *args, **kwargs)
        bound.apply_defaults()
        vars(self).update(list(bound.arguments.items())[1:])

    initialise.__signature__ = signature  # type: ignore[attr-defined]
    bases = (_FromSettings, StageClassifier if issubclass(cls, Classifier) else StageTransformer)
    return type(cls.__name__, bases, {"__init__": initialise, "__doc__": cls.__doc__, "stage_class": cls})


def _blank_estimator(cls: Any) -> Any:
    return object.__new__(_estimator_class(cls))


def _as_input(array: np.ndarray) -> Tensor:
    """Rows as the numbers that they hold, and images as (N, C, H, W) floats in 0-1."""
    x = as_tensor(np.array(array), torch.device("cpu"))  # a copy, as a stage may keep what it is given
    if x.dim() == 2:
        return x if x.is_floating_point() else x.float()
    return to_float(x[:, None] if x.dim() == 3 else x)
