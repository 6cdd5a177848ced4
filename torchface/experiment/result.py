"""All that a run found, in plain arrays, ready to be shown."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from torchface.config.schema import Config
from torchface.data.images.distortion import Distortion
from torchface.data.sets.dataset import FaceDataset
from torchface.data.sets.samples import Sample
from torchface.data.sets.selection import owner
from torchface.data.sets.settings import DEMO, typed_path
from torchface.errors import Notes, note_sentence
from torchface.experiment.diagnostics import Diagnostics
from torchface.experiment.grid_table import GridTable
from torchface.metrics.pairs import PairDecisions
from torchface.metrics.predictions import Predictions
from torchface.metrics.rates import OpenSet, wilson_interval
from torchface.metrics.verification import Verification
from torchface.recognizer.model import Recognizer
from torchface.text import html_table, percent

AccuracyKind = Literal["test set", "mean over splits", "mean over folds of pairs", "estimate from folds"]


@dataclass
class Grid:
    """Rank-1 rates, from 0 to 1, for every combination of some settings."""

    axes: dict[str, list[Any]]  # each setting's values
    split_accuracies: list[np.ndarray]  # for each cell, with the last axis changing fastest: its rate on each split
    marked: tuple[int, ...] | None  # the saved model's cell, if it is on the grid
    conventions: list[str]  # rules, such as how ties are broken, in which other programs may differ

    @property
    def accuracy(self) -> np.ndarray:
        """The mean over the splits, with a dimension for each axis. NaN where a cell could not be fitted."""
        return self._shaped([rates.mean() for rates in self.split_accuracies])

    @property
    def spread(self) -> np.ndarray:
        """The standard deviation over the splits, shaped like `accuracy`. NaN where there is only one."""
        return self._shaped([rates.std(ddof=1) if len(rates) > 1 else np.nan for rates in self.split_accuracies])

    def _repr_html_(self) -> str:
        return GridTable.of(self).html()

    def _shaped(self, values: list[float]) -> np.ndarray:
        return np.reshape(values, [len(axis) for axis in self.axes.values()])


@dataclass(repr=False)
class Result:
    """What `run_experiment` or `evaluate` found. Rates run from 0 to 1."""

    model: Recognizer
    config: Config | None  # None for the evaluation of a saved model
    data_name: str  # the last part of the path only, since a report is made to be passed on
    is_demo: bool
    classes: list[str]
    samples: list[Sample]  # what `predictions` index
    # How many people and images were used, and how many were found.
    counts: dict[str, int]
    predictions: Predictions | None = None  # for the known people's test images
    # With `split.pairs`, each fold's decisions take the place of `predictions`.
    pairs: list[PairDecisions] = field(default_factory=list)
    verification: Verification = field(default_factory=Verification)  # false if there are no scores of both kinds
    false_accept_rates: list[float] = field(default_factory=list)  # at which to report the true-accept rate
    image_counts: dict[str, int] = field(default_factory=dict)  # of each class that was used
    accuracy_kind: AccuracyKind = "test set"
    strangers: Predictions | None = None
    distortion: Distortion = field(default_factory=Distortion)  # of the test images
    grid: Grid | None = None
    chosen: dict[str, Any] = field(default_factory=dict)  # by `choose_on_folds`
    diagnostics: Diagnostics = field(default_factory=Diagnostics)
    notes: Notes = field(default_factory=dict)
    inputs: list[Path] = field(default_factory=list)  # what was read, which writing the result must not replace

    @classmethod
    def blank(cls, model: Recognizer, config: Config, dataset: FaceDataset, used: np.ndarray) -> "Result":
        """A result that has the settings and the counts of the `used` samples, but no scores yet."""
        found, is_demo = dataset.source.samples, config.data.path == DEMO
        counts = {
            "people": len({owner(dataset.samples[index]) for index in used}),
            "people_found": len(set(map(owner, found))),
            "images": len(used),
            "images_found": len(found),
        }
        if config.data.classes == "groups":
            counts["groups"] = len(dataset.classes)
        name = DEMO if is_demo else typed_path(config.data.path or "").resolve().name
        result = cls(model, config, name, is_demo, dataset.classes, dataset.samples, counts)
        labels, sizes = np.unique(np.array(dataset.targets)[used], return_counts=True)
        result.image_counts = {dataset.classes[label]: int(size) for label, size in zip(labels, sizes, strict=True)}
        result.distortion, result.false_accept_rates = config.distort, config.report.false_accept_rates
        result.inputs = config.input_paths()
        return result

    def __repr__(self) -> str:
        return f"Result({self.data_name!r}, accuracy={self.accuracy}, test_count={self.test_count})"

    def _repr_html_(self) -> str:
        """A notebook shows the main rates as a table, and under it the grid."""
        rates = {
            f"Accuracy ({self.accuracy_kind})": self.accuracy,
            "Standard deviation over the splits": self.spread,
            "Known faces that identify names rightly (DIR)": self.identified,
            "Strangers let in (FPIR)": open_set.false_accept_rate if (open_set := self.open_set) else None,
            "Equal error rate (EER)": self.verification.eer if self.verification else None,
        }
        rows = [[name, percent(rate)] for name, rate in rates.items() if rate is not None]
        rows += [["Training images", f"{self.train_count:,}"], ["Tests", f"{self.test_count:,}"]]
        notes = " ".join(note_sentence(*note) for note in self.notes.items())
        return html_table(["Data", self.data_name], rows, notes) + (self.grid._repr_html_() if self.grid else "")

    @property
    def worked_out(self) -> dict[str, Any]:
        """The saved model's values of the settings that were left to a rule or to the data, by dotted name."""
        return {
            f"{stage.name}.{setting}": value
            for stage in self.model.stages
            if stage.is_built_in
            for setting, value in stage.worked_out.items()
            if value != stage.settings[setting]
        }

    @property
    def split_accuracies(self) -> list[float]:
        """The rank-1 rate on each split; or the share of each fold's pairs that were judged rightly."""
        if self.pairs:
            return [float(fold.correct.mean()) for fold in self.pairs]
        return list(self.predictions.accuracy_by(self.predictions.split).values()) if self.predictions else []

    @property
    def accuracy(self) -> float | None:
        """The rank-1 rate: how often the best name is right, with nobody refused. The mean, over several splits."""
        return float(np.mean(each)) if (each := self.split_accuracies) else None

    @property
    def identified(self) -> float | None:
        """The share of the known people's test faces that `identify` both accepts and names rightly."""
        return float(self.predictions.identified.mean()) if self.predictions else None

    @property
    def spread(self) -> float | None:
        """The standard deviation over the splits."""
        return float(np.std(each, ddof=1)) if len(each := self.split_accuracies) > 1 else None

    @property
    def interval(self) -> tuple[float, float] | None:
        """The 95% Wilson interval of `accuracy`, for a single split."""
        return wilson_interval(each[0], self.test_count) if len(each := self.split_accuracies) == 1 else None

    @property
    def train_count(self) -> int:
        return len(self.model.provenance.trained)

    @property
    def test_count(self) -> int:
        return len(self.predictions or ()) + sum(len(fold.same) for fold in self.pairs)

    @property
    def class_accuracies(self) -> dict[str, float]:
        by_class = self.predictions.accuracy_by(self.predictions.truth) if self.predictions else {}
        return {self.classes[index]: rate for index, rate in by_class.items()}

    @property
    def cumulative_match(self) -> np.ndarray:
        """The share of probes whose true class is within the first 1, 2, ... 20 matches."""
        return self.predictions.cumulative_match(len(self.model.names)) if self.predictions else np.empty(0)

    @property
    def outcomes(self) -> dict[str, int]:
        """How many known faces `identify` has "named", "refused" and "misnamed", and how many strangers "let_in"."""
        known = self.predictions.outcomes(strangers=False) if self.predictions else {}
        strangers = self.strangers.outcomes(strangers=True) if self.strangers else {}
        return {outcome: int(mask.sum()) for outcome, mask in (known | strangers).items()}

    @property
    def open_set(self) -> OpenSet | None:
        if not (self.predictions and self.strangers):
            return None
        settings = self.model.calibration.settings
        return OpenSet.of(self.predictions, self.strangers, settings.false_accept_rate if settings else None)
