"""What a recognizer answered for some images, and the rates and curves that follow from that."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
import torch
from torch import Tensor

from torchface.ops.streams import Rows, collect, map_rows
from torchface.recognizer.model import Recognizer
from torchface.rejection.decision import rejection_reason, top_two

NOBODY = -1


@dataclass
class Predictions:
    """One entry an image. Classes are indices into one list of names."""

    sample: np.ndarray
    split: np.ndarray
    truth: np.ndarray
    predicted: np.ndarray  # NOBODY where no face was found
    score: np.ndarray
    rank: np.ndarray  # of the true class, from 1; infinite if the model does not know it
    reason: np.ndarray  # why `identify` would reject it, or ""

    @classmethod
    def join(cls, parts: Sequence["Predictions"]) -> "Predictions":
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def __getitem__(self, which: np.ndarray) -> "Predictions":
        return Predictions(*(getattr(self, field.name)[which] for field in fields(self)))

    def __len__(self) -> int:
        return len(self.sample)

    @property
    def correct(self) -> np.ndarray:
        return self.predicted == self.truth

    @property
    def named(self) -> np.ndarray:
        """Both right and not rejected."""
        return self.correct & (self.reason == "")

    def accuracy_by(self, group: np.ndarray) -> dict[int, float]:
        counts, right = np.bincount(group), np.bincount(group, self.correct)
        return {int(index): float(right[index] / counts[index]) for index in np.flatnonzero(counts)}

    def cumulative_match(self, ranks: int) -> np.ndarray:
        """The share of images whose true class is within the first 1, 2, ... `ranks`."""
        return np.searchsorted(np.sort(self.rank), np.arange(1, ranks + 1), side="right") / len(self)


@torch.no_grad()
def answer(
    model: Recognizer,
    x: Rows,
    samples: np.ndarray,
    truth: np.ndarray,
    has_face: np.ndarray,
    classes: np.ndarray,
    split: int = 0,
) -> Predictions:
    """`classes` gives the class of each of the model's columns, in rising order."""
    own_column = np.searchsorted(classes, truth).clip(max=len(classes) - 1)
    features = collect(map_rows(model.features, x, 512))
    are_faces = collect(model.gate.transform(x)).tolist()
    parts = []
    step = model.classifier.rows_at_once(features)
    for rows, own in zip(features.split(step), torch.from_numpy(own_column).split(step), strict=True):
        scores = model.classifier(model.classifier.fed(rows))
        parts.append([part.cpu() for part in (*top_two(scores), _ranks(scores, own.to(scores.device)))])
    column, score, lead, rank = (torch.cat(part).numpy() for part in zip(*parts, strict=True))

    limits = model.threshold, model.reject.margin if model.reject else 0
    reasons = [
        rejection_reason(*values, *limits) or "" for values in zip(are_faces & has_face, score, lead, strict=True)
    ]
    return Predictions(
        samples,
        np.full(len(samples), split),
        truth,
        np.where(has_face, classes[column], NOBODY),
        np.where(has_face, score, -np.inf),
        np.where(has_face & (classes[own_column] == truth), rank, np.inf),
        np.array(reasons),
    )


def _ranks(scores: Tensor, own: Tensor) -> Tensor:
    """Equal scores rank by column, as they do for the winner."""
    own = own[:, None]
    own_score, earlier = scores.gather(1, own), torch.arange(scores.shape[1], device=scores.device) < own
    return 1 + ((scores > own_score) | ((scores == own_score) & earlier)).sum(1)


def wilson_interval(share: float, count: int) -> tuple[float, float]:
    """The 95% interval for a share of independent trials."""
    z2 = 1.959964**2 / count
    half = math.sqrt(z2 * (share * (1 - share) + z2 / 4))
    return max(0.0, (share + z2 / 2 - half) / (1 + z2)), min(1.0, (share + z2 / 2 + half) / (1 + z2))


@dataclass
class OpenSet:
    asked: float | None
    false_accept_rate: float
    identification_rate: float  # known faces both accepted and named rightly
    stranger_count: int
    # Both rates at every threshold: (points, 2), false accepts first.
    curve: np.ndarray

    @classmethod
    def of(cls, known: Predictions, strangers: Predictions, asked: float | None) -> "OpenSet":
        named = np.sort(known.score[known.correct & (known.reason != "no_face")])
        let_in = np.sort(strangers.score[strangers.reason != "no_face"])[::-1]
        # Just above each stranger's score, all the higher ones are let in.
        passed = len(named) - np.searchsorted(named, np.append(let_in, -np.inf), side="right")
        curve = np.stack([np.arange(len(passed)) / len(strangers), passed / len(known)], axis=1)
        reached = float((strangers.reason == "").mean()), float(known.named.mean())
        return cls(asked, *reached, len(strangers), curve)
