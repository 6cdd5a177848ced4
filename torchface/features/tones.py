"""Histograms of grey levels."""

import math

import torch
from torch import Tensor

from torchface.ops.constants import constant
from torchface.ops.filters import grey, pool
from torchface.settings import Count, checked
from torchface.stages.imaging import ImageStage


class Tones(ImageStage):
    """Soft intensity histograms over a grid of `cells`: (N, C, H, W) images -> (N, bins, *cells).

    Those of full-width strips change little as a head turns.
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
