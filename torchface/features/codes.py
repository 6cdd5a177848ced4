"""Histograms of binary codes: DCTNet, which is PCANet with the cosine filters that PCA finds in natural images."""

import math
from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from torchface.ops.constants import constant
from torchface.ops.devices import rows_per_tile
from torchface.ops.filters import filter_bank, grey, pool
from torchface.ops.products import inner
from torchface.settings import Count, checked
from torchface.stages.imaging import ImageStage

SIDE = 5
FREQUENCIES = ((0, 1), (1, 0), (1, 1), (0, 2), (2, 0), (1, 2), (2, 1), (2, 2))
# Each cell is divided into this many parts, down and across. The codes are counted in each part, and the cells are then
# Gaussian averages of those counts.
PARTS = (2, 3)
# In a flat area the responses are rounding error, whose signs would differ between devices.
DEAD_ZONE = 1e-3
Filters = Annotated[Count, Field(le=len(FREQUENCIES))]


class Codes(ImageStage):
    """Histograms of the binary codes of DCTNet, which is PCANet with fixed cosine filters.

    It filters the image, filters each result again, and takes the signs of the second results as the bits of a code.
    Each cell counts its codes, and gives the square roots of the counts. It takes (N, C, H, W) images, gives `maps *
    2**bits` numbers for each cell, and learns nothing.

    Parameters
    ----------
    maps : int, default 8
        How many filters the first round has.
    bits : int, default 6
        How many filters the second round has.
    cells : (int, int), default (8, 3)
        How many cells the image is divided into, down and across.

    References
    ----------
    Ng and Teoh, "DCTNet: a simple learning-free approach for face recognition", 2015.

    Examples
    --------
    >>> from torchface import Codes, FaceDataset
    >>> x = FaceDataset("demo", size=(28, 23), people=10).load() / 255
    >>> Codes(maps=2, bits=3, cells=(4, 2))(x).shape
    torch.Size([100, 16, 4, 2])
    """

    @checked
    def __init__(self, maps: Filters = 8, bits: Filters = 6, cells: tuple[Count, Count] = (8, 3)) -> None:
        super().__init__()
        self.maps = maps
        self.bits = bits
        self.cells = cells

    def output_width(self, x: Tensor) -> int:
        return (self.maps << self.bits) * math.prod(self.cells)

    def rows_at_once(self, x: Tensor) -> int:
        if x.is_cpu:
            return super().rows_at_once(x)
        signs_and_codes = self.maps * (self.bits + 3) * x.shape[2:].numel()
        return rows_per_tile(signs_and_codes + math.prod(PARTS) * self.output_width(x), x.device)

    def forward(self, x: Tensor) -> Tensor:
        x = grey(x)
        count, _, height, width = x.shape
        bank, place_values = _bank(self.maps, self.bits, like=x), _place_values(self.maps, self.bits, like=x)
        signs = filter_bank(F.pad(x, (SIDE - 1,) * 4, mode="replicate"), bank).gt_(DEAD_ZONE)
        codes = inner(signs.reshape(-1, len(bank)), place_values).view(count, height * width * self.maps).long()

        rows, columns, bins = self.cells[0] * PARTS[0], self.cells[1] * PARTS[1], self.maps << self.bits
        part = _part_of(height, rows, x.device)[:, None] * columns + _part_of(width, columns, x.device)
        codes += (part.view(-1, 1) * bins + torch.arange(0, bins, 1 << self.bits, device=x.device)).flatten()
        # Sums of ones are exact, so the order in which a GPU adds them does not matter.
        counts = x.new_zeros((count, rows * columns * bins)).scatter_add_(1, codes, x.new_ones(1).expand_as(codes))
        return pool(counts.view(count, rows, columns, bins), self.cells, (0.4, 0.5))


def _part_of(length: int, parts: int, device: torch.device) -> Tensor:
    return (2 * torch.arange(length, device=device) + 1) * parts // (2 * length)


@constant
def _bank(maps: int, bits: int) -> Tensor:
    """Both rounds of filtering as one bank."""
    steps = torch.arange(SIDE, dtype=torch.float64)
    cosines = (math.pi * (steps + 0.5) * steps[:, None] / SIDE).cos()
    filters = torch.stack([torch.outer(cosines[down], cosines[across]) for down, across in FREQUENCIES])[:, None]
    return F.conv2d(filters[:maps], filters[:bits].flip(2, 3), padding=SIDE - 1).flatten(0, 1)[:, None]


@constant
def _place_values(maps: int, bits: int) -> Tensor:
    """The matrix that turns each map's signs into a number."""
    return torch.block_diag(*[2.0 ** torch.arange(bits)[None]] * maps)
