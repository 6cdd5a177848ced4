"""Scoring a saved model: on its run's own test set again, or on other data."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from torchface.config.schema import Config, load_config
from torchface.data.images.distortion import Distortion
from torchface.data.images.loading import DetectionStatus
from torchface.data.sets.dataset import FaceDataset
from torchface.data.sets.loaded import LoadedSet
from torchface.data.sets.settings import DEMO, DataSettings, typed_path
from torchface.errors import UserError, counted, some
from torchface.experiment import notes
from torchface.experiment.diagnostics import diagnose
from torchface.experiment.result import Result
from torchface.metrics.predictions import predict
from torchface.recognizer.model import Recognizer
from torchface.stages.feature_set import FeatureSet


def evaluate(model: Recognizer, data: str | Path | None = None, overrides: Mapping[str, Any] | None = None) -> Result:
    """Scores a model on the test set of the run that made it, or on all the images in `data` that are new to it.

    `overrides` are dotted settings of the `data`, `distort` and `report` sections.
    """
    config = _evaluation_config(model, data, overrides)
    dataset = FaceDataset(**dict(config.data))
    faces = LoadedSet.scan(dataset, model.preprocessor)

    # The model's classes come first, so a class is also its column.
    classes = list(dict.fromkeys([*map(str, model.names), *dataset.classes]))
    index_of = {name: index for index, name in enumerate(classes)}
    targets = np.array([index_of[name] for name in dataset.classes])[faces.targets]
    readable = np.flatnonzero(faces.status != DetectionStatus.DAMAGED)
    has_face = faces.status < DetectionStatus.NONE
    learned = np.flatnonzero(np.isin(faces.hashes, model.provenance.trained[:, 0]) & has_face[faces.photo_of])
    if data is None:
        used = test = np.sort(_own_test_set(model, faces, targets, readable))
        strangers, faces.damage = test[:0], {}
    else:
        faces.refuse_damage()
        used = np.setdiff1d(readable, faces.photo_of[learned])
        test, strangers = used[targets[used] < len(model.names)], used[targets[used] >= len(model.names)]
        _require_some(test, readable, used, classes[len(model.names) :], model)

    counts = notes.count_data(dataset, used)
    result = Result(model, None, notes.data_name(dataset), classes, dataset.samples, counts)
    result.image_counts = notes.image_counts(dataset, used)
    result.notes = notes.file_notes(faces, used)
    if data is not None:
        counts |= {"trained_on": len(readable) - len(used), "unknown": len(strangers)}
        if counts["trained_on"]:
            result.notes[f"{counted(counts['trained_on'], 'image')} that the model was trained on are left out"] = []
        if len(strangers):
            apart = f"{counted(len(strangers), 'image')} of people whom the model does not know are counted apart"
            result.notes[apart] = [classes[index] for index in np.unique(targets[strangers])]

    def images(indices: np.ndarray, distortion: Distortion) -> FeatureSet:
        rows = faces.rows(indices, model.device, partial(distortion.apply, seed=config.seed))
        return FeatureSet.of(rows, targets[indices], model.device)

    gallery, probes = images(learned, Distortion()), images(test, config.distort)
    columns = np.arange(len(model.names))
    result.predictions = predict(model, probes, columns, test, has_face[test], result.verification)
    result.diagnostics = diagnose(model, gallery, probes.subset(np.flatnonzero(has_face[test])), config.report.faces)
    if config.report.faces:
        result.diagnostics.add_probes(result.predictions, probes, gallery, strangers=False)
    if len(strangers):
        probes = images(strangers, config.distort)
        result.strangers = predict(model, probes, columns, strangers, has_face[strangers], result.verification)
        if config.report.faces:
            result.diagnostics.add_probes(result.strangers, probes, gallery, strangers=True)
    result.distortion, result.false_accept_rates = config.distort, config.report.false_accept_rates
    result.notes |= notes.result_notes(result)
    return result


def _evaluation_config(model: Recognizer, data: str | Path | None, overrides: Mapping[str, Any] | None) -> Config:
    if outside := [key for key in overrides or {} if key.partition(".")[0] not in ("data", "distort", "report")]:
        raise UserError(f"{outside[0]} belongs to training. An evaluation takes data, distort and report settings.")
    source = model.provenance.test_source
    if data is not None:
        given = DataSettings(path=data, classes="people" if model.people else "groups").absolute()
        # How the run's own files are laid out says nothing about other files.
        is_own = source.get("data", {}).get("path") == given.path
        return load_config(
            {"data": source["data"] if is_own else dict(given), "report": source.get("report")}, overrides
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


def _own_test_set(model: Recognizer, faces: LoadedSet, targets: np.ndarray, readable: np.ndarray) -> np.ndarray:
    present = defaultdict(list)
    for index, key in zip(
        readable.tolist(), zip(faces.hashes[readable].tolist(), targets[readable].tolist(), strict=True), strict=True
    ):
        present[key].append(index)
    test, missing = [], []
    for content, column in model.provenance.tested.tolist():
        if present[content, column]:
            test.append(present[content, column].pop(0))
        else:
            missing.append(model.names[column])
    if missing:
        raise UserError(
            f"The test set has changed: {counted(len(missing), 'image')} of {some(dict.fromkeys(missing))} "
            "changed or went missing. Restore the files, or give --data to score the data as it is now."
        )
    return np.array(test)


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
