"""Naming the faces in a video, steadily and in constant memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor

from torchface.calibration.decision import Match
from torchface.data.images.decoding import as_image
from torchface.data.images.preprocessor import FaceCrop
from torchface.data.images.video import VideoReader
from torchface.detection.tracking import Tracker
from torchface.recognizer.model import Recognizer

# The weight of the newest frame in a face's running scores.
SMOOTHING = 0.25
# A named face keeps its name through this many frames under the threshold, while that name still scores best.
GRACE_FRAMES = 8
# A score that falls in one frame by this share of its lead over the other classes is not the same face's.
MAX_FALL = 1 / 3


@dataclass
class _Memory:
    scores: Tensor
    name: Any = None
    doubts: int = 0


def identify_video(model: Recognizer, source: str | Path | int | Iterable[Any]) -> Iterator[list[Match]]:
    """Each frame's matches, with the frame's number as their `image`. `source` is a file, a camera, or frames."""
    frames = VideoReader(source) if isinstance(source, str | Path | int) else source
    return (matches for _, matches in follow(model, frames))


def follow(model: Recognizer, frames: Iterable[Any]) -> Iterator[tuple[Image.Image, list[Match]]]:
    detector = model.preprocessor.detector
    tracker, memories = Tracker(detector) if detector else None, dict[int, _Memory]()
    for number, picture in enumerate(frames):
        frame = as_image(picture)
        faces, missed = _faces(model, tracker, frame)
        memories = {track: memory for track, memory in memories.items() if track in faces}
        matches = []
        for (track, face), scores, is_face in zip(faces.items(), *model.score(list(faces.values())), strict=True):
            # Where the detector has lost a face, only recognising it shows that it is still there.
            if is_face and not (track in missed and scores.max() < model.threshold):
                memories[track] = memory = _remember(memories.get(track), scores, model.threshold)
                matches.append(_steadied(model.decide(memory.scores[None], [(number, face.box)])[0], memory))
        yield frame, matches or [Match(None, None, "no_face", number)]


def _faces(model: Recognizer, tracker: Tracker | None, frame: Image.Image) -> tuple[dict[int, FaceCrop], set[int]]:
    """The faces by track, and the tracks that the detector missed in this frame."""
    preprocessor = model.preprocessor
    if not tracker:  # a model of cropped faces takes each frame for one
        return {0: preprocessor.whole(frame)}, set()
    image = preprocessor.decoded(frame)
    found = tracker.update(image)
    faces = {track: preprocessor.cropped(image, face) for track, face in found.items()}
    return faces, {track for track, face in found.items() if not face.score}


def _remember(memory: _Memory | None, scores: Tensor, threshold: float) -> _Memory:
    if memory is None or _is_another_person(memory.scores, scores, threshold):
        return _Memory(scores)
    return replace(memory, scores=memory.scores.lerp(scores, SMOOTHING))


def _is_another_person(running: Tensor, scores: Tensor, threshold: float) -> bool:
    """After a cut, someone else may stand in the same place, and must not inherit the name."""
    leader = running.argmax()
    others = (running.sum() - running[leader]) / (len(running) - 1) if len(running) > 1 else running[leader]
    has_fallen = running[leader] - scores[leader] > MAX_FALL * (running[leader] - others)
    is_overtaken = scores.max() >= threshold
    return bool(scores[leader] < threshold and (has_fallen or is_overtaken))


def _steadied(match: Match, memory: _Memory) -> Match:
    if match.reason and memory.name is not None and match.candidate == memory.name and memory.doubts < GRACE_FRAMES:
        memory.doubts += 1
        return replace(match, name=memory.name, reason=None)
    memory.name, memory.doubts = match.name, 0
    return match
