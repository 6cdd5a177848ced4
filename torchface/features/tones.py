"""Histograms of grey levels."""

import math

import torch
from torch import Tensor

from torchface.ops.constants import constant
from torchface.ops.filters import grey, pool
from torchface.settings import Count, checked
from torchface.stages.imaging import ImageStage


class Tones(ImageStage):
    """Histograms of the grey levels in each part of the image.

    By default the cells are strips of the full width, whose histograms change little as a head turns. It takes (N, C,
    H, W) images, gives `bins` numbers for each cell, and learns nothing.

    Parameters
    ----------
    bins : int, default 12
        How many ranges of grey there are. A pixel between two of them counts partly for both.
    cells : (int, int), default (12, 1)
        How many cells the image is divided into, down and across.

    Examples
    --------
    >>> from torchface import FaceDataset, Tones
    >>> x = FaceDataset("demo", size=(28, 23), people=10).load() / 255
    >>> Tones(bins=8, cells=(4, 1))(x).shape
    torch.Size([100, 8, 4, 1])
    """

    @checked
    def __init__(self, bins: Count = 12, cells: tuple[Count, Count] = (12, 1)) -> None:
        super().__init__()
        self.bins = bins
        self.cells = cells

    def output_width(self, x: Tensor) -> int:
        return self.bins * math.prod(self.cells)

    def forward(self, x: Tensor) -> Tensor:
        x = grey(x)
        apart = (x[:, 0, :, :, None] - _levels(self.bins, like=x)).square_().mul_(-0.5 * self.bins**2)
        return pool(apart.clamp_(min=-30).exp_(), self.cells, (0.5, 0.5))


@constant
def _levels(bins: int) -> Tensor:
    return torch.linspace(0, 1, bins, dtype=torch.float64)
