"""The base of classifiers that keep training rows as templates."""

import torch
from torch import Tensor

from torchface.stages.classifier import Classifier


class GalleryClassifier(Classifier):
    gallery: Tensor  # (N, D)
    columns: Tensor  # (N,): the class of each row

    def __init__(self) -> None:
        super().__init__()
        self.learns("gallery", "columns")

    def learned_rows(self) -> Tensor:
        return self.gallery

    def remove(self, column: int) -> None:
        keep = self.columns != column
        self.gallery, self.columns = self.gallery[keep], (self.columns - (self.columns > column).long())[keep]

    def extend(self, rows: Tensor, column: int) -> None:
        self.gallery = torch.cat([self.gallery, rows])
        self.columns = torch.cat([self.columns, self.columns.new_full((len(rows),), column)])
