"""The leading eigenpairs of a symmetric positive semi-definite matrix."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.ops.devices import generator, rows_per_tile
from torchface.ops.products import gram, inner

LANCZOS_BLOCK = 16
LANCZOS_MIN_SIZE = 600
# The Lanczos method stops when ‖Av - λv‖ is under this share of λ for every wanted pair. The eigenvalue's own error is
# then about the square of that share, unless another eigenvalue lies very close.
LANCZOS_RESIDUAL = 1e-3
# In float32, an eigenvalue has four correct digits only if it is at least this share of the largest one.
FLOAT32_RANGE = 1e-5
# In float64, an eigenvalue under this share of the largest is the rounding error of float32 data.
RANK_RANGE = 1e-11
# Entries of an eigenvector whose sizes differ by less than this share may be in either order on another device.
SIGN_TOLERANCE = 1e-3


def eigenpairs(matrix: Tensor, count: int | None = None) -> tuple[Tensor, Tensor]:
    """The `count` largest eigenvalues, descending, and their eigenvectors as rows, by a full decomposition."""
    values, vectors = torch.linalg.eigh(matrix)
    first = 0 if count is None else max(0, len(values) - count)
    return values[first:].flip(0), vectors.T[first:].flip(0)


def leading_eigenpairs(matrix: Tensor, count: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The same as `eigenpairs`, in float64, but faster where only a few eigenpairs of a large matrix are wanted.

    In that case it uses the block Lanczos method in `dtype`. If that does not converge, it takes the full
    decomposition.
    """
    if len(matrix) >= max(LANCZOS_MIN_SIZE, 4 * count):
        # Scaled so that squares stay within float32.
        scale = matrix.diagonal().max().clamp(min=torch.finfo(matrix.dtype).tiny)
        scaled = torch.div(matrix, scale, out=torch.empty_like(matrix, dtype=dtype))
        found = _lanczos(lambda rows: inner(scaled, rows).T, scaled[0], count, limit=len(matrix) * 3 // 4)
        if found is not None:
            return found[0].double() * scale, found[1].double()
    return eigenpairs(matrix.double(), count)


def generalized_eigenpairs(
    rows: Tensor, numerator: Callable[[Tensor], Tensor], weights: Tensor, ridge: float, count: int
) -> tuple[Tensor, Tensor]:
    """Up to `count` leading solutions of `ZᵀAZ v = λ (ZᵀDZ + ridge I) v` that lie in the span of the (N, D) rows Z.

    `numerator` takes any (N, M) rows Y to `YᵀAY`, and `weights` is the diagonal of D. Whitening by the right-hand side
    leaves an ordinary eigenproblem. With fewer rows than columns, no D x D matrix is formed.
    """
    weighted = rows * weights.sqrt()[:, None]
    is_wide = len(rows) <= rows.shape[1]
    products = gram(weighted if is_wide else weighted.T)
    if not is_wide and _has_full_rank(products):  # a Cholesky factor then whitens too, at a fraction of the cost
        products.diagonal().add_(ridge)
        undo = partial(torch.linalg.solve_triangular, torch.linalg.cholesky(products), upper=False)
        values, mixes = eigenpairs(undo(undo(numerator(rows)).T), count)
        return values, undo(mixes, left=False)
    variances, axes = eigenpairs(products)
    rank = int((variances > RANK_RANGE * variances[0].clamp(min=0)).sum())
    variances, axes = variances[:rank, None], axes[:rank]
    whitening = axes * (variances + ridge).rsqrt()
    if is_wide:  # the axes are mixtures of the weighted rows, and their products with all rows are known already
        whitening *= variances.rsqrt()
        white = (whitening @ products).T * weights.clamp(min=1e-300).rsqrt()[:, None] * (weights > 0)[:, None]
    else:
        white = rows @ whitening.T
    values, mixes = eigenpairs(numerator(white), count)
    return values, mixes @ whitening @ weighted if is_wide else mixes @ whitening


def _has_full_rank(products: Tensor) -> bool:
    """Whether no eigenvalue is so small that it could be rounding error.

    A Cholesky factor exists only if every eigenvalue is positive. So this subtracts the smallest eigenvalue that would
    count, and tries to factor what is left.
    """
    lowered = products.clone()
    lowered.diagonal().sub_(RANK_RANGE * products.diagonal().sum())
    return not torch.linalg.cholesky_ex(lowered).info


def is_quicker_unformed(size: int, count: int) -> bool:
    """Whether the Lanczos method is faster on the data itself than on a covariance matrix that must be formed first."""
    return size >= 6 * _first_check(count)


def unformed_eigenpairs(x: Tensor, count: int) -> tuple[Tensor, Tensor] | None:
    """The leading eigenpairs of `x.T @ x`, from products with `x` alone. None if they do not soon converge."""

    def multiply(rows: Tensor) -> Tensor:
        images = torch.zeros_like(rows)
        for tile in x.split(2 * rows_per_tile(x.shape[1], x.device)):  # both products, while it is in the cache
            images += inner(inner(tile, rows).T, tile.T)
        return images

    return _lanczos(multiply, x[0], count, limit=min(x.shape) // 4)


def _first_check(count: int) -> int:
    """About how many basis vectors it takes to find so many eigenfaces. Convergence is first tested there."""
    return 2 * count + 8 * LANCZOS_BLOCK


def _lanczos(
    multiply: Callable[[Tensor], Tensor], like: Tensor, count: int, limit: int
) -> tuple[Tensor, Tensor] | None:
    """Grows an orthonormal Krylov basis until every wanted pair has a small residual, or gives up at `limit` vectors.

    `multiply` takes rows such as `like` to their products with the matrix.
    """
    size, block = len(like), LANCZOS_BLOCK
    limit -= limit % block
    basis, images = like.new_empty((limit, size)), like.new_empty((limit, size))
    fresh = torch.randn((block, size), generator=generator(0), dtype=torch.float32).to(like)
    next_check = min(limit, _first_check(count))
    for end in range(block, limit + 1, block):
        new, known = slice(end - block, end), basis[: end - block]
        # The known directions are taken out twice, since rounding leaves too much of the strongest ones in after one
        # pass.
        for _ in range(2):
            fresh = _orthonormal(fresh - (fresh @ known.T) @ known)
        basis[new] = fresh
        images[new] = fresh = multiply(fresh)
        if end < next_check:
            continue
        next_check = min(limit, end * 5 // 4)

        _, mixes = eigenpairs(inner(basis[:end], images[:end]).double(), count)
        vectors = inner(mixes.to(like.dtype), basis[:end].T)
        # The residuals come from a new product with the matrix, which has less rounding error than the stored products
        # have.
        mapped = multiply(vectors)
        values = (mapped * vectors).sum(1) / vectors.square().sum(1)
        if not values.min() > FLOAT32_RANGE * values.max():
            return None
        if ((mapped - values[:, None] * vectors).norm(dim=1) <= LANCZOS_RESIDUAL * values).all():
            values, order = values.sort(descending=True, stable=True)
            # The method finds at most one block's worth of equal eigenvalues. If it found that many, it may have missed
            # others.
            repeated = values[block - 1 :] > (1 - LANCZOS_RESIDUAL) * values[: max(0, count - block + 1)]
            return None if repeated.any() else (values, vectors[order])
    return None


def rough_axes(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Approximately, the leading eigenvalues of `rows.T @ rows` and their eigenvectors, by two subspace iterations."""
    wide = len(rows) <= rows.shape[1]
    matrix = gram(rows if wide else rows.T, rows.dtype)
    if len(matrix) <= 2 * count:
        values, vectors = eigenpairs(matrix.double(), count)
    else:
        # Without a floor, the iterations would pick the directions past the rank out of rounding error.
        matrix.diagonal().add_(1e-6 * matrix.diagonal().mean())
        basis = torch.randn((count + 32, len(matrix)), generator=generator(0), dtype=torch.float32).to(matrix)
        for _ in range(2):
            basis = _orthonormal(inner(basis, matrix))
        values, mixes = eigenpairs(inner(inner(basis, matrix), basis).double(), count)
        vectors = mixes.to(basis.dtype) @ basis
    values, vectors = values.clamp(min=0).to(rows.dtype), vectors.to(rows.dtype)
    return values, F.normalize(inner(vectors, rows.T)) if wide else vectors


def _orthonormal(rows: Tensor) -> Tensor:
    return torch.linalg.qr(rows.T).Q.T


def fix_signs(rows: Tensor) -> Tensor:
    """Makes each row's largest entry positive, in place: solvers and devices differ in the signs they give.

    Two entries can be equally large with opposite signs, as in an antisymmetric eigenface. Rounding must not choose
    between them, so the first entry that is within `SIGN_TOLERANCE` of the largest is the one made positive.
    """
    sizes = rows.abs()
    first = sizes.ge_(sizes.amax(1, keepdim=True) * (1 - SIGN_TOLERANCE)).max(1, keepdim=True).indices
    return rows.mul_(1 - 2 * (rows.gather(1, first) < 0).to(rows.dtype))
