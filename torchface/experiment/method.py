"""A config's stages, fitted to the images of a protocol."""

import copy
import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np
import torch

from torchface.config import building, specs
from torchface.config.schema import Config
from torchface.data.splits.protocols import Split, k_folds
from torchface.errors import UserError
from torchface.experiment.protocol import Protocol
from torchface.recognizer.model import Recognizer
from torchface.stages import executor
from torchface.stages.chain import Chain
from torchface.stages.classifier import Classifier
from torchface.stages.feature_set import FeatureSet
from torchface.stages.stage import Stage
from torchface.stages.tree import StageTree
from torchface.stages.wrapping import Frozen


@dataclass
class Fitted:
    """A model, with what it was fitted to."""

    model: Recognizer
    config: Config  # with the settings that `choose_on_folds` chose, if any
    gallery: FeatureSet
    faces: np.ndarray  # the gallery's indices in the protocol


class Method:
    """Fits a config's models, and the `cells` that differ from it in stages or distortion only.

    `given` has the stages that the user made in Python, which the config refers to.
    """

    def __init__(
        self, protocol: Protocol, config: Config, cells: Sequence[Config] = (), given: building.Given | None = None
    ) -> None:
        self.protocol, self.config, self.cells, self.given = protocol, config, list(cells), given
        self._originals: dict[str, Stage] = {}

    def of_cell(self, cell: Config) -> "Method":
        """The Method for a single cell. It shares this one's stages that learn nothing, and so their stored outputs."""
        method = copy.copy(self)
        method.config, method.cells = cell.model_copy(update={"reject": None, "choose_on_folds": None}), []
        return method

    def fit_saved(self) -> Fitted:
        """The model that a run keeps."""
        protocol = self.protocol
        gallery, faces = self.gallery(protocol.saved_training)
        protocol.require_everyone(gallery)
        background = protocol.splits[0].background if protocol.is_single else None
        return self._fit(gallery, faces, background, clamp_to_data=False, calibrated=True)

    def fit_split(self, split: Split) -> Fitted:
        """The model that is tested on one split."""
        gallery, faces = self.gallery(split.train)
        return self._fit(gallery, faces, split.background, self.protocol.clamp_to_data, split.needs_threshold)

    def _fit(
        self,
        gallery: FeatureSet,
        faces: np.ndarray,
        background: np.ndarray | None,
        clamp_to_data: bool,
        calibrated: bool,
    ) -> Fitted:
        """Fits a model to the gallery. If there are `background` images, the features learn from those instead."""
        protocol = self.protocol
        others = self.gallery(background) if background is not None and len(background) else None
        config, features, classifier = self.unfitted(*(others or (gallery, faces)), clamp_to_data)
        stages = [*features, classifier]
        if others and executor.learns_anything(features):
            executor.fit(features, others[0])
            # Frozen, they stay as they are while the gallery is enrolled and the threshold is set.
            stages = [Frozen(features, is_pretrained=True), classifier]
        model = Recognizer.of_stages(stages, config if calibrated else config.model_copy(update={"reject": None}))
        names = self._names(gallery)
        model.to(protocol.device).fit_faces(gallery, names, protocol.faces.preprocessor, protocol.faces.hashes[faces])
        model.features = features
        return Fitted(model, config, gallery, faces)

    def fit_stacked(self, splits: Sequence[Split]) -> list[Fitted]:
        """Fits a model without a threshold for each split. Their networks train together, which is faster."""
        models, inputs = [], []
        for split in splits:
            gallery, faces = self.gallery(split.train)
            config, features, classifier = self.unfitted(gallery, faces, self.protocol.clamp_to_data)
            model = Recognizer.of_stages([*features, classifier], config.model_copy(update={"reject": None}))
            model.names, model.preprocessor = [*self._names(gallery)], self.protocol.faces.preprocessor
            models.append(Fitted(model.to(self.protocol.device), config, gallery, faces))
            inputs.append(executor.fit(features, gallery))
        for error in filter(None, executor.fit_together([fitted.model.classifier for fitted in models], inputs)):
            raise error
        return models

    def _names(self, gallery: FeatureSet) -> list[str]:
        return [self.protocol.dataset.classes[label] for label in gallery.classes]

    def unfitted(self, data: FeatureSet, faces: np.ndarray, clamp_to_data: bool) -> tuple[Config, Chain, Classifier]:
        """The config, with any settings chosen on this data, and its stages."""
        config = self._choose(data, faces) if self.config.choose_on_folds else self.config
        return config, self.features(config, clamp_to_data), self.classifier(config, clamp_to_data)

    def features(self, config: Config, clamp_to_data: bool) -> Chain:
        return Chain(self._stage(spec, False, clamp_to_data) for spec in config.features)

    def classifier(self, config: Config, clamp_to_data: bool) -> Classifier:
        return cast(Classifier, self._stage(config.classifier, True, clamp_to_data))

    def _stage(self, spec: specs.Spec, is_classifier: bool, clamp_to_data: bool) -> Stage:
        """An unfitted stage for a spec. One that learns nothing is shared, so that its outputs are computed once."""
        if (key := repr((spec, is_classifier))) not in self._originals:
            self._originals[key] = building.build(spec, self.config.seed, self.given, is_classifier)
        return executor.unfitted(self._originals[key], clamp_to_data).to(self.protocol.device)

    def gallery(self, train: np.ndarray) -> tuple[FeatureSet, np.ndarray]:
        return self.protocol.gallery(train, self.features(self.config, clamp_to_data=True))

    def tree(self, cells: Sequence[Config], gallery: FeatureSet, clamp_to_data: bool) -> StageTree:
        build = partial(self._stage, clamp_to_data=clamp_to_data)
        return StageTree([cell.chain for cell in cells], build).fit(gallery)

    def rates(self, tree: StageTree, cells: Sequence[Config], gallery: FeatureSet, test: np.ndarray) -> np.ndarray:
        """Each cell's rank-1 rate, or NaN if it could not be fitted."""
        return np.array(
            [np.nan if correct is None else correct.mean() for correct in self.correct(tree, cells, gallery, test)]
        )

    def correct(
        self, tree: StageTree, cells: Sequence[Config], gallery: FeatureSet, test: np.ndarray
    ) -> list[np.ndarray | None]:
        """For each cell, whether its best match for each test image is right, or None if it could not be fitted."""
        by_cell: dict[int, np.ndarray] = {}
        has_face = self.protocol.faces.has_face[test]
        for key, distortion in {repr(cell.distort): cell.distort for cell in cells}.items():
            probes = self.protocol.images(test, distortion)
            columns = tree.predict(probes)
            here = [i for i, cell in enumerate(cells) if columns[i] is not None and repr(cell.distort) == key]
            if here:
                predicted = gallery.classes[torch.stack([columns[index] for index in here]).cpu().numpy()]  # type: ignore[misc]
                by_cell.update(zip(here, (predicted == probes.labels) & has_face, strict=True))
        return list(map(by_cell.get, range(len(cells))))

    def _choose(self, gallery: FeatureSet, faces: np.ndarray) -> Config:
        """The cell that does best on folds of the gallery; of equals, the first."""
        cells = [cell for cell in self.cells if cell.distort == self.config.distort]
        whole = self.tree(cells, gallery, self.protocol.clamp_to_data) if cells else None
        if not (cells := [cell for index, cell in enumerate(cells) if whole and not whole.error(index)]):
            raise UserError("choose_on_folds needs a grid over stages' settings, with the config's other values on it.")
        photos, rng = self.protocol.faces.photo_of[faces], random.Random(self.config.seed)
        folds = k_folds(self.protocol.dataset, self.config.choose_on_folds or 0, rng, np.sort(photos))
        if not folds:
            raise UserError("choose_on_folds needs people with two training images or more. Add images, or remove it.")
        right = np.zeros(len(cells))
        for fold in folds:
            held = np.isin(photos, fold.test)
            part = gallery.subset(np.flatnonzero(~held))
            right += np.rint(held.sum() * self.rates(self.tree(cells, part, True), cells, part, faces[held]))
        return cells[int(np.nan_to_num(right, nan=-1).argmax())]
