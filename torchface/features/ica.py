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
    """Independent component analysis, by symmetric FastICA.

    It whitens the rows by PCA, and then turns the axes until the scores are as unlike a normal distribution as they can
    be. It takes (N, D) rows, and gives (N, components) scores.

    Parameters
    ----------
    components : int or float, default 50
        How many components to find. A float keeps that share of the variance.
    iterations : int, default 200
        The most steps that it takes.
    tolerance : float, default 0.0001
        It stops once no axis turns by more than this in a step.
    seed : int, default 0
        Seeds the axes that it starts from. In a config, it follows the config's own `seed` unless you set it.

    Attributes
    ----------
    mean : (D,) tensor
        The mean of the training rows.
    basis : (components, D) tensor
        The unmixing matrix.

    References
    ----------
    Hyvärinen, "Fast and robust fixed-point algorithms for independent component analysis", 1999.

    Bartlett, Movellan and Sejnowski, "Face recognition by independent component analysis", 2002.

    Examples
    --------
    >>> from torchface import ICA, FaceDataset
    >>> x = FaceDataset("demo", size=(28, 23), people=10).load() / 255
    >>> ICA(components=5).fit(x)(x).shape
    torch.Size([100, 5])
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
