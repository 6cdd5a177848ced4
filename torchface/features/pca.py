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
    """Principal component analysis, which on faces gives eigenfaces.

    It finds the directions in which the training images vary most, and describes each image by its position along them.
    It takes (N, D) rows, or images, which it flattens, and gives (N, components) scores. As the first stage of a
    Recognizer, it works in grey levels of 0-255, as OpenCV and MATLAB do.

    Parameters
    ----------
    components : int, float, "tail", "fisher" or None, default None
        How many components to keep. A float such as 0.95 keeps that share of the variance. "tail" stops where the
        eigenvalues go flat. "fisher" keeps the number of rows less the number of classes, as Fisherfaces do. None keeps
        all that the data has.
    whiten : bool, default False
        Whether to scale each score to a variance of 1.
    drop : int, default 0
        How many of those components to leave out from the front, where changes of lighting tend to be.
    solver : "auto", "eigh" or "svd", default "auto"
        How the components are found. "auto" chooses the fastest way for the size of the data.

    Attributes
    ----------
    mean : (D,) tensor
        The mean of the training rows.
    basis : (components, D) tensor
        The eigenfaces, as orthonormal rows.
    eigenvalues : (components,) tensor
        The variance along each component, with the divisor N - 1.

    References
    ----------
    Turk and Pentland, "Eigenfaces for recognition", 1991.

    Examples
    --------
    >>> from torchface import PCA, FaceDataset
    >>> x = FaceDataset("demo", size=(28, 23), people=10).load() / 255
    >>> pca = PCA(components=20).fit(x)
    >>> scores = pca(x)
    >>> scores.shape, pca.reconstruct(scores).shape
    (torch.Size([100, 20]), torch.Size([100, 644]))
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
        for stage, training in zip(stages, data, strict=True):
            sharing[training, stage.solver].append(stage)
        for (training, _), group in sharing.items():
            freedom = len(training.y) - len(training.classes)
            found = attempt(lambda: _decompose(training.x, group, freedom))  # noqa: B023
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
        # `addcmul` scales the rows and subtracts them from the mean in one pass. That gives the wrong sign, hence the
        # minus.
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
        """The spectrum and the eigenfaces. With a grid, they are those of its PCA with the most components."""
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
        """How many components the setting asks for. `freedom` is the number of rows less that of classes."""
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
