"""Finding faces with YuNet: a quick scan for anything like a face, then a close look at each candidate.

The scan sees faces far smaller than it could judge them. The look sees each at one size, and turned upright, so that
scores and landmarks mean the same for a small, huge or tilted face as for any other.
"""

import cmath
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np
import torch
from PIL import Image

from torchface.detection.detector import Detection, Detector, distinct
from torchface.detection.landmarks import fit_template
from torchface.detection.windows import Window, tiles
from torchface.ops.devices import upload
from torchface.ops.threads import in_threads
from torchface.pretrained.sface import FACE_SIDE
from torchface.pretrained.yunet import STRIDES, YuNet

# The scan notices faces from the first width to the second, so each level of its pyramid is a few times smaller.
# At 16 pixels it still finds a crowd, but misses a third of the faces that stand alone.
SCANNED_WIDTHS, LEVEL_STEP = (24, 256), 4
# By default, pictures are scanned at no more than these sizes: for 12 megapixels and for 1080p, faces of 48 pixels.
PHOTO_SIDE, FRAME_SIDE = 2100, 1000
# Boxes are not exact, so a candidate and a face are kept down to these shares of the least width.
CANDIDATE_SLACK, FACE_SLACK = 0.6, 0.8
# A look is a square of this side, in which the face is half as wide.
LOOK_SIDE = 128
# In a look, scenery and noise score up to 0.8, and an upright face about 0.92. A tilted one scores a little less,
# with its landmarks placed as if it were upright, so a face that is not sure is also tried at each angle.
CANDIDATE_SCORE, FACE_SCORE, SURE_SCORE = 0.1, 0.82, 0.915
RETRY_ANGLES = (35, -35)
# The pixels in one batch. Beyond this, a CPU spends as long on getting fresh memory as on the network.
CPU_PIXELS, GPU_PIXELS = 1 << 19, 1 << 24
TILE_SIDE, TILE_OVERLAP = 768, 64


class YuNetDetector(Detector):
    """The pretrained YuNet. A detection has a score from 0.82 to 1 and five landmarks, and its crop suits SFace.

    By default the smallest face is 24 pixels wide for each 2,100 pixels, or part of that, of a photo's longer side, and
    for each 1,000 of a video's.
    """

    crop_size = (FACE_SIDE, FACE_SIDE)
    needs_color = True
    has_false_alarms = False

    def __init__(self, smallest_face: int | None = None) -> None:
        super().__init__(smallest_face)
        self.network = YuNet()

    def detect(self, images: Sequence[Image.Image]) -> list[list[Detection]]:
        # A bystander whom the picture's edge cuts off counts only as far as they are seen.
        found = zip(images, self._detect(images, PHOTO_SIDE), strict=True)
        return [sorted(faces, key=lambda face: -math.prod(face.box_in(image)[2:])) for image, faces in found]

    def search(self, frame: Image.Image, followed: Sequence[Detection]) -> list[Detection]:
        return self._detect([frame], FRAME_SIDE)[0]

    def follow(self, frame: Image.Image, faces: Sequence[Detection]) -> list[Detection]:
        seen = self._look([(frame, face) for face in faces])
        return _kept(seen, FACE_SCORE, FACE_SLACK * self._smallest(frame, FRAME_SIDE))

    def crop(self, image: Image.Image, face: Detection) -> Image.Image:
        landmarks = torch.tensor([face.landmarks], dtype=torch.float64, device="cpu")
        (a, _, x), (b, _, y) = fit_template(landmarks)[0].tolist()
        return Window(image, complex(x, y), complex(a, b), self.crop_size).pixels()

    def fingerprint(self) -> str:
        return f"{super().fingerprint()} {YuNet.weights.sha256}"

    def _smallest(self, image: Image.Image, side: int) -> int:
        return self.smallest_face or SCANNED_WIDTHS[0] * math.ceil(max(image.size) / side)

    def _detect(self, images: Sequence[Image.Image], side: int) -> list[list[Detection]]:
        widths = [self._smallest(image, side) for image in images]
        candidates = self._scan(list(zip(images, widths, strict=True)))
        pairs = [(image, face) for image, own in zip(images, candidates, strict=True) for face in own]
        seen = iter(self._examine(pairs))
        return [
            _kept(islice(seen, len(own)), FACE_SCORE, FACE_SLACK * width)
            for own, width in zip(candidates, widths, strict=True)
        ]

    def _scan(self, pictures: Sequence[tuple[Image.Image, int]]) -> list[list[Detection]]:
        """The candidates in each picture, given with the width of its smallest face."""
        pyramids = in_threads(lambda picture: list(_pyramid(*picture)), pictures)
        found = iter(self._propose([tile for pyramid in pyramids for tile in pyramid]))
        return [
            _kept([face for _ in pyramid for face in next(found)], CANDIDATE_SCORE, CANDIDATE_SLACK * width)
            for pyramid, (_, width) in zip(pyramids, pictures, strict=True)
        ]

    def _examine(self, candidates: Sequence[tuple[Image.Image, Detection]]) -> list[Detection]:
        """The best look at each candidate."""
        faces = self._look(candidates)
        unsure = [index for index, face in enumerate(faces) if 0 < face.score < SURE_SCORE]
        retries = [(index, faces[index]._replace(angle=angle)) for index in unsure for angle in RETRY_ANGLES]
        seen = self._look([(candidates[index][0], face) for index, face in retries])
        for (index, _), face in zip(retries, seen, strict=True):
            faces[index] = _surest([faces[index], face])
        return faces

    def _look(self, candidates: Sequence[tuple[Image.Image, Detection]]) -> list[Detection]:
        """What is at each candidate's place, seen at its angle. Its score is 0 if nothing is."""
        windows = []
        for image, face in candidates:
            step = cmath.rect(2 * face.width / LOOK_SIDE, math.radians(face.angle))
            windows.append(Window(image, complex(face.x, face.y), step, (LOOK_SIDE, LOOK_SIDE)))
        return [
            _surest([face._replace(score=0), *filter(face.overlaps, found)])
            for (_, face), found in zip(candidates, self._propose(windows), strict=True)
        ]

    @torch.inference_mode()
    def _propose(self, windows: Sequence[Window]) -> list[list[Detection]]:
        """All that the network suspects in each window."""
        device = self.network.device
        found: list[list[Detection]] = [[] for _ in windows]
        for batch in _batches(windows, CPU_PIXELS if device.type == "cpu" else GPU_PIXELS):
            pixels = np.stack(in_threads(lambda index: np.asarray(windows[index].pixels().convert("RGB")), batch))
            proposals = self.network(upload(torch.from_numpy(pixels), device).permute(0, 3, 1, 2) / 255)
            rows, cells = (proposals.scores >= CANDIDATE_SCORE).nonzero().unbind(1)
            for row, *face in zip(rows.tolist(), *(values[rows, cells].tolist() for values in proposals), strict=True):
                found[batch[row]].append(_in_picture(windows[batch[row]], *face))
        return found


def _pyramid(image: Image.Image, smallest_face: int) -> Iterator[Window]:
    """Tiles in which every face from `smallest_face` up is at some time of a width that the scan notices."""
    shrunk = max(1, min(smallest_face, *image.size) // SCANNED_WIDTHS[0])
    level = image.reduce(shrunk) if shrunk > 1 else image
    while True:
        yield from tiles(level, shrunk, TILE_SIDE, TILE_OVERLAP, multiple=STRIDES[-1])
        if min(level.size) <= SCANNED_WIDTHS[1]:
            return
        level, shrunk = level.reduce(LEVEL_STEP), shrunk * LEVEL_STEP


def _batches(windows: Sequence[Window], pixels: int) -> Iterator[list[int]]:
    """Indices of windows of one size. Padding them to a common size would change what the network sees."""
    by_size = defaultdict(list)
    for index, window in enumerate(windows):
        by_size[window.size].append(index)
    for size, indices in by_size.items():
        count = max(1, pixels // math.prod(size))
        yield from (indices[start : start + count] for start in range(0, len(indices), count))


def _in_picture(window: Window, score: float, box: list[float], landmarks: list[list[float]]) -> Detection:
    centre, *points = (window.to_picture(x, y) for x, y in (box[:2], *landmarks))
    zoom, angle = cmath.polar(window.step * window.shrunk)
    marks = tuple((point.real, point.imag) for point in points)
    return Detection(centre.real, centre.imag, box[2] * zoom, box[3] * zoom, score, round(math.degrees(angle)), marks)


def _kept(faces: Iterable[Detection], least_score: float, least_width: float) -> list[Detection]:
    return distinct([face for face in faces if face.score >= least_score and face.width >= least_width])


def _surest(faces: Sequence[Detection]) -> Detection:
    return max(faces, key=lambda face: face.score)
