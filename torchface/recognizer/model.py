"""A chain of stages with all that turns it into a recognizer: preprocessor, names, and thresholds."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import Dataset

from torchface.classifiers.knn import KNN
from torchface.config import specs
from torchface.config.schema import Config, load_config
from torchface.data.images.decoding import DamagedImageError
from torchface.data.images.loading import LEFT_OUT, DetectionStatus, FaceBatch, content_hashes, load_faces
from torchface.data.images.preprocessor import FaceCrop, ImageSettings, Preprocessor, spread
from torchface.detection.detector import Box
from torchface.errors import UserError, some
from torchface.ops.devices import resolve_device, upload
from torchface.ops.streams import collect
from torchface.recognizer import enrolment, saving
from torchface.recognizer.inputs import Label, as_label, as_pictures, picture_name, sorted_labels, unpack
from torchface.recognizer.provenance import Provenance, listed
from torchface.rejection.calibration import calibrate
from torchface.rejection.decision import Match, decide
from torchface.rejection.gate import FaceGate
from torchface.rejection.settings import RejectSettings
from torchface.rejection.threshold import StrangerTail, support, threshold
from torchface.stages.chain import Chain
from torchface.stages.classifier import Classifier
from torchface.stages.stage import FeatureSet

DEFAULT_REJECT = RejectSettings()
PICTURES_AT_ONCE = 256


class Recognizer(nn.Module):
    """`image` and `reject` take the settings of those config sections. With `reject=None`, every face gets a name.

    `people=False` says that the classes are groups, in which nobody is a stranger.
    """

    def __init__(
        self,
        features: Iterable[nn.Module] = (),
        classifier: Classifier | None = None,
        *,
        image: ImageSettings | Mapping[str, Any] | None = None,
        reject: RejectSettings | Mapping[str, Any] | None = DEFAULT_REJECT,
        people: bool = True,
    ) -> None:
        super().__init__()
        if not isinstance(classifier, Classifier | None):
            raise UserError("classifier should be a torchface Classifier, such as KNN(). Other modules go in features.")
        self.features = Chain(features)
        self.classifier = KNN() if classifier is None else classifier
        self.image = ImageSettings(**dict(image or {}))
        self.gate = FaceGate(bool(self.image.detect))
        self.reject = None if reject is None else RejectSettings(**dict(reject))
        self.people = people
        self.preprocessor = Preprocessor(self.image)
        self.names: list[Label] = []
        self.tail: StrangerTail | None = None
        self.calibrated_on = 0  # people
        self.provenance = Provenance()

    @classmethod
    def from_config(
        cls,
        config: str | Path | Mapping[str, Any] | Config,
        device: str | torch.device = "auto",
        overrides: Mapping[str, Any] | None = None,
    ) -> Self:
        config = config if isinstance(config, Config) else load_config(config, overrides)
        *features, classifier = (specs.build(spec, config.seed) for spec in config.chain)
        return cls.around(features, classifier, config).to(resolve_device(device))

    @classmethod
    def around(cls, features: Iterable[nn.Module], classifier: Any, config: Config) -> Self:
        """These stages, with the rest of the config's settings."""
        return cls(
            features, classifier, image=config.image, reject=config.reject, people=config.data.classes == "people"
        )

    @property
    def device(self) -> torch.device:
        return self.gate.device

    # Learning

    def fit(self, images: Any, labels: Iterable[Any] | None = None) -> Self:
        """`images` is an (N, H, W) array; a list of arrays, PIL images or paths; or a Dataset, without `labels`."""
        if isinstance(images, Dataset) and labels is None:
            images, labels = unpack(images)
        pictures, given = as_pictures(images), [as_label(label) for label in ([] if labels is None else labels)]
        if len(given) != len(pictures) or not given:
            raise UserError(f"fit takes one label for each image; got {len(pictures)} images and {len(given)} labels.")
        preprocessor = Preprocessor(self.image).sized_for(pictures[index] for index in spread(len(pictures)))
        pixels, kept = self.learnable_faces(pictures, preprocessor)
        names = sorted_labels(given[index] for index in kept)
        if lost := set(given) - set(names):
            raise UserError(
                f"No photo of {some(sorted_labels(lost))} shows one clear face. Add one, or leave them out."
            )
        column_of = {name: column for column, name in enumerate(names)}
        columns = torch.tensor([column_of[given[index]] for index in kept])
        data = FeatureSet(upload(pixels, self.device), upload(columns, self.device), len(kept))
        self.names = []  # should fitting fail, the old names must not be put to half-new stages
        with torch.no_grad():
            self.classifier.learn(next(self.features.train_on(data, [None])))
        return self.complete(data, names, preprocessor, content_hashes(pixels))

    @torch.no_grad()
    def complete(self, data: FeatureSet, names: Sequence[Label], preprocessor: Preprocessor, hashes: Tensor) -> Self:
        """Makes a recognizer of stages that have been fitted to `data`."""
        if self.reject:
            self.gate.learn(data)
        calibrated = self.reject is not None and self.people
        self.tail = calibrate(self.features, self.classifier, data, self.reject) if self.reject and calibrated else None
        self.calibrated_on = len(names) * calibrated
        self.names, self.preprocessor, self.provenance = list(names), preprocessor, Provenance(listed(hashes, data.y))
        return self

    def _read(self, pictures: Any, preprocessor: Preprocessor) -> FaceBatch:
        if (pixels := preprocessor.ready(pictures)) is not None:
            return FaceBatch(pixels, np.zeros(len(pixels), np.uint8))
        reading = load_faces(pictures, preprocessor)
        if reading.damage:
            problems = (
                f"{picture_name(pictures, index)}: {reason}" for index, reason in sorted(reading.damage.items())
            )
            raise UserError(f"Cannot read {some(problems)}.")
        return reading

    def learnable_faces(self, pictures: Any, preprocessor: Preprocessor) -> tuple[Tensor, list[int]]:
        """The faces that are surely their picture's subject, and the indices of those pictures."""
        reading = self._read(pictures, preprocessor)
        usable = reading.status <= DetectionStatus.ONE_LARGEST
        for index in np.flatnonzero(~usable).tolist():
            warnings.warn(
                f"{picture_name(pictures, index)} is left out: {LEFT_OUT[reading.status[index]]}.", stacklevel=3
            )
        return reading.pixels if usable.all() else reading.pixels[torch.from_numpy(usable)], np.flatnonzero(
            usable
        ).tolist()

    # Answering

    def _require_fitted(self) -> None:
        if not self.names:
            raise UserError("This Recognizer has learned nothing yet. Call fit first.")

    def forward(self, faces: Tensor) -> Tensor:
        """(N, classes) scores, in the order of `names`, for (N, C, H, W) faces of the model's size."""
        return collect(self.classifier.transform(self.features(upload(faces, self.device))))

    @torch.no_grad()
    def predict(self, images: Any) -> list[Any]:
        """The best label for each image's largest face, or None where there is no face. Nobody is rejected."""
        self._require_fitted()
        reading = self._read(as_pictures(images), self.preprocessor)
        if not len(reading.status):
            return []
        classifier, names = self.classifier, self.names
        columns = classifier.predict(classifier.fed(self.features.forward(upload(reading.pixels, self.device))))
        return [
            None if found == DetectionStatus.NONE else names[column]
            for column, found in zip(columns.tolist(), reading.status.tolist(), strict=True)
        ]

    def identify(self, images: Any) -> list[Match]:
        """A Match for each face, largest first, and one with the reason "no_face" for a picture that has none."""
        self._require_fitted()
        pictures = as_pictures(images)

        matches = []
        for start in range(0, len(pictures), PICTURES_AT_ONCE):
            by_picture = self.preprocessor(pictures[start : start + PICTURES_AT_ONCE])
            for index, faces in enumerate(by_picture, start):
                if isinstance(faces, DamagedImageError):
                    raise UserError(f"Cannot read {picture_name(pictures, index)}: {faces}.")
            matches += self.identify_faces(by_picture, start)
        return matches

    def identify_faces(self, by_picture: Sequence[Sequence[FaceCrop]], first: int = 0) -> list[Match]:
        """`identify`, for faces that are already cut out. The pictures are numbered from `first`."""
        places = [(index, face.box) for index, faces in enumerate(by_picture, first) for face in faces]
        matches = self.decide(*self.score([face for faces in by_picture for face in faces]), places)
        seen = [match for match in matches if match.reason != "no_face"]
        empty = set(range(first, first + len(by_picture))) - {match.image for match in seen}
        return sorted(seen + [Match(None, None, "no_face", index) for index in empty], key=lambda match: match.image)

    @torch.no_grad()
    def score(self, faces: Sequence[FaceCrop]) -> tuple[Tensor, list[bool]]:
        """The faces' scores, and whether each looks like a face at all."""
        if not faces:
            return torch.empty((0, len(self.names))), []
        pixels = upload(torch.from_numpy(np.stack([face.pixels for face in faces])), self.device)
        return self(pixels), collect(self.gate.transform(pixels)).tolist()

    def decide(
        self, scores: Tensor, are_faces: Sequence[bool], places: Sequence[tuple[int, Box | None]]
    ) -> list[Match]:
        return decide(scores, are_faces, places, self.names, self.threshold, self.reject.margin if self.reject else 0)

    @property
    def threshold(self) -> float:
        """The least score that earns a name."""
        if not (self.reject and self.calibrated_on):
            return -math.inf
        return threshold(self.reject, self.tail, len(self.names), self.calibrated_on)

    @property
    def threshold_note(self) -> str | None:
        return support(self.reject, self.tail, self.calibrated_on) if self.reject and self.calibrated_on else None

    def set_rejection(self, false_accept_rate: float | None = None, margin: float | None = None) -> None:
        """Changes either rule, without retraining."""
        if false_accept_rate is not None and self.names and not self.calibrated_on:
            why = "it was trained with reject: null" if self.people else "its classes are groups"
            raise UserError(f"This model has no false-accept rate to change, because {why}.")
        changes = {"false_accept_rate": false_accept_rate, "margin": margin}
        self.reject = RejectSettings(
            **dict(self.reject or {}) | {key: value for key, value in changes.items() if value is not None}
        )

    # Changing and keeping

    def enroll(self, name: Label, images: Any) -> enrolment.Enrolment:
        """Adds faces to a person, who may be new. The features stay as they were fitted."""
        self._require_fitted()
        return enrolment.enroll(self, name, images)

    def forget(self, name: Label) -> None:
        """Removes a person's name, templates and image hashes. What the features learned from everyone remains."""
        self._require_fitted()
        enrolment.forget(self, name)

    def save(self, path: str | Path) -> None:
        self._require_fitted()
        saving.save(self, path)

    @classmethod
    def load(cls, path: str | Path, device: str | torch.device = "auto", modules: Iterable[nn.Module] = ()) -> Self:
        """`path` is a model file or a run folder. A model that holds modules of your own needs them again, in order."""
        return saving.load(cls, path, device, modules)
