"""Finding faces with OpenCV's Viola-Jones cascade."""

import math
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from PIL import Image

from torchface.detection.detector import Detection, Detector, clipped, distinct
from torchface.errors import MissingExtraError
from torchface.ops.threads import in_threads

# A crop is this many times as wide as the face's box, which leaves room for alignment to move it.
MARGIN = 1.6
CUT_SIDE = 96
# Larger photos are searched at this size, where a face must still be 20 pixels wide.
SEARCH_SIDE = 1280
SCALE_STEP = 1.1
NEIGHBORS = 4
# Where a face has just been, less evidence is enough.
NEAR_NEIGHBORS = 2
SMALLEST_FACE = 24
RETRY_ANGLES = (20, -20)

# Earlier builds are for NumPy 1, and 5.0.0.93 has no cascades.
OPENCV = "opencv-contrib-python-headless>=4.10.0.84,!=5.0.0.93"

_per_thread = threading.local()
# cv2 swaps itself in `sys.modules` as it loads, so Python's own lock lets another thread see half of it.
_importing = threading.Lock()


class Cascade(Detector):
    """OpenCV's frontal cascade. A detection's score is the number of overlapping windows that agreed."""

    crop_size = (CUT_SIDE, CUT_SIDE)
    face_share = 1 / MARGIN

    def detect(self, images: Sequence[Image.Image]) -> list[list[Detection]]:
        return in_threads(lambda image: self._detect(image, SMALLEST_FACE, retry=True), images)

    def crop(self, image: Image.Image, face: Detection) -> Image.Image:
        return _cut_out(image, face)

    def search(self, frame: Image.Image, followed: Sequence[Detection]) -> list[Detection]:
        return self._detect(frame, max(SMALLEST_FACE, min(frame.size) / 10), retry=not followed)

    def follow(self, frame: Image.Image, faces: Sequence[Detection]) -> list[Detection]:
        return [face for last in faces for face in _near(frame, last)]

    def fingerprint(self) -> str:
        return f"{super().fingerprint()} {opencv().__version__}"

    def _detect(self, image: Image.Image, usual_smallest: float, retry: bool) -> list[Detection]:
        grey = image.convert("L")
        smallest = self.smallest_face or max(usual_smallest, SMALLEST_FACE * max(grey.size) / SEARCH_SIDE)
        found = _scan(grey, smallest)
        if retry and not any(face.score >= 3 * NEIGHBORS for face in found):
            # The cascade misses faces that tilt, or that touch the edges of a tight crop.
            border = min(grey.size) // 6
            padded = Image.fromarray(np.pad(np.asarray(grey), border, mode="edge"))
            for angle in (0, *RETRY_ANGLES):
                again = _scan(padded, max(smallest, min(grey.size) / (10 if angle else 2)), angle)
                found += [face.moved(-border, -border) for face in again]
        return distinct(found)


@cache
def opencv() -> ModuleType:
    """OpenCV, if it has its face cascades. Its packages all install as cv2, and overwrite one another."""
    with _importing, suppress(ImportError, AttributeError):
        import cv2

        if hasattr(cv2, "CascadeClassifier") and _cascade_file(cv2).is_file():
            return cv2
    if installed := sorted(set(metadata.packages_distributions().get("cv2", ()))):
        raise MissingExtraError(
            "The installed OpenCV does not load, or has no face cascades. To replace it, run "
            f'pip uninstall {" ".join(installed)} and then pip install ".[photos]" or pip install "{OPENCV}".'
        )
    raise MissingExtraError(f'Photos need the photos extra: pip install ".[photos]", or pip install "{OPENCV}".')


def _cascade_file(cv2: ModuleType) -> Path:
    return Path(cv2.data.haarcascades, "haarcascade_frontalface_alt2.xml")


def _classifier() -> Any:
    """This thread's cascade, since OpenCV's cannot be shared between threads."""
    if not hasattr(_per_thread, "classifier"):
        cv2 = opencv()
        # Python reads the file, because OpenCV cannot open every path that Python can.
        storage = cv2.FileStorage(
            _cascade_file(cv2).read_text("utf-8"), cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY
        )
        _per_thread.classifier = cv2.CascadeClassifier()
        _per_thread.classifier.read(storage.getFirstTopLevelNode())
    return _per_thread.classifier


def _scan(image: Image.Image, smallest: float, angle: float = 0, neighbors: int = NEIGHBORS) -> list[Detection]:
    """Finds the faces that are at least `smallest` pixels wide in a grey picture, after turning it by `angle`."""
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
        centre = image.width / 2 + offset.real, image.height / 2 + offset.imag
        found.append(Detection(*centre, side / zoom, side / zoom, support, angle))
    return found


def _near(frame: Image.Image, last: Detection) -> list[Detection]:
    """The best face close to where one last was. A narrow range of sizes would let the box drift."""
    left, top, side = round(last.x - last.width), round(last.y - last.width), round(2 * last.width)
    window = frame.crop((left, top, left + side, top + side)).convert("L")
    for angle in dict.fromkeys((last.angle, 0, *RETRY_ANGLES)):
        if found := _scan(window, max(20, last.width / 2), angle, NEAR_NEIGHBORS):
            return [max(found, key=lambda face: face.score).moved(left, top)]
    return []


def _cut_out(image: Image.Image, face: Detection) -> Image.Image:
    """The square around a face, upright, with the picture's edge pixels repeated where it runs over."""
    cv2 = opencv()
    reach = face.width * MARGIN * 0.75
    corner = int(face.x - reach), int(face.y - reach)
    left, top, width, height = clipped((*corner, math.ceil(2 * reach) + 1, math.ceil(2 * reach) + 1), image)
    step = face.width * MARGIN / CUT_SIDE
    # The picture is shrunk first, because a warp alone would skip pixels.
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
