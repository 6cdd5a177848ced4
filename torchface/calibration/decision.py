"""What is answered for a face."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from torchface.detection.detector import Box

Reason = Literal["unknown", "ambiguous", "no_face"]


@dataclass(frozen=True)
class Match:
    """One face's answer from `identify`."""

    name: Any  # None if rejected
    score: float | None  # higher is better; None without a face
    reason: Reason | None  # why it was rejected
    image: int  # the index of the picture, or of the frame
    box: Box | None = None  # x, y, width and height in the picture
    candidate: Any = None  # the best name, rejected or not
    quality: float | None = None  # from 0 to 1: how well the pretrained network can make the face out, if there is one


class _Answer(NamedTuple):
    same: bool
    score: float  # higher is more alike
    threshold: float  # the least score that counts as the same


class OtherMatch(NamedTuple):
    """Two faces that are one person's, of which at least one is not the largest in its picture."""

    boxes: tuple[Box | None, Box | None]
    score: float


class Verdict(_Answer):
    """Whether the largest faces in two pictures are one person's, from `verify`.

    It is the tuple of `same`, `score` and `threshold`, with some more attributes.
    """

    boxes: tuple[Box | None, Box | None] = (None, None)  # the two faces that were compared
    face_counts: tuple[int, int] = (1, 1)  # how many each picture has
    other_match: OtherMatch | None = None  # the best of the other pairs, if it passes where the largest do not


def top_two(scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The best column, its score, and its lead over the second: (N, classes) -> three of (N,)."""
    best, column = scores.max(1)
    second = scores.scatter(1, column[:, None], -torch.inf).amax(1)
    return column, best, best - second
