"""Histogram equalisation."""

from typing import Any

import torch
from torch import Tensor

from torchface.ops.devices import rows_per_tile
from torchface.settings import checked
from torchface.stages.inputs import to_float
from torchface.stages.stage import Stage


class Equalize(Stage):
    """Spreads each image's grey levels evenly over 0-1, as OpenCV's `equalizeHist` does over 0-255. Keeps the shape."""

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
