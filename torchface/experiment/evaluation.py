"""Scoring a saved model: on its run's own test set again, or on other data."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from torchface.config.schema import load_config
from torchface.data.images.loading import DetectionStatus
from torchface.data.sets.dataset import FaceDataset
from torchface.data.sets.loaded import LoadedSet
from torchface.data.sets.settings import DataSettings
from torchface.data.splits.protocols import Split
from torchface.errors import UserError, counted, some
from torchface.experiment import notes
from torchface.experiment.diagnostics import diagnose
from torchface.experiment.result import Result
from torchface.metrics import answer
from torchface.recognizer.model import Recognizer


@torch.no_grad()
def evaluate(model: Recognizer, data: str | Path | None = None, overrides: Mapping[str, Any] | None = None) -> Result:
    """`overrides` are dotted settings of the `data`, `distort` and `report` sections."""
    if outside := [key for key in overrides or {} if key.partition(".")[0] not in ("data", "distort", "report")]:
        raise UserError(f"{outside[0]} belongs to training. An evaluation takes data, distort and report settings.")
    source = model.provenance.test_source
    if data is None and not len(model.provenance.tested):
        raise UserError("This model was trained on all of its data, so it has no test set of its own. Give --data.")
    if data is not None:
        given = DataSettings(path=data, classes="people" if model.people else "groups").absolute()
        # How the run's own files are laid out says nothing about other files.
        is_own = source.get("data", {}).get("path") == given.path
        source = {"data": source["data"] if is_own else dict(given), "report": source.get("report")}
    config = load_config(source, overrides)
    dataset = FaceDataset(**dict(config.data))
    faces = LoadedSet.scan(dataset, model.preprocessor)

    # The model's classes come first, so a class is also its column.
    classes = list(dict.fromkeys([*map(str, model.names), *dataset.classes]))
    index_of = {name: index for index, name in enumerate(classes)}
    targets = np.array([index_of[sample.label] for sample in dataset.samples])
    readable = np.flatnonzero(faces.status != DetectionStatus.DAMAGED)
    seen = np.isin(faces.hashes.numpy(), model.provenance.trained[:, 0].numpy()) & (faces.status < DetectionStatus.NONE)
    if data is None:
        used = test = _own_test_set(model, faces, targets, readable)
        strangers, faces.damage = test[:0], {}
    else:
        faces.refuse_damage()
        used = readable[~seen[readable]]
        test, strangers = used[targets[used] < len(model.names)], used[targets[used] >= len(model.names)]
        _require_some(test, readable, used, classes[len(model.names) :], model)

    counts = notes.count_data(dataset, used)
    result = Result(model, None, notes.data_name(dataset), classes, dataset.samples, counts)
    result.notes = notes.file_notes(faces, used)
    if data is not None:
        counts |= {"trained_on": len(readable) - len(used), "unknown": len(strangers)}
        if counts["trained_on"]:
            result.notes[f"{counted(counts['trained_on'], 'image')} that the model was trained on are left out"] = []
        if len(strangers):
            unknown = [classes[index] for index in np.unique(targets[strangers])]
            result.notes[
                f"{counted(len(strangers), 'image')} of people whom the model does not know are counted apart"
            ] = unknown

    for side, indices in (("predictions", test), ("strangers", strangers)):
        if len(indices):
            rows = faces.rows(indices, model.device, partial(config.distort.apply, seed=config.seed))
            has_face = faces.status[indices] != DetectionStatus.NONE
            setattr(result, side, answer(model, rows, indices, targets[indices], has_face, np.arange(len(model.names))))
    result.diagnostics = diagnose(model, faces, targets, Split(np.flatnonzero(seen), test), result.predictions, config)
    return result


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
