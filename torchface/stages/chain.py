"""Stages in sequence, and side by side."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, Self, cast

import torch
from torch import Tensor

from torchface.errors import UserError
from torchface.settings import SettingError
from torchface.stages.executor import Composite, Step, run
from torchface.stages.feature_set import FeatureSet
from torchface.stages.inputs import to_float
from torchface.stages.stage import Stage, shortened
from torchface.stages.wrapping import as_stage


class Chain(Composite):
    """Stages in sequence. It takes (N, C, H, W) images as uint8 or as floats in 0-1, and is indexed like a list."""

    def __init__(self, stages: Iterable[Any] = ()) -> None:
        super().__init__()
        if isinstance(stages, str) or not isinstance(stages, Iterable):
            raise UserError(f"Stages should be given in a list, as in [{shortened(stages)}].")
        for index, module in enumerate(stages):
            setattr(self, str(index), module)

    def __setattr__(self, name: str, value: Any) -> None:
        """Whatever is put in a chain, also by `set_submodule`, becomes a stage."""
        super().__setattr__(name, as_stage(value) if name.isdecimal() else value)

    def __iter__(self) -> Iterator[Stage]:
        return cast(Iterator[Stage], iter(self._modules.values()))

    def __getitem__(self, index: int) -> Stage:
        return list(self)[index]

    def __len__(self) -> int:
        return len(self._modules)

    def forward(self, x: Tensor) -> Tensor:
        for stage in self:
            x = run(stage, x)
        return to_float(x)

    def route(self, step: Step, data: FeatureSet) -> FeatureSet:
        for stage in self:
            data = step(stage, data)
        return data

    def rebuilt(self, change: Callable[[Stage], Stage]) -> Self:
        return type(self)(map(change, self))

    def __repr__(self) -> str:
        return repr(list(self))


class Branches(Composite):
    """Gives the same input to several lists of stages, and joins their outputs into one row.

    Copies of the training images that are made within a branch stay in that branch.

    Parameters
    ----------
    **chains : lists of stages
        Each keyword names a branch.

    Examples
    --------
    >>> from torchface import PCA, Branches, FaceDataset, Tones
    >>> faces = FaceDataset("demo", size=(28, 23), people=10)
    >>> x, y = faces.load() / 255, faces.targets
    >>> both = Branches(shape=[PCA(20)], greys=[Tones(bins=8, cells=(4, 1))])
    >>> both.fit(x, y)(x).shape
    torch.Size([100, 52])
    """

    def __init__(self, /, **chains: Iterable[Any]) -> None:
        super().__init__()
        if not chains:
            raise SettingError("branches is empty. Give it named lists of stages.")
        self.branch_names = list(chains)
        for index, stages in enumerate(chains.values()):
            self.add_module(str(index), Chain(stages))

    @property
    def settings(self) -> dict[str, Any]:
        return dict(zip(self.branch_names, self._modules.values(), strict=True))

    def forward(self, x: Tensor) -> Tensor:
        return _joined([chain(x) for chain in self.settings.values()])

    def route(self, step: Step, data: FeatureSet) -> FeatureSet:
        # With one seed, two branches of the same random stage would be identical.
        inputs = [replace(data, seed=hash((data.seed, index)) % 2**62) for index in range(len(self.branch_names))]
        return data.replaced_by(list(map(step, self.settings.values(), inputs)), _joined)

    def rebuilt(self, change: Callable[[Stage], Stage]) -> Self:
        return type(self)(**{name: map(change, chain) for name, chain in self.settings.items()})

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={chain!r}" for name, chain in self.settings.items())


def _joined(outputs: list[Tensor]) -> Tensor:
    return torch.cat([to_float(x).flatten(1) for x in outputs], dim=1)
