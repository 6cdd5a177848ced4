"""Running a config's experiment."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from torchface.config import specs
from torchface.config.schema import Config, load_config
from torchface.data.sets.settings import SELECTORS
from torchface.data.splits.protocols import Split
from torchface.errors import UserError
from torchface.experiment import notes
from torchface.experiment.diagnostics import diagnose
from torchface.experiment.result import Grid, Result
from torchface.experiment.study import Study
from torchface.grid import StageTree
from torchface.metrics import Predictions
from torchface.ops.devices import resolve_device
from torchface.progress import track
from torchface.recognizer.model import Recognizer

# Sections that can vary within one Study. Any other change needs the data read or split again.
_WITHIN_A_STUDY = {"features", "classifier", "distort", "grid"}


@dataclass
class Trial:
    """The config's own model, fitted on one training set along with the grid's cells."""

    model: Recognizer
    tree: StageTree
    own: int  # its chain in the tree
    classes: np.ndarray


@dataclass
class Tests:
    """What all the splits gave."""

    first: Trial
    known: Predictions
    strangers: Predictions | None
    rates: np.ndarray  # each variant's mean accuracy, if there is a grid


@torch.no_grad()
def run_experiment(
    config: str | Path | Mapping[str, Any] | Config,
    recognizer: Recognizer | None = None,
    device: str | torch.device = "auto",
    overrides: Mapping[str, Any] | None = None,
) -> Result:
    """Trains and tests as the config says. With a `recognizer`, copies of its stages run on the config's splits."""
    config = config if isinstance(config, Config) else load_config(config, overrides)
    config = _for_recognizer(config, recognizer) if recognizer else config
    study = Study(config, resolve_device(device), recognizer)
    cells = [config.at(cell) for cell in config.cells()]
    here = [index for index, cell in enumerate(cells) if _setup(cell) == _setup(config)]
    variants = [*(cells[index] for index in here), config]

    tests = _run_splits(study, variants)
    saved = (
        tests.first
        if tests and study.is_single
        else _train(study, variants, study.learnable, clamp_to_data=False, calibrated=True)
    )
    _record_source(study, saved)

    dataset = study.dataset
    result = Result(
        saved.model,
        config,
        notes.data_name(dataset),
        dataset.classes,
        dataset.samples,
        notes.count_data(dataset, study.used),
    )
    result.own_stages = recognizer is not None
    result.notes = notes.file_notes(study.faces, study.used) | notes.protocol_notes(study)
    if not study.is_single:
        result.accuracy_kind = "mean over splits" if config.split else "estimate from folds"
    if config.choose_on_folds:
        result.chosen = {key: value for key, value in config.cells()[here[saved.own]].items() if _is_stage_key(key)}
    if tests:
        result.predictions, result.strangers = tests.known, tests.strangers
    if tests and cells:
        accuracy = _other_setups(cells, set(here), study)
        accuracy[here] = tests.rates[:-1]
        marked = next((index for index in here if _same_model(cells[index], variants[saved.own])), None)
        result.grid = _grid(study, accuracy, marked, cells)
        result.notes |= notes.blank_cells(accuracy, tests.first.tree, len(here))

    shown, split = (tests.first, study.splits[0]) if tests else (saved, Split(study.learnable, study.learnable))
    result.diagnostics = diagnose(
        shown.model, study.faces, study.targets, split, result.predictions, config, shown.tree, shown.own
    )
    return result


def _run_splits(study: Study, variants: list[Config]) -> Tests | None:
    """None if there are too few images to hold any out."""
    first, known, strangers, rates = None, [], [], []
    for number, split in enumerate(track(study.splits, "Splits")):
        try:
            trial = _train(
                study, variants, split.train, study.in_folds, calibrated=study.is_single or len(split.strangers) > 0
            )
        except UserError:
            if study.config.split:
                raise
            return None  # any other fault will recur in the final fit
        first = first or trial
        known.append(study.answers(trial.model, split.test, trial.classes, number))
        if len(split.strangers):
            strangers.append(study.answers(trial.model, split.strangers, trial.classes, number))
        rates.append(
            study.accuracies(trial.tree, variants, split.test, trial.classes) if study.config.grid else np.empty(0)
        )
    if first is None:
        return None
    return Tests(
        first, Predictions.join(known), Predictions.join(strangers) if strangers else None, np.mean(rates, axis=0)
    )


def _train(study: Study, variants: list[Config], train: np.ndarray, clamp_to_data: bool, calibrated: bool) -> Trial:
    """The last variant is the config itself, unless the best of the others is to be chosen on folds."""
    data, classes = study.examples(train)
    tree, own = study.fit(variants, data, clamp_to_data), len(variants) - 1
    if study.config.choose_on_folds:
        fair = [
            index for index in range(own) if variants[index].distort == study.config.distort and not tree.error(index)
        ]
        if not fair:
            raise UserError("choose_on_folds needs a grid over stages' settings, with the config's other values on it.")
        own = fair[study.choose([variants[index] for index in fair], train)]
    return Trial(study.recognizer(tree.stages(own), data, train, classes, calibrated), tree, own, classes)


def _record_source(study: Study, saved: Trial) -> None:
    config = study.config
    data = config.data.absolute().model_dump(exclude=set(SELECTORS))
    saved.model.provenance.test_source = {"data": data} | config.model_dump(include={"distort", "report", "seed"})
    if study.is_single:
        study.record_test_set(saved.model, study.splits[0].test, saved.classes)


def _other_setups(cells: list[Config], done: set[int], main: Study) -> np.ndarray:
    """The accuracy of each cell that needs a study of its own."""
    accuracy = np.full(len(cells), np.nan)
    by_setup = defaultdict(list)
    for index, cell in enumerate(cells):
        if index not in done:
            by_setup[_setup(cell)].append(index)
    for indices in track(list(by_setup.values()), "Grid"):
        variants = [cells[index] for index in indices]
        study, rates = Study(variants[0], main.device, main.template), []
        for split in study.splits:
            data, classes = study.examples(split.train)
            rates.append(study.accuracies(study.fit(variants, data, study.in_folds), variants, split.test, classes))
        accuracy[indices] = np.mean(rates, axis=0) if rates else np.nan
    return accuracy


def _setup(config: Config) -> str:
    return config.model_dump_json(exclude=_WITHIN_A_STUDY)


def _same_model(a: Config, b: Config) -> bool:
    return a.distort == b.distort and list(map(specs.with_defaults, a.chain)) == list(map(specs.with_defaults, b.chain))


def _is_stage_key(key: str) -> bool:
    section = key.partition(".")[0]
    return section in ("features", "classifier") or section not in Config.model_fields


def _for_recognizer(config: Config, recognizer: Recognizer) -> Config:
    """The config's data and splits, without its stages or the axes that vary them."""
    changes: dict[str, Any] = {
        "features": [],
        "classifier": {"knn": {}},
        "grid": {key: axis for key, axis in config.grid.items() if not _is_stage_key(key)},
        "choose_on_folds": None,
        "image": recognizer.image if recognizer.image.model_dump(exclude_defaults=True) else config.image,
        "reject": recognizer.reject,
    }
    return config.model_copy(update=changes)


def _grid(study: Study, accuracy: np.ndarray, marked: int | None, cells: list[Config]) -> Grid:
    config = study.config
    shape = tuple(map(len, config.grid.values()))
    distinct = {repr(cell.classifier): cell.classifier for cell in cells}.values()
    classifiers = [study.template.classifier] if study.template else map(specs.build, distinct)
    rules = dict.fromkeys(classifier.rule for classifier in classifiers if classifier.rule)
    place = None if marked is None else tuple(int(index) for index in np.unravel_index(marked, shape))
    return Grid(config.grid, accuracy.reshape(shape), place, list(rules))
