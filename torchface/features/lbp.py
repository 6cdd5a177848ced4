"""Histograms of local binary patterns (Ahonen, Hadid and Pietikäinen, 2006), as OpenCV's LBPH computes them."""

import math

import numpy as np
import torch
from torch import Tensor

from torchface.errors import UserError
from torchface.ops.filters import grey
from torchface.settings import Count, checked
from torchface.stages.imaging import ImageStage
from torchface.stages.inputs import WHITE

NEIGHBORS = 8
PATTERNS = 1 << NEIGHBORS
EPSILON = torch.finfo(torch.float32).eps


class LBP(ImageStage):
    """Histograms of local binary patterns, as OpenCV's LBPH computes them.

    A pixel's pattern says which of eight points around it are at least as bright as it is, in 256 grey levels. Each
    cell of the image counts its patterns, in a histogram that sums to 1. It takes (N, C, H, W) images, gives 256
    numbers for each cell, and learns nothing. The histograms are best compared by `KNN(metric="chi_square")`.

    Parameters
    ----------
    cells : int or (int, int), default 8
        How many cells the image is divided into, down and across. One number stands for both.
    radius : int, default 1
        How many pixels away the eight points are.

    References
    ----------
    Ahonen, Hadid and Pietikäinen, "Face description with local binary patterns", 2006.

    Examples
    --------
    >>> from torchface import LBP, FaceDataset
    >>> x = FaceDataset("demo", size=(28, 23), people=10).load() / 255
    >>> LBP(cells=2)(x).shape
    torch.Size([100, 1024])
    """

    @checked
    def __init__(self, cells: Count | tuple[Count, Count] = 8, radius: Count = 1) -> None:
        super().__init__()
        self.cells = cells
        self.radius = radius

    @property
    def _grid(self) -> tuple[int, int]:
        return (self.cells, self.cells) if isinstance(self.cells, int) else self.cells

    def output_width(self, x: Tensor) -> int:
        return PATTERNS * math.prod(self._grid)

    def forward(self, x: Tensor) -> Tensor:
        down, across = self._grid
        height, width = (x.shape[2] - 2 * self.radius) // down, (x.shape[3] - 2 * self.radius) // across
        if min(height, width) < 1:
            raise UserError(
                f"Images of {x.shape[2]}x{x.shape[3]} pixels are too small for {down}x{across} cells of LBP with "
                f"a radius of {self.radius}. Use fewer cells, or a smaller radius."
            )
        # The rows and columns that are left over at the bottom and the right belong to no cell.
        patterns = self._patterns((grey(x)[:, 0].float() * WHITE).round(), down * height, across * width)
        rows, columns = (torch.arange(length, device=x.device) for length in patterns.shape[1:])
        bins = (patterns.long() + (rows[:, None] // height * across + columns // width) * PATTERNS).flatten(1)
        # Sums of ones are exact, so the order in which a GPU adds them does not matter.
        counts = x.new_zeros((x.shape[0], self.output_width(x))).scatter_add_(1, bins, x.new_ones(1).expand_as(bins))
        return counts / (height * width)

    def _patterns(self, levels: Tensor, height: int, width: int) -> Tensor:
        """Each pixel's pattern, as a number from 0 to 255.

        On a flat patch, rounding decides whether an interpolated point is as bright as the centre. To give OpenCV's
        patterns, this takes the same float32 steps in the same order.
        """

        def shifted(down: int, right: int) -> Tensor:
            top, left = self.radius + down, self.radius + right
            return levels[:, top : top + height, left : left + width]

        centre = shifted(0, 0)
        patterns = torch.zeros_like(centre)
        for bit in range(NEIGHBORS):
            first, *others = (shifted(down, right) * weight for down, right, weight in self._corners(bit))
            patterns += (sum(others, first) - centre > -EPSILON) * float(1 << bit)
        return patterns

    def _corners(self, bit: int) -> list[tuple[int, int, float]]:
        """The offsets of the pixels around one point of the circle, with their weights for bilinear interpolation."""
        angle = 2 * math.pi * bit / NEIGHBORS
        down, right = np.float32(-self.radius * math.sin(angle)), np.float32(self.radius * math.cos(angle))
        rows, columns = (
            ((math.floor(offset), 1 - (offset - np.floor(offset))), (math.ceil(offset), offset - np.floor(offset)))
            for offset in (down, right)
        )
        corners = [(row, column, float(tall * wide)) for row, tall in rows for column, wide in columns]
        return [corner for corner in corners if corner[2] > 1e-12]  # a point on an axis falls on one pixel
