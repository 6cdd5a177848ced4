"""Cheaper forms of a gallery's rows, each with a bound on how far its distances can exceed the true ones."""

from typing import NamedTuple

import torch
from torch import Tensor

from torchface.ops.devices import generator
from torchface.ops.eigen import eigenpairs
from torchface.ops.products import gram, has_fast_int8, inner
from torchface.ops.rough_squares import EPSILON

# A coarse coding saves time only for rows whose length lies in this range.
COARSE_WIDTHS = range(8, 1025)
# `Leading` keeps this share of the principal axes. A quarter would be cheaper, but on many face sets it rules out too
# few rows. The axes must hold at least LEADING_SHARE of the variance.
LEADING_AXES, LEADING_SHARE = 0.4, 0.8


class Coded(NamedTuple):
    """Rows in a cheaper form, with a bound on what that form has lost.

    The true distance between two rows is at least `step` times the distance between their codes, minus the two rows'
    errors.
    """

    codes: Tensor
    squares: Tensor  # the codes' squared lengths
    errors: Tensor


class Centred:
    """The finest coding: the rows minus the mean of a `sample`. Smaller numbers lose less to rounding."""

    step = 1.0
    # If a coding leaves more than this share of the gallery to be measured exactly, the next finer coding is faster.
    worthwhile_share = 1 / 8

    def __init__(self, sample: Tensor) -> None:
        self.origin = sample.mean(0)
        # The largest rounding error of a float32 dot product of this length, as a share of the rows' squared lengths.
        self.rounding = (2 * sample.shape[1] + 16) * EPSILON

    def __call__(self, rows: Tensor) -> Coded:
        codes = rows - self.origin
        squares = codes.square().sum(1)
        return Coded(codes, squares, EPSILON * squares.sqrt())


class Int8(Centred):
    """The rows as 8-bit integers.

    They are rotated first. Otherwise the few leading components would take up all 256 values, and the others would be
    rounded to nothing.
    """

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
    """The scores on the leading principal axes. A projection only ever shortens a distance."""

    worthwhile_share = 1 / 64

    def __init__(self, sample: Tensor) -> None:
        super().__init__(sample)
        scatter = gram((sample - self.origin).T.double())
        variances, axes = eigenpairs(scatter, int(LEADING_AXES * len(scatter)))
        self.axes, self.share = axes.float(), float(variances.sum() / scatter.trace())

    def __call__(self, rows: Tensor) -> Coded:
        centred = rows - self.origin
        codes = inner(centred, self.axes)
        return Coded(codes, torch.linalg.vecdot(codes, codes), 1e-4 * torch.linalg.vector_norm(centred, dim=1))


def coarse_coding(sample: Tensor, query_count: int) -> Centred | None:
    """A coding that is several times faster to search than `Centred`, if one suits this processor and data."""
    # Rotating the gallery takes as long as searching it for D queries, so it pays only with more queries than that.
    if sample.shape[1] not in COARSE_WIDTHS or query_count < 2 * sample.shape[1]:
        return None
    if has_fast_int8(sample):
        return Int8(sample)
    return leading if (leading := Leading(sample)).share >= LEADING_SHARE else None
