"""Forms of a gallery's rows whose products are cheap, and whose distances never overstate the true ones unannounced."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchface.ops.devices import generator
from torchface.ops.eigen import eigenpairs
from torchface.ops.products import gram, has_fast_int8, inner
from torchface.ops.rough_squares import EPSILON

# The widths for which a coarse coding can pay.
COARSE_WIDTHS = range(8, 1025)
# The leading quarter of the axes rules out enough once it holds about this share of the variance.
LEADING_SHARE = 0.7


class Coded(NamedTuple):
    """Two rows are at least `step` times their codes' distance apart, less both errors."""

    codes: Tensor
    squares: Tensor  # the codes' squared lengths
    errors: Tensor


class Centred:
    """The rows themselves, about the mean of a `sample`, so that little cancels."""

    step = 1.0
    # Measuring more than this share of the gallery would take longer than the next finer way.
    worthwhile_share = 1 / 8

    def __init__(self, sample: Tensor) -> None:
        self.origin = sample.mean(0)
        # Rounding in a float32 sum of so many terms, as a share of the squared lengths.
        self.rounding = (2 * sample.shape[1] + 16) * EPSILON

    def __call__(self, rows: Tensor) -> Coded:
        codes = rows - self.origin
        squares = codes.square().sum(1)
        return Coded(codes, squares, EPSILON * squares.sqrt())


class Int8(Centred):
    """Rotated and rounded. Leading components would use up int8's range alone; a rotation spreads them out."""

    def __init__(self, sample: Tensor) -> None:
        super().__init__(sample)
        self.rounding = 0  # sums of int8 are exact
        rotation = torch.linalg.qr(torch.randn((sample.shape[1],) * 2, generator=generator(0), dtype=torch.float32)).Q
        self.step = 1.1 * float(inner(sample - self.origin, rotation).abs().max()) / 127 or 1.0
        self.rotation = rotation / self.step

    def __call__(self, rows: Tensor) -> Coded:
        exact = inner(rows - self.origin, self.rotation)
        codes = exact.round().clamp_(-127, 127)
        squares = torch.linalg.vecdot(codes, codes)
        errors = torch.linalg.vector_norm(exact.sub_(codes), dim=1)
        return Coded(codes.to(torch.int8), squares.int(), errors + 1e-4 * (squares.sqrt() + errors))


class Leading(Centred):
    """The scores on the leading quarter of the principal axes. A projection only ever shortens a distance."""

    worthwhile_share = 1 / 64

    def __init__(self, sample: Tensor) -> None:
        super().__init__(sample)
        scatter = gram((sample - self.origin).T.double())
        variances, axes = eigenpairs(scatter, len(scatter) // 4)
        self.axes, self.share = axes.float(), float(variances.sum() / scatter.trace())

    def __call__(self, rows: Tensor) -> Coded:
        centred = rows - self.origin
        codes = inner(centred, self.axes)
        return Coded(codes, torch.linalg.vecdot(codes, codes), 1e-4 * torch.linalg.vector_norm(centred, dim=1))


def coarse_coding(sample: Tensor, query_count: int) -> Centred | None:
    """One that is several times cheaper than `Centred`, if any suits this processor and data."""
    # Turning the gallery costs as much as searching it for as many queries as it has columns.
    if sample.shape[1] not in COARSE_WIDTHS or query_count < 2 * sample.shape[1]:
        return None
    if has_fast_int8(sample):
        return Int8(sample)
    return leading if (leading := Leading(sample)).share >= LEADING_SHARE else None
