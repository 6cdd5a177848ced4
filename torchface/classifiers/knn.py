"""Exact k nearest neighbours, by majority vote."""

from collections.abc import Sequence
from typing import Any, Literal, Self

import torch
from torch import Tensor

from torchface.classifiers.gallery import GalleryClassifier
from torchface.errors import UserError
from torchface.ops.devices import rows_per_tile
from torchface.ops.neighbors import class_distances, distances_to, nearest
from torchface.ops.rough_squares import Norm
from torchface.ops.streams import map_rows
from torchface.settings import Count, checked
from torchface.stages.feature_set import FeatureSet


class KNN(GalleryClassifier):
    """The k nearest neighbours: the training images that are nearest to a face vote on its name.

    It takes (N, D) rows, and gives (N, classes) scores. A class's score is minus the distance to its nearest training
    row, or the cosine with that row. No gradient flows through it.

    Parameters
    ----------
    k : int, default 1
        How many neighbours vote.
    metric : "euclidean", "manhattan", "cosine" or "chi_square", default "euclidean"
        How nearness is measured. "chi_square" is the distance `Σ (a - b)² / (a + b)`, which suits histograms.
    ties : "nearest" or "lowest", default "nearest"
        Who wins a tied vote: the tied class that has the nearest neighbour, or the lowest label, as in MATLAB and
        scikit-learn.

    Attributes
    ----------
    classes : (classes,) tensor
        The label that each column of scores stands for.
    gallery : tensor
        All the training rows.

    References
    ----------
    Cover and Hart, "Nearest neighbor pattern classification", 1967.

    Examples
    --------
    >>> from torchface import KNN, FaceDataset
    >>> faces = FaceDataset("demo", size=(28, 23), people=10)
    >>> x, y = faces.load() / 255, faces.targets
    >>> classifier = KNN(k=1).fit(x[::2], y[::2])
    >>> classifier.predict(x[[1, 11, 51]])  # three images that it has not seen
    tensor([0, 1, 5])
    """

    matches_templates = True

    @checked
    def __init__(
        self,
        k: Count = 1,
        metric: Literal["euclidean", "manhattan", "cosine", "chi_square"] = "euclidean",
        ties: Literal["nearest", "lowest"] = "nearest",
    ) -> None:
        super().__init__()
        self.k = k
        self.metric = metric
        self.ties = ties

    def fit(self, x: Any, y: Any = None) -> Self:
        x, self.columns = self.training_set(x, y)
        self.limit("k", self.k, len(x), f"there are only {len(x)} training images")
        self.gallery = self._prepared(x)
        return self

    @property
    def convention(self) -> str:
        if self.ties == "lowest":
            return "A tied vote goes to the lowest label, as in MATLAB and scikit-learn (knn.ties: lowest)."
        return (
            "A tied vote goes to the tied class with the nearest member (knn.ties: nearest); "
            "knn.ties: lowest gives the MATLAB and scikit-learn rule."
        )

    def _prepared(self, x: Tensor) -> Tensor:
        """The rows as the search takes them.

        For the cosine, they are scaled to a length of 1. Half the squared distance between two such rows is 1 minus
        their cosine.
        """
        if self.metric == "chi_square" and not torch.compiler.is_exporting() and x.numel() and x.min() < 0:
            raise UserError(
                "The chi_square metric is for histograms, such as lbp's, but these features have negative numbers."
            )
        if self.metric != "cosine":
            return x
        lengths = torch.linalg.vector_norm(x, dim=1, keepdim=True)
        # A zero vector has no direction, so it gets an axis of its own, at right angles to all the rest.
        return torch.cat([x, (lengths == 0).to(x.dtype)], dim=1).div_(lengths.masked_fill(lengths == 0, 1))

    def _queries(self, x: Any) -> Tensor:
        return self._prepared(self.checked_input(x)).detach()

    def learned_rows(self) -> Tensor:
        return self.gallery[..., :-1] if self.metric == "cosine" else self.gallery

    def _in_metric(self, distances: Tensor) -> Tensor:
        return distances.square() / 2 if self.metric == "cosine" else distances

    @property
    def _p(self) -> Norm:
        return "chi_square" if self.metric == "chi_square" else 1 if self.metric == "manhattan" else 2

    def neighbors(self, queries: Any) -> tuple[Tensor, Tensor]:
        """Distances and indices into the training rows, both (N, k), nearest first."""
        queries = self._queries(queries)
        indices = nearest(queries, self.gallery, self.k, self._p)[1]
        return self._in_metric(distances_to(queries, self.gallery, indices, self._p)), indices

    def _winners(self, queries: Tensor) -> Tensor:
        """The winning column for each k up to this one: (N, k)."""
        voters = self.columns[nearest(queries, self.gallery, self.k, self._p)[1]]
        k = voters.shape[1]
        if k == 1:
            return voters
        return map_rows(lambda rows: _vote(rows, self.ties), voters, rows_per_tile(k * k, voters.device))

    def best_columns(self, x: Any) -> Tensor:
        return self._winners(self._queries(x))[:, -1]

    def forward(self, x: Tensor) -> Tensor:
        queries = self._prepared(x).detach()
        # The winner is among the k nearest classes, and the runner-up among the k + 1.
        by_class = class_distances(queries, self.gallery, self.columns, len(self.classes), self._p, exact=self.k + 1)
        scores = float(self.metric == "cosine") - self._in_metric(by_class)
        if self.k == 1:
            return scores
        winners = self._winners(queries)[:, -1:]
        best = scores.gather(1, winners)
        # The winner of the vote must have the best score. So a class that is nearer but lost is put as far behind the
        # winner as it was ahead.
        behind = torch.minimum(best - (scores - best).abs(), torch.nextafter(best, torch.full_like(best, -torch.inf)))
        return behind.scatter_(1, winners, best)

    def add(self, x: Tensor, column: int) -> None:
        self.extend(self._queries(x), column)

    @classmethod
    def fit_together(cls, stages: Sequence[Self], data: Sequence[FeatureSet]) -> list[UserError | None]:
        """Every k shares one gallery."""
        fitted: dict[tuple[FeatureSet, str], Self] = {}
        errors: list[UserError | None] = []
        for stage, training in zip(stages, data, strict=True):
            twin = fitted.get((training, stage.metric))
            if twin is not None and stage.k <= len(training):
                stage._buffers.update(twin._buffers)
                errors.append(None)
                continue
            errors += super().fit_together([stage], [training])
            if not errors[-1]:
                fitted[training, stage.metric] = stage
        return errors

    @classmethod
    def best_columns_together(cls, stages: Sequence[Self], x: Tensor) -> list[Tensor]:
        """Every k shares one search."""
        widest = {(stage.metric, stage.ties): stage for stage in sorted(stages, key=lambda stage: stage.k)}
        by_k = {rule: stage._winners(stage._queries(x)).unbind(1) for rule, stage in widest.items()}
        return [by_k[stage.metric, stage.ties][: stage.k][-1] for stage in stages]


def _vote(voters: Tensor, ties: str) -> Tensor:
    """The winner among the first 1, 2, ... k of the voters, who are in order of distance: (N, k) -> (N, k)."""
    k = voters.shape[1]
    # votes[n, j, i]: how many of the first j + 1 voters agree with voter i
    votes = (voters[:, :, None] == voters[:, None, :]).cumsum(1)
    rank = voters[:, None, :] if ties == "lowest" else torch.arange(k, device=voters.device)
    return voters.gather(1, torch.sub(rank, votes, alpha=1 << 32).argmin(2))
