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
from torchface.classifiers.residual import ResidualClassifier
from torchface.config import plugins, user_stages
from torchface.config.carrying_over import with_settings
from torchface.errors import MissingExtraError, UserError, counted
from torchface.features.nmf import NMF
from torchface.recognizer.inputs import as_faces
from torchface.recognizer.model import Recognizer
from torchface.settings import parameters_of
from torchface.stages import executor
from torchface.stages.chain import Chain
from torchface.stages.classifier import Classifier
from torchface.stages.feature_set import FeatureSet
from torchface.stages.inputs import WHITE, as_float, as_tensor
from torchface.stages.stage import Augmentation, Stage, parameter_names
from torchface.stages.wrapping import Frozen, as_stage, unwrapped

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError:
    raise MissingExtraError(
        'as_estimator needs the sklearn extra: pip install ".[sklearn]", or pip install "scikit-learn>=1.6"'
    ) from None

__all__ = ["as_estimator"]

_ARRAYS = {"allow_nd": True, "dtype": "numeric"}


def as_estimator(stage: nn.Module | Sequence[nn.Module]) -> Any:
    """An unfitted scikit-learn classifier or transformer, whose parameters are the stage's settings.

    It takes (N, D) rows, or (N, H, W) or (N, C, H, W) images as integers in 0-255 or floats in 0-1, and a
    transformer gives (N, D) rows. After `fit`, the fitted stage is its `stage_`. What has no settings, such as a list
    of stages or an unregistered plain module, is held whole in the one parameter `stage`.
    """
    wrapped = Chain(stage) if isinstance(stage, list | tuple) else stage
    if not isinstance(wrapped, nn.Module) or any(isinstance(part, Recognizer) for part in wrapped.modules()):
        raise UserError(f"as_estimator takes a stage, such as PCA(50), or a list of stages; got {stage!r}.")
    wrapped = as_stage(wrapped)
    if isinstance(wrapped, Chain) and any(isinstance(part, Classifier) for part in wrapped):
        raise UserError("A list is for feature stages. Make its classifier the next step of a Pipeline.")
    if isinstance(wrapped, Augmentation):
        raise UserError(f"A transformer cannot add rows. List {wrapped!r} with the stages that are to learn from them.")
    cls, arguments = type(unwrapped(wrapped)), user_stages.arguments_of(wrapped)
    if arguments is None or (isinstance(wrapped, Frozen) and not plugins.stage_name(cls)):
        return (StageClassifier if isinstance(wrapped, Classifier) else StageTransformer)(wrapped)
    estimator = _estimator_class(cls)(**copy.deepcopy(arguments))  # type: ignore[arg-type]
    if isinstance(wrapped, Frozen) or not wrapped.is_built_in:
        estimator._given = wrapped.clone()
    return estimator


class _StageEstimator(BaseEstimator):
    stage_: Any

    def __init__(self, stage: Stage) -> None:
        self.stage = stage

    def _unfitted(self) -> Stage:
        return executor.unfitted(as_stage(self.stage))

    def _fit(self, images: np.ndarray, columns: np.ndarray | None) -> Tensor:
        """Fits `stage_`, and gives its output for one row."""
        stage, x = self._unfitted(), _as_input(images)
        try:
            if stage.is_built_in:
                stage.fit(x, None if columns is None else torch.from_numpy(columns))
            else:
                labels = np.zeros(len(x), int) if columns is None else columns
                executor.fit(stage, FeatureSet.of(x, labels, x.device))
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
    # A user's stage as it was given. Its settings may not be all there is to it, as when weights were loaded.
    _given: Stage | None = None

    def _unfitted(self) -> Stage:
        settings = {name: getattr(self, name) for name in parameter_names(self.stage_class.__init__)}
        if self._given is None:
            return user_stages.construct(self.stage_class, settings)
        return with_settings(self._given, settings)

    def __sklearn_clone__(self) -> Any:
        duplicate = BaseEstimator.__sklearn_clone__(self)
        if self._given is not None:
            duplicate._given = self._given
        return duplicate

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle could not find a class that is made at run time by its name.
        return _blank_estimator, (self.stage_class,), self.__getstate__()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        if issubclass(self.stage_class, Farthest):
            tags.classifier_tags.multi_class = False
        if issubclass(self.stage_class, ResidualClassifier):  # scaled to unit length, a few columns say little
            tags.classifier_tags.poor_score = True
        tags.input_tags.positive_only = issubclass(self.stage_class, NMF)
        return tags


@cache
def _estimator_class(cls: type[nn.Module]) -> Any:
    """scikit-learn reads parameters from a constructor's signature, so each kind of stage gets its own class."""
    declared = parameters_of(cls.__init__)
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
        return x if x.dtype in (torch.float32, torch.float64) else x.float() if x.element_size() < 4 else x.double()
    if array.dtype.kind in "iu":
        if array.min() < 0 or array.max() > WHITE:
            raise UserError(f"Integer images should lie in 0-255; these run from {array.min()} to {array.max()}.")
        x = x.float() / WHITE
    return as_faces(as_float(x[:, None] if x.dim() == 3 else x))
