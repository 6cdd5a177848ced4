"""Exact k nearest neighbours, by majority vote."""

from collections.abc import Sequence
from typing import Any, Literal, Self

import torch
from torch import Tensor

from torchface.classifiers.gallery import GalleryClassifier
from torchface.errors import UserError
from torchface.ops.devices import rows_per_tile
from torchface.ops.neighbors import class_distances, distances_to, nearest
from torchface.ops.streams import Rows, collect, map_rows
from torchface.settings import Count, checked
from torchface.stages.stage import FeatureSet


class KNN(GalleryClassifier):
    """A tied vote goes to the tied class with the nearest member, or with `ties="lowest"` to the lowest label.

    A class's score is minus the distance to its nearest member, or the cosine with it.
    """

    @checked
    def __init__(
        self,
        k: Count = 1,
        metric: Literal["euclidean", "manhattan", "cosine"] = "euclidean",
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
    def rule(self) -> str:
        if self.ties == "lowest":
            return "A tied vote goes to the lowest label, as in MATLAB and scikit-learn (knn.ties: lowest)."
        return (
            "A tied vote goes to the tied class with the nearest member (knn.ties: nearest); "
            "knn.ties: lowest gives the MATLAB and scikit-learn rule."
        )

    def _prepared(self, x: Tensor) -> Tensor:
        """Between unit vectors, half the squared distance is the cosine distance."""
        if self.metric != "cosine":
            return x
        lengths = torch.linalg.vector_norm(x, dim=1, keepdim=True)
        # A zero vector has no direction, so it gets an axis of its own, at right angles to all the rest.
        return torch.cat([x, (lengths == 0).to(x.dtype)], dim=1).div_(lengths.masked_fill(lengths == 0, 1))

    def _queries(self, x: Any) -> Tensor:
        gallery = self.gallery
        return self._prepared(self.queries(x, gallery[..., :-1] if self.metric == "cosine" else gallery)).detach()

    def _in_metric(self, distances: Tensor) -> Tensor:
        return distances.square() / 2 if self.metric == "cosine" else distances

    @property
    def _p(self) -> int:
        return 1 if self.metric == "manhattan" else 2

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
        return collect(map_rows(lambda rows: _vote(rows, self.ties), voters, rows_per_tile(k * k, voters.device)))

    def predict(self, x: Any) -> Tensor:
        return self.classes[self._winners(self._queries(x))[:, -1]]

    def forward(self, x: Any) -> Tensor:
        queries = self._queries(x)
        by_class = class_distances(queries, self.gallery, self.columns, len(self.classes), self._p)
        scores = float(self.metric == "cosine") - self._in_metric(by_class)
        winners = self._winners(queries)[:, -1:]
        best = scores.gather(1, winners)
        # A nearer class that lost the vote falls as far behind the winner as it was ahead.
        behind = torch.minimum(best - (scores - best).abs(), torch.nextafter(best, torch.full_like(best, -torch.inf)))
        return behind.scatter_(1, winners, best)

    def add(self, x: Tensor, column: int) -> None:
        self.extend(self._queries(x), column)

    @classmethod
    def fit_together(cls, stages: Sequence[Self], data: Sequence[FeatureSet]) -> list[FeatureSet | UserError]:
        """Every k shares one gallery."""
        fitted: dict[tuple[FeatureSet, str], Self] = {}
        results: list[FeatureSet | UserError] = []
        for stage, examples in zip(stages, data, strict=True):
            twin = fitted.get((examples, stage.metric))
            if twin is not None and stage.k <= examples.y.numel():
                stage._buffers.update(twin._buffers)
                results.append(examples)
                continue
            results += super().fit_together([stage], [examples])
            if results[-1] is examples:
                fitted[examples, stage.metric] = stage
        return results

    @classmethod
    def predict_together(cls, stages: Sequence[Self], x: Rows) -> list[Tensor]:
        """Every k shares one search."""
        widest = {(stage.metric, stage.ties): stage for stage in sorted(stages, key=lambda stage: stage.k)}
        labels = {rule: stage._labels_by_k(x) for rule, stage in widest.items()}
        return [labels[stage.metric, stage.ties][: stage.k][-1] for stage in stages]

    def _labels_by_k(self, x: Rows) -> Sequence[Tensor]:
        return self.classes[
            collect(map_rows(lambda batch: self._winners(self._queries(self.fed(batch))), x, len(x)))
        ].unbind(1)


def _vote(voters: Tensor, ties: str) -> Tensor:
    """The winner among the first 1, 2, ... k of the voters, who are in order of distance: (N, k) -> (N, k)."""
    k = voters.shape[1]
    # votes[n, j, i]: how many of the first j + 1 voters agree with voter i
    votes = (voters[:, :, None] == voters[:, None, :]).cumsum(1)
    rank = voters[:, None, :] if ties == "lowest" else torch.arange(k, device=voters.device)
    return voters.gather(1, torch.sub(rank, votes, alpha=1 << 32).argmin(2))
