"""What is known of a recipe before it is fitted."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from torchface.calibration.tail import ImpostorTail

# A rate at which no two strangers of even a large library would match.
NEVER = 1e-8


class Recipe(NamedTuple):
    """All that shapes a model's scores."""

    detector: str | None
    channels: int
    side: float  # of a square with as many pixels as a face has
    stages: Sequence[dict[str, Any]]  # as in a config, with every setting spelled out


class Prior(NamedTuple):
    """How strangers were measured to score under one recipe. It is a floor under what the data shows.

    `Prior()` knows nothing.
    """

    measured_with: Recipe | None = None
    tails: Sequence[ImpostorTail] = ()
    # Further tails for a model of just one person, whose features had nobody to contrast that person with.
    lone_tails: Sequence[ImpostorTail] = ()
    pair_tails: Sequence[ImpostorTail] = ()
    # Once its features are fitted to this many people, more people no longer change how strangers score.
    settled_at: float = math.inf

    def tails_for(self, people: int) -> list[ImpostorTail]:
        return [*self.tails, *(self.lone_tails if people == 1 else ())]

    def folds(self, people: int, most: int) -> int:
        """Two or three folds are enough, provided that each still trains on enough people. Otherwise it is `most`."""
        return min([most, *(count for count in (2, 3) if people - people / count >= self.settled_at)])

    @property
    def beyond_doubt(self) -> float:
        """A score that two faces reach only if they are one person's."""
        return max((tail.threshold(NEVER) for tail in self.pair_tails), default=math.inf)
