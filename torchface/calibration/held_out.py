"""Real impostors: the people of the training set, scored by copies of the model that never saw them."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from itertools import islice
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.calibration.tail import ENOUGH_IMPOSTORS
from torchface.errors import UserError, attempt
from torchface.ops.streams import collect
from torchface.progress import track
from torchface.stages import executor
from torchface.stages.chain import Chain
from torchface.stages.classifier import Classifier
from torchface.stages.feature_set import FeatureSet

# A fold scores at most this many images, so that their scores fit in memory.
MAX_PROBES = 4000
# How many of an image's best classes are kept, so that another is there when a double is struck out.
RUNNERS_UP = 4
# One image in this many is held out to see how known people score, which leaves the model much as it is.
IMAGE_STEP = 4


@dataclass(frozen=True)
class Ranking:
    """The best classes of N training images, under models that were fitted without those images."""

    owners: np.ndarray  # (N,): each image's own class
    genuine_scores: np.ndarray  # (N,): its score for that class, or minus infinity if the model lacked it
    scores: np.ndarray  # (N, RUNNERS_UP), falling; minus infinity past the last class
    columns: np.ndarray  # (N, RUNNERS_UP): the class of each score

    @property
    def is_genuine(self) -> np.ndarray:
        return self.columns == self.owners[:, None]

    def without(self, struck: np.ndarray) -> "Ranking":
        """With the scores that this mask picks struck out, and the others moved up."""
        scores = np.where(struck, -np.inf, self.scores)
        order = np.argsort(-scores, axis=1, stable=True)
        scores, columns = (np.take_along_axis(values, order, 1) for values in (scores, self.columns))
        return replace(self, scores=scores, columns=columns)


@dataclass(frozen=True)
class ImpostorPairs:
    """The similarities of N pairs of images of two different people."""

    people: np.ndarray  # (N, 2) columns
    scores: np.ndarray  # (N,)

    @classmethod
    def among(cls, classifier: Classifier, embeddings: Tensor, owners: np.ndarray) -> Self:
        first, second = np.nonzero(owners[:, None] < owners)
        scores = classifier.similarities(embeddings.flatten(1), embeddings.flatten(1)).cpu().numpy()
        return cls(np.stack([owners[first], owners[second]], axis=1), scores[first, second])


Findings = tuple[Ranking | None, ImpostorPairs | None]


def person_folds(columns: np.ndarray, folds: int) -> list[np.ndarray]:
    """For each fold, a mask of the images that it leaves out, which are all the images of some people.

    No more folds are made once enough people have been left out to measure a rate.
    """
    # People are dealt in order of appearance, so that their names play no part.
    turn = np.unique(columns, return_index=True)[1].argsort().argsort()
    count = min(folds, len(turn))
    return [turn[columns] % count == fold for fold in range(min(count, -(-ENOUGH_IMPOSTORS * count // len(turn))))]


def image_folds(columns: np.ndarray) -> list[np.ndarray]:
    """One fold that holds out some images of each person, from their second on, or none if nobody has two."""
    order = columns.argsort(stable=True)
    turn = (np.arange(len(columns)) - np.searchsorted(columns[order], columns[order]))[order.argsort()]
    return [turn % IMAGE_STEP == 1] if turn.any() else []


def rank_held_out(
    features: Chain, classifier: Classifier, data: FeatureSet, *schemes: Sequence[np.ndarray]
) -> list[Findings | UserError]:
    """For each list of folds, how their images score against the rest and with each other, or why that is not known.

    The fitted stages stay as they are.
    """
    folds, step = [held for scheme in schemes for held in scheme], classifier.folds_at_once(len(data))
    found: list[Findings | UserError] = []
    for start in track(range(0, len(folds), step), "Calibrating"):
        group = folds[start : start + step]
        models = executor.refitted_together(
            features, classifier, [data.subset(np.flatnonzero(~held)) for held in group]
        )
        found += [
            model if isinstance(model, UserError) else attempt(_rank_fold, *model, data, held)
            for model, held in zip(models, group, strict=True)
        ]
    by_fold = iter(found)
    return [_pooled(list(islice(by_fold, len(scheme)))) for scheme in schemes]


def _rank_fold(features: Chain, classifier: Classifier, data: FeatureSet, held: np.ndarray) -> Findings:
    probes = executor.transform(features, data.subset(np.flatnonzero(held)).thinned(MAX_PROBES))
    owners, known = np.searchsorted(data.classes, probes.labels), np.unique(data.columns[~held])
    scores = collect(executor.transform(classifier, probes).x)
    best = F.pad(scores, (0, RUNNERS_UP), value=-torch.inf).topk(RUNNERS_UP)
    owners_columns = torch.from_numpy(np.searchsorted(known, owners).clip(max=len(known) - 1))
    genuine = scores[torch.arange(len(owners)), owners_columns].cpu().numpy()
    columns = known.take(best.indices.cpu().numpy(), mode="clip")
    ranking = Ranking(owners, np.where(np.isin(owners, known), genuine, -np.inf), best.values.cpu().numpy(), columns)
    if np.isin(owners, known).any():
        return ranking, None
    some = probes.thinned(ENOUGH_IMPOSTORS)
    return ranking, ImpostorPairs.among(classifier, collect(some.floats()), np.searchsorted(data.classes, some.labels))


def _pooled(folds: Sequence[Findings | UserError]) -> Findings | UserError:
    rankings, pairs = [], []
    for fold in folds:
        if isinstance(fold, UserError):
            return fold
        rankings.append(fold[0])
        pairs.append(fold[1])
    return _joined(rankings), _joined(pairs)


def _joined[Record: (Ranking, ImpostorPairs)](records: Sequence[Record | None]) -> Record | None:
    if not (present := [record for record in records if record]):
        return None
    return type(present[0])(*map(np.concatenate, zip(*map(astuple, present), strict=True)))
