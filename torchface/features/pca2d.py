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
    """Projects each row of pixels on the directions in which rows vary most: (N, C, H, W) -> (N, C, H, components).

    After `fit` it has an orthonormal `basis` (components, W) and `eigenvalues`, those of the image covariance matrix.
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
