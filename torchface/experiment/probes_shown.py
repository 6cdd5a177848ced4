"""The probes that the report lists, as they were tested, each with the image that it was matched to."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from torch import Tensor

from torchface.metrics.predictions import NOBODY, Predictions
from torchface.ops.streams import collect
from torchface.stages.feature_set import FeatureSet

# Every failure is worth a look, up to a number that keeps the report small. Of the successes, a few will do.
MAX_FAILURES, MAX_NAMED = 300, 6
MAX_COMPARED = 50


class ShownProbe(NamedTuple):
    face: np.ndarray  # (C, H, W) uint8
    truth: int
    lookalike: np.ndarray | None  # the nearest training image of the best class, if there is one at hand
    taken_for: int  # NOBODY where no face was found
    sample: int
    split: int


def even_sample(count: int, limit: int) -> np.ndarray:
    """The indices of at most `limit` out of `count` items, evenly spaced from the first item to the last."""
    return np.linspace(0, count - 1, min(count, limit)).round().astype(int)


def shown_probes(
    known: Predictions | None,
    strangers: Predictions | None,
    tested_faces: Callable[[np.ndarray], FeatureSet],
    training_faces: Callable[[int, int], FeatureSet],
) -> dict[str, tuple[int, list[ShownProbe]]]:
    """By outcome, such as "misnamed": how many probes had it, and all of them or an even sample.

    `tested_faces` gives the images of some rising samples, and `training_faces` those of a class in a split.
    """

    @cache
    def candidates(split: int, label: int) -> Tensor | None:
        faces = training_faces(split, label) if label != NOBODY else None
        return collect(faces.thinned(MAX_COMPARED).x).cpu() if faces else None

    def shown(probes: Predictions, limit: int) -> list[ShownProbe]:
        probes = probes[even_sample(len(probes), limit)]
        samples, places = np.unique(probes.sample, return_inverse=True)
        faces, listed = collect(tested_faces(samples).x).cpu()[places], []
        columns = probes.truth, probes.predicted, probes.sample, probes.split
        for face, truth, taken_for, sample, split in zip(faces, *(c.tolist() for c in columns), strict=True):
            lookalike = None
            if (theirs := candidates(split, taken_for)) is not None:
                lookalike = theirs[(theirs.float() - face).flatten(1).norm(dim=1).argmin()].numpy()
            listed.append(ShownProbe(face.numpy(), truth, lookalike, taken_for, sample, split))
        return listed

    by_outcome = {}
    if known:
        by_outcome = {outcome: known[mask] for outcome, mask in known.outcomes(strangers=False).items()}
        # The errors of rank 1, whether `identify` refuses or misnames them.
        by_outcome["mistakes"] = known[~known.correct & (known.predicted != NOBODY)]
    if strangers:
        by_outcome |= {outcome: strangers[mask] for outcome, mask in strangers.outcomes(strangers=True).items()}
    return {
        outcome: (len(probes), shown(probes, MAX_NAMED if outcome == "named" else MAX_FAILURES))
        for outcome, probes in by_outcome.items()
        if probes
    }
