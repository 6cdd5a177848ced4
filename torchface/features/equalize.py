"""Histogram equalisation."""

import torch
from torch import Tensor

from torchface.settings import checked
from torchface.stages.stage import Stage


class Equalize(Stage):
    """Spreads each image's grey levels evenly over 0-1, as OpenCV's `equalizeHist` does over 0-255."""

    takes_uint8 = True
    expansion = 4

    @checked
    def __init__(self) -> None:
        super().__init__()

    def forward(self, x: Tensor) -> Tensor:
        levels = (x if x.dtype == torch.uint8 else (x * 255).round().clamp(0, 255)).flatten(1).long()
        below = levels.new_zeros((len(x), 256)).scatter_add_(1, levels, torch.ones_like(levels)).cumsum(1)
        darkest = below.gather(1, levels.amin(1, keepdim=True))
        dtype = x.dtype if x.is_floating_point() else torch.float32
        table = (below - darkest).to(dtype) / (levels.shape[1] - darkest).clamp(min=1)
        return table.gather(1, levels).view(x.shape)
