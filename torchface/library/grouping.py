"""Grouping faces by person, from their embeddings alone."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.ops.linkage import average_linkage
from torchface.ops.products import class_means, inner
from torchface.recognizer.pipeline import Pipeline
from torchface.recognizer.second_opinion import confirming_threshold

# Faces are merged at the score that this share of strangers' pairs reach. That is far stricter than for `verify`,
# because joining two groups of one person by hand is easier than separating two people.
FALSE_MERGE_RATE = 2e-5
# Two faces in one photo are nearly always two people. A group that holds both is split in two, unless the halves match
# at this far lower rate.
SAME_PHOTO_RATE = 1e-11
GROUPS_AT_ONCE = 1024


def as_embeddings(stored: Sequence[bytes], device: torch.device) -> Tensor:
    """(N, D) embeddings from the bytes that the index holds."""
    return torch.from_numpy(np.frombuffer(b"".join(stored), "<f4").astype(np.float32)).view(len(stored), -1).to(device)


def group_faces(
    model: Pipeline, embeddings: Tensor, photos: np.ndarray, confirmations: Tensor | None = None
) -> list[int]:
    """Each face's group, from 1 and the largest first, or 0 if it is on its own.

    `photos` numbers each face's photo. `confirmations` are the faces' embeddings by any `confirming_stages`.
    """
    clusters = link(embeddings, model.pair_threshold(FALSE_MERGE_RATE), model.classifier.metric)
    if confirmations is not None:  # two faces stay together only if both kinds of embedding put them together
        clusters = clusters * len(clusters) + link(confirmations, confirming_threshold(FALSE_MERGE_RATE), "dot")
    _part_look_alikes(model, embeddings, photos, clusters)
    _, cluster_of, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    numbers = np.argsort(-sizes, stable=True).argsort() + 1
    return np.where(sizes > 1, numbers, 0)[cluster_of].tolist()


def link(embeddings: Tensor, threshold: float, metric: str) -> np.ndarray:
    """Each (N, D) embedding's cluster. Two clusters merge while their faces' mean score reaches the threshold."""
    rows = F.normalize(embeddings) if metric == "cosine" else embeddings
    return average_linkage(rows, squared_distance(threshold, metric), metric != "euclidean").cpu().numpy()


def squared_distance(score: float, metric: str) -> float:
    """The squared distance that a score stands for. For a cosine or a dot product, it is that between unit vectors."""
    return min(score, 0) ** 2 if metric == "euclidean" else 2 - 2 * score


class GroupMeans(NamedTuple):
    """The means of some groups of faces. The mean squared distance between two groups follows from them."""

    means: Tensor  # (groups, D)
    squares: Tensor  # (groups,): the mean squared length

    @classmethod
    def of(cls, embeddings: Tensor, groups: Sequence[Sequence[int]], metric: str) -> Self:
        """Each group is a list of rows of `embeddings`."""
        rows = embeddings[torch.tensor([row for group in groups for row in group], dtype=torch.int64)]
        rows = F.normalize(rows) if metric == "cosine" else rows
        squares = rows.square().sum(1, keepdim=True) if metric == "euclidean" else torch.ones_like(rows[:, :1])
        labels = torch.from_numpy(np.arange(len(groups)).repeat(list(map(len, groups)))).to(rows.device)
        means = class_means(torch.cat([rows, squares], dim=1), labels, len(groups))
        return cls(means[:, :-1].contiguous(), means[:, -1])

    def nearest(self, others: "GroupMeans", skip_itself: bool = False) -> tuple[list[float], list[int]]:
        """For each of these groups, its mean squared distance to the nearest of the others, and which that is."""
        distances, places = [], []
        for start in range(0, len(self.means), GROUPS_AT_ONCE):
            part = slice(start, start + GROUPS_AT_ONCE)
            apart = self.squares[part, None] + others.squares - 2 * inner(self.means[part], others.means)
            if skip_itself:
                apart.diagonal(start).fill_(torch.inf)
            least, place = apart.min(1)
            distances += least.tolist()
            places += place.tolist()
        return distances, places


def _part_look_alikes(model: Pipeline, embeddings: Tensor, photos: np.ndarray, clusters: np.ndarray) -> None:
    """Splits, in place, each cluster that holds two people who were photographed together, such as two sisters."""
    pairs, counts = np.unique(np.stack([clusters, photos], axis=1), axis=0, return_counts=True)
    sure = model.pair_threshold(SAME_PHOTO_RATE)
    for photo in pairs[counts > 1, 1]:
        in_photo = np.flatnonzero(photos == photo)
        for first, second in combinations(in_photo, 2):
            if clusters[first] != clusters[second]:
                continue
            members = np.flatnonzero(clusters == clusters[first])
            faces, sides = embeddings[torch.from_numpy(members)], embeddings[torch.tensor([first, second])]
            for _ in range(3):  # each face goes to the likelier side, and the sides move to their faces' means
                is_second = model.classifier.similarities(faces, sides).argmax(1).cpu().numpy() == 1
                is_second = (is_second | (members == second)) & (members != first)
                sides = torch.stack([_mean_face(faces[torch.from_numpy(side)]) for side in (~is_second, is_second)])
            if model.classifier.pair_scores(*sides.split(1)) < sure:
                clusters[members[is_second]] = clusters.max() + 1


def _mean_face(embeddings: Tensor) -> Tensor:
    """Averaging shortens embeddings, which would lower their dot products, so the mean is given their usual length."""
    return F.normalize(embeddings.mean(0), dim=0) * torch.linalg.vector_norm(embeddings, dim=1).mean()
