"""Squared Euclidean distances from one float32 product, how far its rounding can mislead, and the exact remedy."""

from typing import Literal

import torch
from torch import Tensor

from torchface.ops.chi_square import chi_square
from torchface.ops.devices import rows_per_tile

Norm = Literal[1, 2, "chi_square"]  # which distance: Manhattan, Euclidean or chi-square

EPSILON = torch.finfo(torch.float32).eps
# For longer rows than this, the possible rounding error is so large that no gallery row could be ruled out.
MAX_WIDTH = 1 << 16


def can_be_rough(gallery: Tensor) -> bool:
    return gallery.dtype == torch.float32 and gallery.shape[1] <= MAX_WIDTH


def exact_distances(queries: Tensor, gallery: Tensor, indices: Tensor, p: Norm = 2) -> Tensor:
    """The exact distance from each query to its (Q, k) chosen rows.

    It subtracts the rows in float64. A distance that comes from dot products would not be exactly 0 for equal rows.
    """
    step = rows_per_tile(4 * indices.shape[1] * gallery.shape[1], gallery.device)
    pairs = zip(queries.split(step), indices.split(step), strict=True)
    measure = chi_square if p == "chi_square" else lambda a, b: torch.linalg.vector_norm(a - b, p, dim=2)
    parts = [measure(gallery[chosen].double(), block[:, None]) for block, chosen in pairs]
    return torch.cat(parts).to(queries.dtype)


class RoughSquares:
    """Approximate squared distances between queries q and gallery rows g, from one matrix product.

    It uses |q - g|² = (-2q, 1, |q|²) · (g, |g|², 1). The gallery's mean is subtracted first, so that less is lost to
    rounding.
    """

    def __init__(self, gallery: Tensor, order: Tensor | None = None) -> None:
        """`rows` has the gallery in this form, and in `order`."""
        self.origin = gallery[:: max(1, len(gallery) // 64)].mean(0)
        self.rows = self._extended(gallery, order, square_at=-2)

    def _extended(self, x: Tensor, order: Tensor | None, square_at: int) -> Tensor:
        extended = x.new_empty((len(x), x.shape[1] + 2))
        extended[:, -2:] = 1
        torch.sub(x if order is None else x.index_select(0, order), self.origin, out=extended[:, :-2])
        extended[:, square_at] = torch.linalg.vector_norm(extended[:, :-2], dim=1).square()
        return extended

    def probes(self, queries: Tensor) -> Tensor:
        """The queries in the form whose inner products with `rows` are squared distances."""
        probes = self._extended(queries, None, square_at=-1)
        probes[:, :-2] *= -2
        return probes

    def reach(self, squares: Tensor, probes_squares: Tensor) -> Tensor:
        """A row whose rough square is beyond this is truly farther than one with these `squares`.

        `probes_squares` is the last column of the probes. A row at distance d is no longer than |q| + d, so its square
        is off by at most `share` times (2|q| + d)².
        """
        share = (self.rows.shape[1] + 8) * EPSILON
        return squares.clamp(min=0) * (1 + 5 * share) + 17 * share * probes_squares + torch.finfo(squares.dtype).tiny
