"""From a method and a protocol to score records, which every rate, curve, grid and report then reads."""

import copy
import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import cast

import numpy as np
import torch
from torch import nn

from torchface.classifiers.bp import BPNetwork
from torchface.config import specs
from torchface.config.schema import Config
from torchface.data.images.loading import DetectionStatus
from torchface.data.splits.protocols import Split, k_folds
from torchface.errors import Notes, UserError, attempt, collecting_notes
from torchface.experiment.pairs import judge_pairs, pair_sides
from torchface.experiment.protocol import Protocol
from torchface.metrics.pairs import PairDecisions
from torchface.metrics.predictions import Predictions, predict
from torchface.metrics.verification import Verification
from torchface.progress import track
from torchface.recognizer.model import Recognizer
from torchface.stages import executor
from torchface.stages.chain import Chain, Frozen
from torchface.stages.classifier import Classifier
from torchface.stages.feature_set import FeatureSet
from torchface.stages.stage import Stage
from torchface.stages.tree import StageTree

# So many splits' networks may train together, as long as their galleries hold no more pixels than this.
MAX_STACKED, STACKED_PIXELS = 16, 1 << 25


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
    pairs: list[PairDecisions] = field(default_factory=list)  # in place of those two, with `split.pairs`
    verification: Verification = field(default_factory=Verification)
    cell_rates: list[np.ndarray] = field(default_factory=list)  # by split, each cell's rank-1 rate
    first: Fitted | None = None
    first_tree: StageTree | None = None
    cell_errors: list[str] = field(default_factory=list)
    notes: Notes = field(default_factory=dict)  # of the splits' own models

    @property
    def correct(self) -> list[np.ndarray]:
        """By split: whether each probe, or each pair, was got right."""
        return [own.correct for own in self.pairs] or [own.correct for own in self.known]

    @property
    def rates(self) -> np.ndarray:
        return np.array([own.mean() for own in self.correct])


class Runner:
    """Runs a config's method on a protocol, along with the `cells` that differ from it in stages or distortion only.

    `modules` are the user's own, which the config refers to by index.
    """

    def __init__(
        self, protocol: Protocol, config: Config, cells: Sequence[Config] = (), modules: Sequence[nn.Module] = ()
    ) -> None:
        self.protocol, self.config, self.cells, self.modules = protocol, config, list(cells), modules
        self._originals: dict[str, Stage] = {}
        self._ahead: dict[int, Fitted] = {}  # by split: models that were fitted along with an earlier one

    def fit_saved(self) -> Fitted:
        """The model that a run keeps."""
        protocol = self.protocol
        return self.fit(protocol.saved_training, protocol.splits[0].background if protocol.is_single else None)

    def fit(
        self,
        train: np.ndarray,
        background: np.ndarray | None = None,
        clamp_to_data: bool = False,
        calibrated: bool = True,
    ) -> Fitted:
        """The method's model for these training images. Given any `background` ones, its features learn from those."""
        protocol = self.protocol
        gallery, faces = self._gallery(train)
        if not clamp_to_data and train is protocol.saved_training:
            protocol.require_everyone(gallery)
        others = self._gallery(background) if background is not None and len(background) else None
        config, features, classifier = self._unfitted(*(others or (gallery, faces)), clamp_to_data)
        if others:
            executor.fit(features, others[0])
        # Frozen, they stay as they are while the gallery is enrolled and the threshold is set.
        stages = [Frozen(features), classifier] if others else [*features, classifier]
        model = Recognizer.of_stages(stages, config if calibrated else config.model_copy(update={"reject": None}))
        names = self._names(gallery)
        model.to(protocol.device).fit_faces(gallery, names, protocol.faces.preprocessor, protocol.faces.hashes[faces])
        model.features = features
        return Fitted(model, config, gallery, faces)

    def test(self) -> Records:
        """The method's ranks and scores on every split. Its cells only serve `choose_on_folds`."""
        records = Records()
        with collecting_notes() as records.notes:
            for number in track(range(len(self.protocol.splits)), "Splits"):
                self._test(number, records, check_faces=False)
        return records

    def run(self, saved: Fitted | None = None, cells_only: bool = False) -> Records:
        """`test`, with each cell's rates too. `saved` is the model of a single split, if it is fitted already."""
        protocol, records = self.protocol, Records()
        for number, split in enumerate(track(protocol.splits, "Splits")):
            with collecting_notes():  # those of the saved model are enough
                fitted = None if cells_only else self._test(number, records, saved if protocol.is_single else None)
                if not self.cells:
                    continue
                if split.pairs or len(split.background):
                    records.cell_rates.append(self._rates_one_by_one(number, records))
                    continue
                gallery = fitted.gallery if fitted else self._gallery(split.train)[0]
            tree = self._tree(self.cells, gallery, protocol.clamp_to_data)
            records.first_tree = records.first_tree or tree
            records.cell_errors += map(str, filter(None, map(tree.error, range(len(self.cells)))))
            records.cell_rates.append(self._rates(tree, self.cells, gallery, split.test))
        return records

    def _test(
        self, number: int, records: Records, fitted: Fitted | None = None, check_faces: bool = True
    ) -> Fitted | None:
        """Adds one split to the records, and gives its model. Pairs need none."""
        split = self.protocol.splits[number]
        if split.pairs:
            records.pairs.append(decisions := self._judge_pairs(split))
            records.verification.add(decisions.score, decisions.same)
            return None
        fitted = fitted or self._model_of(number)
        records.first = records.first or fitted
        for images, found in ((split.test, records.known), (split.strangers, records.strangers)):
            if len(images):
                probes, classes = self.protocol.images(images, self.config.distort), fitted.gallery.classes
                has_face = self.protocol.faces.status[images] != DetectionStatus.NONE
                tally = records.verification
                found.append(predict(fitted.model, probes, classes, images, has_face, tally, number, check_faces))
        return fitted

    def _model_of(self, number: int) -> Fitted:
        protocol, split = self.protocol, self.protocol.splits[number]
        is_plain = not (split.needs_threshold or self.config.choose_on_folds)
        if number not in self._ahead and is_plain and isinstance(self._stage(self.config.classifier, True), BPNetwork):
            count = min(
                MAX_STACKED, STACKED_PIXELS // (len(split.train) * math.prod(protocol.faces.preprocessor.shape))
            )
            if count > 1 and len(splits := protocol.splits[number : number + count]) > 1:
                self._ahead = dict(enumerate(self._fit_stacked(splits), number))
        return self._ahead.pop(number, None) or self.fit(
            split.train, split.background, protocol.clamp_to_data, split.needs_threshold
        )

    def _fit_stacked(self, splits: Sequence[Split]) -> list[Fitted]:
        """Uncalibrated models whose networks train as one stack, which shares the cost of each step."""
        models, inputs = [], []
        for split in splits:
            gallery, faces = self._gallery(split.train)
            config, features, classifier = self._unfitted(gallery, faces, self.protocol.clamp_to_data)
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

    def _judge_pairs(self, split: Split) -> PairDecisions:
        features = Chain(self._stage(spec, True) for spec in self.config.features)
        classifier = cast(Classifier, self._stage(self.config.classifier, True))
        learns = executor.learns_anything(features) or bool(self.config.choose_on_folds)
        train, tuning = pair_sides(self.protocol, split, learns)
        if len(train):
            gallery, faces = self._gallery(train)
            _, features, classifier = self._unfitted(gallery, faces, True)
            executor.fit(features, gallery)
        assert split.pairs
        return judge_pairs(self.protocol, split.pairs, tuning, features, classifier, self.config.distort)

    def _rates_one_by_one(self, number: int, records: Records) -> np.ndarray:
        """For splits on which the stages do not all learn from one set, as those of a StageTree do."""
        rates = np.full(len(self.cells), np.nan)
        for index, cell in enumerate(self.cells):
            runner = copy.copy(self)  # it shares the stages that learn nothing, and so their outputs
            runner.config = cell.model_copy(update={"reject": None, "choose_on_folds": None})
            if isinstance(error := attempt(runner._test, number, own := Records()), UserError):
                records.cell_errors.append(str(error))
            else:
                rates[index] = own.rates[0]
        return rates

    def _unfitted(self, data: FeatureSet, faces: np.ndarray, clamp_to_data: bool) -> tuple[Config, Chain, Classifier]:
        """The config, with any settings chosen on this data, and its stages."""
        config = self._choose(data, faces) if self.config.choose_on_folds else self.config
        *features, classifier = (self._stage(spec, clamp_to_data) for spec in config.chain)
        return config, Chain(features), cast(Classifier, classifier)

    def _stage(self, spec: specs.Spec, clamp_to_data: bool) -> Stage:
        """Stages that learn nothing are made once, and then remember their outputs from one split to the next."""
        if (key := repr(spec)) not in self._originals:
            self._originals[key] = specs.build(spec, self.config.seed, self.modules)
        return executor.unfitted(self._originals[key], clamp_to_data).to(self.protocol.device)

    def _gallery(self, train: np.ndarray) -> tuple[FeatureSet, np.ndarray]:
        return self.protocol.gallery(train, Chain(self._stage(spec, True) for spec in self.config.features))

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
