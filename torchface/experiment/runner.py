"""Fitting and testing a method on each split. Every rate, curve, grid and report is made from these records."""

import math
from dataclasses import dataclass, field

import numpy as np

from torchface.data.splits.protocols import Split
from torchface.errors import Notes, UserError, attempt, collecting_notes
from torchface.experiment.method import Fitted, Method
from torchface.experiment.pairs import judge_pairs, pair_sides
from torchface.metrics.pairs import PairDecisions
from torchface.metrics.predictions import Predictions, predict
from torchface.metrics.verification import Verification
from torchface.progress import track
from torchface.stages import executor
from torchface.stages.tree import StageTree

# So many splits' networks may train together, as long as their galleries hold no more pixels than this.
MAX_STACKED, STACKED_PIXELS = 16, 1 << 25


@dataclass
class Records:
    """What all the splits gave."""

    known: list[Predictions] = field(default_factory=list)
    strangers: list[Predictions] = field(default_factory=list)
    # With `split.pairs`, these take the place of the two lists above.
    pairs: list[PairDecisions] = field(default_factory=list)
    verification: Verification = field(default_factory=Verification)
    cell_rates: list[np.ndarray] = field(default_factory=list)  # by split, each cell's rank-1 rate
    first: Fitted | None = None
    first_tree: StageTree | None = None
    cell_errors: list[str] = field(default_factory=list)
    notes: Notes = field(default_factory=dict)  # of the splits' own models

    @property
    def correct(self) -> list[np.ndarray]:
        """By split: whether each probe, or each pair, was got right."""
        return [fold.correct for fold in self.pairs] or [split.correct for split in self.known]

    @property
    def rates(self) -> np.ndarray:
        return np.array([correct.mean() for correct in self.correct])


class Runner:
    """Takes a method through its protocol's splits."""

    def __init__(self, method: Method) -> None:
        self.method, self.protocol, self.config, self.cells = method, method.protocol, method.config, method.cells
        self._ahead: dict[int, Fitted] = {}  # by split: models that were fitted along with an earlier one

    def test(self) -> Records:
        """Tests the method on every split. Any cells of its grid are used only by `choose_on_folds`."""
        records = Records()
        with collecting_notes() as records.notes:
            for number in track(range(len(self.protocol.splits)), "Splits"):
                self._test(number, records, check_faces=False)
        return records

    def run(self, saved: Fitted | None = None, cells_only: bool = False) -> Records:
        """Does what `test` does, and also measures each cell.

        `saved` is a single split's model, if it is already fitted.
        """
        protocol, records = self.protocol, Records()
        for number, split in enumerate(track(protocol.splits, "Splits")):
            with collecting_notes():  # the splits' notes are dropped, as the saved model has given the same ones
                fitted = None if cells_only else self._test(number, records, saved if protocol.is_single else None)
                if not self.cells:
                    continue
                if not split.has_one_training_set:
                    records.cell_rates.append(self._rates_one_by_one(number, records))
                    continue
                gallery = fitted.gallery if fitted else self.method.gallery(split.train)[0]
            tree = self.method.tree(self.cells, gallery, protocol.clamp_to_data)
            records.first_tree = records.first_tree or tree
            records.cell_errors += map(str, filter(None, map(tree.error, range(len(self.cells)))))
            records.cell_rates.append(self.method.rates(tree, self.cells, gallery, split.test))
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
                has_face, tally = self.protocol.faces.has_face[images], records.verification
                found.append(predict(fitted.model, probes, classes, images, has_face, tally, number, check_faces))
        return fitted

    def _model_of(self, number: int) -> Fitted:
        if number not in self._ahead and len(splits := self._stackable(number)) > 1:
            self._ahead = dict(enumerate(self.method.fit_stacked(splits), number))
        return self._ahead.pop(number, None) or self.method.fit_split(self.protocol.splits[number])

    def _stackable(self, first: int) -> list[Split]:
        """The splits from this one on whose networks can train together."""
        split = self.protocol.splits[first]
        classifier = self.method.classifier(self.config, clamp_to_data=True)
        if not classifier.trains_in_stacks or split.needs_threshold or self.config.choose_on_folds:
            return []
        pixels = len(split.train) * math.prod(self.protocol.faces.preprocessor.shape)
        return self.protocol.splits[first : first + min(MAX_STACKED, STACKED_PIXELS // pixels)]

    def _judge_pairs(self, split: Split) -> PairDecisions:
        features = self.method.features(self.config, clamp_to_data=True)
        classifier = self.method.classifier(self.config, clamp_to_data=True)
        learns = executor.learns_anything(features) or bool(self.config.choose_on_folds)
        train, tuning = pair_sides(self.protocol, split, learns)
        if len(train):
            gallery, faces = self.method.gallery(train)
            _, features, classifier = self.method.unfitted(gallery, faces, True)
            executor.fit(features, gallery)
        assert split.pairs
        return judge_pairs(self.protocol, split.pairs, tuning, features, classifier, self.config.distort)

    def _rates_one_by_one(self, number: int, records: Records) -> np.ndarray:
        """Measures each cell separately. That is needed where the stages do not all learn from the same images."""
        rates = np.full(len(self.cells), np.nan)
        for index, cell in enumerate(self.cells):
            runner = Runner(self.method.of_cell(cell))
            if isinstance(error := attempt(runner._test, number, of_cell := Records()), UserError):
                records.cell_errors.append(str(error))
            else:
                rates[index] = of_cell.rates[0]
        return rates
