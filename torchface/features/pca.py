"""Principal component analysis: on faces, eigenfaces."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import torch
from torch import Tensor

from torchface.errors import UserError
from torchface.features.decomposition import Decomposition, decompose
from torchface.ops.products import inner
from torchface.ops.streams import Rows, collect
from torchface.settings import Count, SettingError, Share, Whole, checked
from torchface.stages.inputs import as_tensor
from torchface.stages.stage import FeatureSet, Stage


class PCA(Stage):
    """Projects centred rows on the directions of most variance.

    `components` is a count, a share of the variance such as 0.95, "tail" for where the eigenvalues go flat, or None
    for the rank. `drop` leaves out that many of those from the front, where lighting tends to be.
    """

    takes_uint8 = True
    refit_in_folds = True

    mean: Tensor
    basis: Tensor  # (components, D), orthonormal
    eigenvalues: Tensor  # variances, with divisor N - 1
    total_variance: Tensor

    @checked
    def __init__(
        self,
        components: Count | Share | Literal["tail"] | None = None,
        whiten: bool = False,
        drop: Whole = 0,
        solver: Literal["auto", "eigh", "svd"] = "auto",
    ) -> None:
        super().__init__()
        self.components = components
        self.whiten = whiten
        self.drop = drop
        self.solver = solver
        self.learns("mean", "basis", "eigenvalues", "total_variance")

    def fit(self, x: Any, y: Any = None) -> Self:
        """`x` is (N, D), or a DataLoader, Dataset or iterator of batches, which need not fit in memory."""
        self._keep(_decompose(x, [self]))
        return self

    def forward(self, x: Any) -> Tensor:
        scores = inner(self.centred(x, self.mean), self.basis)
        return scores * self.eigenvalues.rsqrt() if self.whiten else scores

    def reconstruct(self, z: Any) -> Tensor:
        """Rows from their scores. Given only the leading scores, it uses only those components."""
        z = as_tensor(z, self.device)
        count = z.shape[-1]
        z = self.rows_like(z, self.eigenvalues[:count])
        return (z * self.eigenvalues[:count].sqrt() if self.whiten else z) @ self.basis[:count] + self.mean

    @property
    def explained(self) -> Tensor:
        """Each component's share of the total variance."""
        return self.eigenvalues / self.total_variance

    def _wanted(self, spectrum: Tensor, total_variance: Tensor) -> int:
        if isinstance(self.components, int):
            return self.components
        if isinstance(self.components, float):
            short = spectrum.cumsum(0) < self.components * total_variance
            return min(len(spectrum), int(short.sum()) + 1)
        return _tail_start(spectrum) if self.components == "tail" else len(spectrum)

    def _keep(self, found: Decomposition) -> None:
        rank = len(found.spectrum)
        wanted = self._wanted(found.spectrum, found.total_variance)
        count = self.limit("components", wanted, rank, f"the training data has rank {rank}")
        kept = slice(self.limit("drop", self.drop, count - 1, f"only {count} components are kept"), count)
        self.mean, self.basis = found.mean, found.axes[kept]
        self.eigenvalues = found.spectrum[kept].to(found.mean.dtype)
        self.total_variance = found.total_variance.to(found.mean.dtype)

    @classmethod
    def fit_together(cls, stages: Sequence[Self], data: Sequence[FeatureSet]) -> list[FeatureSet | UserError]:
        """One decomposition serves every dimension."""
        results: dict[Stage, FeatureSet | UserError] = {}
        sharing = defaultdict(list)
        for stage, examples in zip(stages, data, strict=True):
            sharing[examples, stage.solver].append(stage)
        for (examples, _), group in sharing.items():
            found = _decompose(examples.x, group)
            for stage in group:
                try:
                    stage._keep(found)
                except SettingError as error:
                    results[stage] = error
            fitted = [stage for stage in group if stage not in results]
            for stage, scores in zip(fitted, cls.transform_together(fitted, examples.x), strict=True):
                results[stage] = replace(examples, x=scores)
        return [results[stage] for stage in stages]

    @classmethod
    def transform_together(cls, stages: Sequence[Self], x: Rows) -> list[Rows]:
        """One projection serves every dimension."""
        by_size = sorted(stages, key=lambda stage: len(stage.basis))
        widest = {(stage.solver, stage.drop, stage.whiten): stage for stage in by_size}
        scores = {key: collect(stage.transform(x)) for key, stage in widest.items()}
        return [scores[stage.solver, stage.drop, stage.whiten][:, : len(stage.basis)] for stage in stages]


def _tail_start(spectrum: Tensor) -> int:
    """The knee of the log-eigenvalues: the point farthest below the chord of the curve."""
    # The very last eigenvalues plunge as the rank runs out, and are no part of the flat tail.
    curve = spectrum[: max(1, int((spectrum >= spectrum[len(spectrum) * 3 // 4]).sum()))].log()
    chord = curve[0] + (curve[-1] - curve[0]) * torch.linspace(0, 1, len(curve)).to(curve)
    return int((chord - curve).argmax()) + 1


def _decompose(x: Any, stages: Sequence[PCA]) -> Decomposition:
    """Enough components for all the stages."""
    counts = [stage.components for stage in stages if isinstance(stage.components, int)]

    def wanted(spectrum: Tensor, total_variance: Tensor) -> int:
        return max(stage._wanted(spectrum, total_variance) for stage in stages)

    return decompose(x, stages[0].device, stages[0].solver, max(counts) if len(counts) == len(stages) else None, wanted)
