"""Scoring a saved model: on its run's own test set again, or on other data."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from torchface.config.loading import load_config
from torchface.config.schema import Config
from torchface.data.images.distortion import Distortion
from torchface.data.sets.dataset import FaceDataset
from torchface.data.sets.loaded import LoadedSet
from torchface.data.sets.settings import DEMO, DataSettings, typed_path
from torchface.errors import UserError, counted, some
from torchface.experiment import notes
from torchface.experiment.diagnostics import diagnose
from torchface.experiment.probes_shown import shown_probes
from torchface.experiment.result import Result
from torchface.filenames import respeller
from torchface.metrics.predictions import Predictions, predict
from torchface.recognizer.model import Recognizer
from torchface.recognizer.provenance import STRANGER
from torchface.stages.feature_set import FeatureSet


def evaluate(model: Recognizer, data: str | Path | None = None, overrides: Mapping[str, Any] | None = None) -> Result:
    """Scores a fitted model, on the test set of the run that made it or on other images.

    Parameters
    ----------
    model : Recognizer
        The model.
    data : str, Path or None, default None
        The images to score it on. Any that it was trained on are left out. None takes its run's own test set.
    overrides : mapping or None, default None
        Settings of the `data`, `distort` and `report` sections, by their dotted names.

    Returns
    -------
    Result
        The rates and the predictions.

    Examples
    --------
    >>> from torchface import evaluate, run_experiment
    >>> result = run_experiment({"data": {"path": "demo", "people": 5}, "split": {"test": "9-10"}, "reject": None})
    >>> evaluate(result.model).accuracy == result.accuracy
    True
    """
    config = _evaluation_config(model, data, overrides)
    dataset = FaceDataset(**dict(config.data))
    faces = LoadedSet.scan(dataset, model.preprocessor)

    # The model's classes come first, so a class is also its column.
    known = dict.fromkeys(map(str, model.names))
    labels = list(map(respeller(known), dataset.classes))
    classes = list(dict.fromkeys([*known, *labels]))
    index_of = {name: index for index, name in enumerate(classes)}
    targets = np.array([index_of[label] for label in labels])[faces.targets]
    learned = np.flatnonzero(np.isin(faces.hashes, model.provenance.trained[:, 0]) & faces.has_face)
    if data is None:
        test, strangers = _runs_test_set(model, faces, targets)
        used, faces.damage = np.union1d(test, strangers), {}
    else:
        faces.refuse_damage()
        used = np.setdiff1d(faces.readable, faces.photo_of[learned])
        test, strangers = used[targets[used] < len(known)], used[targets[used] >= len(known)]
        _require_some(test, faces.readable, used, classes[len(known) :], model)

    result = replace(Result.blank(model, config, dataset, used), config=None, classes=classes)
    result.notes = notes.file_notes(faces, used)
    if data is not None:
        trained_on = len(faces.readable) - len(used)
        result.counts |= {"trained_on": trained_on, "unknown": len(strangers)}
        if trained_on:
            result.notes[f"{counted(trained_on, 'image')} that the model was trained on are left out"] = []
        if len(strangers):
            apart = f"{counted(len(strangers), 'image')} of people whom the model does not know are counted apart"
            result.notes[apart] = [classes[index] for index in np.unique(targets[strangers])]

    def images(indices: np.ndarray, distortion: Distortion) -> FeatureSet:
        rows = faces.rows(indices, model.device, partial(distortion.apply, seed=config.seed))
        return FeatureSet.of(rows, targets[indices], model.device)

    def tested(indices: np.ndarray, probes: FeatureSet) -> Predictions:
        return predict(model, probes, np.arange(len(known)), indices, faces.has_face[indices], result.verification)

    gallery, probes = images(learned, Distortion()), images(test, config.distort)
    with_faces = probes.subset(np.flatnonzero(faces.has_face[test]))
    result.diagnostics = diagnose(model, gallery, with_faces, config.report.faces)
    result.predictions = tested(test, probes)
    if len(strangers):
        result.strangers = tested(strangers, images(strangers, config.distort))
    if config.report.faces:
        tested_faces = partial(images, distortion=config.distort)
        result.diagnostics.probes = shown_probes(result.predictions, result.strangers, tested_faces, lambda _: gallery)
    result.notes |= notes.result_notes(result)
    return result


def _evaluation_config(model: Recognizer, data: str | Path | None, overrides: Mapping[str, Any] | None) -> Config:
    if outside := [key for key in overrides or {} if key.partition(".")[0] not in ("data", "distort", "report")]:
        raise UserError(f"{outside[0]} belongs to training. An evaluation takes data, distort and report settings.")
    source = model.provenance.test_source
    if data is not None:
        given = DataSettings(path=data, classes="people" if model.people else "groups").absolute()
        # How the run's own files are laid out says nothing about other files.
        is_runs_data = source.get("data", {}).get("path") == given.path
        return load_config(
            {"data": source["data"] if is_runs_data else dict(given), "report": source.get("report")}, overrides
        )
    if not len(model.provenance.tested):
        raise UserError("This model was trained on all of its data, so it has no test set of its own. Give --data.")
    config = load_config(source, overrides)
    if config.data.path != DEMO and not typed_path(config.data.path or "").exists():
        raise UserError(
            f"The run's data, {config.data.path}, is not there; a model finds it through the config.yaml beside it. "
            "Give its place with --set data.path=PATH, or other images with --data."
        )
    return config


def _runs_test_set(model: Recognizer, faces: LoadedSet, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the run's test images, and those of its strangers' images."""
    present, hashes = defaultdict(list), faces.hashes.tolist()
    for index in faces.readable.tolist():
        present[hashes[index]].append(index)
    test: list[int] = []
    strangers: list[int] = []
    missing, trained = [], set(model.provenance.trained[:, 0].tolist())
    for content, column in model.provenance.tested.tolist():
        index = next((index for index in present[content] if column < 0 or targets[index] == column), None)
        if index is None:
            missing.append("people whom the model does not know" if column < 0 else model.names[column])
            continue
        present[content].remove(index)
        # Someone whom the run did not know may have been enrolled since, perhaps from this very image.
        is_known = targets[index] < len(model.names)
        if not (column < 0 and is_known and content in trained):
            (strangers if column == STRANGER and not is_known else test).append(index)
    if missing:
        raise UserError(
            f"The test set has changed: {counted(len(missing), 'image')} of {some(dict.fromkeys(missing))} "
            "changed or went missing. Restore the files, or give --data to score the data as it is now."
        )
    return np.array(sorted(test), int), np.array(sorted(strangers), int)


def _require_some(
    test: np.ndarray, readable: np.ndarray, unseen: np.ndarray, unknown: list[str], model: Recognizer
) -> None:
    if len(readable) and not len(unseen):
        raise UserError(f"The model was trained on all {len(readable):,} of these images. Give --data others.")
    if not len(test):
        raise UserError(
            f"The data has no new images of anyone the model knows. People are matched by name: the model has "
            f"{some(model.names, 3)}, and the data has {some(unknown, 3) or 'only training images of them'}."
        )
