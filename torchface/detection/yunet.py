"""Finding faces with YuNet: a quick scan for anything like a face, then a close look at each candidate.

The scan sees faces far smaller than it could judge them. The look sees each at one size, and turned upright, so that
scores and landmarks mean the same for a small, huge or tilted face as for any other.
"""

import cmath
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, starmap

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

# The network finds faces whose width in pixels lies between these two. To find larger ones, the picture is scanned
# again, each time LEVEL_STEP times smaller. At 16 pixels it would still find a crowd, but would miss a third of the
# faces that stand alone.
SCANNED_WIDTHS, LEVEL_STEP = (24, 256), 4
# By default, pictures are scanned at no more than these sizes: for 12 megapixels and for 1080p, faces of 48 pixels.
PHOTO_SIDE, FRAME_SIDE = 2100, 1000
WIDEST_SHAPE = 16 / 9
# Boxes are not exact, so a candidate and a face are kept down to these shares of the least width.
CANDIDATE_SLACK, FACE_SLACK = 0.6, 0.8
# Each candidate from the scan is checked by a closer look: a square of this side, in which the face is half as wide.
LOOK_SIDE = 128
# In a look, scenery and noise score up to 0.8, and an upright face about 0.92. A tilted one scores a little less,
# with its landmarks placed as if it were upright, so a face that is not sure is also tried at each angle.
CANDIDATE_SCORE, FACE_SCORE, SURE_SCORE = 0.1, 0.82, 0.915
RETRY_ANGLES = (35, -35)
# A face that takes up this share of the picture's shorter side is a close-up. A look at it is mostly empty, so
# the scan, which saw the whole picture, may have judged it better.
CLOSE_UP_SHARE = 0.6
# A candidate under this score is taken for a part of a face that it touches, if that is so many times as wide.
PART_SCORE, PART_OF_WIDTH = 0.6, 1.5
# A face that is upside down or on its side scores less than this. A photo without a surer one may be a scan that
# lies the wrong way, so it is also scanned in the other three directions, at about this longer side.
UPRIGHT_SCORE, TURNED_SIDE = 0.9, 500
# Most photos are upright, so the faces in a turned copy must be surer by this much.
TURNED_LEAD = 0.015
QUARTER_TURNS = {1: Image.Transpose.ROTATE_90, 2: Image.Transpose.ROTATE_180, 3: Image.Transpose.ROTATE_270}
# The pixels in one batch. Beyond this, a CPU spends as long on getting fresh memory as on the network.
CPU_PIXELS, GPU_PIXELS = 900_000, 1 << 24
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
        by_picture = []
        for image, faces in zip(images, self._detect(images, PHOTO_SIDE), strict=True):
            faces = faces if _best_score(faces) >= UPRIGHT_SCORE else self._in_any_direction(image, faces)
            # A bystander whom the picture's edge cuts off counts only as far as they are seen.
            by_picture.append(sorted(faces, key=lambda face: -math.prod(face.box_in(image)[2:])))
        return by_picture

    def _in_any_direction(self, image: Image.Image, upright: list[Detection]) -> list[Detection]:
        """The faces that are found with the picture turned, if they are surer than those found in it as it is."""
        small = image.reduce(max(1, round(max(image.size) / TURNED_SIDE)))
        scans = self._scan([(small.transpose(turn), SCANNED_WIDTHS[0]) for turn in QUARTER_TURNS.values()])
        score, turns = max(zip(map(_best_score, scans), QUARTER_TURNS, strict=True))
        if score <= max(FACE_SCORE, _best_score(upright)):
            return upright
        (faces,) = self._detect([image.transpose(QUARTER_TURNS[turns])], PHOTO_SIDE)
        if _best_score(faces) < max(UPRIGHT_SCORE - TURNED_LEAD, _best_score(upright) + TURNED_LEAD):
            return upright
        return [_turned_back(face, turns, image.size) for face in faces]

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
        # A panorama is long because it shows more, and its faces are no larger than those in a photo of its height.
        length = min(max(image.size), WIDEST_SHAPE * min(image.size))
        return self.smallest_face or SCANNED_WIDTHS[0] * math.ceil(length / side)

    def _detect(self, images: Sequence[Image.Image], side: int) -> list[list[Detection]]:
        widths = [self._smallest(image, side) for image in images]
        candidates = self._scan(list(zip(images, widths, strict=True)))
        pairs = [(image, face) for image, in_image in zip(images, candidates, strict=True) for face in in_image]
        seen = iter(self._examine(pairs))
        return [
            _kept(islice(seen, len(in_image)), FACE_SCORE, FACE_SLACK * width)
            for in_image, width in zip(candidates, widths, strict=True)
        ]

    def _scan(self, pictures: Sequence[tuple[Image.Image, int]]) -> list[list[Detection]]:
        """The candidates in each picture, given with the width of its smallest face."""
        pyramids = in_threads(lambda picture: list(_pyramid(*picture)), pictures)
        found = iter(self._propose([tile for pyramid in pyramids for tile in pyramid]))
        return [
            _without_parts(
                _kept([face for _ in pyramid for face in next(found)], CANDIDATE_SCORE, CANDIDATE_SLACK * width)
            )
            for pyramid, (_, width) in zip(pyramids, pictures, strict=True)
        ]

    def _examine(self, candidates: Sequence[tuple[Image.Image, Detection]]) -> list[Detection]:
        """The best look at each candidate."""
        faces = self._look(candidates)
        is_settled = [_is_clear_close_up(*candidate) for candidate in candidates]
        for index, (_, scanned) in enumerate(candidates):
            if is_settled[index] and faces[index].score < FACE_SCORE:
                faces[index] = scanned
        unsure = [index for index, face in enumerate(faces) if 0 < face.score < SURE_SCORE and not is_settled[index]]
        retries = [(index, faces[index]._replace(angle=angle)) for index in unsure for angle in RETRY_ANGLES]
        seen = self._look([(candidates[index][0], face) for index, face in retries])
        for (index, _), face in zip(retries, seen, strict=True):
            faces[index] = _surest([faces[index], face])
        return faces

    def _look(self, candidates: Sequence[tuple[Image.Image, Detection]]) -> list[Detection]:
        """Looks closely at each candidate, turned by its angle, and gives its face, or a score of 0."""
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
        """Every box that the network proposes as a face in each window, however weakly."""
        device = self.network.device
        found: list[list[Detection]] = [[] for _ in windows]
        for batch in _batches(windows, CPU_PIXELS if device.type == "cpu" else GPU_PIXELS):
            pixels = np.stack(in_threads(lambda index: _rgb(windows[index].pixels()), batch))
            images = upload(torch.from_numpy(pixels), device).float().div_(255).permute(0, 3, 1, 2)
            pictures, proposals = self.network.likely(images, CANDIDATE_SCORE)
            # As one table, so that the host waits for a GPU only once.
            parts = pictures[:, None], proposals.scores[:, None], proposals.boxes, proposals.landmarks.flatten(1)
            table = torch.cat(parts, dim=1).cpu().numpy()
            owners, scores, boxes, landmarks = table[:, 0].astype(int), table[:, 1], table[:, 2:6], table[:, 6:]
            for index in _strongest(owners, scores, boxes):
                face = float(scores[index]), boxes[index].tolist(), landmarks[index].reshape(5, 2).tolist()
                found[batch[owners[index]]].append(_in_picture(windows[batch[owners[index]]], *face))
        return found


def _pyramid(image: Image.Image, smallest_face: int) -> Iterator[Window]:
    """Tiles of the picture at several scales.

    Every face from `smallest_face` up has, in one of them, a width that the network can find.
    """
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


def _rgb(image: Image.Image) -> np.ndarray:
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _strongest(windows: np.ndarray, scores: np.ndarray, boxes: np.ndarray) -> list[int]:
    """Dozens of neighbouring cells propose each face. This picks the surest of those whose boxes nearly coincide."""
    kept: dict[int, list[tuple[float, float, float]]] = defaultdict(list)
    indices, order = [], np.argsort(-scores, stable=True)
    for index, window, (x, y, width, _) in zip(
        order.tolist(), windows[order].tolist(), boxes[order].tolist(), strict=True
    ):
        for kept_x, kept_y, kept_width in kept[window]:
            if max(abs(x - kept_x), abs(y - kept_y), abs(width - kept_width)) < kept_width / 4:
                break
        else:
            kept[window].append((x, y, width))
            indices.append(index)
    return indices


def _in_picture(window: Window, score: float, box: list[float], landmarks: list[list[float]]) -> Detection:
    centre, *points = (window.to_picture(x, y) for x, y in (box[:2], *landmarks))
    zoom, angle = cmath.polar(window.step * window.shrunk)
    marks = tuple((point.real, point.imag) for point in points)
    return Detection(centre.real, centre.imag, box[2] * zoom, box[3] * zoom, score, round(math.degrees(angle)), marks)


def _without_parts(candidates: list[Detection]) -> list[Detection]:
    """Leaves out weak candidates on or beside a much larger face.

    They are its eye or its chin, and a look at one would see half of that face and report it again.
    """
    faces = [face for face in candidates if face.score >= FACE_SCORE]

    def is_part_of(face: Detection, weak: Detection) -> bool:
        is_near = (
            abs(weak.x - face.x) < (face.width + weak.width) / 2
            and abs(weak.y - face.y) < (face.height + weak.height) / 2
        )
        return is_near and weak.score < PART_SCORE and face.width > PART_OF_WIDTH * weak.width

    return [weak for weak in candidates if not any(is_part_of(face, weak) for face in faces)]


def _is_clear_close_up(image: Image.Image, scanned: Detection) -> bool:
    return scanned.width > CLOSE_UP_SHARE * min(image.size) and scanned.score >= UPRIGHT_SCORE - TURNED_LEAD


def _turned_back(face: Detection, turns: int, size: tuple[int, int]) -> Detection:
    """From a copy that was turned so many quarters anticlockwise, to the picture of this size."""
    rotation, turned_size = 1j**turns, size[::-1] if turns % 2 else size

    def back(x: float, y: float) -> tuple[float, float]:
        point = (complex(x, y) - complex(*turned_size) / 2) * rotation + complex(*size) / 2
        return point.real, point.imag

    x, y = back(face.x, face.y)
    return face._replace(x=x, y=y, angle=face.angle + 90 * turns, landmarks=tuple(starmap(back, face.landmarks)))


def _best_score(faces: Sequence[Detection]) -> float:
    return max((face.score for face in faces), default=0)


def _kept(faces: Iterable[Detection], least_score: float, least_width: float) -> list[Detection]:
    return distinct([face for face in faces if face.score >= least_score and face.width >= least_width])


def _surest(faces: Sequence[Detection]) -> Detection:
    return max(faces, key=lambda face: face.score)
