"""From a method and a protocol to score records, which every rate, curve, grid and report then reads."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import nn

from torchface.config import specs
from torchface.config.schema import Config
from torchface.data.images.loading import DetectionStatus
from torchface.data.splits.protocols import Split, k_folds
from torchface.errors import UserError, collecting_notes
from torchface.experiment.protocol import Protocol
from torchface.metrics.predictions import Predictions, predict
from torchface.progress import track
from torchface.recognizer.model import Recognizer
from torchface.stages import executor
from torchface.stages.chain import Chain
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


@dataclass
class Records:
    """What all the splits gave."""

    known: list[Predictions] = field(default_factory=list)
    strangers: list[Predictions] = field(default_factory=list)
    cell_rates: list[np.ndarray] = field(default_factory=list)  # by split, each cell's rank-1 rate
    first: Fitted | None = None
    first_tree: StageTree | None = None


class Runner:
    """Runs a config's method on a protocol, along with the `cells` that differ from it in stages or distortion only.

    `modules` are the user's own, which the config refers to by index.
    """

    def __init__(
        self, protocol: Protocol, config: Config, cells: Sequence[Config] = (), modules: Sequence[nn.Module] = ()
    ) -> None:
        self.protocol, self.config, self.cells, self.modules = protocol, config, list(cells), modules
        self._originals: dict[str, Stage] = {}

    def fit(self, train: np.ndarray, clamp_to_data: bool = False, calibrated: bool = True) -> Fitted:
        """The method's model for these training images."""
        protocol = self.protocol
        gallery, faces = self._gallery(train)
        if not clamp_to_data and train is protocol.saved_training:
            protocol.require_everyone(gallery)
        config = self._choose(gallery, faces) if self.config.choose_on_folds else self.config
        stages = [self._stage(spec, clamp_to_data) for spec in config.chain]
        model = Recognizer.of_stages(stages, config if calibrated else config.model_copy(update={"reject": None}))
        names = [protocol.dataset.classes[label] for label in gallery.classes]
        model.to(protocol.device).fit_faces(gallery, names, protocol.faces.preprocessor, protocol.faces.hashes[faces])
        return Fitted(model, config, gallery, faces)

    def run(self, saved: Fitted | None = None, cells_only: bool = False) -> Records:
        """Goes through the splits. `saved` is the model of a single split, if it has been fitted already."""
        protocol, records = self.protocol, Records()
        for number, split in enumerate(track(protocol.splits, "Splits")):
            with collecting_notes():  # those of the saved model are enough
                if cells_only:
                    fitted, gallery = None, self._gallery(split.train)[0]
                else:
                    reused = saved if protocol.is_single else None
                    fitted = reused or self.fit(split.train, protocol.clamp_to_data, len(split.strangers) > 0)
                    gallery = fitted.gallery
            if fitted:
                records.first = records.first or fitted
                records.known.append(self._predict(fitted, split.test, number))
                if len(split.strangers):
                    records.strangers.append(self._predict(fitted, split.strangers, number))
            if self.cells:
                tree = self._tree(self.cells, gallery, protocol.clamp_to_data)
                records.first_tree = records.first_tree or tree
                records.cell_rates.append(self._rates(tree, self.cells, gallery, split.test))
        return records

    def _stage(self, spec: specs.Spec, clamp_to_data: bool) -> Stage:
        """Stages that learn nothing are made once, and then remember their outputs from one split to the next."""
        if (key := repr(spec)) not in self._originals:
            self._originals[key] = specs.build(spec, self.config.seed, self.modules)
        return executor.unfitted(self._originals[key], clamp_to_data).to(self.protocol.device)

    def _gallery(self, train: np.ndarray) -> tuple[FeatureSet, np.ndarray]:
        return self.protocol.gallery(train, Chain(self._stage(spec, True) for spec in self.config.features))

    def _predict(self, fitted: Fitted, images: np.ndarray, split: int) -> Predictions:
        probes = self.protocol.images(images, self.config.distort)
        has_face = self.protocol.faces.status[images] != DetectionStatus.NONE
        return predict(fitted.model, probes, fitted.gallery.classes, images, has_face, split)

    def _tree(self, cells: Sequence[Config], gallery: FeatureSet, clamp_to_data: bool) -> StageTree:
        return StageTree([cell.chain for cell in cells], lambda spec: self._stage(spec, clamp_to_data)).fit(gallery)

    def _rates(self, tree: StageTree, cells: Sequence[Config], gallery: FeatureSet, test: np.ndarray) -> np.ndarray:
        """Each cell's rank-1 rate, or NaN if it could not be fitted."""
        rates = np.full(len(cells), np.nan)
        has_face = self.protocol.faces.status[self.protocol.faces.photo_of[test]] != DetectionStatus.NONE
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
        whole = self._tree(cells, gallery, self.protocol.clamp_to_data) if cells else None
        if not (cells := [cell for index, cell in enumerate(cells) if whole and not whole.error(index)]):
            raise UserError("choose_on_folds needs a grid over stages' settings, with the config's other values on it.")
        photos, rng = self.protocol.faces.photo_of[faces], random.Random(self.config.seed)
        folds: list[Split] = k_folds(self.protocol.dataset, self.config.choose_on_folds or 0, rng, np.sort(photos))
        if not folds:
            raise UserError("choose_on_folds needs people with two training images or more. Add images, or remove it.")
        right = np.zeros(len(cells))
        for fold in folds:
            held = np.isin(photos, fold.test)
            part = gallery.subset(np.flatnonzero(~held))
            right += np.rint(held.sum() * self._rates(self._tree(cells, part, True), cells, part, faces[held]))
        return cells[int(np.nan_to_num(right, nan=-1).argmax())]
