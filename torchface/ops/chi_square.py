"""The chi-square distance between histograms, Σ (a - b)² / (a + b), in which two empty bins count 0."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.ops.devices import rows_per_tile


def chi_square(a: Tensor, b: Tensor) -> Tensor:
    """The chi-square distance along the last axis of two tensors that broadcast."""
    return _terms(a, b).sum(-1)


def _terms(a: Tensor, b: Tensor) -> Tensor:
    return (a - b).square() / (a + b).clamp(min=torch.finfo(a.dtype).tiny)


def chi_square_distances(queries: Tensor, gallery: Tensor) -> Tensor:
    """The distance from each query to each gallery row: (Q, D), (N, D) -> (Q, N)."""
    if queries.is_cpu:
        return by_table(queries, gallery)
    return by_definition(queries, gallery)


def by_definition(queries: Tensor, gallery: Tensor) -> Tensor:
    """The portable path: every term, a tile at a time."""
    tiles = gallery.split(rows_per_tile(4 * gallery.shape[1], gallery.device))
    blocks = queries.split(rows_per_tile(4 * tiles[0].numel(), gallery.device))
    return torch.cat([torch.cat([chi_square(block[:, None], tile) for tile in tiles], dim=1) for block in blocks])


def by_table(queries: Tensor, gallery: Tensor) -> Tensor:
    """A CPU's path, which divides once for each distinct pair of a bin and a value among the queries.

    Histograms are mostly empty, and their other bins hold a few small counts, so such pairs are few. An empty bin of a
    query adds b. The distance is therefore Σ b, plus a row of the table for each of the query's other bins.
    """
    owners, bins = queries.nonzero().unbind(1)
    values, value_numbers = queries[owners, bins].unique(return_inverse=True)
    pairs, table_rows = (bins * len(values) + value_numbers).unique(return_inverse=True)
    pair_bins, pair_values = pairs // max(1, len(values)), values[pairs % max(1, len(values)), None]
    starts = torch.searchsorted(owners.contiguous(), torch.arange(len(queries), device=queries.device))

    def distances(tile: Tensor) -> Tensor:
        b = tile.T.contiguous()[pair_bins]
        # (a - b)² / (a + b) - b, rearranged so that it can be computed in place.
        table = b.add_(pair_values).reciprocal_().mul_(4 * pair_values**2).sub_(3 * pair_values)
        return F.embedding_bag(table_rows, table, starts, mode="sum") + tile.sum(1)

    tiles = gallery.split(max(16, rows_per_tile(len(pairs), gallery.device)))
    return torch.cat(list(map(distances, tiles)), dim=1).clamp_(min=0)
