"""Rates of identification, with their uncertainty."""

import math
from dataclasses import dataclass

import numpy as np

from torchface.metrics.predictions import Predictions


def wilson_interval(share: float, count: int) -> tuple[float, float]:
    """Wilson's 95% confidence interval for a rate, given the `share` of successes in `count` independent trials."""
    z2 = 1.959964**2 / count
    half = math.sqrt(z2 * (share * (1 - share) + z2 / 4))
    return max(0.0, (share + z2 / 2 - half) / (1 + z2)), min(1.0, (share + z2 / 2 + half) / (1 + z2))


@dataclass
class OpenSet:
    """The rates of open-set identification, in which some of the probes are strangers who should get no name."""

    asked: float | None
    false_accept_rate: float  # FPIR: strangers' faces that were given a name
    identification_rate: float  # DIR: known faces that were both accepted and named rightly
    stranger_count: int
    curve: np.ndarray  # both rates at every threshold: (points, 2), false accepts first

    @classmethod
    def of(cls, known: Predictions, strangers: Predictions, asked: float | None) -> "OpenSet":
        genuine = np.sort(known.score[known.correct & (known.reason != "no_face")])
        impostor = np.sort(strangers.score[strangers.reason != "no_face"])[::-1]
        # The threshold is put just above each stranger's score in turn. It then lets in exactly the strangers who
        # scored higher.
        passed = len(genuine) - np.searchsorted(genuine, np.concatenate([impostor, [-np.inf]]), side="right")
        curve = np.stack([np.arange(len(passed)) / len(strangers), passed / len(known)], axis=1)
        reached = float((strangers.reason == "").mean()), float(known.identified.mean())
        return cls(asked, *reached, len(strangers), curve)
