"""The base of stages whose leading components do not depend on how many are asked for."""

from collections.abc import Callable, Sequence
from typing import Any, Self

from torch import Tensor

from torchface.errors import UserError
from torchface.ops.streams import collect
from torchface.stages.feature_set import FeatureSet
from torchface.stages.stage import Stage


class Nested(Stage):
    """One fit, at the largest number of `components`, serves all the smaller numbers of a grid or a sweep.

    The components lie along the first axis of `basis` and `eigenvalues`, and along the last axis of the output.
    """

    components: Any
    basis: Tensor
    eigenvalues: Tensor

    @classmethod
    def fit_together(cls, stages: Sequence[Self], data: Sequence[FeatureSet]) -> list[UserError | None]:
        errors: dict[Self, UserError | None] = {}
        widest: dict[tuple[FeatureSet, str], Self] = {}
        for stage, training in sorted(zip(stages, data, strict=True), key=lambda pair: -pair[0]._count_asked):
            wider = widest.get(key := (training, stage._other_settings))
            if wider is not None and 0 < stage._count_asked <= len(wider.basis):
                stage._buffers.update(wider._buffers)
                stage.basis, stage.eigenvalues = wider.basis[: stage.components], wider.eigenvalues[: stage.components]
                errors[stage] = None
                continue
            (errors[stage],) = super().fit_together([stage], [training])
            if not errors[stage]:
                widest.setdefault(key, stage)
        return [errors[stage] for stage in stages]

    @classmethod
    def transform_together(cls, stages: Sequence[Self], transform: Callable[[Self], FeatureSet]) -> list[FeatureSet]:
        if len(stages) == 1:  # its output may be too large to gather
            return [transform(stages[0])]
        widest = {stage._other_settings: stage for stage in sorted(stages, key=lambda stage: len(stage.basis))}
        outputs = {settings: transform(stage).mapped(collect) for settings, stage in widest.items()}

        def leading(stage: Self) -> FeatureSet:
            return outputs[stage._other_settings].mapped(lambda x: collect(x)[..., : len(stage.basis)])

        return list(map(leading, stages))

    @property
    def worked_out(self) -> dict[str, Any]:
        return {"components": len(self.basis)}

    @property
    def _count_asked(self) -> int:
        """0 if `components` leaves the number to the data."""
        return self.components if isinstance(self.components, int) else 0

    @property
    def _other_settings(self) -> str:
        return repr(self.settings | {"components": None})
