"""Driving stages: in batches, on floats, and through folds. Stages themselves know nothing of these."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self, TypeVar

import torch
from torch import Tensor

from torchface.errors import UserError, attempt
from torchface.ops.streams import Rows, held_if_small, map_batches, map_rows
from torchface.stages.feature_set import FeatureSet
from torchface.stages.inputs import as_tensor, to_float, training_labels
from torchface.stages.stage import Augmentation, Stage

Step = Callable[[Stage, FeatureSet], FeatureSet]
AnyStage = TypeVar("AnyStage", bound=Stage)


class Composite(Stage):
    """A stage that is made of others."""

    def route(self, step: Step, data: FeatureSet) -> FeatureSet:
        """Leads `data` through its parts, taking `step` at each."""
        raise NotImplementedError

    def rebuilt(self, change: Callable[[Stage], Stage]) -> Self:
        """The same arrangement, of changed parts."""
        raise NotImplementedError

    def fit(self, x: Any, y: Any = None) -> Self:
        """Fits each part in turn. uint8 images count as floats in 0-1."""
        x = as_tensor(x, self.device)
        labels = training_labels(torch.zeros(len(x)) if y is None else y, len(x), torch.device("cpu"))
        fit(self, FeatureSet.of(x, labels, x.device))
        return self

    def clone(self, clamp_to_data: bool = False) -> Self:
        return unfitted(self, clamp_to_data)


def learns(stage: Stage) -> bool:
    return type(stage).fit is not Stage.fit


def learns_anything(stage: Stage) -> bool:
    """Whether it, or a part of it, learns."""
    return any(map(learns, _parts(stage)))


def depends_on_people(stage: Stage) -> bool:
    """Whether it, or a part of it, learns something of who is in the training set."""
    return any(learns(part) and part.refit_in_folds for part in _parts(stage))


def _parts(stage: Stage) -> list[Stage]:
    return [part for part in stage.modules() if isinstance(part, Stage) and not isinstance(part, Composite)]


def run(stage: Stage, x: Tensor) -> Tensor:
    """A stage's output for rows of any number, with uint8 pixels taken as floats in 0-1."""
    if isinstance(stage, Composite):
        return stage(x)
    if not torch.compiler.is_exporting():
        stage.require_room(x)
    return map_rows(lambda batch: stage(to_float(batch)), x, stage.rows_at_once(x))


def transform(stage: Stage, data: FeatureSet) -> FeatureSet:
    """What a fitted stage makes of some images."""
    if isinstance(stage, Composite):
        return stage.route(transform, data)
    if isinstance(stage, Augmentation):
        return data

    def outputs(x: Rows) -> Rows:
        return map_batches(torch.no_grad()(partial(run, stage)), x)

    if learns(stage) and stage.refit_in_folds:
        return data.mapped(outputs)
    return data.mapped_once(stage, lambda x: held_if_small(outputs(x)))


def pass_on(stage: Stage, data: FeatureSet) -> FeatureSet:
    """What the stage after this fitted one trains on."""
    if isinstance(stage, Composite):
        return stage.route(pass_on, data)
    return stage.augment(data) if isinstance(stage, Augmentation) else transform(stage, data)


def fit(stage: Stage, data: FeatureSet, in_fold: bool = False) -> FeatureSet:
    """Fits a stage, and gives what the next one trains on."""
    if isinstance(stage, Composite):
        return stage.route(partial(fit, in_fold=in_fold), data)
    if _is_fitted_anew(stage, in_fold):
        (error,) = stage.fit_together([stage], [data])
        if error:
            raise error
    return pass_on(stage, data)


def refitted(stage: AnyStage, fold: FeatureSet) -> tuple[AnyStage, FeatureSet]:
    """A copy of a fitted stage that knows only a part of its training set, and what it passes on."""
    twin = unfitted(stage, clamp_to_data=True, in_fold=True)
    return twin, fit(twin, fold, in_fold=True)


def refitted_together(first: Stage, last: Stage, folds: Sequence[FeatureSet]) -> list[tuple[Stage, Stage] | UserError]:
    """For each fold, copies of two stages in sequence, or why there are none. The last ones are fitted by one call."""
    starts = [attempt(refitted, first, fold) for fold in folds]
    ends = [unfitted(last, clamp_to_data=True, in_fold=True) for _ in folds]
    errors = [start if isinstance(start, UserError) else None for start in starts]
    sound = {index: start for index, start in enumerate(starts) if not isinstance(start, UserError)}
    if _is_fitted_anew(last, in_fold=True):
        failures = last.fit_together([ends[index] for index in sound], [data for _, data in sound.values()])
        for index, failure in zip(sound, failures, strict=True):
            errors[index] = failure
    return [error or (sound[index][0], ends[index]) for index, error in enumerate(errors)]


def unfitted(stage: AnyStage, clamp_to_data: bool = False, in_fold: bool = False) -> AnyStage:
    """A copy to be fitted. It shares the parts that will not be, and so it shares their remembered outputs."""
    if isinstance(stage, Composite):
        return stage.rebuilt(lambda part: unfitted(part, clamp_to_data, in_fold))
    return stage.clone(clamp_to_data) if _is_fitted_anew(stage, in_fold) else stage


def _is_fitted_anew(stage: Stage, in_fold: bool) -> bool:
    return learns(stage) and (stage.refit_in_folds or not in_fold)
