"""A config's data, read and split, and the fitting and scoring of chains on it."""

import random
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from torchface.config import specs
from torchface.config.schema import Config
from torchface.data.images.loading import DetectionStatus
from torchface.data.images.preprocessor import Preprocessor
from torchface.data.sets.dataset import FaceDataset
from torchface.data.sets.loaded import LoadedSet
from torchface.data.splits.protocols import Split, k_folds, make_splits
from torchface.errors import UserError, some
from torchface.grid import StageTree
from torchface.metrics import Predictions, answer
from torchface.ops.devices import upload
from torchface.ops.streams import Rows
from torchface.recognizer.model import Recognizer
from torchface.recognizer.provenance import listed
from torchface.stages.stage import FeatureSet, Stage

ESTIMATE_FOLDS = 5
# An estimate takes no further folds once it has tested this many images.
ESTIMATE_IMAGES = 1000


class Study:
    def __init__(self, config: Config, device: torch.device, template: Recognizer | None = None) -> None:
        """With a `template`, its stages stand in for those of the config."""
        self.config, self.device, self.template = config, device, template
        self.dataset = FaceDataset(**dict(config.data))
        self.targets = np.array(self.dataset.targets)
        splits = make_splits(self.dataset, config.split, config.seed)
        everything = np.arange(len(self.dataset))
        preprocessor = self.dataset.sized(
            Preprocessor(config.image), (splits[0].train if splits else everything).tolist()
        )
        in_use = (
            np.unique(np.concatenate([side for split in splits for side in vars(split).values()]))
            if splits
            else everything
        )
        self.faces = LoadedSet.scan(self.dataset, preprocessor, in_use)
        self.faces.refuse_damage()

        self.used = in_use[self.faces.status[in_use] != DetectionStatus.DAMAGED]
        self.learnable = self.used[self.faces.status[self.used] <= DetectionStatus.ONE_LARGEST]
        self.splits = [self._usable(split) for split in splits] or self._estimate_folds()
        # With one split, its model is the one saved. Otherwise the splits only measure, and the model learns from all.
        self.is_single = len(splits) == 1
        self.in_folds = not splits or bool(config.split and (config.split.folds or config.split.leave_one_out))
        self._require_everyone(splits[0].train if self.is_single else in_use)

    def _usable(self, split: Split) -> Split:
        found = self.faces.status
        split = Split(
            split.train[found[split.train] <= DetectionStatus.ONE_LARGEST],
            *(side[found[side] != DetectionStatus.DAMAGED] for side in (split.test, split.strangers)),
        )
        if not (len(split.train) and len(split.test)):
            raise UserError(
                "A side of the split has no usable images. `torchface check` lists what is wrong with them."
            )
        return split

    def _require_everyone(self, train: np.ndarray) -> None:
        faceless = np.setdiff1d(
            self.targets[np.intersect1d(train, self.used)], self.targets[np.intersect1d(train, self.learnable)]
        )
        if (len(faceless) and self.config.data.classes == "people") or not len(self.learnable):
            names = some(self.dataset.classes[index] for index in faceless) or "anyone"
            raise UserError(f"No training photo of {names} shows one clear face. Add one, or leave them out.")

    def _estimate_folds(self) -> list[Split]:
        if len(np.unique(self.targets[self.learnable])) < 2:
            return []
        folds = k_folds(self.dataset, ESTIMATE_FOLDS, random.Random(self.config.seed), self.learnable)
        tested = np.cumsum([len(fold.test) for fold in folds])
        return folds[: np.searchsorted(tested, ESTIMATE_IMAGES) + 1]

    def examples(self, train: np.ndarray) -> tuple[FeatureSet, np.ndarray]:
        """The training data, and the class of each of its labels."""
        classes, columns = np.unique(self.targets[train], return_inverse=True)
        return FeatureSet(
            self.faces.rows(train, self.device), upload(torch.from_numpy(columns), self.device), len(train)
        ), classes

    def test_rows(self, test: np.ndarray, variant: Config) -> Rows:
        return self.faces.rows(test, self.device, partial(variant.distort.apply, seed=variant.seed))

    def fit(self, variants: Sequence[Config], data: FeatureSet, clamp_to_data: bool) -> StageTree:
        """One chain for each variant. They differ from this study's config in stages and distortion only."""
        own = [*self.template.features, self.template.classifier] if self.template else []

        def build(description: Any) -> Stage:
            stage = own[description] if own else specs.build(description, self.config.seed)
            return stage.clone(clamp_to_data).to(self.device)

        return StageTree([range(len(own)) if own else variant.chain for variant in variants], build).fit(data)

    def accuracies(
        self, tree: StageTree, variants: Sequence[Config], test: np.ndarray, classes: np.ndarray
    ) -> np.ndarray:
        rates = np.full(len(variants), np.nan)
        has_face, truth = self.faces.status[test] != DetectionStatus.NONE, self.targets[test]
        for distortion, variant in {repr(variant.distort): variant for variant in variants}.items():
            for index, labels in enumerate(tree.predict(self.test_rows(test, variant))):
                if labels is not None and repr(variants[index].distort) == distortion:
                    rates[index] = np.mean((classes[labels.cpu().numpy()] == truth) & has_face)
        return rates

    def choose(self, variants: Sequence[Config], train: np.ndarray) -> int:
        """The variant that does best on folds of the training images; of equals, the first."""
        folds = k_folds(self.dataset, self.config.choose_on_folds or 0, random.Random(self.config.seed), train)
        if not folds:
            raise UserError("choose_on_folds needs people with two training images or more. Add images, or remove it.")
        right = np.zeros(len(variants))
        for fold in folds:
            data, classes = self.examples(fold.train)
            right += np.rint(
                len(fold.test)
                * self.accuracies(self.fit(variants, data, clamp_to_data=True), variants, fold.test, classes)
            )
        return int(np.nan_to_num(right, nan=-1).argmax())

    def recognizer(
        self, stages: list[Stage], data: FeatureSet, train: np.ndarray, classes: np.ndarray, calibrated: bool
    ) -> Recognizer:
        config = self.config if calibrated else self.config.model_copy(update={"reject": None})
        model = Recognizer.around(stages[:-1], stages[-1], config).to(self.device)
        return model.complete(
            data, [self.dataset.classes[index] for index in classes], self.faces.preprocessor, self.faces.hashes[train]
        )

    def answers(self, model: Recognizer, test: np.ndarray, classes: np.ndarray, split: int) -> Predictions:
        has_face = self.faces.status[test] != DetectionStatus.NONE
        return answer(model, self.test_rows(test, self.config), test, self.targets[test], has_face, classes, split)

    def record_test_set(self, model: Recognizer, test: np.ndarray, classes: np.ndarray) -> None:
        """Lets `evaluate` find the same images again."""
        test = test[np.isin(self.targets[test], classes)]
        columns = torch.from_numpy(np.searchsorted(classes, self.targets[test]))
        model.provenance.tested = listed(self.faces.hashes[test], columns)
