"""Real impostors: the people of the training set, scored by copies of the model that never saw them."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from typing import ClassVar, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.ops.streams import collect
from torchface.progress import track
from torchface.stages import executor
from torchface.stages.chain import Chain
from torchface.stages.classifier import Classifier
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


@dataclass(frozen=True)
class ImpostorPairs:
    """The similarities of N pairs of images of two different people."""

    MAX_IMAGES: ClassVar[int] = 256

    people: np.ndarray  # (N, 2) columns
    scores: np.ndarray  # (N,)

    @classmethod
    def among(cls, classifier: Classifier, embeddings: Tensor, owners: np.ndarray) -> Self:
        first, second = np.nonzero(owners[:, None] < owners)
        scores = classifier.similarities(embeddings.flatten(1), embeddings.flatten(1)).cpu().numpy()
        return cls(np.stack([owners[first], owners[second]], axis=1), scores[first, second])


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


def rank_held_out(
    features: Chain, classifier: Classifier, data: FeatureSet, folds: Sequence[np.ndarray]
) -> tuple[Ranking | None, ImpostorPairs | None]:
    """How each fold's images score against the rest, and with each other. The fitted stages stay as they are."""
    rankings, pairs = [], []
    for held in track(folds, "Calibrating"):
        *own_features, own_classifier = executor.refitted(
            Chain([*features, classifier]), data.subset(np.flatnonzero(~held))
        )
        probes = executor.transform(Chain(own_features), data.subset(np.flatnonzero(held)).thinned(MAX_PROBES))
        owners, known = np.searchsorted(data.classes, probes.labels), np.unique(data.columns[~held])
        scores = collect(executor.transform(own_classifier, probes).x)
        best = F.pad(scores, (0, RUNNERS_UP), value=-torch.inf).topk(RUNNERS_UP)
        own = scores[np.arange(len(owners)), np.searchsorted(known, owners).clip(max=len(known) - 1)].cpu().numpy()
        columns = known.take(best.indices.cpu().numpy(), mode="clip")
        rankings.append((owners, np.where(np.isin(owners, known), own, -np.inf), best.values.cpu().numpy(), columns))
        if not np.isin(owners, known).any():
            some = probes.thinned(ImpostorPairs.MAX_IMAGES // 4)
            pairs.append(
                ImpostorPairs.among(classifier, collect(some.floats()), np.searchsorted(data.classes, some.labels))
            )
    return (
        Ranking(*map(np.concatenate, zip(*rankings, strict=True))) if rankings else None,
        ImpostorPairs(*map(np.concatenate, zip(*map(astuple, pairs), strict=True))) if pairs else None,
    )
