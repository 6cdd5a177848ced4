"""Exact nearest neighbours in bounded memory. Equal distances are ordered by index, on every device."""

import math
from collections.abc import Iterator
from functools import reduce

import torch
from torch import Tensor

from torchface.ops.chi_square import chi_square, chi_square_distances
from torchface.ops.class_screening import ClassScreen
from torchface.ops.devices import rows_per_tile, tile_elements
from torchface.ops.precision import full_precision
from torchface.ops.products import inner
from torchface.ops.rough_squares import Norm, RoughSquares, can_be_rough, exact_distances
from torchface.ops.screening import SCREEN_ROWS, Screens, worth_screening

Neighbors = tuple[Tensor, Tensor]  # distances and indices, both (Q, k), nearest first

# Up to this many queries, taking differences is cheaper than preparing a product.
FEW_QUERIES = 2
# How many more than k a shortlist holds, in case rounding has put the nearest out of order.
SPARE = 8
# An exported graph takes differences from this many of the gallery's numbers at once, in no more steps than this.
EXPORTED_TILE, MAX_EXPORTED_TILES = 1 << 17, 64


def distances(queries: Tensor, gallery: Tensor, p: Norm = 2) -> Tensor:
    """Every distance, true to the precision of the inputs: (Q, D), (N, D) -> (Q, N)."""
    if torch.compiler.is_exporting():
        return _distances_for_export(queries, gallery, p)
    if p == "chi_square":
        return chi_square_distances(queries, gallery)
    if p == 2 and len(queries) <= FEW_QUERIES:
        return torch.linalg.vector_norm(gallery - queries[:, None], dim=2)
    if p == 1 or queries.dtype == torch.float64:
        return torch.cdist(queries, gallery, p, compute_mode="donot_use_mm_for_euclid_dist")
    # Computing ‖a‖² + ‖b‖² - 2 a·b loses digits when a and b are close. In float64, and with the gallery's mean
    # subtracted, the loss is smaller than float32 could show.
    origin = _origin(gallery)
    return torch.cdist(queries - origin, gallery - origin, compute_mode="use_mm_for_euclid_dist").to(queries.dtype)


def _origin(gallery: Tensor) -> Tensor:
    return gallery[:: max(1, len(gallery) // 64)].mean(0).double()


def _distances_for_export(queries: Tensor, gallery: Tensor, p: Norm) -> Tensor:
    """`distances` for any number of queries, in operators that ONNX has."""
    if p != 2:
        measure = chi_square if p == "chi_square" else lambda a, b: (a - b).abs().sum(2)
        tiles = gallery.tensor_split(min(MAX_EXPORTED_TILES, len(gallery), 1 + gallery.numel() // EXPORTED_TILE))
        return torch.cat([measure(queries[:, None], tile) for tile in tiles], dim=1)
    origin = _origin(gallery)
    a, b = queries - origin, gallery - origin
    squares = (a * a).sum(1, keepdim=True) + (b * b).sum(1) - 2 * (a @ b.T)
    return squares.to(queries.dtype).clamp(min=0).sqrt()


def smallest(values: Tensor, k: int) -> Neighbors:
    """The k smallest of each row of non-negative values. Plain `topk` breaks ties differently on each device."""
    if k == 1:
        return tuple(values.min(dim=1, keepdim=True))  # type: ignore[return-value]
    if values.dtype == torch.float32 and not torch.compiler.is_exporting():
        # Non-negative floats sort as their bits do, which leaves room for the index in one int64.
        keys = torch.arange(values.shape[1], device=values.device).add(values.view(torch.int32), alpha=1 << 32)
        indices = keys.topk(k, dim=1, largest=False).indices
    else:
        indices = values.argsort(dim=1, stable=True)[:, :k]
    return values.gather(1, indices), indices


def _tile_rows(queries: Tensor, gallery: Tensor) -> tuple[int, int]:
    """How many queries and gallery rows to compare at once."""
    gallery_rows = min(len(gallery), max(256, rows_per_tile(max(256, gallery.shape[1]), gallery.device)))
    return max(64, tile_elements(queries.device) // gallery_rows), gallery_rows


def _merge(parts: Iterator[tuple[int, Neighbors]], k: int) -> Neighbors:
    """Combines the neighbours found in successive runs of the gallery, each given with its first index."""
    _, (best, indices) = next(parts)
    for start, (more, more_indices) in parts:
        both = torch.cat([best, more], dim=1)
        best, order = smallest(both, min(k, both.shape[1]))
        indices = torch.cat([indices, more_indices + start], dim=1).gather(1, order)
    return best, indices


def _stack(parts: list[Neighbors]) -> Neighbors:
    return parts[0] if len(parts) == 1 else (torch.cat([p[0] for p in parts]), torch.cat([p[1] for p in parts]))


def nearest_by_cdist(queries: Tensor, gallery: Tensor, k: int, p: Norm = 2) -> Neighbors:
    """The portable path: every distance, a tile at a time."""
    query_rows, gallery_rows = _tile_rows(queries, gallery)
    if len(queries) <= query_rows and len(gallery) <= gallery_rows:
        return smallest(distances(queries, gallery, p), min(k, len(gallery)))

    def search(block: Tensor) -> Iterator[tuple[int, Neighbors]]:
        for start in range(0, len(gallery), gallery_rows):
            tile = gallery[start : start + gallery_rows]
            yield start, smallest(distances(block, tile, p), min(k, len(tile)))

    return _stack([_merge(search(block), k) for block in queries.split(query_rows)])


def _least(values: Tensor, count: int) -> Neighbors:
    """The `count` smallest values of each row, with their places. It is faster than `topk` on long rows.

    The row is divided into groups. Its smallest values must lie in the groups that have the smallest minima, so only
    those are searched.
    """
    size = math.isqrt(values.shape[1] // count)
    if size < 8:
        return values.topk(count, dim=1, largest=False)
    groups, left_over = divmod(values.shape[1], size)
    minima = values[:, : size * groups].unflatten(1, (size, groups)).amin(1)
    chosen = minima.topk(count, dim=1, largest=False, sorted=False).indices
    places = (chosen[:, :, None] + torch.arange(0, size * groups, groups, device=values.device)).flatten(1)
    if left_over:
        rest = torch.arange(size * groups, values.shape[1], device=values.device)
        places = torch.cat([places, rest.expand(len(values), -1)], dim=1)
    least, order = values.gather(1, places).topk(count, dim=1, largest=False)
    return least, places.gather(1, order)


def nearest_by_shortlist(queries: Tensor, gallery: Tensor, k: int) -> Neighbors:
    """The search on a GPU, where float64 is often 64 times slower than float32.

    Products in float32 pick a short list of rows for each query, and only those are measured in float64.
    """
    query_rows, gallery_rows = _tile_rows(queries, gallery)

    def search(tile: Tensor, k: int) -> Neighbors:
        rough = RoughSquares(tile)
        probes, length = rough.probes(queries), min(k + SPARE, len(tile))
        blocks = probes.split(query_rows)
        squares, listed = _stack([_least(inner(block, rough.rows), length) for block in blocks])
        is_sure = (squares[:, -1] > rough.reach(squares[:, k - 1], probes[:, -1])) & squares[:, -1].isfinite()
        if length < len(tile) and len(unsure := (~is_sure).nonzero()[:, 0]):
            listed[unsure] = nearest_by_cdist(queries[unsure], tile, length)[1]
        listed = listed.sort(dim=1).values
        best, places = smallest(exact_distances(queries, tile, listed), k)
        return best, listed.gather(1, places)

    tiles = enumerate(gallery.split(gallery_rows))
    return _merge(((number * gallery_rows, search(tile, min(k, len(tile)))) for number, tile in tiles), k)


def _suits_a_gpus_products(queries: Tensor, gallery: Tensor) -> bool:
    return not gallery.is_cpu and len(queries) > FEW_QUERIES and can_be_rough(gallery)


@full_precision
def nearest(queries: Tensor, gallery: Tensor, k: int, p: Norm = 2) -> Neighbors:
    """The k nearest gallery rows to each query, by the fastest exact path."""
    if torch.compiler.is_exporting():
        return smallest(distances(queries, gallery, p), min(k, len(gallery)))
    if p == 2 and _suits_a_gpus_products(queries, gallery):
        return nearest_by_shortlist(queries, gallery, k)
    if p != 2 or not worth_screening(queries, gallery, k):
        return nearest_by_cdist(queries, gallery, k, p)

    def search() -> Iterator[tuple[int, Neighbors]]:
        start = 0
        for part in gallery.tensor_split(-(-len(gallery) // SCREEN_ROWS)):
            screens = Screens(part, len(queries))
            blocks = queries.split(screens.query_rows)
            yield start, _stack([screens.search(block, k) or nearest_by_cdist(block, part, k) for block in blocks])
            start += len(part)

    return _merge(search(), k)


def distances_to(queries: Tensor, gallery: Tensor, indices: Tensor, p: Norm = 2) -> Tensor:
    """The exact distances to the (Q, k) rows that `nearest` chose. No later one is smaller than an earlier."""
    return exact_distances(queries, gallery, indices, p).cummax(1).values


def class_distances(queries: Tensor, gallery: Tensor, labels: Tensor, classes: int, p: Norm, exact: int) -> Tensor:
    """The distance from each query to the nearest member of each class: (Q, classes).

    The `exact` least of each row are true to the last place. The others may carry the rounding of a float32 product.
    """
    if torch.compiler.is_exporting():
        result = queries.new_full((queries.shape[0], classes), torch.inf)
        return result.scatter_reduce(1, labels.expand(queries.shape[0], -1), distances(queries, gallery, p), "amin")
    pays = _suits_a_gpus_products(queries, gallery) or (worth_screening(queries, gallery, 1) and can_be_rough(gallery))
    if p != 2 or not pays:
        return _class_distances_by_cdist(queries, gallery, labels, classes, p)

    def search(part: Tensor, part_labels: Tensor) -> Tensor:
        screen, result = ClassScreen(part, part_labels), queries.new_empty((len(queries), classes))
        for block, out in zip(queries.split(screen.query_rows), result.split(screen.query_rows), strict=True):
            if not screen.search(block, exact, out):
                out.copy_(_class_distances_by_cdist(block, part, part_labels, classes, p))
        return result

    return reduce(torch.minimum, map(search, gallery.split(SCREEN_ROWS), labels.split(SCREEN_ROWS)))


def _class_distances_by_cdist(queries: Tensor, gallery: Tensor, labels: Tensor, classes: int, p: Norm) -> Tensor:
    result = queries.new_full((len(queries), classes), torch.inf)
    query_rows, gallery_rows = _tile_rows(queries, gallery)
    for tile, tile_labels in zip(gallery.split(gallery_rows), labels.split(gallery_rows), strict=True):
        for block, best in zip(queries.split(query_rows), result.split(query_rows), strict=True):
            best.scatter_reduce_(1, tile_labels.expand(len(block), -1), distances(block, tile, p), "amin")
    return result
