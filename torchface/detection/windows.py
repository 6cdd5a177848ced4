"""Parts of a picture, as a network is shown them. Points are complex numbers, x + iy, from the top left corner."""

import math
from itertools import product
from typing import NamedTuple

from PIL import Image


class Window(NamedTuple):
    """A rectangle on a picture, at any scale and angle."""

    image: Image.Image
    centre: complex
    step: complex  # the move in the image for one pixel rightwards in the window
    size: tuple[int, int]  # width and height, in its own pixels
    shrunk: int = 1  # how many times smaller `image` is than the picture

    def to_picture(self, x: float, y: float) -> complex:
        return self._to_image(x, y) * self.shrunk

    def _to_image(self, x: float, y: float) -> complex:
        return self.centre + (complex(x, y) - complex(*self.size) / 2) * self.step

    def pixels(self) -> Image.Image:
        """What it shows, with black beyond the picture's edges."""
        width, height = self.size
        corners = [self._to_image(x, y) for x in (0, width) for y in (0, height)]
        source, origin, step = self.image, corners[0], self.step
        if step == 1 and origin.real.is_integer() and origin.imag.is_integer():
            return source.crop((origin.real, origin.imag, origin.real + width, origin.imag + height))
        left, right = _span([corner.real for corner in corners], source.width)
        top, bottom = _span([corner.imag for corner in corners], source.height)
        # Pixels are averaged first where a warp alone would skip them.
        if (factor := round(abs(step))) > 1 and left < right and top < bottom:
            source = source.reduce(factor, (left, top, right, bottom))
            origin, step = (origin - complex(left, top)) / factor, step / factor
        matrix = step.real, -step.imag, origin.real, step.imag, step.real, origin.imag
        return source.transform(self.size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)


def tiles(image: Image.Image, shrunk: int, largest: int, overlap: int, multiple: int) -> list[Window]:
    """Windows of one size that cover an image, with sides that are multiples of `multiple` up to `largest`."""
    axes = []
    for length in image.size:
        rest = max(0, length - overlap)
        count = max(1, math.ceil(rest / (largest - overlap)))
        side = math.ceil((rest / count + overlap) / multiple) * multiple
        axes.append([(index * (side - overlap) + side / 2, side) for index in range(count)])
    return [Window(image, complex(x, y), 1, (width, height), shrunk) for (x, width), (y, height) in product(*axes)]


def _span(values: list[float], limit: int) -> tuple[int, int]:
    return max(0, math.floor(min(values))), min(limit, math.ceil(max(values)))
