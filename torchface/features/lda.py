"""Fisher's linear discriminant: after PCA, Fisherfaces."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Self

import torch
from torch import Tensor

from torchface.errors import UserError
from torchface.features.nested import Nested
from torchface.features.projection import Projection, directions_shown
from torchface.ops.eigen import eigenpairs, fix_signs
from torchface.ops.moments import Moments
from torchface.ops.products import class_means, class_sums, gram
from torchface.settings import Count, Fraction, Share, checked
from torchface.stages.diagnostics import Inspection, Pictures
from torchface.stages.inputs import as_float, summarise

# Keeps a singular scatter matrix solvable, even when no shrinkage is asked for.
MIN_SHRINKAGE = 1e-9


class _Scatter(NamedTuple):
    counts: Tensor
    means: Tensor
    # Rᵀ R, for the residuals R of the rows about their class means; or R Rᵀ, with R, if that is smaller.
    products: Tensor
    residuals: Tensor | None


class LDA(Nested, Projection):
    """Linear discriminant analysis, which after PCA gives Fisherfaces.

    It finds the directions along which different people lie far apart, while each person's images lie close together.
    It takes (N, D) rows with their labels, and gives (N, components) scores.

    Parameters
    ----------
    components : int, float or None, default None
        How many directions to keep. A float keeps that share of the sum of the eigenvalues. None keeps one fewer than
        there are classes, which is all of them.
    shrinkage : float or "auto", default "auto"
        How far, from 0 to 1, the within-class covariance is moved towards a multiple of the identity. A few images
        cannot estimate that matrix well. "auto" works the amount out from the data.
    scaling : "within", "unit" or "opencv", default "within"
        "within" gives each direction a variance of 1 within a class, as scikit-learn does. "unit" gives it a length of
        1, as the Fisherfaces paper does. "opencv" gives a length of 1 to the part that is at right angles to the
        earlier directions, and weights all classes alike, as OpenCV does.

    Attributes
    ----------
    mean : (D,) tensor
        The mean of the training rows.
    basis : (components, D) tensor
        The directions, as rows.
    eigenvalues : (components,) tensor
        For each direction, the variance between the classes over that within them.

    References
    ----------
    Belhumeur, Hespanha and Kriegman, "Eigenfaces vs. Fisherfaces", 1997.

    Examples
    --------
    >>> from torchface import LDA, FaceDataset
    >>> faces = FaceDataset("demo", size=(28, 23), people=10)
    >>> x, y = faces.load() / 255, faces.targets
    >>> LDA().fit(x, y)(x).shape
    torch.Size([100, 9])
    """

    fits_from_batches = True

    eigenvalues: Tensor  # between-class over within-class variance

    @checked
    def __init__(
        self,
        components: Count | Share | None = None,
        shrinkage: Fraction | Literal["auto"] = "auto",
        scaling: Literal["within", "unit", "opencv"] = "within",
    ) -> None:
        super().__init__()
        self.components = components
        self.shrinkage = shrinkage
        self.scaling = scaling
        self.learns("eigenvalues")

    def fit(self, x: Any, y: Any = None) -> Self:
        """`x` is (N, D), or a DataLoader, Dataset or iterator of (rows, labels), which need not fit in memory."""
        summary, example = summarise(x, y, self.device, labelled=True, precise=True)
        scatter = _from_moments(summary) if isinstance(summary, Moments) else _from_rows(*summary)
        if len(scatter.counts) < 2:
            raise UserError("LDA needs two classes or more. Add a person, or leave lda out.")
        priors = scatter.counts / scatter.counts.sum()
        mean = priors @ scatter.means
        weights = torch.full_like(priors, 1 / len(priors)) if self.scaling == "opencv" else priors
        between = (scatter.means - mean) * weights.sqrt()[:, None]  # Sb = betweenᵀ between
        if len(between) > between.shape[1]:
            between = torch.linalg.qr(between, mode="r").R

        directions = self._within_solver(scatter)(between)
        values, mixes = eigenpairs(directions @ between.T, len(priors) - 1)
        values = values[: self._count(values)]
        basis = fix_signs(mixes[: len(values)] @ directions * values.rsqrt()[:, None])
        if self.scaling == "unit":
            basis /= basis.norm(dim=1, keepdim=True)
        elif self.scaling == "opencv":
            basis /= torch.linalg.qr(basis.T, mode="r").R.diagonal().abs()[:, None]
        dtype = as_float(example).dtype
        self.mean, self.basis, self.eigenvalues = mean.to(dtype), basis.to(dtype), values.to(dtype)
        return self

    def _within_solver(self, scatter: _Scatter) -> Callable[[Tensor], Tensor]:
        """Multiplies rows by the inverse of the shrunk within-class covariance."""
        counts, means, products, residuals = scatter
        width, freedom = means.shape[1], float(counts.sum()) - len(counts)
        trace = float(products.trace())
        spread = float(means.var(0).sum())
        if trace <= 1e-12 * spread * float(counts.sum()) or not freedom:  # one photo a person
            return lambda rows: rows * (width / spread if spread else 0)
        shrinkage = _estimate_shrinkage(products, width, freedom) if self.shrinkage == "auto" else self.shrinkage
        ridge, gain = max(shrinkage, MIN_SHRINKAGE) * trace / freedom / width, (1 - shrinkage) / freedom
        matrix = products * gain
        matrix.diagonal().add_(ridge)
        factor = torch.linalg.cholesky(matrix)
        if residuals is None:
            return lambda rows: torch.cholesky_solve(rows.T, factor).T
        # Woodbury's identity, which needs no pixels-by-pixels matrix.
        return lambda rows: (rows - gain * torch.cholesky_solve(residuals @ rows.T, factor).T @ residuals) / ridge

    def _count(self, values: Tensor) -> int:
        available = int((values > 1e-10 * values[0]).sum())
        if not available:
            raise UserError("The classes all have the same mean, so LDA cannot tell them apart.")
        if isinstance(self.components, float):
            return min(available, int((values.cumsum(0) < self.components * values.sum()).sum()) + 1)
        return self.limit("components", self.components or available, available, f"these classes give only {available}")

    def diagnostics(self, inspection: Inspection) -> list[Pictures]:
        return directions_shown(self.basis, inspection, "Fisherfaces")


def _from_moments(moments: Moments) -> _Scatter:
    offsets = (moments.class_means - moments.mean) * moments.class_counts.sqrt()[:, None]
    return _Scatter(moments.class_counts, moments.class_means, moments.scatter - offsets.T @ offsets, None)


def _from_rows(x: Tensor, y: Tensor | None) -> _Scatter:
    assert y is not None
    labels, y = y.unique(return_inverse=True)
    x = x.double()
    means = class_means(x, y, len(labels))
    residuals = x - means[y]
    return _Scatter(class_sums(x.new_ones((len(x), 1)), y, len(labels))[:, 0], means, gram(residuals), residuals)


def _estimate_shrinkage(products: Tensor, width: int, freedom: float) -> float:
    """The oracle-approximating rule of Chen et al. (2010). It needs only traces, so summed statistics suffice."""
    squares, trace = float(products.square().sum()), float(products.trace())
    dispersion = squares - trace**2 / width
    return min(1.0, (squares + trace**2) / ((freedom + 1) * dispersion)) if dispersion > 0 else 1.0
