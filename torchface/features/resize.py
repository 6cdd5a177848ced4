"""Resizing, for a branch that wants fewer pixels than its neighbours."""

import math

from torch import Tensor

from torchface.ops.filters import resize
from torchface.settings import Count, checked
from torchface.stages.imaging import ImageStage


class Resize(ImageStage):
    """Resizes images, for a branch that needs fewer pixels than the others.

    It takes (N, C, H, W) images, keeps their proportions, and learns nothing.

    Parameters
    ----------
    pixels : int, default 2500
        About how many pixels each image gets.

    Examples
    --------
    >>> from torchface import FaceDataset, Resize
    >>> x = FaceDataset("demo", size=(28, 23), people=10).load() / 255
    >>> Resize(pixels=154)(x).shape
    torch.Size([100, 1, 14, 11])
    """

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
