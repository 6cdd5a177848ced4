"""Independent component analysis, by symmetric FastICA."""

from typing import Any, Self

import torch
from torch import Tensor

from torchface.features.pca import PCA
from torchface.features.projection import Projection, directions_shown
from torchface.ops.devices import generator
from torchface.settings import Count, Positive, Share, Whole, checked
from torchface.stages.diagnostics import Inspection, Pictures
from torchface.stages.inputs import training_rows

ROUNDS_BETWEEN_CHECKS = 10


class ICA(Projection):
    """Whitens by PCA, then turns the axes until the scores are as far from Gaussian as possible (log cosh).

    (N, D) -> (N, components), where `components` is a count or a share of the variance. It stops after `iterations`,
    or once no axis turns by more than `tolerance`. After `fit`, `basis` is the unmixing matrix.
    """

    @checked
    def __init__(
        self, components: Count | Share = 50, iterations: Count = 200, tolerance: Positive = 1e-4, seed: Whole = 0
    ) -> None:
        super().__init__()
        self.components = components
        self.iterations = iterations
        self.tolerance = tolerance
        self.seed = seed

    def fit(self, x: Any, y: Any = None) -> Self:
        x = training_rows(x, self.device, keep_uint8=True)
        pca = PCA(self.components, whiten=True)
        pca.clamp_to_data, pca.name = self.clamp_to_data, self.name
        pca.fit(x)
        rotation = self._rotation(pca(x).double())
        self.mean, self.basis = pca.mean, (rotation.to(pca.basis) * pca.eigenvalues.rsqrt()) @ pca.basis
        return self

    def _rotation(self, white: Tensor) -> Tensor:
        size = white.shape[1]
        rotation = _orthogonal(torch.randn((size, size), generator=generator(self.seed), dtype=torch.float64).to(white))
        for done in range(1, self.iterations + 1):
            pull = (rotation @ white.T).tanh_()
            slope = 1 - pull.square().mean(1, keepdim=True)
            previous, rotation = (
                rotation,
                _orthogonal(torch.addmm(-slope * rotation, pull, white, alpha=1 / len(white))),
            )
            if done % ROUNDS_BETWEEN_CHECKS == 0 and (1 - (rotation * previous).sum(1).abs()).max() < self.tolerance:
                break
        # Sources have no sign or order of their own. Here each is skewed to the right, and the most peaked is first.
        sources = rotation @ white.T
        signs = 1 - 2 * (sources.pow(3).sum(1, keepdim=True) < 0).to(white.dtype)
        return (rotation * signs)[sources.pow(4).sum(1).argsort(descending=True, stable=True)]

    def diagnostics(self, inspection: Inspection) -> list[Pictures]:
        return directions_shown(self.basis, inspection, "Independent components")


def _orthogonal(matrix: Tensor) -> Tensor:
    """The nearest orthogonal matrix."""
    values, vectors = torch.linalg.eigh(matrix @ matrix.T)
    return (vectors * values.clamp(min=1e-300).rsqrt()) @ (vectors.T @ matrix)
