"""Some probes for the report, as they were tested, each with the image that it was matched to."""

from typing import NamedTuple

import numpy as np

from torchface.metrics.predictions import Predictions
from torchface.ops.streams import collect
from torchface.stages.feature_set import FeatureSet

MAX_COMPARED = 50


class ShownProbe(NamedTuple):
    face: np.ndarray  # (C, H, W) uint8
    truth: int
    lookalike: np.ndarray | None  # the nearest training image of the best class, if there is one at hand
    taken_for: int  # NOBODY where no face was found


def shown_probes(
    predictions: Predictions, which: np.ndarray, probes: FeatureSet, gallery: FeatureSet, limit: int
) -> list[ShownProbe]:
    """An even sample of the probes that the mask `which` picks. `predictions` has an entry for each probe."""
    picked = np.flatnonzero(which)
    picked = picked[np.unique(np.linspace(0, len(picked) - 1, min(len(picked), limit)).astype(int))]
    if not len(picked):
        return []
    shown = []
    for index, face in zip(picked, collect(probes.subset(picked).x).cpu(), strict=True):
        taken_for, lookalike = int(predictions.predicted[index]), None
        if len(members := np.flatnonzero(gallery.labels == taken_for)[:MAX_COMPARED]):
            theirs = collect(gallery.subset(members).x).cpu()
            lookalike = theirs[(theirs.float() - face).flatten(1).norm(dim=1).argmin()].numpy()
        shown.append(ShownProbe(face.numpy(), int(predictions.truth[index]), lookalike, taken_for))
    return shown
