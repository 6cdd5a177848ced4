"""What is answered for a face."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from torchface.detection.detector import Box

Reason = Literal["unknown", "ambiguous", "no_face"]


@dataclass(frozen=True)
class Match:
    """The answer of `identify` for one face.

    Attributes
    ----------
    name : str, number or None
        The person, or None if the face was refused.
    score : float or None
        Its best score. Higher is better. It is None if there is no face.
    reason : "unknown", "ambiguous", "no_face" or None
        Why it was refused: the score is under the threshold, it leads the second by too little, or there is no face.
    image : int
        The index of the picture, or of the frame.
    box : (int, int, int, int) or None
        The x, y, width and height of the face in the picture.
    candidate : str, number or None
        The best name, even if the face was refused.
    quality : float or None
        From 0 to 1, how well the pretrained network can make the face out. It is None without that network.

    Examples
    --------
    >>> from torchface import FaceDataset, Recognizer
    >>> images = FaceDataset("demo", people=12, size=(56, 46)).load()
    >>> names = [f"s{1 + number // 10}" for number in range(120)]
    >>> model = Recognizer.from_config("eigenfaces").fit(images[::2], names[::2])
    >>> (match,) = model.identify(images[0])
    >>> match.name, match.reason
    ('s1', None)
    """

    name: Any
    score: float | None
    reason: Reason | None
    image: int
    box: Box | None = None
    candidate: Any = None
    quality: float | None = None


class _Answer(NamedTuple):
    same: bool
    score: float  # higher is more alike
    threshold: float  # the least score that counts as the same


class OtherMatch(NamedTuple):
    """Two faces that are one person's, of which at least one is not the largest in its picture."""

    boxes: tuple[Box | None, Box | None]
    score: float


class Verdict(_Answer):
    """The answer of `verify`. It unpacks as the tuple of `same`, `score` and `threshold`.

    Attributes
    ----------
    same : bool
        Whether the largest faces in the two pictures are one person's.
    score : float
        How alike they are. Higher is more alike.
    threshold : float
        The least score that counts as one person.
    boxes : pair of boxes
        Where the two faces are.
    face_counts : (int, int)
        How many faces each picture has.
    other_match : tuple of `boxes` and `score`, or None
        The best of the other pairs of faces, if it matches where the largest faces do not.

    Examples
    --------
    >>> from torchface import FaceDataset, Recognizer
    >>> images = FaceDataset("demo", people=12, size=(56, 46)).load()
    >>> names = [f"s{1 + number // 10}" for number in range(120)]
    >>> model = Recognizer.from_config("eigenfaces").fit(images[::2], names[::2])
    >>> same, score, threshold = model.verify(images[1], images[11])
    >>> same
    False
    """

    boxes: tuple[Box | None, Box | None] = (None, None)
    face_counts: tuple[int, int] = (1, 1)
    other_match: OtherMatch | None = None


def top_two(scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The best column, its score, and its lead over the second: (N, classes) -> three of (N,)."""
    best, column = scores.max(1)
    second = scores.scatter(1, column[:, None], -torch.inf).amax(1)
    return column, best, best - second
