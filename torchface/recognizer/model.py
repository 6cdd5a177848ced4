"""The Recognizer: a pipeline that can also learn, change, and be kept."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from torchface.calibration.calibration import Calibration
from torchface.calibration.settings import RejectSettings
from torchface.classifiers.knn import KNN
from torchface.config import building
from torchface.config.loading import load_config
from torchface.config.schema import Config
from torchface.data.images.loading import content_hashes
from torchface.data.images.preprocessor import ImageSettings, Preprocessor, spread
from torchface.errors import UserError, notify, some
from torchface.ops.devices import resolve_device
from torchface.ops.precision import full_precision
from torchface.recognizer import enrolment, saving
from torchface.recognizer.inputs import Label, as_label, as_pictures, sorted_labels, unpack
from torchface.recognizer.pipeline import Pipeline
from torchface.recognizer.provenance import Provenance, listed
from torchface.recognizer.subjects import subjects_in
from torchface.stages import executor
from torchface.stages.feature_set import FeatureSet
from torchface.stages.wrapping import as_classifier

DEFAULT_REJECT = RejectSettings()


class Recognizer(Pipeline):
    """Names the faces in pictures, and refuses strangers.

    `features` turn a face into an embedding: they are stages, any other `nn.Module`s, or scikit-learn transformers.
    `classifier` compares that with the gallery. It is `KNN()` by default, and may be a scikit-learn classifier.
    `image` and `reject` take the settings of those config sections; with `reject=None`, every face gets a name.
    `people=False` says that the classes are groups, with no strangers. `seed` seeds the global random generators
    while a stage of your own is fitted.
    """

    def __init__(
        self,
        features: Iterable[Any] = (),
        classifier: Any = None,
        *,
        image: ImageSettings | Mapping[str, Any] | None = None,
        reject: RejectSettings | Mapping[str, Any] | None = DEFAULT_REJECT,
        people: bool = True,
        seed: int = 0,
    ) -> None:
        preprocessor = Preprocessor(ImageSettings(**dict(image or {})))
        settings = None if reject is None else RejectSettings(**dict(reject))
        calibration = Calibration(settings, people, preprocessor.detector)
        super().__init__(
            preprocessor, features, as_classifier(KNN() if classifier is None else classifier), calibration
        )
        self.seed = seed
        self.image = preprocessor.settings  # as they were given: `fit` settles the size anew each time

    @classmethod
    def from_config(
        cls,
        config: str | Path | Mapping[str, Any] | Config,
        device: str | torch.device = "auto",
        overrides: Mapping[str, Any] | None = None,
    ) -> Self:
        """An unfitted recognizer from a YAML file, a shipped config's name, or a mapping of sections.

        `overrides` are dotted settings, as `--set` takes them: `{"pca.components": 50}`.
        """
        config = config if isinstance(config, Config) else load_config(config, overrides)
        return cls.of_stages(building.build_chain(config.chain, config.seed), config).to(resolve_device(device))

    @classmethod
    def of_stages(cls, stages: Sequence[Any], config: Config) -> Self:
        """These features and their classifier, with the rest of the config's settings."""
        people = config.data.classes == "people"
        return cls(stages[:-1], stages[-1], image=config.image, reject=config.reject, people=people, seed=config.seed)

    @full_precision
    def fit(self, images: Any, labels: Iterable[Any] | None = None) -> Self:
        """Learns the features, the gallery and the threshold, and returns this recognizer.

        `images` is an (N, H, W) array; a list of arrays, PIL images or paths; or a Dataset of (image, label) pairs,
        without `labels`. Labels are text or numbers.
        """
        if isinstance(images, Dataset) and labels is None:
            images, labels = unpack(images)
        pictures, given = as_pictures(images), [as_label(label) for label in ([] if labels is None else labels)]
        if len(given) != len(pictures) or not given:
            raise UserError(f"fit takes one label for each image; got {len(pictures)} images and {len(given)} labels.")
        names = sorted_labels(given)
        column_of = {name: column for column, name in enumerate(names)}
        unsized = Preprocessor(self.image, self.preprocessor.detector)
        preprocessor = unsized.sized_for(pictures[index] for index in spread(len(pictures)))
        columns = np.array([column_of[label] for label in given])
        data, pixels = subjects_in(pictures, columns, preprocessor, self.features, self.device, seed=self.seed)
        if lost := [names[column] for column in np.setdiff1d(columns, data.labels)]:
            raise UserError(f"No photo of {some(lost)} shows one clear face. Add one, or leave them out.")
        return self.fit_faces(data, names, preprocessor, content_hashes(pixels))

    def fit_faces(self, data: FeatureSet, names: Sequence[Label], preprocessor: Preprocessor, hashes: Tensor) -> Self:
        """`fit`, for faces that `preprocessor` has cut out. `names` has one for each of `data.classes`."""
        self.names = []  # should fitting fail, the old names must not be put to half-new stages
        self.preprocessor = preprocessor
        executor.fit(self.stages, data)
        self.classifier.classes = torch.arange(len(names), device=self.device)
        prior, settings = self.prior, self.calibration.settings
        if settings and settings.prior not in (None, "auto") and not prior.measured_with and self.people:
            notify(
                f"The stages or the image size are not those that the prior {settings.prior} was measured with, so "
                "the threshold for strangers comes from the training set alone"
            )
        self.calibration.fit(self.features, self.classifier, data, names, prior)
        self.names, self.provenance = list(names), Provenance(listed(hashes, torch.from_numpy(data.columns)))
        return self

    def set_rejection(self, false_accept_rate: float | None = None, margin: float | None = None) -> None:
        """Changes, without retraining, the share of strangers to let in, or the lead that the best score needs."""
        if false_accept_rate is not None and self.names and not self.calibration.state.tails:
            why = "it was trained with reject: null" if self.people else "its classes are groups"
            raise UserError(f"This model has no false-accept rate to change, because {why}.")
        changes = {"false_accept_rate": false_accept_rate, "margin": margin}
        given = {key: value for key, value in changes.items() if value is not None}
        self.calibration.settings = RejectSettings(**dict(self.calibration.settings or {}) | given)

    @full_precision
    def enroll(self, name: Label, images: Any, force: bool = False) -> enrolment.Enrolment:
        """Adds the faces in `images` to a person, who may be new. The features stay as they were fitted.

        Faces that are plainly not of the known person `name` are refused, unless `force` is set.
        """
        self.require_fitted()
        return enrolment.enroll(self, as_label(name), as_pictures(images), force)

    def forget(self, name: Label) -> None:
        """Removes a person's name, templates and image hashes, and clears the image cache.

        What the features learned from everyone remains.
        """
        self.require_fitted()
        enrolment.forget(self, name)

    def save(self, path: str | Path) -> None:
        """Writes the model to a file, or into a folder as `model.safetensors`. A failure leaves an old one whole."""
        self.require_fitted()
        saving.save(self, path)

    @classmethod
    def load(cls, path: str | Path, device: str | torch.device = "auto", modules: Iterable[Any] = ()) -> Self:
        """`path` is a model file or a run folder. A model that holds modules of your own needs them again, in order."""
        return saving.load(cls, path, resolve_device(device), list(modules))
