"""Second moments of rows, summed over batches and processes, apart from whatever is solved from them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.ops.processes import gather_items, sum_across
from torchface.ops.products import add_upper_gram, class_sums, gram, has_fast_int8, mirror_upper

Batch = tuple[Tensor, Tensor | None]

# Below this many multiplications, float64 products cost next to nothing.
SMALL_WORK = 1 << 25
# Every update passes over the whole D x D sum, so it should bring many rows.
ROWS_PER_UPDATE = 4096


@dataclass
class Moments:
    """The sums from which PCA and LDA are solved, all in float64."""

    count: int
    mean: Tensor  # (D,)
    scatter: Tensor  # (D, D): the sum of (x - mean)(x - mean)ᵀ
    class_counts: Tensor  # (C,), and empty without labels
    class_means: Tensor  # (C, D)


def is_small(x: Tensor) -> bool:
    return x.numel() * min(x.shape[:1].numel(), x.shape[1:].numel()) < SMALL_WORK


def has_exact_products(x: Tensor) -> bool:
    """Whether the dot products of `x` are precise to float64 anyway, as those of float64 and of integers are."""
    return x.dtype == torch.float64 or (x.dtype == torch.uint8 and has_fast_int8(x))


def _origin(x: Tensor, precise: bool) -> Tensor:
    """A point near the data, which is subtracted before any product is taken.

    A covariance that is computed from large uncentred numbers is a small difference of large sums, and loses its digits
    to rounding.
    """
    if x.dtype == torch.uint8 and has_fast_int8(x):
        return x.new_full((x.shape[1],), 128)
    return (column_sums(x) / len(x)).to(torch.float64 if precise or x.dtype == torch.float64 else torch.float32)


def _about(x: Tensor, origin: Tensor) -> Tensor:
    # uint8 wraps around, and the same bits read as int8 are the true difference.
    return (x - origin).view(torch.int8) if origin.dtype == torch.uint8 else x.to(origin.dtype) - origin


def column_sums(x: Tensor) -> Tensor:
    """The sum of each column in float64. A large `x` is summed in parts, so that it is never copied whole."""
    if x.numel() < 1 << 16:
        return x.sum(0, dtype=torch.float64)
    dtype = x.dtype if x.is_floating_point() else torch.int32
    return torch.stack([part.sum(0, dtype=dtype) for part in x.split(256)]).sum(0, dtype=torch.float64)


def centred_gram(x: Tensor, precise: bool) -> Tensor:
    """The inner products of the centred rows, in float64: (N, D) -> (N, N)."""
    products = gram(_about(x, _origin(x, precise)))
    means = products.mean(0)
    return products.sub_(means).sub_((means - means.mean())[:, None])


def _regrouped(batches: Iterable[Batch]) -> Iterator[Batch]:
    held: list[Batch] = []
    rows = 0
    for x, y in batches:
        for start in range(0, len(x), ROWS_PER_UPDATE):
            part = slice(start, start + ROWS_PER_UPDATE)
            held.append((x[part], None if y is None else y[part]))
            rows += len(held[-1][0])
            if rows >= ROWS_PER_UPDATE:
                yield concatenate(held)
                held, rows = [], 0
    if held:
        yield concatenate(held)


def concatenate(batches: list[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    labels = [y for _, y in batches if y is not None]
    return torch.cat([x for x, _ in batches]), torch.cat(labels) if labels else None


def sum_moments(batches: Iterable[Batch], precise: bool, sharded: bool = False) -> Moments:
    """Sums batches of (N, D) rows, with or without labels from 0. `precise` takes float products in float64."""
    updates = _regrouped(batches)
    first = next(updates)
    origin = _origin(first[0], precise)
    width, count = len(origin), 0
    total = origin.new_zeros(width, dtype=torch.float64)
    products = total.new_zeros((width, width))
    # Each class's sum of rows, and in one more column, the number of those rows.
    by_class = total.new_zeros((0, width + 1))
    for x, y in chain([first], updates):
        shifted = _about(x, origin)
        count += len(x)
        total += column_sums(shifted)
        add_upper_gram(products, shifted.T)
        if y is not None:
            by_class = _padded(by_class, int(y.max()) + 1)
            by_class += class_sums(F.pad(x.double(), (0, 1), value=1), y.to(x.device), len(by_class))

    offset = total / count
    mean, scatter = origin + offset, mirror_upper(products).addr_(total, offset, alpha=-1)
    if sharded:
        local_count, local_mean = count, mean
        count = sum(gather_items([local_count]))
        mean = sum_across(local_mean * local_count) / count
        scatter = sum_across(scatter.addr_(local_mean - mean, local_mean - mean, alpha=local_count))
        by_class = sum_across(_padded(by_class, max(gather_items([len(by_class)]))))
    by_class = by_class[by_class[:, -1] > 0]
    return Moments(count, mean, scatter, by_class[:, -1], by_class[:, :-1] / by_class[:, -1:])


def _padded(table: Tensor, rows: int) -> Tensor:
    return F.pad(table, (0, 0, 0, rows - len(table))) if rows > len(table) else table
