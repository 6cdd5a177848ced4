"""Looking inside a fitted model, for the figures."""

import numpy as np
from torch import Tensor

from torchface.classifiers.bp import BPNetwork
from torchface.config.schema import Config
from torchface.data.images.loading import DetectionStatus
from torchface.data.sets.loaded import LoadedSet
from torchface.data.splits.protocols import Split
from torchface.errors import UserError
from torchface.experiment.result import Diagnostics
from torchface.features.ica import ICA
from torchface.features.lda import LDA
from torchface.features.pca import PCA
from torchface.grid import StageTree
from torchface.metrics import NOBODY, Predictions
from torchface.recognizer.model import Recognizer
from torchface.stages.chain import Chain

EIGENFACES = (1, 5, 10, 15, 20, 30, 50, 70, 100, 150)
REBUILT_FROM = range(20, 161, 20)
MAX_POINTS = 1000
MAX_AVERAGED = 4000
MAX_MISTAKES = 24
EMBEDDING_WIDTH = 50


def _some(indices: np.ndarray, limit: int) -> np.ndarray:
    return indices[:: max(1, -(-len(indices) // limit))]


def _array(x: Tensor) -> np.ndarray:
    return x.detach().float().cpu().numpy()


def diagnose(
    model: Recognizer,
    faces: LoadedSet,
    targets: np.ndarray,
    split: Split,
    answers: Predictions | None,
    config: Config,
    tree: StageTree | None = None,
    chain: int = 0,
) -> Diagnostics:
    """With the grid's `tree`, the widest PCA on it is shown, since it holds the model's own."""
    diagnostics = Diagnostics()
    test = _some(split.test[faces.status[split.test] != DetectionStatus.NONE], MAX_POINTS)
    train = _some(split.train, MAX_AVERAGED)
    if not len(test):
        return diagnostics
    test_images = faces.load(test).to(model.device)
    train_images = faces.load(train).to(model.device) if len(train) else test_images

    depth = next((depth for depth, stage in enumerate(model.features) if isinstance(stage, PCA)), None)
    own = None if depth is None else model.features[depth]
    widest = own
    if isinstance(own, PCA) and depth is not None:
        others = [stage for stage in tree.siblings(chain, depth) if isinstance(stage, PCA)] if tree else []
        widest = max([own, *(stage for stage in others if stage.drop == own.drop)], key=lambda stage: len(stage.basis))
        diagnostics.spectrum, diagnostics.components = _array(widest.explained), len(own.basis)
    before = Chain(model.features.stages[:depth] if depth is not None else ())

    features = model.features(test_images).flatten(1)
    diagnostics.embedded_classes = targets[test]
    diagnostics.embedding = _array(own(before(test_images))[:, :EMBEDDING_WIDTH]) if own else _own_components(features)
    if features.shape[1] == 1 and len(model.names) == 2:
        training = {"Training": (_array(model.features(train_images)).ravel(), targets[train])} if len(train) else {}
        diagnostics.axis_scores = training | {"Test": (_array(features).ravel(), targets[test])}
    if isinstance(model.classifier, BPNetwork):
        diagnostics.history = _array(model.classifier.history)

    if config.report.faces:
        diagnostics.thumbnails = test_images.cpu().numpy()
        _add_faces(
            diagnostics, before(train_images), before(test_images[:1]), widest if isinstance(widest, PCA) else None
        )
        _add_directions(diagnostics, model, train_images[:1])
        if answers:
            _add_mistakes(diagnostics, faces, targets, split.train, answers)
    return diagnostics


def _own_components(features: Tensor) -> np.ndarray | None:
    """For a model without PCA, the leading components of the features themselves."""
    try:
        return _array(PCA(EMBEDDING_WIDTH).clone(clamp_to_data=True).fit(features)(features))
    except UserError:  # a single image, or all alike
        return None


def _add_faces(diagnostics: Diagnostics, train: Tensor, one: Tensor, pca: PCA | None) -> None:
    shape = train.shape[1:]
    if len(shape) != 3 or shape[0] not in (1, 3):  # the PCA is of features that are no pictures
        return
    mean = pca.mean.view(shape) if pca else train.float().mean(0)
    diagnostics.mean_face = _array(mean)
    diagnostics.centred_faces = _array(train[:: max(1, len(train) // 8)][:8] - mean)
    if pca is None:
        return
    numbers = range(pca.drop + 1, pca.drop + len(pca.basis) + 1)
    shown = [number for number in EIGENFACES if number in numbers] if len(numbers) >= 20 else numbers[:10]
    diagnostics.eigenfaces = {str(number): _array(pca.basis[number - numbers.start].view(shape)) for number in shown}
    counts = [count for count in REBUILT_FROM if count < len(numbers)]
    counts += [len(numbers)] * (len(counts) < len(REBUILT_FROM))
    scores = pca(one)
    diagnostics.reconstructions = {
        str(count): _array(pca.reconstruct(scores[:, :count]).view(shape)) for count in counts
    }
    diagnostics.reconstructions["Original"] = _array(one[0])


def _add_directions(diagnostics: Diagnostics, model: Recognizer, image: Tensor) -> None:
    stages = model.features.stages
    if not stages or not isinstance(stages[-1], LDA | ICA):
        return
    first = len(stages) - 2 if len(stages) > 1 and isinstance(stages[-2], PCA) else len(stages) - 1
    shape = Chain(stages[:first])(image).shape[1:]
    if len(shape) == 3 and shape[0] in (1, 3):
        directions = stages[-1].basis[:10]
        if isinstance(pca := stages[first], PCA):
            directions = (directions * pca.eigenvalues.rsqrt() if pca.whiten else directions) @ pca.basis
        diagnostics.directions = {str(number): _array(row.view(shape)) for number, row in enumerate(directions, 1)}
        diagnostics.directions_of = type(stages[-1]).__name__


def _add_mistakes(
    diagnostics: Diagnostics, faces: LoadedSet, targets: np.ndarray, train: np.ndarray, answers: Predictions
) -> None:
    wrong = answers[(answers.split == answers.split[0]) & ~answers.correct & (answers.predicted != NOBODY)]
    wrong = wrong[_some(np.arange(len(wrong)), MAX_MISTAKES)]
    for face, truth, taken_for in zip(
        faces.load(wrong.sample), wrong.truth.tolist(), wrong.predicted.tolist(), strict=True
    ):
        theirs = faces.load(_some(train[targets[train] == taken_for], 50))
        nearest = theirs[(theirs.float() - face).flatten(1).norm(dim=1).argmin()].numpy() if len(theirs) else None
        diagnostics.mistakes.append((face.numpy(), truth, nearest, taken_for))
