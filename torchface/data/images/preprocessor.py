"""From a picture to faces of one size: the one path that both training and use take."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from pydantic import model_validator
from torch import Tensor, nn

from torchface.data.images.decoding import (
    RESAMPLING,
    DamagedImageError,
    array_to_8_bits,
    as_image,
    decode,
    upright_size,
)
from torchface.detection.detector import Box, Detection, Detector
from torchface.detection.registry import DETECTORS
from torchface.errors import UserError, suggest
from torchface.ops.threads import in_groups, in_threads
from torchface.settings import Count, Section, Whole

# A detector is given about this many decoded pixels at once on a GPU. On a CPU, each worker gives it an eighth of that.
MAX_HELD_PIXELS = 1 << 25
PICTURES_A_WORKER = 32
DEFAULT_MAX_PIXELS = 128 * 128
MAX_INPUT_PIXELS = 1024 * 1024
# With files under this mean size, most of the time is Python's own, so threads would only queue for the interpreter.
MIN_THREADED_BYTES = 4096


class ImageSettings(Section):
    """The `image` section of a config: how a picture is turned into a face of one size.

    Parameters
    ----------
    size : (int, int) or None, default None
        The height and width of every face. None takes the commonest size among the training images, made smaller if
        that has over 16,384 pixels.
    pixels : int or None, default None
        Scales the faces to about this many pixels, and keeps their proportions. It is not used if `size` is set.
    color : bool, default False
        Whether to keep the colours. Otherwise pictures are turned grey.
    box : (int, int, int, int) or None, default None
        The x, y, width and height of the part to crop from every picture.
    detect : bool or str, default False
        The detector that finds the faces: "yunet" or "cascade". True also means "cascade". With False, each picture is
        one face that is already cropped.
    smallest_face : int or None, default None
        The width in pixels of the smallest face to look for. None leaves it to the detector.
    """

    size: tuple[Count, Count] | None = None
    pixels: Count | None = None
    color: bool = False
    box: tuple[Whole, Whole, Count, Count] | None = None
    detect: bool | str = False
    smallest_face: Count | None = None

    @model_validator(mode="after")
    def _consistent(self) -> "ImageSettings":
        if isinstance(self.detect, str) and self.detect not in DETECTORS:
            raise ValueError(f"detect: {self.detect} is not a detector. {suggest(self.detect, DETECTORS)}")
        if self.smallest_face and not self.detect:
            raise ValueError("smallest_face is for a detector. Set image.detect, or leave it out.")
        if self.box and self.detect:
            raise ValueError("box and image.detect are two ways to crop. Keep one.")
        if (math.prod(self.size) if self.size else self.pixels or 0) > MAX_INPUT_PIXELS:
            raise ValueError(f"{'size' if self.size else 'pixels'} is over the limit of {MAX_INPUT_PIXELS:,} pixels.")
        return self


class FaceCrop(NamedTuple):
    """One face at the model's size, and where it was in its picture."""

    pixels: np.ndarray  # (C, H, W) uint8
    box: Box | None
    is_portrait: bool = False  # whether it fills the picture's middle, with no room for an equal beside it


class Preprocessor(nn.Module):
    """Decodes pictures, finds or crops their faces, and resizes them."""

    def __init__(self, settings: ImageSettings, detector: Detector | None = None) -> None:
        super().__init__()
        self.settings = settings
        if settings.detect and detector is None:
            detector = DETECTORS["cascade" if settings.detect is True else settings.detect](settings.smallest_face)
        self.detector = detector

    @property
    def shape(self) -> tuple[int, int, int]:
        assert self.settings.size, "call sized_for first"
        return (3 if self.settings.color else 1, *self.settings.size)

    def fingerprint(self) -> str:
        """All that its output depends on, for the image cache's key."""
        return f"{self.settings!r} {self.detector and self.detector.fingerprint()}"

    def sized_for(self, pictures: Iterable[Any]) -> "Preprocessor":
        """A preprocessor whose size is settled, if the settings left it open.

        The size is the commonest among the pictures. It is scaled if `pixels` is set, or if it is very large.
        """
        settings = self.settings
        if settings.size:
            return self
        if self.detector:
            height, width = self.detector.crop_size
        elif settings.box:
            width, height = settings.box[2:]
        else:
            height, width = _usual_size(pictures)
        scale = math.sqrt((settings.pixels or min(height * width, DEFAULT_MAX_PIXELS)) / (height * width))
        size = (max(1, round(height * scale)), max(1, round(width * scale)))
        return Preprocessor(settings.model_copy(update={"size": size}), self.detector)

    def forward(self, pictures: Sequence[Any]) -> list[list[FaceCrop] | DamagedImageError]:
        """For each picture, its faces, largest first, or why it cannot be read."""
        if not self.detector:
            return self._wholes(pictures)
        if self.detector.computes_on_cpu:
            groups = in_threads(self._found_in, in_groups(pictures, PICTURES_A_WORKER))
            return [faces for group in groups for faces in group]
        return self._found_in(pictures)

    def _found_in(self, pictures: Sequence[Any]) -> list[list[FaceCrop] | DamagedImageError]:
        results: list[Any] = []
        held: dict[int, Any] = {}
        for index, picture in enumerate(pictures):
            results.append(image := _attempt(as_image, picture))
            if isinstance(image, Image.Image):
                held[index] = image
            if (
                index == len(pictures) - 1
                or sum(math.prod(decoded.size) for decoded in held.values()) > self._held_pixels
            ):
                for place, faces in zip(held, self._detected(list(held.values())), strict=True):
                    results[place] = faces
                held = {}
        return results

    @property
    def _held_pixels(self) -> int:
        return MAX_HELD_PIXELS // 8 if self.detector and self.detector.computes_on_cpu else MAX_HELD_PIXELS

    def _wholes(self, pictures: Sequence[Any]) -> list[list[FaceCrop] | DamagedImageError]:
        read = partial(_attempt, self.whole)
        are_files = all(isinstance(picture, bytes) for picture in pictures)
        are_small = are_files and sum(map(len, pictures)) < MIN_THREADED_BYTES * len(pictures)
        faces = map(read, pictures) if are_small else in_threads(read, pictures)
        return [[face] if isinstance(face, FaceCrop) else face for face in faces]

    def _detected(self, images: list[Image.Image]) -> list[list[FaceCrop] | DamagedImageError]:
        assert self.detector
        decoded = in_threads(partial(_attempt, self.decoded), images)
        found = iter(self.detector.detect([image for image in decoded if isinstance(image, Image.Image)]))
        return [
            [self.cropped(image, face) for face in next(found)] if isinstance(image, Image.Image) else image
            for image in decoded
        ]

    def decoded(self, image: Image.Image) -> Image.Image:
        """The picture as the detector takes it."""
        return decode(image, self.settings.color or bool(self.detector and self.detector.needs_color))

    def cropped(self, image: Image.Image, face: Detection) -> FaceCrop:
        assert self.detector
        crop = self.detector.crop(image, face).convert("RGB" if self.settings.color else "L")
        is_central = abs(face.x - image.width / 2) < face.width / 2 and abs(face.y - image.height / 2) < face.height / 2
        return FaceCrop(self._resized(crop), face.box_in(image), is_central and 3 * face.width > max(image.size))

    def whole(self, picture: Any) -> FaceCrop:
        """Without a detector: the picture, or its `box`, as one face."""
        is_pixels = isinstance(picture, np.ndarray) and picture.dtype == np.uint8 and not self.settings.box
        if is_pixels and (1, *picture.shape) == self.shape:  # as a .mat file's are
            return FaceCrop(picture[None], None)
        image, color, box = as_image(picture), self.settings.color, self.settings.box
        if box is None:
            # Decoding a JPEG at a smaller size changes the image object, so that is not done to one that the caller
            # gave.
            return FaceCrop(self._resized(decode(image, color, None if image is picture else self.shape[1:])), None)
        image = decode(image, color)
        if box[0] + box[2] > image.width or box[1] + box[3] > image.height:
            raise DamagedImageError(f"image.box {list(box)} does not fit in its {image.width}x{image.height} pixels")
        return FaceCrop(self._resized(image.crop((box[0], box[1], box[0] + box[2], box[1] + box[3]))), box)

    def _resized(self, image: Image.Image) -> np.ndarray:
        channels, height, width = self.shape
        if image.size != (width, height):
            image = image.resize((width, height), RESAMPLING)
        return np.frombuffer(image.tobytes(), np.uint8).reshape(height, width, channels).transpose(2, 0, 1)

    def ready(self, images: Any) -> Tensor | None:
        """The images as (N, C, H, W) uint8, if they are one array that needs no cropping or resizing."""
        if not isinstance(images, Tensor | np.ndarray) or self.detector or self.settings.box:
            return None
        shape = self.shape
        if images.shape[1:] != shape and (1, *images.shape[1:]) != shape:
            return None
        if not isinstance(images, Tensor) or images.dtype != torch.uint8:
            images = torch.from_numpy(np.require(array_to_8_bits(images), requirements=["C", "W"]))
        return images.reshape(-1, *shape)


def _attempt[T](work: Callable[[Any], T], picture: Any) -> T | DamagedImageError:
    """A damaged picture must not stop the others."""
    try:
        return work(picture)
    except DamagedImageError as error:
        return error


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


def spaced_indices(count: int, wanted: int = 64) -> range:
    """About `wanted` evenly spaced indices."""
    return range(0, count, max(1, count // wanted))
