"""From a face's scores to a name or a reason."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from torchface.detection.detector import Box

Reason = Literal["unknown", "ambiguous", "no_face"]


@dataclass(frozen=True)
class Match:
    name: Any  # None if rejected
    score: float | None  # higher is better; None without a face
    reason: Reason | None  # why it was rejected
    image: int  # the index of the picture, or of the frame
    box: Box | None = None
    candidate: Any = None  # the best name, rejected or not


def top_two(scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The best column, its score, and its lead over the second."""
    best, column = scores.max(1)
    second = scores.scatter(1, column[:, None], -torch.inf).amax(1)
    return column, best, best - second


def rejection_reason(is_face: bool, score: float, lead: float, threshold: float, margin: float) -> Reason | None:
    return "no_face" if not is_face else "unknown" if score < threshold else "ambiguous" if lead < margin else None


def decide(
    scores: Tensor,
    are_faces: Sequence[bool],
    places: Sequence[tuple[int, Box | None]],
    names: Sequence[Any],
    threshold: float,
    margin: float,
) -> list[Match]:
    matches = []
    for column, score, lead, is_face, place in zip(
        *(part.tolist() for part in top_two(scores)), are_faces, places, strict=True
    ):
        reason = rejection_reason(is_face, score, lead, threshold, margin)
        if reason == "no_face":
            matches.append(Match(None, None, reason, place[0]))
        else:
            matches.append(Match(None if reason else names[column], score, reason, place[0], place[1], names[column]))
    return matches
