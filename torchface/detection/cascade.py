"""Finding faces with OpenCV's Viola-Jones cascade."""

import math
import threading
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from torchface.errors import UserError

Box = tuple[int, int, int, int]

# A cut-out is this many boxes wide, which leaves alignment room to move.
MARGIN = 1.6
CUT_SIDE = 96
# Larger photos are searched at this size, where a face must still be 20 pixels wide.
SEARCH_SIDE = 1280
SCALE_STEP = 1.1
NEIGHBORS = 4
RETRY_ANGLES = (20, -20)

_per_thread = threading.local()


class MissingExtraError(UserError):
    """OpenCV, or its cascades, are not installed."""


@cache
def opencv() -> ModuleType:
    try:
        import cv2

        if hasattr(cv2, "CascadeClassifier") and _cascade_file(cv2).is_file():
            return cv2
    except (ImportError, AttributeError):
        pass
    raise MissingExtraError(
        'Photos and video need the photos extra: pip install ".[photos]", or pip install '
        "opencv-contrib-python-headless in place of any other OpenCV package."
    )


def _cascade_file(cv2: ModuleType) -> Path:
    return Path(cv2.data.haarcascades, "haarcascade_frontalface_alt2.xml")


def _classifier() -> Any:
    """A classifier cannot be shared between threads."""
    if not hasattr(_per_thread, "classifier"):
        cv2 = opencv()
        # Read here, because OpenCV cannot open every path that Python can.
        storage = cv2.FileStorage(
            _cascade_file(cv2).read_text("utf-8"), cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY
        )
        _per_thread.classifier = cv2.CascadeClassifier()
        _per_thread.classifier.read(storage.getFirstTopLevelNode())
    return _per_thread.classifier


class Detection(NamedTuple):
    x: float  # the centre
    y: float
    side: float
    support: int  # how many overlapping windows agreed
    angle: float = 0  # degrees by which the picture was turned to find it

    @property
    def box(self) -> Box:
        return round(self.x - self.side / 2), round(self.y - self.side / 2), round(self.side), round(self.side)


def scan(image: Image.Image, smallest: float, angle: float = 0, neighbors: int = NEIGHBORS) -> list[Detection]:
    """The faces from a size up in a grey picture, which is first turned by `angle`."""
    # The cascade's window is 20 pixels, and detail beyond about twice that only costs time.
    zoom = min(1, 28 / smallest)
    small = image.resize(
        (max(1, round(image.width * zoom)), max(1, round(image.height * zoom))), Image.Resampling.BILINEAR
    )
    low, high = round(smallest * zoom), max(small.size)
    boxes, supports = _classifier().detectMultiScale2(
        np.asarray(small.rotate(angle, Image.Resampling.BILINEAR, fillcolor=128) if angle else small),
        SCALE_STEP,
        neighbors - 1,
        minSize=(low, low),
        maxSize=(high, high),
    )
    turn = complex(math.cos(math.radians(angle)), math.sin(math.radians(angle))) / zoom
    found = []
    for (left, top, side, _), support in zip(
        np.reshape(boxes, (-1, 4)).tolist(), np.ravel(supports).tolist(), strict=True
    ):
        offset = complex(left + (side - small.width) / 2, top + (side - small.height) / 2) * turn
        found.append(
            Detection(image.width / 2 + offset.real, image.height / 2 + offset.imag, side / zoom, support, angle)
        )
    return found


def distinct(found: list[Detection]) -> list[Detection]:
    """Keeps the best supported of overlapping detections, and puts the largest first."""
    kept: list[Detection] = []
    for face in sorted(found, key=lambda face: (-face.support, face)):
        if not any(overlap(face, other) for other in kept):
            kept.append(face)
    return sorted(kept, key=lambda face: (-face.side, face))


def overlap(a: Detection, b: Detection) -> bool:
    return max(abs(a.x - b.x), abs(a.y - b.y)) < max(a.side, b.side) / 2


def detect(image: Image.Image, smallest: float = 24, retry: bool = True) -> list[Detection]:
    """Every face in a picture, largest first."""
    grey = image.convert("L")
    smallest = max(smallest, 24 * max(grey.size) / SEARCH_SIDE)
    found = scan(grey, smallest)
    if retry and not any(face.support >= 3 * NEIGHBORS for face in found):
        # The cascade misses faces that tilt, or that touch the edges of a tight crop.
        border = min(grey.size) // 6
        padded = Image.fromarray(np.pad(np.asarray(grey), border, mode="edge"))
        for angle in (0, *RETRY_ANGLES):
            again = scan(padded, max(smallest, min(grey.size) / (10 if angle else 2)), angle=angle)
            found += [face._replace(x=face.x - border, y=face.y - border) for face in again]
    return distinct(found)


def cut_out(image: Image.Image, face: Detection) -> Image.Image:
    """The square around a face, upright, with the picture's edge pixels repeated where it runs over."""
    cv2 = opencv()
    reach = face.side * MARGIN * 0.75
    corner = int(face.x - reach), int(face.y - reach)
    left, top, width, height = clipped((*corner, math.ceil(2 * reach) + 1, math.ceil(2 * reach) + 1), image)
    step = face.side * MARGIN / CUT_SIDE
    # Shrunk first, as a warp alone would skip pixels.
    size = (max(1, round(width / max(1, step))), max(1, round(height / max(1, step))))
    near = np.asarray(image.resize(size, Image.Resampling.BILINEAR, box=(left, top, left + width, top + height)))
    cos, sin, half = (
        step * math.cos(math.radians(face.angle)),
        step * math.sin(math.radians(face.angle)),
        (CUT_SIDE - 1) / 2,
    )
    to_window = [
        [cos, -sin, face.x - left - half * (cos - sin)],
        [sin, cos, face.y - top - half * (sin + cos)],
    ]
    matrix = np.array(to_window) * [[size[0] / width], [size[1] / height]] - [0, 0, 0.5]
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return Image.fromarray(
        cv2.warpAffine(near, matrix, (CUT_SIDE, CUT_SIDE), flags=flags, borderMode=cv2.BORDER_REPLICATE)
    )


def clipped(box: Box, image: Image.Image) -> Box:
    left, top = max(0, box[0]), max(0, box[1])
    return left, top, min(image.width, box[0] + box[2]) - left, min(image.height, box[1] + box[3]) - top


class CascadeCropper:
    def __call__(self, image: Image.Image) -> list[tuple[Box, Image.Image]]:
        return [(clipped(face.box, image), cut_out(image, face)) for face in detect(image)]

    def __repr__(self) -> str:
        """Part of the image cache's key."""
        return (
            f"cascade {opencv().__version__} {MARGIN} {CUT_SIDE} {SEARCH_SIDE} {SCALE_STEP} {NEIGHBORS} {RETRY_ANGLES}"
        )
