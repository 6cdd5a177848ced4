"""From a false-accept rate to a score threshold. The rate can change at any time, as only a few numbers are kept."""

import math
from statistics import NormalDist
from typing import Literal, Self

import numpy as np

from torchface.settings import Count, NonNegative, Section

NORMAL = NormalDist()
# Only the highest scores matter for a threshold, so the normal distribution is fitted to this share of them. A smaller
# share would leave small sets too few scores.
TAIL_SHARE = 0.25
# The normal quantile for 95% confidence that the asked rate is kept, where real people were the sample.
CONFIDENCE = 1.645
# A rate of 1% takes this many impostors, real or made up, to be seen.
ENOUGH_IMPOSTORS = 100
# Calibration looks at a sample of this many faces, however large the training set is.
SAMPLE = 256
ROUNDING = 1e-5  # the share of a float32 score that may be error

Source = Literal["held out", "synthetic", "prior", "score gap"]


class ImpostorTail(Section):
    """A normal distribution that describes how often impostors reach high scores."""

    source: Source
    center: float
    deviation: NonNegative
    gallery: Count = 1  # how many people the impostors were scored against
    impostors: Count | None = None  # how many real people they were
    ceiling: float | None = None  # a normal law has no end, but cosines and distances do

    @classmethod
    def fitted(
        cls, source: Source, scores: np.ndarray, genuine: float, gallery: int, impostors: int | None = None
    ) -> Self:
        """Fits it to impostors' best scores. `genuine` is the usual score of a training image for its own class."""
        top = np.sort(scores.astype(np.float64))[::-1][: max(2, round(TAIL_SHARE * len(scores)))]
        start = NORMAL.inv_cdf(1 - TAIL_SHARE)
        mean_excess = NORMAL.pdf(start) / TAIL_SHARE - start
        deviation, ceiling = float((top[:-1] - top[-1]).mean()) / mean_excess, _ceiling(top[0], genuine)
        center = top[-1] - start * deviation if deviation else ceiling
        return cls(
            source=source, center=center, deviation=deviation, gallery=gallery, impostors=impostors, ceiling=ceiling
        )

    @classmethod
    def of_a_few(cls, scores: np.ndarray, genuine: float, gallery: int) -> Self:
        """Fits it to the middle of a few people's scores, as their highest may all come from one mislabelled photo."""
        center, ceiling = float(np.median(scores)), _ceiling(float(scores.max()), genuine)
        return cls(source="held out", center=center, deviation=robust_spread(scores), gallery=gallery, ceiling=ceiling)

    def threshold(self, rate: float, people: int = 1) -> float:
        """The score that a share `rate` of impostors reach, with this many `people` in the gallery."""
        if rate >= 1:
            return -math.inf
        # Every person in the gallery is one more chance for an impostor to match.
        rate_each = -math.expm1(math.log1p(-rate) / max(1, people / self.gallery))
        z = -NORMAL.inv_cdf(min(1 - 1e-9, max(1e-300, rate_each)))
        if self.impostors:
            # A person's images score alike, so the sample is as large as the people are many, not their images.
            z += CONFIDENCE * math.sqrt((1 + z**2 / 2) / self.impostors)
        return min(self.center + self.deviation * z, math.inf if self.ceiling is None else self.ceiling)


def _ceiling(highest: float, genuine: float) -> float:
    """The highest that a threshold may be: halfway from the `highest` impostor to the `genuine` score.

    If impostors score as well as the training images do, it is just above the highest of them.
    """
    return highest + max((genuine - highest) / 2, ROUNDING * abs(highest))


def robust_spread(values: np.ndarray) -> float:
    """The standard deviation of a normal law, estimated so that outliers do not move it."""
    return float(np.median(np.abs(values - np.median(values)))) / NORMAL.inv_cdf(0.75)
