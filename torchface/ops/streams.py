"""Rows that are read a batch at a time, because they are too many for memory or are shared between processes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from torchface.ops.processes import process_rank, sum_across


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
            # Feature maps stay channels last, so that a band of one is a run of numbers.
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


def map_rows(function: Callable[[Tensor], Tensor], x: Rows, batch_size: int) -> Rows:
    """Applies a row-wise function in batches, which bounds its temporaries. A stream stays lazy."""
    if isinstance(x, Stream):
        return replace(x, read=lambda: (function(part) for batch in x for part in batch.split(batch_size)))
    if len(x) <= batch_size:
        return function(x)
    return collect(Stream(lambda: map(function, x.split(batch_size)), len(x)))


def select_rows(x: Rows, keep: Tensor) -> Rows:
    """The rows at which the mask `keep`, on the CPU, is true."""
    if isinstance(x, Tensor):
        return x[keep]
    shares = tuple(int(part.sum()) for part in keep.split(list(x.shares or [x.count])))
    if not all(shares):
        return collect(x)[keep]
    return Stream(
        lambda: (batch[keep[place]] for place, batch in x.positioned() if keep[place].any()), sum(shares), shares
    )
