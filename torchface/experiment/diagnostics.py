"""Looking inside a fitted model, for the figures."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from torchface.config.specs import Spec
from torchface.errors import UserError, attempt
from torchface.experiment.probes_shown import ShownProbe
from torchface.features.pca import PCA
from torchface.features.projection import Projection
from torchface.ops.streams import collect
from torchface.recognizer.model import Recognizer
from torchface.stages import executor
from torchface.stages.diagnostics import Diagnostic, Inspection, Pictures
from torchface.stages.feature_set import FeatureSet
from torchface.stages.tree import StageTree

MAX_POINTS = 1000
MAX_AVERAGED = 4000
EMBEDDING_WIDTH = 50


@dataclass
class Diagnostics:
    """What the figures show of a model, beyond its predictions. All of it is on the CPU."""

    of_stages: list[Diagnostic] = field(default_factory=list)
    # Some test images in the leading components: (N, components), with their (N,) classes and (N, C, H, W) pixels.
    embedding: np.ndarray | None = None
    embedded_classes: np.ndarray | None = None
    thumbnails: np.ndarray | None = None
    # For two classes on one axis: the scores and classes of the "Training" and "Test" sets.
    axis_scores: dict[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    # By outcome, such as "misnamed": how many probes had it in all the splits, and those that the report lists.
    probes: dict[str, tuple[int, list[ShownProbe]]] = field(default_factory=dict)

    def offered[Kind](self, kind: type[Kind]) -> list[Kind]:
        return [diagnostic for diagnostic in self.of_stages if isinstance(diagnostic, kind)]


@torch.no_grad()
def diagnose(
    model: Recognizer,
    gallery: FeatureSet,
    probes: FeatureSet,
    show_faces: bool,
    tree: StageTree | None = None,
    specs: Sequence[Spec] = (),
) -> Diagnostics:
    """Collects what the figures show of a model.

    Given the grid's `tree` and the `specs` of the model's features, a stage can also show its variants on the grid.
    """
    if not len(probes):
        return Diagnostics()
    probes = probes.thinned(MAX_POINTS)
    training = gallery.thinned(MAX_AVERAGED) if len(gallery) else probes
    offered = [*_mean_face(collect(training.floats())), *_offered(model, probes, tree, specs)]
    found = Diagnostics(
        [_on_cpu(diagnostic) for diagnostic in offered if show_faces or not isinstance(diagnostic, Pictures)]
    )
    found.embedded_classes = probes.labels
    found.thumbnails = collect(probes.x).cpu().numpy() if show_faces else None

    def embedded(data: FeatureSet) -> Tensor:
        return collect(executor.transform(model.features, data).floats()).flatten(1)

    features = embedded(probes)
    found.embedding = _leading_components(model, probes, features)
    if features.shape[1] == 1 and len(model.names) == 2:
        sides = {"Training": training, "Test": probes} if len(gallery) else {"Test": probes}
        found.axis_scores = {name: (embedded(data).cpu().numpy().ravel(), data.labels) for name, data in sides.items()}
    return found


def _mean_face(faces: Tensor) -> list[Pictures]:
    mean = faces.mean(0)
    centred = [("", face - mean) for face in faces[:: max(1, len(faces) // 8)][:8]]
    return [
        Pictures("mean_face", "The mean face", "The average of the training images.", [("", mean)]),
        Pictures("centred_faces", "Centred faces", "Training images less the mean face.", centred),
    ]


def _offered(
    model: Recognizer, probes: FeatureSet, tree: StageTree | None, specs: Sequence[Spec]
) -> Iterator[Diagnostic]:
    probes, as_pictures = probes.subset(np.arange(1)), None
    for depth, stage in enumerate(model.stages):
        probe = collect(probes.floats())
        if probe.dim() == 4 and probe.shape[1] in (1, 3):
            as_pictures = _shaped_like(probe)
        others = tree.following(specs[:depth]) if tree else []
        yield from stage.diagnostics(Inspection(probe, as_pictures, [o for o in others if type(o) is type(stage)]))
        as_pictures = _seen_through(stage, as_pictures) if as_pictures and isinstance(stage, Projection) else None
        probes = executor.transform(stage, probes)


def _shaped_like(probe: Tensor) -> Callable[[Tensor], Tensor]:
    return lambda directions: directions.reshape(-1, *probe.shape[1:])


def _seen_through(stage: Projection, as_pictures: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda directions: as_pictures(stage.directions_in_input(directions))


def _on_cpu(diagnostic: Diagnostic) -> Diagnostic:
    if isinstance(diagnostic, Pictures):
        return diagnostic._replace(pictures=[(caption, image.float().cpu()) for caption, image in diagnostic.pictures])
    return type(diagnostic)(*(part.cpu() if isinstance(part, Tensor) else part for part in diagnostic))  # type: ignore[arg-type]


def _leading_components(model: Recognizer, probes: FeatureSet, features: Tensor) -> np.ndarray | None:
    """The points for the scatter plots.

    They are the scores of the model's own PCA, as textbooks plot them. A model without one gets a PCA of its features.
    """
    for stage in model.features:
        probes = executor.transform(stage, probes)
        if isinstance(stage, PCA):
            return collect(probes.x)[:, :EMBEDDING_WIDTH].cpu().numpy()
    pca = attempt(PCA(EMBEDDING_WIDTH).clone(clamp_to_data=True).fit, features)
    return None if isinstance(pca, UserError) else pca(features).cpu().numpy()  # a single image, or all alike
