"""Histogram equalisation."""

from typing import Any

import torch
from torch import Tensor

from torchface.ops.devices import rows_per_tile
from torchface.settings import checked
from torchface.stages.inputs import to_float
from torchface.stages.stage import Stage


class Equalize(Stage):
    """Histogram equalisation, which spreads each image's grey levels evenly.

    It does over 0-1 what OpenCV's `equalizeHist` does over 0-255. It takes (N, C, H, W) images, keeps their shape, and
    learns nothing.

    Examples
    --------
    >>> from torchface import Equalize, FaceDataset
    >>> x = FaceDataset("demo", size=(28, 23), people=10).load() / 255
    >>> float(Equalize()(x / 2).max())
    1.0
    """

    @checked
    def __init__(self) -> None:
        super().__init__()

    def checked_input(self, x: Any) -> Tensor:
        return to_float(super().checked_input(x))

    def rows_at_once(self, x: Tensor) -> int:
        return rows_per_tile(4 * x.shape[1:].numel(), x.device)

    def forward(self, x: Tensor) -> Tensor:
        levels = (x * 255).round().clamp(0, 255).flatten(1).long()
        below = levels.new_zeros((x.shape[0], 256)).scatter_add_(1, levels, torch.ones_like(levels)).cumsum(1)
        darkest = below.gather(1, levels.amin(1, keepdim=True))
        table = (below - darkest).to(x.dtype) / (levels.shape[1] - darkest).clamp(min=1)
        return table.gather(1, levels).view(x.shape)
