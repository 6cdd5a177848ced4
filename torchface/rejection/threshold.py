"""From a false-accept rate to a score threshold. The rate can change at any time, as only a few numbers are kept."""

import math
from statistics import NormalDist

from torch import Tensor

from torchface.errors import counted
from torchface.rejection.settings import RejectSettings
from torchface.settings import Count, NonNegative, Section

# With fewer people than this, folds say too little about how high a stranger can score.
MIN_PEOPLE = 10
# The share of strangers' scores that counts as their tail.
TAIL = 0.25
# The normal quantile for 90% confidence that the rate is kept.
CONFIDENCE = 1.28
# With few people, this is the rate that the midpoint rule stands for.
MIDPOINT_RATE = 0.01
# With one person there is nobody to contrast with, and strangers' scores spread this many times wider.
LONE_SPREAD = 2.85


class StrangerTail(Section):
    """A share TAIL of strangers score above `start`, and that share falls by a factor e with every `scale` more."""

    start: float
    scale: NonNegative
    # How many people the strangers were scored against.
    gallery: Count
    # How many people played the strangers. None if the tail comes from the midpoint rule.
    strangers: Count | None = None

    @classmethod
    def of(cls, scores: Tensor, gallery: int, strangers: int) -> "StrangerTail":
        top = scores.double().cpu().topk(max(2, round(TAIL * len(scores)))).values
        return cls(start=float(top[-1]), scale=float((top[:-1] - top[-1]).mean()), gallery=gallery, strangers=strangers)

    @classmethod
    def through_midpoint(cls, own: float, others: float, gallery: int) -> "StrangerTail":
        """Puts the default threshold midway between the typical scores of the right person and of the wrong one."""
        scale = max(0, own - others) / 2 / math.log(0.5 / MIDPOINT_RATE)
        return cls(start=others + scale * math.log(0.5 / TAIL), scale=scale, gallery=gallery)

    def threshold(self, rate: float, people: int) -> float:
        # Every person in the gallery is one more chance for a stranger to match.
        depth = math.log(TAIL / rate * max(1, people / self.gallery))
        # A person's images score alike, so the sample is as large as the people are many, not their images.
        error = math.sqrt((1 + depth**2) / (TAIL * self.strangers)) if self.strangers else 0
        return self.start + self.scale * (depth + CONFIDENCE * error)


def threshold(settings: RejectSettings, tail: StrangerTail | None, people: int, trained_on: int) -> float:
    rate = settings.false_accept_rate
    bounds = [-math.inf]
    if tail and rate < 1:
        bounds.append(tail.threshold(rate, people))
    if settings.stranger_spread and rate < 1:
        spread = settings.stranger_spread * (LONE_SPREAD if trained_on == 1 else 1)
        bounds.append(-spread * NormalDist().inv_cdf(max(1e-300, -math.expm1(math.log1p(-rate) / people))))
    return max(bounds)


def support(settings: RejectSettings, tail: StrangerTail | None, trained_on: int) -> str:
    """What the training data can say about the rate."""
    asked = f"{100 * settings.false_accept_rate:g}%"
    if tail and tail.strangers:
        said = f"The threshold aims to let in at most {asked} of strangers, from {tail.strangers:,} people held out in turn."
        measurable = 1 / tail.strangers
        return (
            said
            if settings.false_accept_rate >= measurable
            else f"{said} Below {measurable:.1%}, that is extrapolated."
        )
    rule = "how strangers usually score with this recipe" if tail is None else "the midpoint of own and others' scores"
    return (
        f"{counted(trained_on, 'person', 'people')} cannot support a measured false-accept rate; that takes {MIN_PEOPLE} "
        f"or more. The threshold for {asked} comes from {rule}."
    )
