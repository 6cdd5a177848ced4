"""A config's data, read and split: which images are the gallery, and which the probes."""

import random
from functools import partial

import numpy as np
import torch

from torchface.config.schema import Config
from torchface.data.images.distortion import Distortion
from torchface.data.images.loading import DetectionStatus
from torchface.data.splits.protocols import Split, k_folds
from torchface.errors import UserError, some
from torchface.experiment.plan import Plan
from torchface.recognizer.subjects import choose_subjects
from torchface.stages.chain import Chain
from torchface.stages.feature_set import FeatureSet

ESTIMATE_FOLDS = 5
# An estimate takes no further folds once it has tested this many images.
ESTIMATE_IMAGES = 1000


class Protocol:
    """A config's images, read and split.

    It depends only on the config's `data`, `image`, `split` and `seed`, so any method can be run on it.
    """

    def __init__(self, config: Config, device: torch.device, plan: Plan | None = None) -> None:
        self.config, self.device = config, device
        self.plan = plan or Plan(config)
        self.dataset, declared, wanted = self.plan.dataset, self.plan.splits, self.plan.wanted
        self.faces = self.plan.faces(config.image, device)
        self.faces.refuse_damage()

        self.used = np.intersect1d(wanted, self.faces.readable)
        self.splits = [self._usable(split) for split in declared] or self._estimate_folds()
        self.is_estimate = not declared
        # With one split, the model that is tested is also the one that is saved. With several, the splits only measure
        # the accuracy, and the saved model learns from all the images.
        self.is_single = len(declared) == 1
        self.of_pairs = bool(config.split and config.split.pairs)
        # A fold has fewer images than the settings were chosen for, so it lowers counts such as `components`.
        has_folds = bool(config.split and (config.split.folds or config.split.leave_one_out))
        self.clamp_to_data = self.is_estimate or has_folds or self.of_pairs
        self.saved_training = declared[0].train if self.is_single else wanted
        self._remembered: dict[object, FeatureSet] = {}

    def _usable(self, declared: Split) -> Split:
        split = declared if len(self.used) == len(self.plan.wanted) else declared.among(self.used)
        if split.pairs and split.other_pairs:
            needed = [split.pairs.samples, split.other_pairs.samples]
        else:
            learnt_from = [split.train, split.background] if len(declared.background) else [split.train]
            needed = [*map(self.with_faces, learnt_from), split.test]
        if not all(map(len, needed)):
            raise UserError(
                "The training or the test set has no usable images. `torchface check` lists what is wrong with them."
            )
        if split.pairs:
            return split
        trained, tested = (np.unique(self.faces.targets[side]) for side in (split.train, split.test))
        if not len(np.intersect1d(trained, tested)):
            names = [some((self.dataset.classes[index] for index in side), 3) for side in (tested, trained)]
            raise UserError(
                f"Nobody in the test set ({names[0]}) is in the training set ({names[1]}), so nobody could be "
                "recognised. Give each person images on both sides, under the same name."
            )
        return split

    def _estimate_folds(self) -> list[Split]:
        clear = self.used[self.faces.status[self.used] <= DetectionStatus.ONE_LARGEST]
        if len(np.unique(self.faces.targets[clear])) < 2:
            return []
        folds = k_folds(self.dataset, ESTIMATE_FOLDS, random.Random(self.config.seed), clear)
        tested = np.cumsum([len(fold.test) for fold in folds])
        return folds[: np.searchsorted(tested, ESTIMATE_IMAGES) + 1]

    def with_faces(self, images: np.ndarray) -> np.ndarray:
        return images[self.faces.has_face[images]]

    def gallery(self, train: np.ndarray, features: Chain) -> tuple[FeatureSet, np.ndarray]:
        """The faces to learn from in these images, and their indices. `features` help to tell whose face is whose."""
        indices = self.faces.all_in(self.with_faces(np.intersect1d(train, self.used)))
        data = self.images(indices)
        if self.faces.preprocessor.detector and len(indices):
            photos, samples = self.faces.photo_of[indices], self.dataset.samples
            chosen = choose_subjects(data, photos, self.faces.status, features, lambda photo: samples[photo].source)
            data, indices = data.subset(chosen), indices[chosen]
        return data, indices

    def require_everyone(self, gallery: FeatureSet) -> None:
        """Raises a UserError if someone has no usable training face, and so would be missing from the saved model."""
        faceless = np.setdiff1d(self.faces.targets[np.intersect1d(self.saved_training, self.used)], gallery.labels)
        if (len(faceless) and self.config.data.classes == "people" and not self.of_pairs) or not len(gallery):
            names = some(self.dataset.classes[index] for index in faceless) or "anyone"
            raise UserError(f"No training photo of {names} shows one clear face. Add one, or leave them out.")

    def images(self, indices: np.ndarray, distortion: Distortion | None = None) -> FeatureSet:
        """The faces at these rising indices.

        They are a subset of one set that is kept, so that features which were computed for one split also serve the
        others.
        """
        distortion = distortion or Distortion()
        whole = self.faces.all_in(self.used)
        if self.is_single:  # a single split's sides share no image, so each side is kept as a set of its own
            (split,) = self.splits
            sides = (self.faces.all_in(side) for side in split.sides)
            whole = next((side for side in sides if np.isin(indices, side).all()), whole)
        if (key := (repr(distortion), whole[:1].tobytes(), len(whole))) not in self._remembered:
            rows = self.faces.rows(whole, self.device, partial(distortion.apply, seed=self.config.seed))
            self._remembered[key] = FeatureSet.of(rows, self.faces.targets[whole], self.device, self.config.seed)
        data = self._remembered[key]
        return data if len(indices) == len(whole) else data.subset(np.searchsorted(whole, indices))
