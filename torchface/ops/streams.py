"""Rows that are read a batch at a time, because they are too many for memory or are shared between processes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from torchface.ops.memory import require_room
from torchface.ops.processes import process_rank, sum_across

MAX_HELD_BYTES = 1 << 28


@dataclass(frozen=True, eq=False)
class Stream:
    read: Callable[[], Iterable[Tensor]]
    count: int
    # With several processes, how many of the `count` rows each one's `read` gives: at least one.
    shares: tuple[int, ...] = ()

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self.read())

    @property
    def sharded(self) -> bool:
        return len(self.shares) > 1

    def positioned(self) -> Iterator[tuple[slice, Tensor]]:
        """Each batch with its place among all the rows."""
        start = sum(self.shares[: process_rank()])
        for batch in self:
            yield slice(start, start + len(batch)), batch
            start += len(batch)


Rows = Tensor | Stream


def collect(x: Rows) -> Tensor:
    """All the rows in one tensor, on every process."""
    if isinstance(x, Tensor):
        return x
    whole = None
    for place, batch in x.positioned():
        if whole is None:
            require_room("Holding all the features", batch.device, 0, 0, batch[0].nbytes * x.count // 4)
            # Feature maps keep their channels-last layout, in which a horizontal band of the face is one stretch of
            # memory.
            as_is = batch.dim() == 4 and not x.sharded and batch.is_contiguous(memory_format=torch.channels_last)
            layout = torch.channels_last if as_is else torch.contiguous_format
            whole = torch.empty(
                (x.count, *batch.shape[1:]), dtype=batch.dtype, device=batch.device, memory_format=layout
            )
            if x.sharded:
                whole.zero_()
        whole[place] = batch
    assert whole is not None, "a stream has at least one batch"
    return sum_across(whole) if x.sharded else whole


def held_if_small(x: Rows) -> Rows:
    """A stream's rows in one tensor, if that is small enough to be worth not computing them again."""
    if isinstance(x, Tensor):
        return x
    batches = iter(x)
    first = next(batches)
    if first[0].nbytes * x.count > MAX_HELD_BYTES:
        return x
    return collect(replace(x, read=lambda: chain([first], batches)))


def map_batches(function: Callable[[Tensor], Tensor], x: Rows) -> Rows:
    """Applies a row-wise function to a tensor, or lazily to each batch of a stream."""
    return function(x) if isinstance(x, Tensor) else replace(x, read=lambda: map(function, x))


def map_rows(function: Callable[[Tensor], Tensor], x: Tensor, batch_size: int) -> Tensor:
    """Applies a row-wise function in batches, which bounds its temporaries. An exported graph takes any batch whole."""
    if torch.compiler.is_exporting() or x.shape[0] <= batch_size:
        return function(x)
    return collect(Stream(lambda: map(function, x.split(batch_size)), len(x)))


def select_rows(x: Rows, indices: np.ndarray) -> Rows:
    """The rows at these rising indices."""
    if isinstance(x, Tensor):
        return x[torch.from_numpy(indices)]
    keep = torch.zeros(x.count, dtype=torch.bool).index_fill_(0, torch.from_numpy(indices), True)
    shares = tuple(int(part.sum()) for part in keep.split(list(x.shares or [x.count])))
    if not all(shares):
        return collect(x)[keep]
    return Stream(
        lambda: (batch[keep[place]] for place, batch in x.positioned() if keep[place].any()), sum(shares), shares
    )
