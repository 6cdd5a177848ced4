"""Gabor magnitudes."""

import math
from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from torchface.ops.constants import constant
from torchface.ops.devices import rows_per_tile
from torchface.ops.filters import filter_bank, grey, pool
from torchface.settings import Count, checked
from torchface.stages.imaging import ImageStage

# The standard deviation of each filter's Gaussian envelope, in wavelengths.
ENVELOPE = 0.6
Wavelength = Annotated[float, Field(ge=2, le=64)]


class Gabor(ImageStage):
    """Measures how strong the edges of each size and direction are, in each part of the image.

    It filters the image with Gabor wavelets, and averages the magnitudes over a grid of cells. It takes (N, C, H, W)
    images, gives a map of the cells for each wavelength and direction, and learns nothing.

    Parameters
    ----------
    wavelengths : sequence of float, default (3, 4.2, 6, 8.5, 12)
        The wavelengths of the filters, in pixels.
    directions : int, default 8
        How many evenly spaced directions each wavelength has.
    cells : (int, int), default (12, 10)
        How many cells the image is divided into, down and across.

    References
    ----------
    Liu and Wechsler, "Gabor feature based classification using the enhanced Fisher linear discriminant model for face
    recognition", 2002.

    Examples
    --------
    >>> from torchface import FaceDataset, Gabor
    >>> x = FaceDataset("demo", size=(28, 23), people=10).load() / 255
    >>> Gabor(wavelengths=(3, 6), directions=4, cells=(6, 5))(x).shape
    torch.Size([100, 8, 6, 5])
    """

    @checked
    def __init__(
        self,
        wavelengths: Annotated[tuple[Wavelength, ...], Field(min_length=1)] = (3, 4.2, 6, 8.5, 12),
        directions: Annotated[Count, Field(le=64)] = 8,
        cells: tuple[Count, Count] = (12, 10),
    ) -> None:
        super().__init__()
        self.wavelengths = wavelengths
        self.directions = directions
        self.cells = cells

    def output_width(self, x: Tensor) -> int:
        return len(self.wavelengths) * self.directions * math.prod(self.cells)

    def rows_at_once(self, x: Tensor) -> int:
        if x.is_cpu:
            return super().rows_at_once(x)
        # Each filter gives two parts and a magnitude, at every fourth pixel.
        return rows_per_tile(len(self.wavelengths) * self.directions * x.shape[2:].numel(), x.device)

    def forward(self, x: Tensor) -> Tensor:
        bank = _bank(self.wavelengths, self.directions, like=x)
        padded = F.pad(grey(x), (bank.shape[-1] // 2 - 1,) * 4)
        real, imaginary = filter_bank(padded, bank, stride=2).square_().chunk(2, dim=3)
        return pool((real + imaginary).sqrt_(), self.cells, (0.4, 0.4))


@constant
def _bank(wavelengths: tuple[float, ...], directions: int) -> Tensor:
    """All the real parts, then all the imaginary parts."""
    radius = math.ceil(0.75 * max(wavelengths))
    x = torch.arange(-radius, radius, dtype=torch.float64) + 0.5
    y = x[:, None]
    filters = []
    for wavelength in wavelengths:
        envelope = (-(x * x + y * y) / 2 / (ENVELOPE * wavelength) ** 2).exp()
        envelope /= envelope.sum()
        for angle in (turn * math.pi / directions for turn in range(directions)):
            wave = (2j * math.pi / wavelength * (x * math.cos(angle) + y * math.sin(angle))).exp()
            # Each filter is made to sum to 0, so that an evenly bright patch gives no response.
            filters.append(envelope * (wave - (envelope * wave).sum()))
    bank = torch.stack(filters)[:, None]
    return torch.cat([bank.real, bank.imag])
