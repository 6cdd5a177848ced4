"""The nearest class mean."""

from typing import Any, Literal, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.ops.neighbors import distances
from torchface.ops.products import class_sums, inner
from torchface.settings import Share, checked
from torchface.stages.classifier import Classifier, without_row

# The correction for newcomers fades as the features are fitted to more classes, and is gone at this many. Features that
# were fitted to one class need none either, as they shrink nobody's direction.
ENOUGH_CLASSES = 70


class NearestCentroid(Classifier):
    """Gives a face the name of the nearest class mean.

    It takes (N, D) rows, and gives (N, classes) scores, which are minus the distances to the means, or the cosines with
    them. With two classes on one axis, this decides by the midpoint of their means.

    Parameters
    ----------
    metric : "euclidean" or "cosine", default "euclidean"
        How nearness is measured.
    newcomer_weight : float or None, default None
        Features that were fitted to some people make all other people look alike, so strangers would pass for someone
        who is enrolled later. If this is set, cosines with such a newcomer are taken about the mean that the features
        would have had with them, and are multiplied by this number.

    Attributes
    ----------
    classes : (classes,) tensor
        The label that each column of scores stands for.
    centroids : (classes, D) tensor
        The class means.

    Examples
    --------
    >>> from torchface import FaceDataset, NearestCentroid
    >>> faces = FaceDataset("demo", size=(28, 23), people=10)
    >>> x, y = faces.load() / 255, faces.targets
    >>> classifier = NearestCentroid().fit(x[::2], y[::2])
    >>> classifier.predict(x[[1, 11, 51]])  # three images that it has not seen
    tensor([0, 1, 5])
    """

    matches_templates = True

    centroids: Tensor
    counts: Tensor
    enrolled: Tensor  # 1 for each class that was added after `fit`
    fitted_classes: Tensor

    @checked
    def __init__(
        self, metric: Literal["euclidean", "cosine"] = "euclidean", newcomer_weight: Share | None = None
    ) -> None:
        super().__init__()
        self.metric = metric
        self.newcomer_weight = newcomer_weight
        self.learns("centroids", "counts", "enrolled", "fitted_classes")

    def fit(self, x: Any, y: Any = None) -> Self:
        x, columns = self.training_set(x, y)
        self.counts = class_sums(x.new_ones((len(x), 1)), columns, len(self.classes))
        self.centroids = class_sums(x, columns, len(self.classes)).div_(self.counts)
        self.enrolled, self.fitted_classes = torch.zeros_like(self.counts), x.new_full((1,), len(self.classes))
        return self

    def learned_rows(self) -> Tensor:
        return self.centroids

    def forward(self, x: Tensor) -> Tensor:
        if self.metric == "euclidean":
            return -distances(x, self.centroids)
        scores = _cosines(x, self.centroids)
        if self.newcomer_weight is None or not (torch.compiler.is_exporting() or self.enrolled.any()):
            return scores
        center = self.enrolled.T @ self.centroids / (self.fitted_classes + self.enrolled.sum())
        fading = (self.fitted_classes / ENOUGH_CLASSES).clamp(max=1).masked_fill(self.fitted_classes == 1, 1)
        weight = self.newcomer_weight + (1 - self.newcomer_weight) * fading
        return torch.where(self.enrolled.T > 0, weight * _cosines(x - center, self.centroids - center), scores)

    def add(self, x: Tensor, column: int) -> None:
        x = self.checked_input(x)
        room = (0, 0, 0, int(column == len(self.centroids)))
        self.centroids, self.counts = F.pad(self.centroids, room), F.pad(self.counts, room)
        self.enrolled = F.pad(self.enrolled, room, value=1)
        self.counts[column] += len(x)
        self.centroids[column] += (x - self.centroids[column]).sum(0) / self.counts[column]

    def remove(self, column: int) -> None:
        self.centroids, self.counts = without_row(self.centroids, column), without_row(self.counts, column)
        self.enrolled = without_row(self.enrolled, column)


def _cosines(a: Tensor, b: Tensor) -> Tensor:
    return inner(a, b) / (a.norm(dim=1, keepdim=True) * b.norm(dim=1)).clamp(min=torch.finfo(a.dtype).tiny)
