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
    """A radial basis function network, whose hidden units are Gaussian bumps around training images.

    It takes (N, D) rows, and gives (N, classes) scores. The output weights are found in one step, by ridge regression.

    Parameters
    ----------
    centers : int, default 1000
        The most training rows that become hidden units. They are shared evenly among the classes.
    width : float, default 1
        The width of each bump, in units of the rows' root-mean-square distance from their mean.
    ridge : float, default 0.001
        The penalty on large output weights.
    seed : int, default 0
        Seeds the choice of the centres. In a config, it follows the config's own `seed` unless you set it.

    Attributes
    ----------
    classes : (classes,) tensor
        The label that each column of scores stands for.
    sigma : tensor
        The width of each bump, in the units of the rows.
    weight : tensor
        The output weights.

    References
    ----------
    Broomhead and Lowe, "Multivariable functional interpolation and adaptive networks", 1988.

    Examples
    --------
    >>> from torchface import FaceDataset, RBFNetwork
    >>> faces = FaceDataset("demo", size=(28, 23), people=10)
    >>> x, y = faces.load() / 255, faces.targets
    >>> classifier = RBFNetwork().fit(x[::2], y[::2])
    >>> classifier.predict(x[[1, 11, 51]])  # three images that it has not seen
    tensor([0, 1, 5])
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
        """Drops a class. The training set is gone, so the output weights are fitted again to the remaining centres."""
        super().remove(column)
        self._solve(self.gallery, self.columns, len(self.weight) - 1)
