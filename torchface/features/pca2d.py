"""Two-dimensional PCA (Yang, Zhang, Frangi and Yang, 2004)."""

from typing import Any, Self

import torch
from torch import Tensor

from torchface.errors import UserError
from torchface.features.nested import Nested
from torchface.ops.eigen import eigenpairs, fix_signs
from torchface.settings import Count, checked
from torchface.stages.imaging import ImageStage, require_images
from torchface.stages.inputs import as_float, as_tensor, finite, to_float


class PCA2D(Nested, ImageStage):
    """Two-dimensional PCA, which works on the rows of pixels and does not flatten the images.

    It finds the directions in which rows of pixels vary most. It takes (N, C, H, W) images, and gives (N, C, H,
    components) scores.

    Parameters
    ----------
    components : int, default 8
        How many directions to keep, up to the width of the images.

    Attributes
    ----------
    basis : (components, W) tensor
        The directions, as orthonormal rows.
    eigenvalues : (components,) tensor
        Those of the image covariance matrix.

    References
    ----------
    Yang, Zhang, Frangi and Yang, "Two-dimensional PCA", 2004.

    Examples
    --------
    >>> from torchface import PCA2D, FaceDataset
    >>> x = FaceDataset("demo", size=(28, 23), people=10).load() / 255
    >>> PCA2D(components=4).fit(x)(x).shape
    torch.Size([100, 1, 28, 4])
    """

    @checked
    def __init__(self, components: Count = 8) -> None:
        super().__init__()
        self.components = components
        self.learns("basis", "eigenvalues")

    def fit(self, x: Any, y: Any = None) -> Self:
        x = finite(as_float(to_float(require_images(as_tensor(x, self.device).detach(), self))))
        width = x.shape[-1]
        count = self.limit("components", self.components, width, f"the images are only {width} pixels wide")
        centred = x - x.mean(0)
        covariance = torch.zeros((width, width), dtype=torch.float64, device=x.device)
        for images in centred.split(self.rows_at_once(x)):
            rows = images.flatten(0, 2)
            covariance += rows.T @ rows
        values, vectors = eigenpairs(covariance / len(x), count)
        self.basis, self.eigenvalues = fix_signs(vectors).to(x.dtype), values.to(x.dtype)
        return self

    def checked_input(self, x: Any) -> Tensor:
        x = super().checked_input(x)
        if not self.basis.numel():
            raise UserError("This PCA2D has learned nothing yet. Call fit first.")
        if x.shape[-1] != self.basis.shape[1]:
            raise UserError(f"PCA2D takes images that are {self.basis.shape[1]} pixels wide; got {tuple(x.shape)}.")
        return x.to(self.basis)

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.basis.T
