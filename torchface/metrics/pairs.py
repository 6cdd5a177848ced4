"""Pairs of images, each judged to be of one person or two by a threshold that other pairs chose."""

from dataclasses import dataclass

import numpy as np


@dataclass
class PairDecisions:
    """One fold's test pairs."""

    samples: np.ndarray  # (N, 2) indices
    same: np.ndarray  # (N,) whether they are truly one person
    score: np.ndarray  # (N,), minus infinity where a photo shows no face
    threshold: float

    @property
    def correct(self) -> np.ndarray:
        """A pair without a face counts as wrong, whichever kind it is."""
        return ((self.score >= self.threshold) == self.same) & np.isfinite(self.score)


def best_threshold(scores: np.ndarray, same: np.ndarray) -> float:
    """The threshold that judges most of these pairs rightly. It lies midway between two scores."""
    found = np.isfinite(scores)
    distinct, places = np.unique(scores[found].astype(float), return_inverse=True)
    # Raising the threshold past a score refuses the pairs with that score. Each impostor pair among them is one more
    # right answer, and each genuine pair is one fewer.
    gains = np.r_[0, np.bincount(places, np.where(same[found], -1, 1)).cumsum()]
    return float(np.r_[-np.inf, (distinct[1:] + distinct[:-1]) / 2, np.inf][gains.argmax()])  # the lowest of equals
