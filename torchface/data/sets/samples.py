"""What every data source gives: a list of samples, and a way to get at each one's picture."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from torchface.errors import Notes

# The bytes of an image file, or its pixels as (H, W) or (H, W, 3) uint8.
Content = bytes | np.ndarray
Side = Literal["train", "validation", "test"]


class Sample(NamedTuple):
    source: str  # the file's path within the data set, or its place in an array
    label: str
    person: str | None  # the label, unless the classes are groups; None where nothing tells
    number: int  # among the person's images, from 1
    row: int  # among all that the source holds, from 0
    side: Side | None = None  # where the data comes with a split of its own


@dataclass
class Source:
    samples: list[Sample]
    content: Callable[[Sample], Content]  # no closure, as a DataLoader pickles it for its workers
    # Files that were found and are not part of the set.
    ignored: list[str] = field(default_factory=list)
    notes: Notes = field(default_factory=dict)  # what was understood or left out


def positions(owners: Sequence[str]) -> list[int]:
    """Each item's place among those of the same owner, from 1."""
    seen: Counter[str] = Counter()
    places = []
    for owner in owners:
        seen[owner] += 1
        places.append(seen[owner])
    return places
