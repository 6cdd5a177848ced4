"""The opposite of the farthest training sample, for two classes."""

from typing import Any, Self

import torch
from torch import Tensor

from torchface.classifiers.gallery import GalleryClassifier
from torchface.errors import UserError
from torchface.ops.devices import rows_per_tile
from torchface.ops.neighbors import distances
from torchface.ops.streams import map_rows
from torchface.settings import checked


class Farthest(GalleryClassifier):
    """For two classes: a face gets the opposite class to that of the farthest training image.

    It takes (N, D) rows, and gives (N, 2) scores. A class's score is minus the distance to its farthest member.

    Attributes
    ----------
    classes : (classes,) tensor
        The label that each column of scores stands for.

    Examples
    --------
    >>> from torchface import Farthest
    >>> Farthest().fit([[0.0], [1.0], [5.0], [6.0]], [0, 0, 1, 1]).predict([[2.0], [4.0]])
    tensor([0, 1])
    """

    @checked
    def __init__(self) -> None:
        super().__init__()

    def fit(self, x: Any, y: Any = None) -> Self:
        self.gallery, self.columns = self.training_set(x, y)
        if len(self.classes) != 2:
            raise UserError(
                f"The farthest rule is for two classes, and there are {len(self.classes)}. Use knn or centroid."
            )
        return self

    def forward(self, x: Tensor) -> Tensor:
        def scores(queries: Tensor) -> Tensor:
            apart = distances(queries, self.gallery)
            return -torch.stack([(apart * (self.columns == column)).amax(1) for column in range(len(self.classes))], 1)

        return map_rows(scores, x, rows_per_tile(len(self.gallery), x.device))
