"""The nearest class mean."""

from typing import Any, Literal, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.ops.neighbors import class_distances
from torchface.ops.products import class_sums, inner
from torchface.settings import checked
from torchface.stages.classifier import Classifier, without_row


class NearestCentroid(Classifier):
    """A class's score is minus the distance to its mean, or the cosine with it.

    With two classes on one axis, this is the rule that decides by the midpoint of their means.
    """

    centroids: Tensor
    counts: Tensor

    @checked
    def __init__(self, metric: Literal["euclidean", "cosine"] = "euclidean") -> None:
        super().__init__()
        self.metric = metric
        self.learns("centroids", "counts")

    def fit(self, x: Any, y: Any = None) -> Self:
        x, columns = self.training_set(x, y)
        self.counts = class_sums(x.new_ones((len(x), 1)), columns, len(self.classes))
        self.centroids = class_sums(x, columns, len(self.classes)).div_(self.counts)
        return self

    def forward(self, x: Any) -> Tensor:
        x, count = self.queries(x, self.centroids), len(self.centroids)
        if self.metric == "euclidean":
            return -class_distances(x, self.centroids, torch.arange(count, device=x.device), count)
        lengths = x.norm(dim=1, keepdim=True) * self.centroids.norm(dim=1)
        return inner(x, self.centroids) / lengths.clamp(min=torch.finfo(x.dtype).tiny)

    def add(self, x: Tensor, column: int) -> None:
        x = self.queries(x, self.centroids)
        room = (0, 0, 0, int(column == len(self.centroids)))
        self.centroids, self.counts = F.pad(self.centroids, room), F.pad(self.counts, room)
        self.counts[column] += len(x)
        self.centroids[column] += (x - self.centroids[column]).sum(0) / self.counts[column]

    def remove(self, column: int) -> None:
        self.centroids, self.counts = without_row(self.centroids, column), without_row(self.counts, column)
