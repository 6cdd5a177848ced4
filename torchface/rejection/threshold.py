"""From a false-accept rate to a score threshold. The rate can change at any time, as only a few numbers are kept."""

import math
from statistics import NormalDist

from torch import Tensor

from torchface.errors import counted
from torchface.rejection.settings import RejectSettings
from torchface.settings import Count, NonNegative, Section

# With fewer people than this, folds say too little about how high a stranger can score.
MIN_PEOPLE = 10
# The share of strangers' scores that counts as their tail, where it starts in a normal law, and its mean excess there.
TAIL, TAIL_START, TAIL_EXCESS = 0.25, 0.6745, 0.5966
# The normal quantile for 95% confidence that the rate is kept.
CONFIDENCE = 1.645
# With few people, the threshold for this rate lies this far from the wrong person's typical score to the right one's.
FEW_PEOPLE_RATE, FEW_PEOPLE_SHARE = 0.01, 0.7
# With one person there is nobody to contrast with, and strangers' cosines spread at least this wide.
LONE_SPREAD = 0.125


def _deviations(rate: float, chances: float = 1) -> float:
    """How far up a normal law a threshold must be, for one of `chances` draws to pass it at this rate."""
    return -NormalDist().inv_cdf(min(1 - 1e-9, max(1e-300, -math.expm1(math.log1p(-rate) / chances))))


class StrangerTail(Section):
    """The normal law that the upper tail of strangers' best scores follows."""

    center: float
    deviation: NonNegative
    # How many people the strangers were scored against.
    gallery: Count
    # How many people played the strangers. None if there were too few to measure a rate.
    strangers: Count | None = None

    @classmethod
    def of(cls, scores: Tensor, gallery: int, strangers: int) -> "StrangerTail":
        top = scores.double().cpu().topk(max(2, round(TAIL * len(scores)))).values
        deviation = float((top[:-1] - top[-1]).mean()) / TAIL_EXCESS
        return cls(
            center=float(top[-1]) - TAIL_START * deviation, deviation=deviation, gallery=gallery, strangers=strangers
        )

    @classmethod
    def between(cls, own: float, others: float, gallery: int) -> "StrangerTail":
        """From the typical scores of the right person and of the wrong one."""
        deviation = max(0, own - others) * FEW_PEOPLE_SHARE / _deviations(FEW_PEOPLE_RATE)
        return cls(center=others, deviation=deviation, gallery=gallery)

    def threshold(self, rate: float, people: int) -> float:
        # Every person in the gallery is one more chance for a stranger to match.
        z = _deviations(rate, max(1, people / self.gallery))
        # A person's images score alike, so the sample is as large as the people are many, not their images.
        error = math.sqrt((1 + z**2 / 2) / self.strangers) if self.strangers else 0
        return self.center + self.deviation * (z + CONFIDENCE * error)


def threshold(settings: RejectSettings, tail: StrangerTail | None, people: int, trained_on: int) -> float:
    rate = settings.false_accept_rate
    bounds = [-math.inf]
    if tail and rate < 1:
        bounds.append(tail.threshold(rate, people))
    if settings.stranger_spread and rate < 1:
        bounds.append(max(settings.stranger_spread, LONE_SPREAD * (trained_on == 1)) * _deviations(rate, people))
    return max(bounds)


def support(settings: RejectSettings, tail: StrangerTail | None, trained_on: int) -> str:
    """What the training data can say about the rate."""
    asked = f"{100 * settings.false_accept_rate:g}%"
    if tail and tail.strangers:
        said = f"The threshold aims to let in at most {asked} of strangers, from {tail.strangers:,} held-out people."
        measurable = 1 / tail.strangers
        return (
            said
            if settings.false_accept_rate >= measurable
            else f"{said} Below {measurable:.1%}, that is extrapolated."
        )
    rule = "how strangers usually score with this recipe" if tail is None else "the gap between own and others' scores"
    return (
        f"{counted(trained_on, 'person', 'people')} cannot support a measured false-accept rate; "
        f"that takes {MIN_PEOPLE} or more. The threshold for {asked} comes from {rule}."
    )
