"""A config's stages, fitted to the images of a protocol."""

import copy
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import nn

from torchface.classifiers.bp import BPNetwork
from torchface.config import specs
from torchface.config.schema import Config
from torchface.data.splits.protocols import Split, k_folds
from torchface.errors import UserError
from torchface.experiment.protocol import Protocol
from torchface.recognizer.model import Recognizer
from torchface.stages import executor
from torchface.stages.chain import Chain, Frozen
from torchface.stages.classifier import Classifier
from torchface.stages.feature_set import FeatureSet
from torchface.stages.stage import Stage
from torchface.stages.tree import StageTree


@dataclass
class Fitted:
    """A model, with what it was fitted to."""

    model: Recognizer
    config: Config  # with the settings that `choose_on_folds` chose, if any
    gallery: FeatureSet
    faces: np.ndarray  # the gallery's indices in the protocol


class Method:
    """Fits a config's models, and the `cells` that differ from it in stages or distortion only.

    `modules` are the user's own, which the config refers to by index.
    """

    def __init__(
        self, protocol: Protocol, config: Config, cells: Sequence[Config] = (), modules: Sequence[nn.Module] = ()
    ) -> None:
        self.protocol, self.config, self.cells, self.modules = protocol, config, list(cells), modules
        self._originals: dict[str, Stage] = {}

    def of_cell(self, cell: Config) -> "Method":
        """One cell on its own. It shares the stages that learn nothing, and so their outputs."""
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
        """Given any `background` images, the features learn from those, and not from the gallery."""
        protocol = self.protocol
        others = self.gallery(background) if background is not None and len(background) else None
        config, features, classifier = self.unfitted(*(others or (gallery, faces)), clamp_to_data)
        stages = [*features, classifier]
        if others and executor.learns_anything(features):
            executor.fit(features, others[0])
            # Frozen, they stay as they are while the gallery is enrolled and the threshold is set.
            stages = [Frozen(features), classifier]
        model = Recognizer.of_stages(stages, config if calibrated else config.model_copy(update={"reject": None}))
        names = self._names(gallery)
        model.to(protocol.device).fit_faces(gallery, names, protocol.faces.preprocessor, protocol.faces.hashes[faces])
        model.features = features
        return Fitted(model, config, gallery, faces)

    def fit_stacked(self, splits: Sequence[Split]) -> list[Fitted]:
        """Uncalibrated models whose networks train as one stack, which shares the cost of each step."""
        models, inputs = [], []
        for split in splits:
            gallery, faces = self.gallery(split.train)
            config, features, classifier = self.unfitted(gallery, faces, self.protocol.clamp_to_data)
            model = Recognizer.of_stages([*features, classifier], config.model_copy(update={"reject": None}))
            model.names, model.preprocessor = [*self._names(gallery)], self.protocol.faces.preprocessor
            models.append(Fitted(model.to(self.protocol.device), config, gallery, faces))
            inputs.append(executor.fit(features, gallery))
        networks = [cast(BPNetwork, own.model.classifier) for own in models]
        for error in filter(None, BPNetwork.fit_together(networks, inputs)):
            raise error
        return models

    def _names(self, gallery: FeatureSet) -> list[str]:
        return [self.protocol.dataset.classes[label] for label in gallery.classes]

    def unfitted(self, data: FeatureSet, faces: np.ndarray, clamp_to_data: bool) -> tuple[Config, Chain, Classifier]:
        """The config, with any settings chosen on this data, and its stages."""
        config = self._choose(data, faces) if self.config.choose_on_folds else self.config
        *features, classifier = (self.stage(spec, clamp_to_data) for spec in config.chain)
        return config, Chain(features), cast(Classifier, classifier)

    def stage(self, spec: specs.Spec, clamp_to_data: bool) -> Stage:
        """Stages that learn nothing are made once, and then remember their outputs from one split to the next."""
        if (key := repr(spec)) not in self._originals:
            self._originals[key] = specs.build(spec, self.config.seed, self.modules)
        return executor.unfitted(self._originals[key], clamp_to_data).to(self.protocol.device)

    def gallery(self, train: np.ndarray) -> tuple[FeatureSet, np.ndarray]:
        return self.protocol.gallery(train, Chain(self.stage(spec, True) for spec in self.config.features))

    def tree(self, cells: Sequence[Config], gallery: FeatureSet, clamp_to_data: bool) -> StageTree:
        return StageTree([cell.chain for cell in cells], lambda spec: self.stage(spec, clamp_to_data)).fit(gallery)

    def rates(self, tree: StageTree, cells: Sequence[Config], gallery: FeatureSet, test: np.ndarray) -> np.ndarray:
        """Each cell's rank-1 rate, or NaN if it could not be fitted."""
        rates = np.full(len(cells), np.nan)
        has_face = self.protocol.faces.has_face[test]
        for key, distortion in {repr(cell.distort): cell.distort for cell in cells}.items():
            probes = self.protocol.images(test, distortion)
            columns = tree.predict(probes)
            here = [i for i, cell in enumerate(cells) if columns[i] is not None and repr(cell.distort) == key]
            if here:
                predicted = gallery.classes[torch.stack([columns[index] for index in here]).cpu().numpy()]  # type: ignore[misc]
                rates[here] = ((predicted == probes.labels) & has_face).mean(1)
        return rates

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
