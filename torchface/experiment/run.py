"""Running a config's experiment."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from torchface.config import building
from torchface.config.loading import load_config
from torchface.config.schema import Config
from torchface.config.sections import is_stage_key
from torchface.data.sets.settings import SELECTORS
from torchface.errors import UserError, attempt, collecting_notes, notify
from torchface.experiment import notes
from torchface.experiment.diagnostics import diagnose
from torchface.experiment.method import Fitted, Method
from torchface.experiment.plan import Plan
from torchface.experiment.probes_shown import shown_probes
from torchface.experiment.protocol import Protocol
from torchface.experiment.result import Grid, Result
from torchface.experiment.runner import Records, Runner
from torchface.metrics.predictions import Predictions
from torchface.ops.devices import resolve_device
from torchface.ops.precision import full_precision
from torchface.progress import track
from torchface.recognizer.model import Recognizer
from torchface.recognizer.provenance import STRANGER, UNTRAINED, image_records
from torchface.stages.feature_set import FeatureSet

# Sections that can vary on one Protocol. Any other change needs the data read or split again.
_WITHIN_A_PROTOCOL = {"features", "classifier", "distort", "grid"}


@full_precision
def run_experiment(
    config: str | Path | Mapping[str, Any] | Config,
    recognizer: Recognizer | None = None,
    device: str | torch.device = "auto",
    overrides: Mapping[str, Any] | None = None,
) -> Result:
    """Trains and tests as a config says. It writes nothing; `write_run` does that.

    Parameters
    ----------
    config : str, Path or mapping
        A YAML file, the name of a shipped config, or a mapping of its sections.
    recognizer : Recognizer or None, default None
        Copies of its stages take the place of the config's. The grid and `overrides` then apply to them.
    device : str or torch.device, default "auto"
        Where to compute: "cpu", "cuda", "cuda:N", or "auto" for a GPU if there is one.
    overrides : mapping or None, default None
        Settings to change, by the dotted names that `--set` takes, such as `{"pca.components": 50}`.

    Returns
    -------
    Result
        The rates, the predictions, the `grid` and the fitted `model`.

    Examples
    --------
    >>> from torchface import run_experiment
    >>> result = run_experiment({"data": {"path": "demo", "people": 5}, "split": {"test": "9-10"}, "reject": None})
    >>> result.accuracy, result.test_count
    (1.0, 10)
    """
    with collecting_notes() as noted:
        config, given = _configured(config, recognizer, overrides)
        protocol = Protocol(config, resolve_device(device))
        cells = [config.at(cell) for cell in config.cells()]
        here = [index for index, cell in enumerate(cells) if _setup(cell) == _setup(config)]
        method = Method(protocol, config, [cells[index] for index in here], given)
        saved, runner = method.fit_saved(), Runner(method)
        _record_test_set(protocol, saved)
        records = attempt(runner.run, saved) if protocol.is_estimate else runner.run(saved)
        if isinstance(records, UserError):
            notify("The accuracy could not be estimated, as a fold of the data could not be fitted", [records])
            records = Records()

        result = _result(protocol, config, saved, records)
        if records.cell_rates or (cells and records.correct):
            result.grid = _grid(protocol, config, cells, here, saved, records, given)
        if config.choose_on_folds:
            chosen = config.cells()[here[method.cells.index(saved.config)]]
            result.chosen = {key: value for key, value in chosen.items() if is_stage_key(key)}
    result.notes = notes.file_notes(protocol.faces, protocol.used) | notes.protocol_notes(protocol) | noted
    result.notes |= notes.result_notes(result)
    return result


def _configured(
    source: str | Path | Mapping[str, Any] | Config, recognizer: Recognizer | None, overrides: Mapping[str, Any] | None
) -> tuple[Config, building.Given]:
    """The config, with the recognizer's sections in it, and the user's stages that those refer to."""
    if isinstance(source, Config):
        if not (recognizer or overrides):
            return source, {}
        source = source.model_dump(exclude_defaults=True)
    if recognizer is None:
        return load_config(source, overrides), {}
    sections, given = sections_of(recognizer)
    return load_config(source, overrides, sections), given


def sections_of(recognizer: Recognizer) -> tuple[dict[str, Any], building.Given]:
    """A recognizer as sections of a config, and the user's stages that those refer to."""
    (*features, classifier), given = building.describe_chain(recognizer.stages)
    reject = recognizer.calibration.settings
    sections = {
        "features": features,
        "classifier": classifier,
        "reject": reject and reject.model_dump(exclude_defaults=True),
    }
    if image := recognizer.image.model_dump(exclude_defaults=True):
        sections["image"] = image
    return sections, given


def _setup(config: Config) -> str:
    return config.model_dump_json(exclude=_WITHIN_A_PROTOCOL | {"choose_on_folds"})


def _record_test_set(protocol: Protocol, saved: Fitted) -> None:
    """Stores in the model which images it was tested on, so that `evaluate` can find them again."""
    config, provenance = protocol.config, saved.model.provenance
    data = config.data.absolute().model_dump(exclude=set(SELECTORS))
    provenance.test_source = {"data": data} | config.model_dump(include={"distort", "report", "seed"})
    if protocol.is_single:
        (split,), classes = protocol.splits, saved.gallery.classes
        labels = protocol.faces.targets[split.test]
        columns = np.where(np.isin(labels, classes), np.searchsorted(classes, labels), UNTRAINED)
        images, columns = (
            np.r_[split.test, split.strangers].astype(int),
            np.r_[columns, [STRANGER] * len(split.strangers)],
        )
        provenance.tested = image_records(protocol.faces.hashes[images], torch.from_numpy(columns).long())


def _result(protocol: Protocol, config: Config, saved: Fitted, records: Records) -> Result:
    # A photo that was left out of training, because it has no face or nobody's that fits, counts only if it is tested.
    left_out = np.setdiff1d(protocol.saved_training, protocol.faces.photo_of[saved.faces])
    tested = (
        [] if protocol.is_estimate else [side for split in protocol.splits for side in (split.test, split.strangers)]
    )
    used = np.setdiff1d(protocol.used, np.setdiff1d(left_out, np.concatenate([left_out[:0], *tested])))
    result = Result.blank(saved.model, config, protocol.dataset, used)
    result.verification, result.pairs = records.verification, records.pairs
    if protocol.of_pairs:
        result.accuracy_kind = "mean over folds of pairs"
    elif not protocol.is_single:
        result.accuracy_kind = "estimate from folds" if protocol.is_estimate else "mean over splits"
    if records.known:
        result.predictions = Predictions.join(records.known)
    if records.strangers:
        result.strangers = Predictions.join(records.strangers)
    borrows_threshold = not protocol.is_single and not any(split.needs_threshold for split in protocol.splits)
    if result.predictions and borrows_threshold:
        # It is the saved model's threshold that decides what `identify` names, so the splits' models need none of their
        # own.
        result.predictions = result.predictions.judged_by(saved.model)

    shown = records.first or saved
    test = protocol.with_faces(protocol.splits[0].test) if records.first else shown.faces
    probes = protocol.images(test, config.distort if records.first else None)
    result.diagnostics = diagnose(
        shown.model, shown.gallery, probes, config.report.faces, records.first_tree, shown.config.features
    )
    if config.report.faces:

        def training_faces(split: int) -> FeatureSet:
            return protocol.images(protocol.with_faces(protocol.splits[split].train)) if split else shown.gallery

        tested_faces = partial(protocol.images, distortion=config.distort)
        result.diagnostics.probes = shown_probes(result.predictions, result.strangers, tested_faces, training_faces)
    return result


def _grid(
    protocol: Protocol,
    config: Config,
    cells: list[Config],
    here: list[int],
    saved: Fitted,
    records: Records,
    given: building.Given,
) -> Grid:
    by_split: list[np.ndarray] = [np.full(1, np.nan)] * len(cells)
    for index, rates in zip(here, np.transpose(records.cell_rates), strict=True):
        by_split[index] = rates
    marked = _saved_cell({index: cells[index] for index in here}, saved, protocol.is_single)
    if marked is not None and not config.choose_on_folds:
        # Networks that train together round their sums a little differently. The marked cell must show exactly the
        # saved model's rate.
        by_split[marked] = records.rates

    elsewhere = defaultdict(list)
    for index in sorted(set(range(len(cells))) - set(here)):
        elsewhere[_setup(cells[index])].append(index)
    for indices in track(list(elsewhere.values()), "Grid"):
        found = attempt(_run_elsewhere, protocol, [cells[index] for index in indices], given)
        if isinstance(found, UserError):
            found = Records(cell_errors=[str(found)])
        for index, rates in zip(indices, np.transpose(found.cell_rates), strict=False):
            by_split[index] = rates
        records.cell_errors += found.cell_errors

    if blank := sum(bool(np.isnan(rates).any()) for rates in by_split):
        notify(f"{blank:,} of the grid's cells could not be fitted", records.cell_errors)
    classifiers = {repr(cell.classifier): cell.classifier for cell in cells}.values()
    conventions = (
        getattr(building.build(spec, given=given, is_classifier=True), "convention", None) for spec in classifiers
    )
    shape = tuple(map(len, config.grid.values()))
    place = None if marked is None else tuple(int(index) for index in np.unravel_index(marked, shape))
    return Grid(config.grid, by_split, place, list(dict.fromkeys(filter(None, conventions))))


def _run_elsewhere(protocol: Protocol, cells: list[Config], given: building.Given) -> Records:
    """Runs cells that share their data, image settings, split and seed with each other, but not with `protocol`."""
    first = cells[0]
    # A plan keeps every image that it has read. Images of another size get a separate plan, so that their memory is
    # freed afterwards.
    plan = Plan(first, [protocol.plan] if first.image == protocol.config.image else [])
    other = Protocol(first, protocol.device, plan)
    if not other.splits:
        raise UserError("There are too few images to hold any out.")
    return Runner(Method(other, first, cells, given)).run(cells_only=True)


def _saved_cell(cells: dict[int, Config], saved: Fitted, is_single_split: bool) -> int | None:
    """The cell with the saved model's settings, or else one that spells out the values that the model worked out."""

    def is_saved(cell: Config, worked_out: list[dict[str, Any]]) -> bool:
        chain, saved_chain = cell.resolved_chain(), saved.config.resolved_chain()
        if cell.distort != saved.config.distort or list(map(list, chain)) != list(map(list, saved_chain)):
            return False
        return all(
            spec[kind].keys() == settings.keys()
            and all(spec[kind][name] in (value, worked.get(name, value)) for name, value in settings.items())
            for spec, saved_spec, worked in zip(chain, saved_chain, worked_out, strict=True)
            for kind, settings in saved_spec.items()
        )

    # Each of several splits finds its own number of components, but a classifier's rules rest on its settings alone.
    *features, classifier = (stage.worked_out if stage.is_built_in else {} for stage in saved.model.stages)
    spelled_out = [*(values if is_single_split else {} for values in features), classifier]
    as_written: list[dict[str, Any]] = [{} for _ in spelled_out]
    for worked_out in (as_written, spelled_out):
        for index, cell in cells.items():
            if is_saved(cell, worked_out):
                return index
    return None
