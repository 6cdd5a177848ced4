"""Naming the faces in a video, steadily and in constant memory."""

from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from torchface.calibration.decision import Match
from torchface.data.images.decoding import as_image
from torchface.data.images.preprocessor import FaceCrop
from torchface.data.images.video import VideoReader
from torchface.detection.detector import Box
from torchface.detection.tracking import Tracker
from torchface.recognizer.model import Recognizer

# The weight of the newest frame in a face's running scores.
SMOOTHING = 0.25
# A named face keeps its name through this many frames under the threshold, while that name still scores best.
GRACE_FRAMES = 8
# If a face's score falls, in one frame, by this share of its lead over the other classes, someone else has taken its
# place.
MAX_FALL = 1 / 3
# A face whose pixels correlate this well with those last scored is scored again only after so many frames.
UNCHANGED, RESCORE_FRAMES = 0.95, 8

MatchedFrames = Generator[tuple[Image.Image, list[Match]], None, None]


@dataclass
class _Memory:
    """What is known of one followed face."""

    scores: Tensor
    scored_face: np.ndarray  # the pixels that were last scored
    scored_at: int  # and their frame
    quality: float | None
    name: Any = None
    doubts: int = 0


def identify_video(model: Recognizer, source: str | Path | int | Iterable[Any]) -> Iterator[list[Match]]:
    """Names the faces in a video, one frame at a time. Faces are followed between frames, so their names stay steady.

    Parameters
    ----------
    model : Recognizer
        A fitted model.
    source : str, Path, int or iterable
        A video file, a camera's index, or the frames themselves.

    Returns
    -------
    iterator of lists of Match
        Each frame's matches, with the frame's number as their `image`.

    Examples
    --------
    >>> from torchface import FaceDataset, Recognizer, identify_video
    >>> images = FaceDataset("demo", people=12, size=(56, 46)).load()
    >>> names = [f"s{1 + number // 10}" for number in range(120)]
    >>> model = Recognizer.from_config("eigenfaces").fit(images[::2], names[::2])
    >>> [match.name for frame in identify_video(model, [images[0]] * 3) for match in frame]
    ['s1', 's1', 's1']
    """
    model.require_fitted()
    frames = VideoReader(source) if isinstance(source, str | Path | int) else source
    return (matches for _, matches in follow(model, frames))


def follow(model: Recognizer, frames: Iterable[Any]) -> MatchedFrames:
    """Each frame with its matches."""
    detector = model.preprocessor.detector
    tracker = Tracker(detector) if detector else None
    memories: dict[int, _Memory] = {}  # by track
    for number, picture in enumerate(frames):
        frame = as_image(picture)
        faces, missed = _faces(model, tracker, frame)
        memories = {track: memory for track, memory in memories.items() if track in faces}
        changed = {track: face for track, face in faces.items() if _needs_scoring(memories.get(track), face, number)}
        gone = set()
        scored = zip(changed.items(), *model.score(list(changed.values())), strict=True)
        for (track, face), scores, is_face, quality in scored:
            # Where the detector has lost a face, only recognising it shows that it is still there.
            if is_face and not (track in missed and scores.max() < model.threshold):
                seen = _Memory(scores, face.pixels, number, quality)
                memories[track] = _remember(memories.get(track), seen, model.threshold)
            else:
                gone.add(track)
        present = [(memories[track], face.box) for track, face in faces.items() if track not in gone]
        yield frame, _matches(model, present, number) if present else [Match(None, None, "no_face", number)]


def _matches(model: Recognizer, faces: list[tuple[_Memory, Box | None]], frame: int) -> list[Match]:
    memories = [memory for memory, _ in faces]
    scores, places = torch.stack([memory.scores for memory in memories]), [(frame, box) for _, box in faces]
    matches = model.decide(scores, places, [memory.quality for memory in memories])
    taken = {match.name for match in matches}
    return [_steadied(match, memory, taken) for match, memory in zip(matches, memories, strict=True)]


def _faces(model: Recognizer, tracker: Tracker | None, frame: Image.Image) -> tuple[dict[int, FaceCrop], set[int]]:
    """The faces by track, and the tracks that the detector missed in this frame."""
    preprocessor = model.preprocessor
    if not tracker:  # a model of cropped faces takes each frame for one
        return {0: preprocessor.whole(frame)}, set()
    image = preprocessor.decoded(frame)
    found = tracker.update(image)
    faces = {track: preprocessor.cropped(image, face) for track, face in found.items()}
    return faces, {track for track, face in found.items() if not face.score}


def _needs_scoring(memory: _Memory | None, face: FaceCrop, frame: int) -> bool:
    """Embedding is most of a frame's cost, and a face that looks as it just did will score as it did."""
    if memory is None or frame - memory.scored_at >= RESCORE_FRAMES:
        return True
    then, now = (pixels[:, ::2, ::2].ravel().astype(np.float32) for pixels in (memory.scored_face, face.pixels))
    then, now = then - then.mean(), now - now.mean()
    return bool(then @ now <= UNCHANGED * np.linalg.norm(then) * np.linalg.norm(now))


def _remember(memory: _Memory | None, seen: _Memory, threshold: float) -> _Memory:
    if memory is None or _is_another_person(memory.scores, seen.scores, threshold):
        return seen
    return replace(seen, scores=memory.scores.lerp(seen.scores, SMOOTHING), name=memory.name, doubts=memory.doubts)


def _is_another_person(running: Tensor, scores: Tensor, threshold: float) -> bool:
    """Whether a followed face has become someone else, as after a cut in the film. They must not inherit the name."""
    leader = running.argmax()
    others = (running.sum() - running[leader]) / (len(running) - 1) if len(running) > 1 else running[leader]
    has_fallen = running[leader] - scores[leader] > MAX_FALL * (running[leader] - others)
    is_overtaken = scores.max() >= threshold
    return bool(scores[leader] < threshold and (has_fallen or is_overtaken))


def _steadied(match: Match, memory: _Memory, taken: set[Any]) -> Match:
    """A face keeps its name through a few doubtful frames, unless another face has `taken` that name in this one."""
    had_name = memory.name is not None and match.candidate == memory.name
    if match.reason and had_name and memory.name not in taken and memory.doubts < GRACE_FRAMES:
        memory.doubts += 1
        return replace(match, name=memory.name, reason=None)
    memory.name, memory.doubts = match.name, 0
    return match
