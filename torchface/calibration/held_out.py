"""Real impostors: the people of the training set, scored by copies of the model that never saw them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from torchface.ops.streams import collect
from torchface.progress import track
from torchface.stages import executor
from torchface.stages.chain import Chain
from torchface.stages.feature_set import FeatureSet

# Further folds are skipped once this many people have been impostors, and a fold scores at most this many images.
ENOUGH_IMPOSTORS = 100
MAX_PROBES = 4000
# How many of an image's best classes are kept, so that another is there when a double is struck out.
RUNNERS_UP = 4


@dataclass(frozen=True)
class Ranking:
    """The best classes of N training images, under models that were fitted without those images."""

    owners: np.ndarray  # (N,): each image's own class
    own_scores: np.ndarray  # (N,): its score for that class, or minus infinity if the model lacked it
    scores: np.ndarray  # (N, RUNNERS_UP), falling; minus infinity past the last class
    columns: np.ndarray  # (N, RUNNERS_UP): the class of each score

    @property
    def is_own(self) -> np.ndarray:
        return self.columns == self.owners[:, None]

    def without(self, struck: np.ndarray) -> "Ranking":
        """With the scores that this mask picks struck out, and the others moved up."""
        scores = np.where(struck, -np.inf, self.scores)
        order = np.argsort(-scores, axis=1, stable=True)
        scores, columns = (np.take_along_axis(values, order, 1) for values in (scores, self.columns))
        return replace(self, scores=scores, columns=columns)


def person_folds(columns: np.ndarray, folds: int) -> list[np.ndarray]:
    """Masks of the images that each fold holds out: all those of some people."""
    # People are dealt in order of appearance, so that their names play no part.
    turn = np.unique(columns, return_index=True)[1].argsort().argsort()
    count = min(folds, len(turn))
    return [turn[columns] % count == fold for fold in range(min(count, -(-ENOUGH_IMPOSTORS * count // len(turn))))]


def image_folds(columns: np.ndarray) -> list[np.ndarray]:
    """One fold that holds out every fourth image of each person from their second on, or none if nobody has two."""
    order = columns.argsort(stable=True)
    turn = (np.arange(len(columns)) - np.searchsorted(columns[order], columns[order]))[order.argsort()]
    return [turn % 4 == 1] if turn.any() else []


def rank_held_out(model: Chain, data: FeatureSet, folds: Sequence[np.ndarray]) -> Ranking | None:
    """`model` ends in its classifier. It is already fitted to `data`, and stays as it is."""
    parts = []
    for held in track(folds, "Calibrating"):
        twin = executor.refitted(model, data.subset(np.flatnonzero(~held)))
        images = np.flatnonzero(held)[:: -(-held.sum() // MAX_PROBES)]
        scores = collect(executor.transform(twin, data.subset(images)).x)
        best = torch.nn.functional.pad(scores, (0, RUNNERS_UP), value=-torch.inf).topk(RUNNERS_UP)
        known = np.unique(data.columns[~held])
        owners = data.columns[images]
        own = scores[np.arange(len(images)), np.searchsorted(known, owners).clip(max=len(known) - 1)].cpu().numpy()
        columns = known.take(best.indices.cpu().numpy(), mode="clip")
        parts.append((owners, np.where(np.isin(owners, known), own, -np.inf), best.values.cpu().numpy(), columns))
    return Ranking(*map(np.concatenate, zip(*parts, strict=True))) if parts else None
