"""Running stages: in batches, on floats, and through folds, so that a stage need not deal with any of that.

Every fit goes through `fit_together` here, and every other call through `Stage.checked_forward`. Between them they
keep the contract with a user's stage, which behaves as it would in plain PyTorch:

- Each fit starts from the stage as it was given, with its weights and with its layers in the modes that they had.
- During a fit, gradients are on and the global random generators are seeded. The caller's are put back afterwards.
- At all other times it is in eval mode.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor

from torchface.errors import UserError, attempt
from torchface.ops.randomness import seeded
from torchface.ops.streams import Rows, held_if_small, map_batches, map_rows
from torchface.stages.feature_set import FeatureSet
from torchface.stages.inputs import as_tensor, to_float, training_labels
from torchface.stages.stage import Augmentation, Stage
from torchface.stages.starting_state import StartingState

Step = Callable[[Stage, FeatureSet], FeatureSet]


class Composite(Stage):
    """A stage that is made of others."""

    def route(self, step: Step, data: FeatureSet) -> FeatureSet:
        """Passes `data` through its parts, and calls `step` for each of them."""
        raise NotImplementedError

    def rebuilt(self, change: Callable[[Stage], Stage]) -> Self:
        """A copy in which `change` has been applied to each part."""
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
    return any(map(learns, parts(stage)))


def depends_on_people(stage: Stage) -> bool:
    """Whether it, or a part of it, learns something of who is in the training set."""
    return any(learns(part) and part.refit_in_folds for part in parts(stage))


def parts(stage: Stage) -> list[Stage]:
    """The single stages that a Composite is made of, at any depth. Any other stage is its own only part."""
    if not isinstance(stage, Composite):
        return [stage]
    return [part for child in stage.children() if isinstance(child, Stage) for part in parts(child)]


def run(stage: Stage, x: Tensor) -> Tensor:
    """A stage's output for rows of any number, with uint8 pixels taken as floats in 0-1."""
    if isinstance(stage, Composite):
        return stage(x)
    if not torch.compiler.is_exporting():
        stage.require_room(x)
    return map_rows(lambda batch: stage.checked_forward(to_float(batch)), x, stage.rows_at_once(x))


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
        (error,) = fit_together([stage], [data])
        if error:
            raise error
    return pass_on(stage, data)


def fit_together(stages: Sequence[Stage], data: Sequence[FeatureSet]) -> list[UserError | None]:
    """Fits stages of one class, each to its data, and gives why any of them failed."""
    if not stages:
        return []
    cls = type(stages[0])
    if cls.is_built_in:
        return cls.fit_together(stages, data)
    if len(stages) > 1 and cls.fit_together.__func__ is Stage.fit_together.__func__:  # type: ignore[attr-defined]
        # Each starts from the seed, so that a cell of a grid has the same rate as a run with that cell's settings.
        return [fit_together([stage], [training])[0] for stage, training in zip(stages, data, strict=True)]
    with torch.inference_mode(False), torch.enable_grad(), seeded(data[0].seed, data[0].device), ExitStack() as stack:
        for stage in stages:
            if stage.starting_state:  # it has been fitted before
                stage.starting_state.restore(stage, stage)
            stack.enter_context(being_fitted(stage.to(data[0].device)))
        return cls.fit_together(stages, data)


@contextmanager
def being_fitted(stage: Stage) -> Iterator[None]:
    """Remembers how a user's stage was before its first fit, and leaves it in eval mode."""
    start = stage.starting_state or StartingState(stage)
    try:
        yield
    finally:
        start.note_fitted(stage.eval())
        stage.starting_state = start


def refitted[AnyStage: Stage](stage: AnyStage, fold: FeatureSet) -> tuple[AnyStage, FeatureSet]:
    """A copy of a fitted stage that knows only a part of its training set, and what it passes on."""
    twin = unfitted(stage, clamp_to_data=True, in_fold=True)
    return twin, fit(twin, fold, in_fold=True)


def refitted_together(first: Stage, last: Stage, folds: Sequence[FeatureSet]) -> list[tuple[Stage, Stage] | UserError]:
    """For each fold, copies of two stages that are fitted in sequence, or the error that stopped them.

    All the copies of the `last` stage are fitted by one call, so that networks can train together.
    """
    starts = [attempt(refitted, first, fold) for fold in folds]
    ends = [unfitted(last, clamp_to_data=True, in_fold=True) for _ in folds]
    errors = [start if isinstance(start, UserError) else None for start in starts]
    sound = {index: start for index, start in enumerate(starts) if not isinstance(start, UserError)}
    if _is_fitted_anew(last, in_fold=True):
        failures = fit_together([ends[index] for index in sound], [data for _, data in sound.values()])
        for index, failure in zip(sound, failures, strict=True):
            errors[index] = failure
    return [error or (sound[index][0], ends[index]) for index, error in enumerate(errors)]


def unfitted[AnyStage: Stage](stage: AnyStage, clamp_to_data: bool = False, in_fold: bool = False) -> AnyStage:
    """A copy that can be fitted anew. The parts that learn nothing are shared, with their remembered outputs."""
    if isinstance(stage, Composite):
        return stage.rebuilt(lambda part: unfitted(part, clamp_to_data, in_fold))
    return stage.clone(clamp_to_data) if _is_fitted_anew(stage, in_fold) else stage


def _is_fitted_anew(stage: Stage, in_fold: bool) -> bool:
    return learns(stage) and (stage.refit_in_folds or not in_fold)
