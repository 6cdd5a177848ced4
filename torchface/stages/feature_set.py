"""Labelled images on their way through the stages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from torchface.ops.devices import upload
from torchface.ops.streams import Rows, collect, map_batches, select_rows
from torchface.stages.inputs import to_float


@dataclass(eq=False)
class _Memory:
    """Stores some rows, and each stage's output for them. An output is freed when its stage no longer exists."""

    rows: Rows | None = None
    outputs: "WeakKeyDictionary[Any, _Memory]" = field(default_factory=WeakKeyDictionary)


@dataclass(eq=False)
class _Block:
    """A row for each image, computed when it is first needed."""

    compute: Callable[[], Rows] | None
    memory: _Memory = field(default_factory=_Memory)
    weight: float = 1.0

    def rows(self, chosen: np.ndarray | None = None) -> Rows:
        if self.memory.rows is None:
            assert self.compute
            self.memory.rows, self.compute = self.compute(), None
        return self.memory.rows if chosen is None else select_rows(self.memory.rows, chosen)

    def through(self, stage: Any, function: Callable[[Rows], Rows], weight: float = 1.0) -> "_Block":
        memory = self.memory.outputs.setdefault(stage, _Memory())
        return _Block(lambda: function(self.rows()), memory, self.weight * weight)


@dataclass(frozen=True, eq=False)
class FeatureSet:
    """N images, or their features at some stage, with their labels.

    Nothing is computed until it is needed. A subset remembers the whole set, so a stage that learns nothing sees each
    image once, however many splits, folds and cells of a grid then use its output.
    """

    _blocks: tuple[_Block, ...]  # the images, and then each augmented copy of them
    labels: np.ndarray  # (N,) whole numbers
    device: torch.device
    whole_count: int  # the images in the set that this one was taken from
    seed: int = 0  # for the global random generators, while a user's stage is fitted to this set
    _chosen: np.ndarray | None = None  # which rows of each block belong to this set

    @classmethod
    def of(cls, x: Rows, labels: Any, device: torch.device, seed: int = 0) -> "FeatureSet":
        """`x` has a row for each label, on `device`. Rows of uint8 are pixels."""
        return cls((_Block(None, _Memory(x)),), np.asarray(labels), device, len(x), seed)

    def __len__(self) -> int:
        return len(self.labels)

    # The next methods give what a stage learns from.

    @property
    def x(self) -> Rows:
        """The rows, and then those of any copies."""
        parts = [block.rows(self._chosen) for block in self._blocks]
        return parts[0] if len(parts) == 1 else torch.cat(list(map(collect, parts)))

    def floats(self) -> Rows:
        """`x`, with pixels in 0-1."""
        return map_batches(to_float, self.x)

    @cached_property
    def classes(self) -> np.ndarray:
        """The distinct labels, in rising order."""
        return np.unique(self.labels)

    @cached_property
    def columns(self) -> np.ndarray:
        """Each image's place in `classes`."""
        return np.searchsorted(self.classes, self.labels)

    @cached_property
    def y(self) -> Tensor:
        """The column of each row of `x`."""
        return upload(torch.from_numpy(np.tile(self.columns, len(self._blocks))), self.device)

    @property
    def weights(self) -> Tensor | None:
        """How much each row of `x` counts, if there are copies."""
        if len(self._blocks) == 1:
            return None
        return upload(torch.tensor([block.weight for block in self._blocks]).repeat_interleave(len(self)), self.device)

    # The next methods make other sets from this one.

    def subset(self, indices: np.ndarray) -> "FeatureSet":
        """The images at these rising indices."""
        return replace(
            self, labels=self.labels[indices], _chosen=indices if self._chosen is None else self._chosen[indices]
        )

    def thinned(self, limit: int) -> "FeatureSet":
        """An even sample of at most so many images."""
        return self.subset(np.arange(0, len(self), max(1, -(-len(self) // limit))))

    def relabelled(self, labels: np.ndarray) -> "FeatureSet":
        return replace(self, labels=labels)

    def mapped(self, function: Callable[[Rows], Rows]) -> "FeatureSet":
        """A set whose rows are `function` of these rows. Only these images are computed."""

        def compute(block: _Block) -> Rows:
            return function(block.rows(self._chosen))

        blocks = tuple(_Block(partial(compute, block), weight=block.weight) for block in self._blocks)
        return replace(self, _blocks=blocks, _chosen=None)

    def mapped_once(self, stage: Any, function: Callable[[Rows], Rows]) -> "FeatureSet":
        """A set whose rows are `function` of these rows, computed once for the whole set and stored under `stage`."""
        return replace(self, _blocks=tuple(block.through(stage, function) for block in self._blocks))

    def with_copies(self, stage: Any, function: Callable[[Rows], Rows], weight: float) -> "FeatureSet":
        """A set that also has a copy of every row, altered by `function`. In training, a copy counts by `weight`."""
        return replace(self, _blocks=(*self._blocks, *(b.through(stage, function, weight) for b in self._blocks)))

    def replaced_by(self, parts: Sequence["FeatureSet"], join: Callable[[list[Tensor]], Tensor]) -> "FeatureSet":
        """A set whose rows are those of the `parts`, joined. Copies that were made within a part are dropped."""

        def compute(index: int) -> Rows:
            return join([collect(part._blocks[index].rows(part._chosen)) for part in parts])

        blocks = (_Block(partial(compute, index), weight=block.weight) for index, block in enumerate(self._blocks))
        return replace(self, _blocks=tuple(blocks), _chosen=None)
