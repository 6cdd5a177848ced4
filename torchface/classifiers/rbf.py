"""A radial basis function network: Gaussian units on training samples, and a linear output layer."""

from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.classifiers.gallery import GalleryClassifier
from torchface.ops.devices import generator
from torchface.ops.neighbors import distances
from torchface.ops.products import class_sums, gram
from torchface.settings import Count, Positive, Whole, checked


class RBFNetwork(GalleryClassifier):
    """A radial basis function network: (N, D) -> (N, classes) scores.

    Up to `centers` training samples, dealt evenly over the classes, become the hidden units.
    `width` is in units of the samples' root-mean-square distance from their mean. The output weights are the ridge
    solution for one-hot targets.
    """

    sigma: Tensor
    weight: Tensor  # (classes, centers)

    @checked
    def __init__(self, centers: Count = 1000, width: Positive = 1.0, ridge: Positive = 1e-3, seed: Whole = 0) -> None:
        super().__init__()
        self.centers = centers
        self.width = width
        self.ridge = ridge
        self.seed = seed
        self.learns("sigma", "weight")

    def fit(self, x: Any, y: Any = None) -> Self:
        x, columns = self.training_set(x, y)
        chosen = self._choose_centers(columns.cpu()).to(x.device)
        self.require_room(x, besides=8 * len(chosen) ** 2)  # a few float64 matrices
        self.gallery, self.columns = x[chosen], columns[chosen]
        spread = x.var(0, correction=0).sum().sqrt()
        self.sigma = (self.width * spread.masked_fill(spread == 0, 1)).view(1)
        self._solve(x, columns, len(self.classes))
        return self

    def _choose_centers(self, columns: Tensor) -> Tensor:
        """Every class's first sample in a seeded order, then every class's second, and so on."""
        if len(columns) <= self.centers:
            return torch.arange(len(columns))
        order = torch.randperm(len(columns), generator=generator(self.seed))
        order = order[columns[order].argsort(stable=True)]
        turn = torch.arange(len(order)) - torch.searchsorted(columns[order], columns[order])
        return order[turn.argsort(stable=True)[: max(self.centers, len(self.classes))]]

    def _hidden(self, x: Tensor) -> Tensor:
        return (distances(x, self.gallery) / self.sigma).square().mul(-0.5).exp()

    def _solve(self, x: Tensor, columns: Tensor, classes: int) -> None:
        normal = self.ridge * torch.eye(len(self.gallery), dtype=torch.float64, device=x.device)
        sums = normal.new_zeros((classes, len(normal)))
        for rows, labels in zip(x.split(4096), columns.split(4096), strict=True):
            hidden = self._hidden(rows).double()
            normal += gram(hidden.T)
            sums += class_sums(hidden, labels, classes)
        self.weight = torch.cholesky_solve(sums.T, torch.linalg.cholesky(normal)).T.to(x.dtype)

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(self._hidden(x), self.weight)

    def remove(self, column: int) -> None:
        """The units that remain stand in for the training set."""
        super().remove(column)
        self._solve(self.gallery, self.columns, len(self.weight) - 1)
