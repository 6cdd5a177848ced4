"""The eigenpairs of a covariance, from the smaller of X Xᵀ and Xᵀ X, from X alone, or by SVD."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from torchface.errors import UserError
from torchface.ops.eigen import (
    FLOAT32_RANGE,
    eigenpairs,
    fix_signs,
    is_quicker_unformed,
    leading_eigenpairs,
    unformed_eigenpairs,
)
from torchface.ops.moments import Moments, centred_gram, column_sums, has_exact_products, is_small
from torchface.ops.products import inner
from torchface.ops.streams import Stream
from torchface.settings import SettingError
from torchface.stages.inputs import as_float, as_tensor, is_batched, summarise, training_rows

# Eigenvalues below this share of the largest are the rounding error of float64 products.
RANK_CUT = 1e-13
# More numbers than this are summed a batch at a time, and never copied whole.
MAX_COPIED = 1 << 28
# Data counts as nearly square if its longer side is at most this many times its shorter side.
NEARLY_SQUARE = 4


class Decomposition(NamedTuple):
    mean: Tensor
    spectrum: Tensor  # the eigenvalues that were found, cut at the rank
    axes: Tensor  # the wanted eigenvectors, as rows
    total_variance: Tensor
    of_uint8: bool


class _Solution(NamedTuple):
    mean: Tensor
    spectrum: Tensor
    vectors: Tensor
    total_variance: Tensor
    example: Tensor
    # If set, `vectors` are mixtures of these rows, and not yet axes.
    rows: Tensor | None = None
    rank_cut: float = RANK_CUT


def decompose(
    x: Any, device: torch.device, solver: str, count: int | None, wanted: Callable[[Tensor, Tensor], int]
) -> Decomposition:
    """Finds `count` eigenvalues, or all. `wanted` picks how many axes to give, from the spectrum and its total."""
    if solver == "svd":
        if is_batched(x) and not isinstance(x, Stream):
            raise SettingError("solver svd needs all the data in memory at once. Use auto or eigh.")
        solution = _by_svd(training_rows(x, device, keep_uint8=True))
    else:
        x = x if is_batched(x) else as_tensor(x, device)
        # An iterator cannot be read again, should float32 products prove too coarse.
        precise = solver == "eigh" or isinstance(x, Iterator) or (isinstance(x, Tensor) and _is_float64_cheap(x, count))
        quickly = None if precise or not count else _without_forming(x, count)
        solution = quickly or _by_products(x, device, count, precise, iterative=solver == "auto")
        if not (precise or has_exact_products(solution.example)):
            kept = solution.spectrum[: wanted(solution.spectrum, solution.total_variance)]
            if not kept[-1] > FLOAT32_RANGE * kept[0]:
                solution = _by_products(x, device, count, precise=True, iterative=False)

    mean, spectrum, vectors, total_variance, example, rows, rank_cut = solution
    floor = 1e-10 * len(mean) if example.dtype == torch.uint8 else 1e-28 * mean.square().sum()
    spectrum = spectrum[: int((spectrum > rank_cut * spectrum[0] + floor).sum())]
    if not len(spectrum):
        raise UserError("The training rows are all the same, so there are no components to find.")
    dtype = as_float(example).dtype
    axes = vectors[: min(len(spectrum), wanted(spectrum, total_variance))]
    if rows is not None:
        # An axis of little variance is a small difference between large rows, so it must be computed in float64.
        work = dtype if spectrum[len(axes) - 1] > FLOAT32_RANGE * spectrum[0] else torch.float64
        scales = (spectrum[: len(axes), None] * (len(rows) - 1)).rsqrt()
        axes = inner((axes * scales).to(work), rows.to(work, copy=True).sub_(mean.to(work)).T)
    axes = fix_signs(axes.to(dtype).contiguous())
    return Decomposition(mean.to(dtype), spectrum, axes, total_variance, example.dtype == torch.uint8)


def _is_float64_cheap(x: Tensor, count: int | None) -> bool:
    """Whether taking the products in float64 would add little to the work.

    That is so for small data. It is also so if every eigenvalue is needed and the data is nearly square, because the
    decomposition then costs more than the products. Its smallest eigenvalues would be too fine for float32 anyway.
    """
    short_side, long_side = sorted([len(x), x.shape[1:].numel()])
    return is_small(x) or (count is None and long_side <= NEARLY_SQUARE * short_side)


def _require_two(count: int) -> None:
    if count < 2:
        raise UserError("PCA needs at least two training images or rows. Add some.")


def _by_svd(x: Tensor) -> _Solution:
    _require_two(len(x))
    mean = x.double().mean(0)
    # CUDA's default driver iterates only to a tolerance, and loses the small singular values.
    _, singular, vectors = torch.linalg.svd(x - mean, full_matrices=False, driver="gesvd" if x.is_cuda else None)
    spectrum = singular[: len(x) - 1].square() / (len(x) - 1)
    # SVD works on the rows and not on their products, so with float64 data it can resolve far smaller eigenvalues.
    rank_cut = 1e-26 if x.dtype == torch.float64 else RANK_CUT
    return _Solution(mean, spectrum, vectors, spectrum.sum(), x[:1], rank_cut=rank_cut)


def _without_forming(x: Any, count: int) -> _Solution | None:
    """Finds a few components of many long rows without forming the covariance matrix.

    On a GPU, or with int8 products, forming that matrix is so fast that nothing would be gained.
    """
    if not isinstance(x, Tensor) or not x.is_cpu or has_exact_products(x) or x.numel() > MAX_COPIED:
        return None
    if not is_quicker_unformed(min(len(x), x.shape[1:].numel()), count):
        return None
    x = training_rows(x, x.device, keep_uint8=True)
    mean = column_sums(x) / len(x)
    centred = x.to(torch.float32, copy=True).sub_(mean.float())
    # Rounding to float32 leaves a little of the mean behind, which is taken out here.
    centred -= centred.mean(0)
    total = torch.linalg.vector_norm(centred, dim=1).double().square().sum()
    # Scaled so that squares stay within float32.
    if not 1e-30 < total < 1e60 or not (found := unformed_eigenpairs(centred.div_(total.sqrt().float()), count)):
        return None
    return _Solution(mean, found[0].double() * total / (len(x) - 1), found[1], total / (len(x) - 1), x[:1])


def _by_products(x: Any, device: torch.device, count: int | None, precise: bool, iterative: bool) -> _Solution:
    summary, example = summarise(x, None, device, labelled=False, precise=precise)
    if isinstance(summary, Moments):
        rows, size, mean, matrix = None, summary.count, summary.mean, summary.scatter
    else:
        rows = summary[0]
        size, mean, matrix = len(rows), column_sums(rows) / len(rows), centred_gram(rows, precise)
    _require_two(size)
    if not (total := matrix.trace()).isfinite():
        if not precise:
            return _by_products(x, device, count, True, iterative)
        raise UserError("The data's values are too large to square. Scale them down.")
    count = min(count or size, size - 1, len(matrix))
    dtype = as_float(example).dtype
    values, vectors = leading_eigenpairs(matrix, count, dtype) if iterative else eigenpairs(matrix, count)
    return _Solution(mean, values / (size - 1), vectors, total / (size - 1), example, rows)
