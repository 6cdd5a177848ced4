"""From a picture to faces of one size: the one path that both training and use take."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from pydantic import model_validator
from torch import Tensor

from torchface.data.images import RESAMPLING, DamagedImageError, array_to_8_bits, as_image, decode, upright_size
from torchface.errors import UserError
from torchface.settings import Count, Section, Whole

Box = tuple[int, int, int, int]  # x, y, width, height
# Finds zero or more faces in an upright picture, largest first, and gives each with its cut-out.
Cropper = Callable[[Image.Image], Sequence[tuple[Box, Image.Image]]]

DEFAULT_MAX_PIXELS = 128 * 128
MAX_INPUT_PIXELS = 1024 * 1024


class ImageSettings(Section):
    """The `image` section of a config."""

    size: tuple[Count, Count] | None = None
    pixels: Count | None = None
    color: bool = False
    box: tuple[Whole, Whole, Count, Count] | None = None
    detect: bool = False

    @model_validator(mode="after")
    def _consistent(self) -> "ImageSettings":
        if self.box and self.detect:
            raise ValueError("box and image.detect are two ways to crop. Keep one.")
        if (math.prod(self.size) if self.size else self.pixels or 0) > MAX_INPUT_PIXELS:
            raise ValueError(f"{'size' if self.size else 'pixels'} is over the limit of {MAX_INPUT_PIXELS:,} pixels.")
        return self


class Face(NamedTuple):
    pixels: np.ndarray  # (C, H, W) uint8
    box: Box | None


@dataclass(frozen=True)
class Framing:
    settings: ImageSettings
    cropper: Cropper | None = None

    @property
    def shape(self) -> tuple[int, int, int]:
        assert self.settings.size, "call sized_for first"
        return (3 if self.settings.color else 1, *self.settings.size)

    def sized_for(self, pictures: Iterable[Any]) -> "Framing":
        """Settles the size, if it is open: the commonest among the pictures, scaled to `pixels` or if it is huge."""
        settings = self.settings
        if settings.size:
            return self
        if self.cropper:
            height = width = 96
        elif settings.box:
            width, height = settings.box[2:]
        else:
            height, width = _usual_size(pictures)
        scale = math.sqrt((settings.pixels or min(height * width, DEFAULT_MAX_PIXELS)) / (height * width))
        size = (max(1, round(height * scale)), max(1, round(width * scale)))
        return replace(self, settings=settings.model_copy(update={"size": size}))

    def faces(self, picture: Any) -> list[Face]:
        image = as_image(picture)
        _, height, width = self.shape
        color, box = self.settings.color, self.settings.box
        if self.cropper:
            return [Face(self.resized(crop), found) for found, crop in self.cropper(decode(image, color))]
        if box is None:
            # Drafting changes the image it is asked of, so a caller's own is left alone.
            return [Face(self.resized(decode(image, color, None if image is picture else (height, width))), None)]
        image = decode(image, color)
        if box[0] + box[2] > image.width or box[1] + box[3] > image.height:
            raise DamagedImageError(f"image.box {list(box)} does not fit in its {image.width}x{image.height} pixels")
        return [Face(self.resized(image.crop((box[0], box[1], box[0] + box[2], box[1] + box[3]))), box)]

    def resized(self, image: Image.Image) -> np.ndarray:
        channels, height, width = self.shape
        if image.size != (width, height):
            image = image.resize((width, height), RESAMPLING)
        return np.frombuffer(image.tobytes(), np.uint8).reshape(height, width, channels).transpose(2, 0, 1)

    def ready(self, images: Any) -> Tensor | None:
        """The images as (N, C, H, W) uint8, if they are one array that needs no cropping or resizing."""
        if not isinstance(images, Tensor | np.ndarray) or self.cropper or self.settings.box:
            return None
        shape = self.shape
        if images.shape[1:] != shape and (1, *images.shape[1:]) != shape:
            return None
        if not isinstance(images, Tensor) or images.dtype != torch.uint8:
            images = torch.from_numpy(np.require(array_to_8_bits(images), requirements=["C", "W"]))
        return images.reshape(-1, *shape)


def _usual_size(pictures: Iterable[Any]) -> tuple[int, int]:
    sizes: Counter[tuple[int, int]] = Counter()
    reason = "there are none"
    for picture in pictures:
        try:
            sizes[upright_size(as_image(picture))] += 1
        except DamagedImageError as error:
            reason = str(error)
    if not sizes:
        raise UserError(f"No training image can be read: {reason}.")
    commonest, count = sizes.most_common(1)[0]
    if count * 2 >= sizes.total():
        return commonest
    heights, widths = (sorted(sides) for sides in zip(*sizes.elements(), strict=True))
    return heights[len(heights) // 2], widths[len(widths) // 2]


def spread(count: int, wanted: int = 64) -> range:
    """About `wanted` evenly spaced indices."""
    return range(0, count, max(1, count // wanted))
