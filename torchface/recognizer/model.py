"""The Recognizer: a Pipeline that can also be fitted, changed, saved and loaded."""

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
from torchface.data.images.preprocessor import ImageSettings, Preprocessor, spaced_indices
from torchface.errors import UserError, notify, some
from torchface.ops.devices import resolve_device
from torchface.ops.precision import full_precision
from torchface.recognizer import enrolment, saving
from torchface.recognizer.inputs import Label, as_label, as_pictures, sorted_labels, unpack
from torchface.recognizer.pipeline import Pipeline
from torchface.recognizer.provenance import Provenance, image_records
from torchface.recognizer.subjects import subjects_in
from torchface.stages import executor
from torchface.stages.feature_set import FeatureSet
from torchface.stages.wrapping import as_classifier

DEFAULT_REJECT = RejectSettings()


class Recognizer(Pipeline):
    """Names the faces in pictures, and refuses strangers.

    A picture passes through a detector if there is one, then through the features and the classifier. Its best score
    must then reach a threshold, which `fit` sets so that only a small share of strangers do.

    Parameters
    ----------
    features : list of stages, default ()
        They turn a face into an embedding, in this order. Any other `nn.Module` or scikit-learn transformer can stand
        among them. With none, the pixels are the embedding.
    classifier : Classifier or None, default None
        It compares the embedding with the known people. It may be a scikit-learn classifier. None takes `KNN()`.
    image : mapping or None, default None
        The settings of a config's `image` section, such as the size and the detector.
    reject : mapping or None
        The settings of a config's `reject` section. By default, 1% of strangers may be let in. With None, every face
        gets a name.
    people : bool, default True
        False says that the classes are groups of people, to which nobody is a stranger.
    seed : int, default 0
        Seeds the global random generators while a stage of your own is fitted.

    Attributes
    ----------
    names : list
        The known people, in the order of the columns of scores.
    features : sequence of stages
        The fitted features.
    classifier : Classifier
        The fitted classifier.

    Examples
    --------
    >>> from torchface import KNN, LDA, PCA, FaceDataset, Recognizer
    >>> faces = FaceDataset("demo", size=(28, 23), people=10)
    >>> x, y = faces.load() / 255, faces.targets
    >>> model = Recognizer([PCA(30), LDA()], KNN()).fit(x[::2], y[::2])
    >>> model.predict(x[[1, 11, 51]])  # three images that it has not seen
    [0, 1, 5]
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
        self.image = preprocessor.settings  # kept as they were given, since each `fit` works out the size again

    @classmethod
    def from_config(
        cls,
        config: str | Path | Mapping[str, Any] | Config,
        device: str | torch.device = "auto",
        overrides: Mapping[str, Any] | None = None,
    ) -> Self:
        """Makes a recognizer, not yet fitted, with the stages and settings of a config.

        Parameters
        ----------
        config : str, Path or mapping
            A YAML file, the name of a shipped config, or a mapping of its sections.
        device : str or torch.device, default "auto"
            Where to compute: "cpu", "cuda", "cuda:N", or "auto" for a GPU if there is one.
        overrides : mapping or None, default None
            Settings to change, by the dotted names that `--set` takes, such as `{"pca.components": 50}`.
        """
        config = config if isinstance(config, Config) else load_config(config, overrides)
        return cls.of_stages(building.build_chain(config.chain, config.seed), config).to(resolve_device(device))

    @classmethod
    def of_stages(cls, stages: Sequence[Any], config: Config) -> Self:
        """Makes a recognizer from some features and their classifier, with the config's other settings."""
        people = config.data.classes == "people"
        return cls(stages[:-1], stages[-1], image=config.image, reject=config.reject, people=people, seed=config.seed)

    @full_precision
    def fit(self, images: Any, labels: Iterable[Any] | None = None) -> Self:
        """Learns the features, the known people and the threshold for strangers, and returns this recognizer.

        Parameters
        ----------
        images : array, or list of arrays, PIL images or paths
            The pictures. An array of grey ones is (N, H, W). Floats must lie in 0-1. A Dataset of (image, label) pairs
            will also do, without `labels`.
        labels : list of str or numbers
            Who is in each picture.
        """
        if isinstance(images, Dataset) and labels is None:
            images, labels = unpack(images)
        pictures, given = as_pictures(images), [as_label(label) for label in ([] if labels is None else labels)]
        if len(given) != len(pictures) or not given:
            raise UserError(f"fit takes one label for each image; got {len(pictures)} images and {len(given)} labels.")
        names = sorted_labels(given)
        column_of = {name: column for column, name in enumerate(names)}
        unsized = Preprocessor(self.image, self.preprocessor.detector)
        preprocessor = unsized.sized_for(pictures[index] for index in spaced_indices(len(pictures)))
        columns = np.array([column_of[label] for label in given])
        data, pixels = subjects_in(pictures, columns, preprocessor, self.features, self.device, seed=self.seed)
        if lost := [names[column] for column in np.setdiff1d(columns, data.labels)]:
            raise UserError(f"No photo of {some(lost)} shows one clear face. Add one, or leave them out.")
        return self.fit_faces(data, names, preprocessor, content_hashes(pixels))

    def fit_faces(self, data: FeatureSet, names: Sequence[Label], preprocessor: Preprocessor, hashes: Tensor) -> Self:
        """Does the work of `fit` on faces that `preprocessor` has cut out. `names` has one for each class of `data`."""
        self.names = []  # if fitting fails halfway, the model must count as unfitted and not answer with its old names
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
        self.names, self.provenance = list(names), Provenance(image_records(hashes, torch.from_numpy(data.columns)))
        return self

    def set_rejection(self, false_accept_rate: float | None = None, margin: float | None = None) -> None:
        """Changes how readily faces are refused, without training again.

        Parameters
        ----------
        false_accept_rate : float or None, default None
            The share of strangers to let in. None leaves it as it is.
        margin : float or None, default None
            How far the best score must lead the second. None leaves it as it is.
        """
        if false_accept_rate is not None and self.names and not self.calibration.state.tails:
            why = "it was trained with reject: null" if self.people else "its classes are groups"
            raise UserError(f"This model has no false-accept rate to change, because {why}.")
        changes = {"false_accept_rate": false_accept_rate, "margin": margin}
        given = {key: value for key, value in changes.items() if value is not None}
        self.calibration.settings = RejectSettings(**dict(self.calibration.settings or {}) | given)

    @full_precision
    def enroll(self, name: Label, images: Any, force: bool = False) -> enrolment.Enrolment:
        """Adds photos to a person, who may be new. The features stay as they were fitted.

        Parameters
        ----------
        name : str or number
            The person.
        images : array, or list of arrays, PIL images or paths
            The pictures. An array of grey ones is (N, H, W). Floats must lie in 0-1.
        force : bool, default False
            Whether to take faces that are plainly not this known person's, which are otherwise refused.
        """
        self.require_fitted()
        return enrolment.enroll(self, as_label(name), as_pictures(images), force)

    def forget(self, name: Label) -> None:
        """Removes a person's name, templates and image hashes, and clears the image cache.

        What the features have learned from everyone remains.

        Parameters
        ----------
        name : str or number
            The person.
        """
        self.require_fitted()
        enrolment.forget(self, name)

    def save(self, path: str | Path) -> None:
        """Writes the model to one file. If that fails, a file that was there is left whole.

        Parameters
        ----------
        path : str or Path
            The file, or a folder in which to write `model.safetensors`.
        """
        self.require_fitted()
        saving.save(self, path)

    @classmethod
    def load(cls, path: str | Path, device: str | torch.device = "auto", modules: Iterable[Any] = ()) -> Self:
        """Reads a saved model.

        Parameters
        ----------
        path : str or Path
            A model file, or a run folder.
        device : str or torch.device, default "auto"
            Where to compute: "cpu", "cuda", "cuda:N", or "auto" for a GPU if there is one.
        modules : list of modules, default ()
            The modules of your own that the model holds, in order. Their weights are saved, but their code is not.
        """
        return saving.load(cls, path, resolve_device(device), list(modules))
