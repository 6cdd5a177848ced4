"""Verification: how well a threshold parts genuine scores (the same person) from impostor scores (two people)."""

import numpy as np

MAX_DISTINCT_SCORES = 1 << 18
SCORES_AT_ONCE = 1 << 20


class Verification:
    """Counts genuine and impostor scores in a fixed amount of memory. A score at or above a threshold is accepted.

    Once there are more than MAX_DISTINCT_SCORES different scores, all of them are rounded by dropping binary digits.
    That keeps their order, so every point that remains on the ROC curve is still exact.
    """

    def __init__(self) -> None:
        self._scores = np.empty(0, np.float32)  # distinct and rising
        # How many genuine scores, and how many impostor scores, have each of those values.
        self._counts = np.empty((2, 0))
        self._dropped_bits = 0
        # New scores wait here, because sorting many at once is faster.
        self._waiting: list[tuple[np.ndarray, np.ndarray]] = []
        self._waiting_count = 0

    def add(self, scores: np.ndarray, genuine: np.ndarray) -> None:
        """Counts some scores. `genuine` is a mask of their shape."""
        scores = scores.astype(np.float32)
        self._waiting.append((scores.ravel(), scores[genuine]))
        self._waiting_count += scores.size
        if self._waiting_count >= SCORES_AT_ONCE:
            self._tally()

    def _tally(self) -> np.ndarray:
        """Adds the waiting scores to the counts, and returns the counts."""
        if self._waiting_count:
            scores, genuine = (self._rounded(np.concatenate(part)) for part in zip(*self._waiting, strict=True))
            distinct, totals = np.unique(scores, return_counts=True)
            genuine_counts = np.bincount(np.searchsorted(distinct, genuine), minlength=len(distinct))
            self._keep(
                np.concatenate([self._scores, distinct]),
                np.hstack([self._counts, [genuine_counts, totals - genuine_counts]]),
            )
            self._waiting, self._waiting_count = [], 0
        return self._counts

    def _rounded(self, scores: np.ndarray) -> np.ndarray:
        return (scores.view(np.int32) >> self._dropped_bits << self._dropped_bits).view(np.float32)

    def _keep(self, scores: np.ndarray, counts: np.ndarray) -> None:
        # The scores are two sorted lists end to end, which a stable sort merges quickly.
        order = scores.argsort(stable=True)
        scores, counts = scores[order], counts[:, order]
        while len(starts := np.flatnonzero(np.r_[True, scores[1:] != scores[:-1]])) > MAX_DISTINCT_SCORES:
            self._dropped_bits += 1
            scores = self._rounded(scores)
        self._scores, self._counts = scores[starts], np.add.reduceat(counts, starts, axis=1)

    @property
    def genuine_count(self) -> int:
        return int(self._tally()[0].sum())

    @property
    def impostor_count(self) -> int:
        return int(self._tally()[1].sum())

    def __bool__(self) -> bool:
        """Whether it has scores of both kinds, as every rate needs."""
        return bool(self._tally().sum(1).all())

    def roc(self) -> tuple[np.ndarray, np.ndarray]:
        """The false-accept rate (FAR) and the true-accept rate (TAR) as the threshold falls: (0, 0) to (1, 1)."""
        genuine, impostors = np.pad(self._tally()[:, ::-1].cumsum(1), ((0, 0), (1, 0)))
        return impostors / impostors[-1], genuine / genuine[-1]

    @property
    def eer(self) -> float:
        """The equal error rate: where the ROC curve, drawn with straight lines, has FAR = 1 - TAR."""
        far, tar = self.roc()
        return float(np.interp(1, far + tar, far))

    def tar_at(self, false_accept_rate: float) -> float | None:
        """The highest TAR whose FAR is at most this rate. It is None if there are too few impostor scores to tell."""
        far, tar = self.roc()
        return float(tar[far <= false_accept_rate][-1]) if 1 / self.impostor_count <= false_accept_rate else None
