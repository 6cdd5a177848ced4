"""Principal component analysis: on faces, eigenfaces."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, Literal, Self

import torch
from torch import Tensor

from torchface.errors import UserError, attempt
from torchface.features.decomposition import Decomposition, decompose
from torchface.features.nested import Nested
from torchface.features.projection import Projection
from torchface.ops.precision import full_precision
from torchface.ops.products import inner
from torchface.settings import Count, Share, Whole, checked
from torchface.stages.diagnostics import Diagnostic, Inspection, Pictures, Spectrum
from torchface.stages.feature_set import FeatureSet
from torchface.stages.inputs import WHITE, as_tensor, rows_like

EIGENFACES_SHOWN = (1, 5, 10, 15, 20, 30, 50, 70, 100, 150)
REBUILT_FROM = range(20, 161, 20)


class PCA(Nested, Projection):
    """Projects centred rows on the directions of most variance: (N, D) -> (N, components).

    `components` is a count; a share of the variance such as 0.95; "tail" for where the eigenvalues go flat; "fisher"
    for the number of rows less the number of classes, as in Fisherfaces; or None for the rank. `drop` leaves out that
    many of those from the front, where lighting tends to be. `whiten` brings each score to unit variance.

    After `fit` it has `mean` (D,), an orthonormal `basis` (components, D), `eigenvalues` and `explained`. As the first
    stage of a Recognizer, it gives these and its scores in grey levels of 0-255, as OpenCV and MATLAB do.
    """

    eigenvalues: Tensor  # variances, with divisor N - 1
    total_variance: Tensor
    input_scale: Tensor  # WHITE if it was fitted to a Recognizer's pixels, and otherwise 1
    # Every eigenvalue that `fit` found, with those past the cut. It is for the report, and is not saved.
    _spectrum: Tensor | None = None

    @checked
    def __init__(
        self,
        components: Count | Share | Literal["tail", "fisher"] | None = None,
        whiten: bool = False,
        drop: Whole = 0,
        solver: Literal["auto", "eigh", "svd"] = "auto",
    ) -> None:
        super().__init__()
        self.components = components
        self.whiten = whiten
        self.drop = drop
        self.solver = solver
        self.learns("eigenvalues", "total_variance", "input_scale")

    def fit(self, x: Any, y: Any = None) -> Self:
        """`x` is (N, D), or a DataLoader, Dataset or iterator of batches, which need not fit in memory."""
        labels = None if y is None or self.components != "fisher" else as_tensor(y, torch.device("cpu"))
        freedom = None if labels is None else len(labels) - len(labels.unique())
        self._keep(_decompose(x, [self], freedom), freedom, input_scale=1)
        return self

    @classmethod
    def fit_together(cls, stages: Sequence[Self], data: Sequence[FeatureSet]) -> list[UserError | None]:
        """One decomposition serves every dimension. It takes pixels as uint8, whose products are quick and exact."""
        errors: dict[PCA, UserError | None] = {}
        sharing = defaultdict(list)
        for stage, own in zip(stages, data, strict=True):
            sharing[own, stage.solver].append(stage)
        for (own, _), group in sharing.items():
            freedom = len(own.y) - len(own.classes)
            found = attempt(lambda: _decompose(own.x, group, freedom))  # noqa: B023
            for stage in group:
                errors[stage] = (
                    found
                    if isinstance(found, UserError)
                    else attempt(stage._keep, found, freedom, WHITE if found.of_uint8 else 1)
                )
        return [errors[stage] for stage in stages]

    def checked_input(self, x: Any) -> Tensor:
        rows = super().checked_input(x := as_tensor(x, self.device))
        return rows.div_(self.input_scale) if x.dtype == torch.uint8 else rows

    def forward(self, x: Tensor) -> Tensor:
        # The mean less the scaled rows takes one pass over them, and their difference would take two.
        scores = -inner(torch.addcmul(self.mean, x, self.input_scale, value=-1), self.basis)
        return scores * self.eigenvalues.rsqrt() if self.whiten else scores

    @full_precision
    def reconstruct(self, z: Any) -> Tensor:
        """(N, D) rows from their scores. Given only the leading scores, it uses only those components."""
        z = as_tensor(z, self.device)
        count = z.shape[-1]
        z = rows_like(z, self.eigenvalues[:count], "PCA")
        return (z * self.eigenvalues[:count].sqrt() if self.whiten else z) @ self.basis[:count] + self.mean

    def directions_in_input(self, directions: Tensor) -> Tensor:
        return (directions * self.eigenvalues.rsqrt() if self.whiten else directions) @ self.basis

    @property
    def worked_out(self) -> dict[str, Any]:
        return {"components": self.drop + len(self.basis)}

    @property
    def explained(self) -> Tensor:
        """Each component's share of the total variance."""
        return self.eigenvalues / self.total_variance

    def diagnostics(self, inspection: Inspection) -> Iterator[Diagnostic]:
        """Those of the widest PCA on the grid, since it holds this one."""
        alike = [other for other in inspection.alternatives if other.drop == self.drop]
        widest = max([self, *alike], key=lambda stage: len(stage.basis))
        known = (stage.eigenvalues if stage._spectrum is None else stage._spectrum for stage in (self, widest))
        yield Spectrum(max(known, key=len) / self.total_variance, len(self.basis))
        if inspection.as_pictures and inspection.probe.dim() == 4:
            yield from widest._pictures(inspection.probe)

    def _pictures(self, probe: Tensor) -> Iterator[Pictures]:
        shape, numbers = probe.shape[1:], range(self.drop + 1, self.drop + len(self.basis) + 1)
        shown = [number for number in EIGENFACES_SHOWN if number in numbers] if len(numbers) >= 20 else numbers[:10]
        eigenfaces = [(str(number), self.basis[number - numbers.start].view(shape)) for number in shown]
        caption = "Numbered by falling eigenvalue, each stretched to its own range."
        yield Pictures("eigenfaces", "Eigenfaces", caption, eigenfaces)

        counts = [count for count in REBUILT_FROM if count < len(numbers)]
        counts += [len(numbers)] * (len(counts) < len(REBUILT_FROM))
        scores = self(probe)
        rebuilt = [(str(count), self.reconstruct(scores[:, :count]).view(shape)) for count in counts]
        caption = "A test face rebuilt as mean + U Uᵀ (face − mean), from this many components."
        yield Pictures("reconstructions", "A face from its components", caption, [*rebuilt, ("Original", probe[0])])

    def _wanted(self, spectrum: Tensor, total_variance: Tensor, freedom: int | None) -> int:
        """`freedom` is the number of rows less the number of classes, if there are labels."""
        if isinstance(self.components, int):
            return self.components
        if isinstance(self.components, float):
            short = spectrum.cumsum(0) < self.components * total_variance
            return min(len(spectrum), int(short.sum()) + 1)
        if self.components == "fisher":
            if freedom is None:
                raise UserError("components: fisher counts the classes, so it needs labels: call fit(x, y).")
            return min(len(spectrum), freedom or len(spectrum))
        return _tail_start(spectrum) if self.components == "tail" else len(spectrum)

    def _keep(self, found: Decomposition, freedom: int | None, input_scale: int) -> None:
        rank = len(found.spectrum)
        wanted = self._wanted(found.spectrum, found.total_variance, freedom)
        count = self.limit("components", wanted, rank, f"the training data has rank {rank}")
        kept = slice(self.limit("drop", self.drop, count - 1, f"only {count} components are kept"), count)
        self.mean, self.basis = found.mean, found.axes[kept]
        self.eigenvalues = found.spectrum[kept].to(found.mean.dtype)
        self._spectrum = found.spectrum[kept.start :]
        self.total_variance = found.total_variance.to(found.mean.dtype)
        self.input_scale = found.mean.new_full((), input_scale)


def _tail_start(spectrum: Tensor) -> int:
    """The knee of the log-eigenvalues: the point farthest below the chord of the curve."""
    # The very last eigenvalues plunge as the rank runs out, and are no part of the flat tail.
    curve = spectrum[: max(1, int((spectrum >= spectrum[len(spectrum) * 3 // 4]).sum()))].log()
    chord = curve[0] + (curve[-1] - curve[0]) * torch.linspace(0, 1, len(curve)).to(curve)
    return int((chord - curve).argmax()) + 1


def _decompose(x: Any, stages: Sequence[PCA], freedom: int | None) -> Decomposition:
    """Enough components for all the stages."""
    counts = [stage.components for stage in stages if isinstance(stage.components, int)]

    def wanted(spectrum: Tensor, total_variance: Tensor) -> int:
        return max(stage._wanted(spectrum, total_variance, freedom) for stage in stages)

    return decompose(x, stages[0].device, stages[0].solver, max(counts) if len(counts) == len(stages) else None, wanted)
