"""A chain of stages with all that turns it into a recognizer: framing, names, and thresholds."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import Dataset

from torchface import model_file
from torchface.classifiers.knn import KNN
from torchface.config import specs
from torchface.config.schema import Config, load_config
from torchface.data.framing import Box, Face, Framing, ImageSettings, spread
from torchface.data.images import DamagedImageError
from torchface.data.pictures import Label, as_label, as_pictures, picture_name, sorted_labels, unpack
from torchface.data.reading import LEFT_OUT, Found, Reading, content_hashes, in_threads, read_faces
from torchface.detection.cascade import CascadeCropper
from torchface.errors import UserError, some, suggest
from torchface.ops.devices import resolve_device, upload
from torchface.ops.streams import collect
from torchface.provenance import Provenance, listed
from torchface.rejection.calibration import calibrate
from torchface.rejection.decision import Match, decide
from torchface.rejection.gate import FaceGate
from torchface.rejection.settings import RejectSettings
from torchface.rejection.threshold import StrangerTail, support, threshold
from torchface.stages.chain import Chain
from torchface.stages.classifier import Classifier
from torchface.stages.stage import Examples

DEFAULT_REJECT = RejectSettings()
PICTURES_AT_ONCE = 256


class Enrolment(NamedTuple):
    is_new: bool
    added: int  # faces; those that the model already had are not added again
    resembles: list[Label]  # other people whom the faces would have been taken for


def framing_for(settings: ImageSettings) -> Framing:
    return Framing(settings, CascadeCropper() if settings.detect else None)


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
        self.gate = FaceGate(self.image.detect)
        self.reject = None if reject is None else RejectSettings(**dict(reject))
        self.people = people
        self.framing = framing_for(self.image)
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
        framing = framing_for(self.image).sized_for(pictures[index] for index in spread(len(pictures)))
        pixels, kept = self._learnable(pictures, framing)
        names = sorted_labels(given[index] for index in kept)
        if lost := set(given) - set(names):
            raise UserError(
                f"No photo of {some(sorted_labels(lost))} shows one clear face. Add one, or leave them out."
            )
        column_of = {name: column for column, name in enumerate(names)}
        columns = torch.tensor([column_of[given[index]] for index in kept])
        data = Examples(upload(pixels, self.device), upload(columns, self.device), len(kept))
        self.names = []  # should fitting fail, the old names must not be put to half-new stages
        with torch.no_grad():
            self.classifier.learn(next(self.features.train_on(data, [None])))
        return self.complete(data, names, framing, content_hashes(pixels))

    @torch.no_grad()
    def complete(self, data: Examples, names: Sequence[Label], framing: Framing, hashes: Tensor) -> Self:
        """Makes a recognizer of stages that have been fitted to `data`."""
        if self.reject:
            self.gate.learn(data)
        calibrated = self.reject is not None and self.people
        self.tail = calibrate(self.features, self.classifier, data, self.reject) if self.reject and calibrated else None
        self.calibrated_on = len(names) * calibrated
        self.names, self.framing, self.provenance = list(names), framing, Provenance(listed(hashes, data.y))
        return self

    def _read(self, pictures: Any, framing: Framing) -> Reading:
        if (pixels := framing.ready(pictures)) is not None:
            return Reading(pixels, np.zeros(len(pixels), np.uint8))
        reading = read_faces(pictures, framing)
        if reading.damage:
            problems = (
                f"{picture_name(pictures, index)}: {reason}" for index, reason in sorted(reading.damage.items())
            )
            raise UserError(f"Cannot read {some(problems)}.")
        return reading

    def _learnable(self, pictures: Any, framing: Framing) -> tuple[Tensor, list[int]]:
        """The faces that are surely their picture's subject, and the indices of those pictures."""
        reading = self._read(pictures, framing)
        usable = reading.found <= Found.SUBJECT
        for index in np.flatnonzero(~usable).tolist():
            warnings.warn(
                f"{picture_name(pictures, index)} is left out: {LEFT_OUT[reading.found[index]]}.", stacklevel=3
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
        reading = self._read(as_pictures(images), self.framing)
        if not len(reading.found):
            return []
        classifier, names = self.classifier, self.names
        columns = classifier.predict(classifier.fed(self.features.forward(upload(reading.pixels, self.device))))
        return [
            None if found == Found.NONE else names[column]
            for column, found in zip(columns.tolist(), reading.found.tolist(), strict=True)
        ]

    def identify(self, images: Any) -> list[Match]:
        """A Match for each face, largest first, and one with the reason "no_face" for a picture that has none."""
        self._require_fitted()
        pictures = as_pictures(images)

        def faces_in(index: int) -> list[Face]:
            try:
                return self.framing.faces(pictures[index])
            except DamagedImageError as error:
                raise UserError(f"Cannot read {picture_name(pictures, index)}: {error}.") from None

        matches = []
        for start in range(0, len(pictures), PICTURES_AT_ONCE):
            matches += self.identify_faces(
                in_threads(faces_in, range(len(pictures))[start : start + PICTURES_AT_ONCE]), start
            )
        return matches

    def identify_faces(self, by_picture: Sequence[Sequence[Face]], first: int = 0) -> list[Match]:
        """`identify`, for faces that are already cut out. The pictures are numbered from `first`."""
        places = [(index, face.box) for index, faces in enumerate(by_picture, first) for face in faces]
        matches = self.decide(*self.score([face for faces in by_picture for face in faces]), places)
        seen = [match for match in matches if match.reason != "no_face"]
        empty = set(range(first, first + len(by_picture))) - {match.image for match in seen}
        return sorted(seen + [Match(None, None, "no_face", index) for index in empty], key=lambda match: match.image)

    @torch.no_grad()
    def score(self, faces: Sequence[Face]) -> tuple[Tensor, list[bool]]:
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

    # Adding and removing people

    @torch.no_grad()
    def enroll(self, name: Label, images: Any) -> Enrolment:
        """Adds faces to a person, who may be new. The features stay as they were fitted."""
        self._require_fitted()
        name = as_label(name)
        pixels, _ = self._learnable(as_pictures(images), self.framing)
        faces = [Face(face, None) for face in pixels.cpu().numpy()]
        matches = [match for match in self.identify_faces([[face] for face in faces]) if match.reason != "no_face"]
        if not matches:
            raise UserError(f"None of the pictures shows one clear face, so {name} was not enrolled.")
        if len(matches) < len(faces):
            warnings.warn(
                f"{len(faces) - len(matches)} of the pictures do not look like faces, and are left out.", stacklevel=2
            )
        resembles = sorted_labels(match.name for match in matches if match.name not in (None, name) and self.people)

        column = self.names.index(name) if name in self.names else len(self.names)
        hashes, trained = content_hashes(pixels), self.provenance.trained
        known = set(trained[trained[:, 1] == column, 0].tolist())
        fresh = list({own: match.image for match in matches if (own := int(hashes[match.image])) not in known}.values())
        if fresh:
            self.classifier.add(self.classifier.fed(self.features(upload(pixels[fresh], self.device))), column)
            self.provenance.trained = torch.cat([trained, listed(hashes[fresh], torch.full((len(fresh),), column))])
        is_new = column == len(self.names)
        self._rename([*self.names, name] if is_new else self.names)
        if resembles:
            warnings.warn(
                f"The faces enrolled as {name} also match {some(resembles)}. Check that they are different people.",
                stacklevel=2,
            )
        return Enrolment(is_new, len(fresh), resembles)

    def forget(self, name: Label) -> None:
        """Removes a person's name, templates and image hashes. What the features learned from everyone remains."""
        self._require_fitted()
        if name not in self.names:
            raise UserError(f"The model knows nobody named {name}. {suggest(name, map(str, self.names))}")
        if len(self.names) == 1:
            raise UserError(f"{name} is the only person in the model. Delete the model instead.")
        column = self.names.index(name)
        self.classifier.remove(column)
        self.provenance.remove(column)
        self._rename(self.names[:column] + self.names[column + 1 :])

    def _rename(self, names: list[Label]) -> None:
        self.names = names
        self.classifier.classes = torch.arange(len(names), device=self.device)

    # Saving

    def save(self, path: str | Path) -> None:
        self._require_fitted()
        settings = {
            "features": [specs.describe(stage) for stage in self.features],
            "classifier": specs.describe(self.classifier),
            "image": self.framing.settings.model_dump(),
            "reject": self.reject and self.reject.model_dump(),
            "people": self.people,
            "names": self.names,
            "tail": self.tail and self.tail.model_dump(),
            "calibrated_on": self.calibrated_on,
            "test_source": self.provenance.test_source,
        }
        hashes = {"provenance.trained": self.provenance.trained, "provenance.tested": self.provenance.tested}
        model_file.write(path, self.state_dict() | hashes, settings)

    @classmethod
    def load(cls, path: str | Path, device: str | torch.device = "auto", modules: Iterable[nn.Module] = ()) -> Self:
        """`path` is a model file or a run folder. A model that holds modules of your own needs them again, in order."""
        device, modules = resolve_device(device), list(modules)
        tensors, settings = model_file.read(path)
        try:
            chain = [*settings["features"], settings["classifier"]]
            needed = [own["type"] for _, kind, own in specs.walk(chain) if kind == specs.OWN_MODULE]
        except Exception:
            raise model_file.damaged(model_file.locate(path)) from None
        if len(needed) != len(modules):
            raise UserError(
                f"This model holds {len(needed)} modules of your own ({some(needed) or 'none'}), whose code is not "
                "saved. Pass just those, in Python: Recognizer.load(path, modules=[...])."
            )
        try:
            return cls._restored(chain, tensors, settings, modules, device)
        except Exception as error:  # wrong settings or shapes raise all kinds
            if modules:
                raise UserError(f"The modules given do not fit the saved ones ({some(needed)}): {error}") from None
            if isinstance(error, torch.OutOfMemoryError):
                raise
            raise model_file.damaged(model_file.locate(path)) from error

    @classmethod
    def _restored(
        cls,
        chain: list[specs.Spec],
        tensors: dict[str, Tensor],
        settings: dict[str, Any],
        modules: list[nn.Module],
        device: torch.device,
    ) -> Self:
        own = iter(modules)
        stages: list[Any] = [specs.build(spec, modules=own) for spec in chain]
        model = cls(
            stages[:-1], stages[-1], image=settings["image"], reject=settings["reject"], people=bool(settings["people"])
        )
        model.names = [as_label(name) for name in settings["names"]]
        model.tail = StrangerTail(**settings["tail"]) if settings["tail"] is not None else None
        model.calibrated_on = int(settings["calibrated_on"])
        trained, tested = (tensors.pop(f"provenance.{name}").view(-1, 2) for name in ("trained", "tested"))
        model.provenance = Provenance(trained, tested, dict(settings["test_source"]))
        model.load_state_dict(tensors)
        scores, _ = model.to(device).score([Face(np.zeros(model.framing.shape, np.uint8), None)])
        if scores.shape != (1, len(model.names)) or not scores.isfinite().all():
            raise ValueError("the tensors do not fit the names")
        return model
