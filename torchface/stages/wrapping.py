"""What a user may give as a feature or as a classifier, and how each kind becomes a stage."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from torchface.errors import UserError
from torchface.ops.devices import rows_per_tile
from torchface.stages.classifier import Classifier
from torchface.stages.copying import copy_of
from torchface.stages.estimators import EstimatorClassifier, EstimatorFeature, EstimatorStage, is_estimator
from torchface.stages.stage import Stage, checked_output, shortened


class Frozen(Stage):
    """Any other nn.Module as a stage: it learns nothing, and runs in eval mode."""

    def __init__(self, module: nn.Module, is_pretrained: bool = False) -> None:
        super().__init__()
        self.module = module
        # Weights are taken to have been trained. A module without any, such as a pooling layer, cannot have been.
        self.is_pretrained = is_pretrained or bool([*module.parameters(), *module.buffers()])

    def train(self, mode: bool = True) -> Self:
        """The module keeps the mode that its owner gave it, as they may be using it elsewhere too."""
        self.training = mode
        return self

    def clone(self, clamp_to_data: bool = False) -> Self:
        return copy_of(self)

    def rows_at_once(self, x: Tensor) -> int:
        # Networks are efficient from a few dozen images up, however large each is.
        return max(32, rows_per_tile(4 * x.shape[1:].numel(), x.device))

    def forward(self, x: Tensor) -> Tensor:
        modes = [(layer, layer.training) for layer in self.module.modules()]
        try:
            with torch.no_grad():
                # The module gets a copy, as it may change its input in place, and the training rows are used again.
                output = self.module.eval()(x.clone(memory_format=torch.contiguous_format))
        finally:
            for layer, training in modes:
                layer.training = training
        return checked_output(self.module, x, output)

    def __repr__(self) -> str:
        return shortened(self.module)


def as_stage(given: Any) -> Stage:
    """A Stage as it is, a scikit-learn transformer that is cloned for each fit, or any other nn.Module frozen."""
    if isinstance(given, Stage):
        return given
    if isinstance(given, nn.Module):
        refuse_uncalled_fit(type(given))
        return Frozen(given)
    if is_estimator(given) and hasattr(given, "transform") and not isinstance(given, type):
        return EstimatorFeature(given)
    raise UserError(
        f"A feature should be a Stage such as PCA(50), an nn.Module, or a scikit-learn transformer; {_advice(given)}"
    )


def as_classifier(given: Any) -> Classifier:
    """A Classifier as it is, or a scikit-learn classifier that is cloned for each fit."""
    if isinstance(given, Classifier):
        return given
    if is_estimator(given) and not isinstance(given, type):
        from sklearn.base import is_classifier

        if is_classifier(given):
            return EstimatorClassifier(given)
    raise UserError(
        f"classifier should be a torchface Classifier such as KNN(), or a scikit-learn classifier; {_advice(given)}"
    )


def unwrapped(stage: Stage) -> Any:
    """The object that the user gave."""
    if isinstance(stage, EstimatorStage):
        return stage.estimator
    return stage.module if isinstance(stage, Frozen) else stage


def refuse_uncalled_fit(cls: type) -> None:
    if hasattr(cls, "fit") and issubclass(cls, nn.Module) and not issubclass(cls, Stage):
        raise UserError(
            f"{cls.__name__} has a fit method that would never be called. Subclass torchface.Stage; or, if it is "
            "already trained and should stay as it is, put it in an nn.Sequential."
        )


def _advice(given: Any) -> str:
    if isinstance(given, type):
        return f"got the class {given.__name__}. Make one of them, as in {given.__name__}()."
    if isinstance(given, str | dict):
        return f"got {shortened(given)}. To name stages as a config does, use Recognizer.from_config."
    if callable(given) and not isinstance(given, nn.Module):
        return f"got the function {getattr(given, '__name__', shortened(given))}. Make it the forward of a Stage."
    return f"got {shortened(given)}."
