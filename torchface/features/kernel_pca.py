"""Kernel principal component analysis (Schölkopf, Smola and Müller, 1998)."""

from typing import Annotated, Any, Literal, Self

import torch
from pydantic import Field
from torch import Tensor

from torchface.errors import UserError
from torchface.features.nested import Nested
from torchface.ops.devices import rows_per_tile
from torchface.ops.eigen import fix_signs, leading_eigenpairs
from torchface.ops.moments import column_sums
from torchface.ops.products import gram, inner
from torchface.ops.streams import map_rows
from torchface.settings import Count, Positive, checked
from torchface.stages.inputs import training_rows

# By default, gamma is this number over the mean squared distance between two training rows.
USUAL_WIDTH = 0.25
# A component whose eigenvalue is under this many roundings of the kernel's values would be noise.
ROUNDINGS = 100


class KernelPCA(Nested):
    """PCA in the space that a kernel stands for. Followed by LDA, it gives kernel Fisherfaces.

    It takes (N, D) rows, and gives (N, components) scores. It compares each new row with all the training rows, and so
    keeps them.

    Parameters
    ----------
    components : int or None, default None
        How many components to keep. None keeps all that the data has.
    kernel : "rbf", "polynomial", "poly" or "linear", default "rbf"
        The kernels are `exp(-gamma ‖x - y‖²)`, `(gamma x·y + 1) ** degree` under both of its names, and `x·y`.
    gamma : float or None, default None
        None takes 0.25 over the mean squared distance between two training rows, or for the polynomial kernel, 1 over
        their mean squared length.
    degree : int, default 3
        The power of the polynomial kernel.

    Attributes
    ----------
    basis : (components, N) tensor
        How much of each training row is in each component.
    eigenvalues : (components,) tensor
        Those of the centred kernel matrix, as in scikit-learn.

    References
    ----------
    Schölkopf, Smola and Müller, "Nonlinear component analysis as a kernel eigenvalue problem", 1998.

    Examples
    --------
    >>> from torchface import FaceDataset, KernelPCA
    >>> x = FaceDataset("demo", size=(28, 23), people=10).load() / 255
    >>> KernelPCA(components=20).fit(x)(x).shape
    torch.Size([100, 20])
    """

    keeps_training_images = True

    rows: Tensor  # (N, D): the training rows, less `origin`
    origin: Tensor  # (D,): their mean. Products about it lose less to rounding.
    kernel_means: Tensor  # (N,): the mean of each column of the training kernel matrix
    fitted_gamma: Tensor

    @checked
    def __init__(
        self,
        components: Count | None = None,
        kernel: Literal["rbf", "polynomial", "poly", "linear"] = "rbf",
        gamma: Positive | None = None,
        degree: Annotated[Count, Field(le=10)] = 3,
    ) -> None:
        super().__init__()
        self.components = components
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.learns("rows", "origin", "kernel_means", "fitted_gamma", "basis", "eigenvalues")

    def learned_rows(self) -> Tensor:
        return self.origin

    def fit(self, x: Any, y: Any = None) -> Self:
        x = training_rows(x, self.device)
        self.require_room(x, besides=10 * len(x) ** 2)  # a few float64 matrices
        self.origin = x.mean(0)
        self.rows = x - self.origin
        self.fitted_gamma = x.new_full((), self.gamma or self._usual_gamma(x))

        kernel = self._kernel(x, gram(self.rows, x.dtype))
        largest = kernel.diagonal().max()  # no entry of a kernel matrix is larger than those on its diagonal
        if not largest.isfinite():
            raise UserError("The polynomial kernel overflows. Lower its gamma or its degree.")
        means = column_sums(kernel) / len(x)
        noise = ROUNDINGS * torch.finfo(x.dtype).eps * largest * len(x) ** 0.5
        centred = kernel.sub_(means.to(x.dtype)).sub_((means - means.mean()).to(x.dtype)[:, None])
        values, vectors = leading_eigenpairs(centred, min(self.components or len(x), len(x)), x.dtype)
        if not (rank := int((values > noise).sum())):
            raise UserError("The kernel sees no difference between the training images. Raise gamma, or check them.")
        count = self.limit("components", self.components or rank, rank, f"the kernel matrix has rank {rank}")
        # Each vector is to sum to 0, which centres a new row's kernel values at no cost.
        vectors = fix_signs(vectors[:count] - vectors[:count].mean(1, keepdim=True))
        self.basis = (vectors * values[:count, None].rsqrt()).to(x.dtype)
        self.kernel_means, self.eigenvalues = means.to(x.dtype), values[:count].to(x.dtype)
        return self

    @property
    def worked_out(self) -> dict[str, Any]:
        return {"components": len(self.basis), "gamma": self.gamma or float(f"{self.fitted_gamma:.6g}")}

    def _usual_gamma(self, x: Tensor) -> float:
        if self.kernel == "rbf":
            return USUAL_WIDTH / (2 * float(self.rows.square().sum(1).mean()) or 1)
        return 1 / (float(x.square().sum(1).mean()) or 1)

    def _kernel(self, x: Tensor, products: Tensor) -> Tensor:
        """The kernel's (Q, N) values for each row with each training row, from their `products` about the origin.

        The matrix is large, so it is changed in place.
        """
        if self.kernel == "linear":  # centring the kernel takes the origin out anyway
            return products
        if self.kernel == "rbf":
            squares = products.mul_(-2).add_((x - self.origin).square().sum(1, keepdim=True))
            return (
                squares.add_(torch.linalg.vector_norm(self.rows, dim=1) ** 2)
                .clamp_(min=0)
                .mul_(-self.fitted_gamma)
                .exp_()
            )
        products.add_((x @ self.origin)[:, None]).add_(self.rows @ self.origin)
        return products.mul_(self.fitted_gamma).add_(1).pow_(self.degree)

    def forward(self, x: Tensor) -> Tensor:
        def project(rows: Tensor) -> Tensor:
            kernel = self._kernel(rows, inner(rows - self.origin, self.rows))
            return inner(kernel - self.kernel_means, self.basis)

        return map_rows(project, x, max(256, rows_per_tile(len(self.rows), x.device)))
