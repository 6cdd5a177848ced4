"""The probes that the report lists, as they were tested, each with the image that it was matched to."""

from collections.abc import Callable
from itertools import islice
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
    training_faces: Callable[[int], FeatureSet],
) -> dict[str, tuple[int, list[ShownProbe]]]:
    """For each outcome, such as "misnamed": how many probes had it, and all of them or an even sample.

    `tested_faces` gives the images of some samples, in rising order. `training_faces` gives a split's training set.
    """
    by_outcome = {}
    if known:
        by_outcome = {outcome: known[mask] for outcome, mask in known.outcomes(strangers=False).items()}
        # The errors of rank 1, whether `identify` refuses or misnames them.
        by_outcome["mistakes"] = known[~known.correct & (known.predicted != NOBODY)]
    if strangers:
        by_outcome |= {outcome: strangers[mask] for outcome, mask in strangers.outcomes(strangers=True).items()}
    chosen = {
        outcome: probes[even_sample(len(probes), MAX_NAMED if outcome == "named" else MAX_FAILURES)]
        for outcome, probes in by_outcome.items()
        if probes
    }
    if not chosen:
        return {}
    # A large set is read from disk again each time that it is used, so all the outcomes' images are fetched together.
    shown = iter(_with_images(Predictions.join(list(chosen.values())), tested_faces, training_faces))
    return {outcome: (len(by_outcome[outcome]), list(islice(shown, len(probes)))) for outcome, probes in chosen.items()}


def _with_images(
    probes: Predictions, tested_faces: Callable[[np.ndarray], FeatureSet], training_faces: Callable[[int], FeatureSet]
) -> list[ShownProbe]:
    samples, places = np.unique(probes.sample, return_inverse=True)
    faces, lookalikes = collect(tested_faces(samples).x).cpu()[places], {}
    for split in np.unique(probes.split).tolist():
        rows = np.flatnonzero(probes.split == split)
        candidates = _images_by_class(training_faces(split), probes.predicted[rows])
        for row in rows.tolist():
            if (images := candidates.get(int(probes.predicted[row]))) is not None:
                lookalikes[row] = images[(images.float() - faces[row]).flatten(1).norm(dim=1).argmin()].numpy().copy()
    records = np.column_stack([probes.truth, probes.predicted, probes.sample, probes.split]).tolist()
    return [
        ShownProbe(faces[row].numpy(), truth, lookalikes.get(row), taken_for, sample, split)
        for row, (truth, taken_for, sample, split) in enumerate(records)
    ]


def _images_by_class(training: FeatureSet, wanted: np.ndarray) -> dict[int, Tensor]:
    """Up to MAX_COMPARED training images of each wanted class that has any."""
    of_each = [np.flatnonzero(training.labels == label) for label in np.intersect1d(wanted, training.labels)]
    if not of_each:
        return {}
    sample = training.subset(np.sort(np.concatenate([rows[even_sample(len(rows), MAX_COMPARED)] for rows in of_each])))
    images = collect(sample.x).cpu()
    return {label: images[sample.labels == label] for label in sample.classes.tolist()}
