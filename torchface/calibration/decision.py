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


class Verdict(NamedTuple):
    """Whether two faces are one person's, from `verify`."""

    same: bool
    score: float  # higher is more alike
    threshold: float  # the least score that counts as the same


def top_two(scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The best column, its score, and its lead over the second: (N, classes) -> three of (N,)."""
    best, column = scores.max(1)
    second = scores.scatter(1, column[:, None], -torch.inf).amax(1)
    return column, best, best - second
