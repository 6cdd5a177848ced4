"""What every face detector offers. Nothing outside this package knows which one is in use."""

from collections.abc import Sequence
from itertools import islice
from typing import ClassVar, NamedTuple

from PIL import Image
from torch import nn

Box = tuple[int, int, int, int]  # x, y, width, height
Point = tuple[float, float]


class Detection(NamedTuple):
    """A face in a picture, in that picture's pixels."""

    x: float  # the centre
    y: float
    width: float  # from ear to ear, also if the face lies on its side
    height: float
    score: float  # higher is surer, on the detector's own scale
    angle: float = 0  # degrees by which the picture was turned to find it
    landmarks: tuple[Point, ...] = ()  # the eyes, the nose and the corners of the mouth, if the detector finds them

    def box_in(self, image: Image.Image) -> Box:
        """The part of its box that lies inside the picture."""
        is_sideways = round(self.angle / 90) % 2
        width, height = (self.height, self.width) if is_sideways else (self.width, self.height)
        return clipped((round(self.x - width / 2), round(self.y - height / 2), round(width), round(height)), image)

    def moved(self, right: float, down: float) -> "Detection":
        landmarks = tuple((x + right, y + down) for x, y in self.landmarks)
        return self._replace(x=self.x + right, y=self.y + down, landmarks=landmarks)

    def overlaps(self, other: "Detection") -> bool:
        return max(abs(self.x - other.x), abs(self.y - other.y)) < max(self.width, other.width) / 2


class Detector(nn.Module):
    """Finds faces and cuts them out. Its weights, if it has any, are saved with the model.

    `smallest_face` is the least width to look for, in pixels. None leaves that to the detector.
    """

    # The height and width of what `crop` gives, and the share of that width that the face takes up.
    crop_size: ClassVar[tuple[int, int]]
    face_share: ClassVar[float] = 1.0
    # Whether it must be given RGB, even for a grey model.
    needs_color: ClassVar[bool] = False
    # Whether it takes enough walls and textures for faces that the model should check each one.
    has_false_alarms: ClassVar[bool] = True

    def __init__(self, smallest_face: int | None = None) -> None:
        super().__init__()
        self.smallest_face = smallest_face

    @property
    def computes_on_cpu(self) -> bool:
        """Whether it runs on the CPU. If it does, several threads call `detect` at once, each with its own pictures."""
        return all(buffer.is_cpu for buffer in islice(self.buffers(), 1))

    def detect(self, images: Sequence[Image.Image]) -> list[list[Detection]]:
        """The faces in each upright picture, largest first."""
        raise NotImplementedError

    def crop(self, image: Image.Image, face: Detection) -> Image.Image:
        """The face, upright and at `crop_size`."""
        raise NotImplementedError

    def search(self, frame: Image.Image, followed: Sequence[Detection]) -> list[Detection]:
        """The faces in a whole frame of video, in which `follow` has already found some."""
        return self.detect([frame])[0]

    def follow(self, frame: Image.Image, faces: Sequence[Detection]) -> list[Detection]:
        """Where the last frame's faces are in this one, leaving out any that are gone. Cheaper than `search`."""
        return self.search(frame, ()) if faces else []

    def fingerprint(self) -> str:
        """All that its crops depend on, for the image cache's key."""
        return f"{type(self).__name__} {self.smallest_face}"


def distinct(found: Sequence[Detection]) -> list[Detection]:
    """Keeps the surest of overlapping detections, and puts the largest first."""
    kept: list[Detection] = []
    for face in sorted(found, key=lambda face: (-face.score, face)):
        if not any(map(face.overlaps, kept)):
            kept.append(face)
    return sorted(kept, key=lambda face: (-face.width, face))


def clipped(box: Box, image: Image.Image) -> Box:
    left, top = max(0, box[0]), max(0, box[1])
    return left, top, min(image.width, box[0] + box[2]) - left, min(image.height, box[1] + box[3]) - top
