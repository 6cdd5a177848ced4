"""Stages in sequence, and side by side."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import repeat
from typing import Any, Self

import torch
from torch import Tensor, nn

from torchface.ops.streams import collect
from torchface.settings import SettingError
from torchface.stages.inputs import as_tensor, training_labels
from torchface.stages.stage import FeatureSet, Fold, Stage


class Frozen(Stage):
    """Any other nn.Module as a stage: it learns nothing, and runs in eval mode."""

    expansion = 4

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def clone(self, clamp_to_data: bool = False) -> Self:
        return self

    def forward(self, x: Tensor) -> Tensor:
        modes = [(part, part.training) for part in self.module.modules()]
        try:
            with torch.no_grad():
                # A copy, as the module may work in place, and training rows are used again.
                return self.module.eval()(x.clone())
        finally:
            for part, training in modes:
                part.training = training


def as_stage(module: nn.Module) -> Stage:
    return module if isinstance(module, Stage) else Frozen(module)


class Nest(Stage):
    """A stage that is made of others, and fits them through `train_on`."""

    takes_uint8 = True
    refit_in_folds = True

    def fit(self, x: Any, y: Any = None) -> Self:
        x = as_tensor(x, self.device)
        self.learn(FeatureSet(x, training_labels(torch.zeros(len(x)) if y is None else y, len(x), x.device), len(x)))
        return self

    def learn(self, data: FeatureSet) -> None:
        next(self.train_on(data, [None]))

    def extra_repr(self) -> str:
        return ""


class Chain(Nest):
    def __init__(self, stages: Iterable[nn.Module] = ()) -> None:
        super().__init__()
        # A plain list is much faster to walk than a ModuleList, which one face at a time would feel.
        self.stages = [as_stage(module) for module in stages]
        for index, stage in enumerate(self.stages):
            self.add_module(str(index), stage)

    def __iter__(self) -> Iterator[Stage]:
        return iter(self.stages)

    def __getitem__(self, index: int) -> Stage:
        return self.stages[index]

    def __len__(self) -> int:
        return len(self.stages)

    def clone(self, clamp_to_data: bool = False) -> Self:
        return type(self)(stage.clone(clamp_to_data) for stage in self)

    def forward(self, x: Tensor) -> Tensor:
        for stage in self.stages:
            x = stage(stage.fed(x)) if x.shape[0] == 1 else collect(stage.transform(x))
        return x

    def train_on(self, data: FeatureSet, folds: Sequence[Fold], keep_copies: bool = True) -> Iterator[FeatureSet]:
        personal = [index for index, stage in enumerate(self) if stage.refit_in_folds]
        # Stages before the first personal one give the same features in every fold.
        shared = personal[0] if personal else len(self)
        for stage in self.stages[:shared]:
            data = next(stage.train_on(data, [None if any(fold is None for fold in folds) else folds[0]]))
        outputs: Iterator[FeatureSet] = repeat(data, len(folds))
        for index, stage in enumerate(self.stages[shared:], shared):
            copies = keep_copies or index < personal[-1]
            outputs = stage.train_on(data, folds, copies) if index == shared else _then(stage, outputs, folds, copies)
        return outputs if keep_copies else map(FeatureSet.without_copies, outputs)


def _then(stage: Stage, inputs: Iterator[FeatureSet], folds: Sequence[Fold], keep_copies: bool) -> Iterator[FeatureSet]:
    for fold in folds:
        yield next(stage.train_on(next(inputs), [fold], keep_copies))


class Branches(Nest):
    """Named chains that see the same input, with their outputs joined. Copies made within a branch stay there."""

    def __init__(self, /, **chains: Iterable[nn.Module]) -> None:
        super().__init__()
        if not chains:
            raise SettingError("branches is empty. Give it named lists of stages.")
        self.chains = {name: Chain(stages) for name, stages in chains.items()}
        for index, chain in enumerate(self.chains.values()):
            self.add_module(str(index), chain)

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self.chains)

    def clone(self, clamp_to_data: bool = False) -> Self:
        return type(self)(**{name: chain.clone(clamp_to_data) for name, chain in self.chains.items()})

    def forward(self, x: Tensor) -> Tensor:
        return _joined([chain(x) for chain in self.chains.values()])

    def train_on(self, data: FeatureSet, folds: Sequence[Fold], keep_copies: bool = True) -> Iterator[FeatureSet]:
        # To a branch, every row that it is given is an original.
        given = replace(data, x=collect(data.x), originals=len(data.y))
        branches = [chain.train_on(given, folds, keep_copies=False) for chain in self.chains.values()]
        for _ in folds:
            yield _kept(replace(data, x=_joined([collect(next(branch).x) for branch in branches])), keep_copies)


def _kept(data: FeatureSet, keep_copies: bool) -> FeatureSet:
    return data if keep_copies else data.without_copies()


def _joined(outputs: list[Tensor]) -> Tensor:
    return torch.cat([(x / 255 if x.dtype == torch.uint8 else x).flatten(1) for x in outputs], dim=1)
