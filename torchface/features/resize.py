"""Resizing, for a branch that wants fewer pixels than its neighbours."""

import math

from torch import Tensor

from torchface.ops.filters import resize
from torchface.settings import Count, checked
from torchface.stages.imaging import ImageStage


class Resize(ImageStage):
    """Brings (N, C, H, W) images to about this many `pixels`, in their own proportions."""

    @checked
    def __init__(self, pixels: Count = 2500) -> None:
        super().__init__()
        self.pixels = pixels

    def output_width(self, x: Tensor) -> int:
        return x.shape[1] * self.pixels

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[2:]
        scale = math.sqrt(self.pixels / (height * width))
        return resize(x, (max(1, round(height * scale)), max(1, round(width * scale))))
