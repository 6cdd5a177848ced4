"""All that a run found, in plain arrays, ready to be shown."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from torchface.config.schema import Config
from torchface.data.sets.samples import Sample
from torchface.metrics import OpenSet, Predictions, wilson_interval
from torchface.recognizer.model import Recognizer


@dataclass
class Grid:
    axes: dict[str, list[Any]]
    accuracy: np.ndarray  # one dimension an axis; NaN where a cell could not be fitted
    marked: tuple[int, ...] | None  # the saved model's cell, if it is on the grid
    rules: list[str]


@dataclass
class Diagnostics:
    """The stuff of figures. Images are (N, C, H, W); a mapping's keys are captions."""

    mean_face: np.ndarray | None = None
    centred_faces: np.ndarray | None = None
    eigenfaces: dict[str, np.ndarray] = field(default_factory=dict)
    reconstructions: dict[str, np.ndarray] = field(default_factory=dict)
    # The directions that a linear stage after or instead of PCA looks along, and its name.
    directions: dict[str, np.ndarray] = field(default_factory=dict)
    directions_of: str = ""
    spectrum: np.ndarray | None = None
    components: int = 0
    # Some test images in the leading components, with their classes and pixels.
    embedding: np.ndarray | None = None
    embedded_classes: np.ndarray | None = None
    thumbnails: np.ndarray | None = None
    # For two classes on one axis: the scores and classes of the "Training" and "Test" sets.
    axis_scores: dict[str, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    history: np.ndarray | None = None
    # A misrecognised face, its class, a face of the class it was taken for, and that class.
    mistakes: list[tuple[np.ndarray, int, np.ndarray | None, int]] = field(default_factory=list)


@dataclass
class Result:
    model: Recognizer
    config: Config | None  # None for the evaluation of a saved model
    data_name: str
    classes: list[str]
    samples: list[Sample]  # what `answers` index
    # People, or classes, and images: how many were used, of how many found.
    counts: dict[str, int]
    predictions: Predictions | None = None
    # "test set", "mean over splits" or "estimate from folds"
    accuracy_kind: str = "test set"
    strangers: Predictions | None = None
    grid: Grid | None = None
    # Whether the stages are a caller's own, and not those of the config.
    own_stages: bool = False
    chosen: dict[str, Any] = field(default_factory=dict)
    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    # What the user should know, each with the files that it is about.
    notes: dict[str, list[str]] = field(default_factory=dict)

    @property
    def split_accuracies(self) -> list[float]:
        return list(self.predictions.accuracy_by(self.predictions.split).values()) if self.predictions else []

    @property
    def accuracy(self) -> float | None:
        return float(np.mean(each)) if (each := self.split_accuracies) else None

    @property
    def spread(self) -> float | None:
        """The standard deviation over the splits."""
        return float(np.std(each, ddof=1)) if len(each := self.split_accuracies) > 1 else None

    @property
    def interval(self) -> tuple[float, float] | None:
        return wilson_interval(each[0], self.test_count) if len(each := self.split_accuracies) == 1 else None

    @property
    def train_count(self) -> int:
        return len(self.model.provenance.trained)

    @property
    def test_count(self) -> int:
        return len(self.predictions or ())

    @property
    def class_accuracies(self) -> dict[str, float]:
        by_class = self.predictions.accuracy_by(self.predictions.truth) if self.predictions else {}
        return {self.classes[index]: rate for index, rate in by_class.items()}

    @property
    def open_set(self) -> OpenSet | None:
        if not (self.predictions and self.strangers):
            return None
        return OpenSet.of(
            self.predictions, self.strangers, self.model.reject.false_accept_rate if self.model.reject else None
        )
