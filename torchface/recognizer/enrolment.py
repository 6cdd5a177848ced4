"""Adding people to a fitted recognizer, and removing them."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchface.calibration.gate import LENIENT_BAR
from torchface.data.images import cache
from torchface.data.images.loading import content_hashes
from torchface.errors import UserError, counted, notify, some, suggest
from torchface.ops.devices import upload
from torchface.ops.streams import collect
from torchface.recognizer.inputs import Label, sorted_labels
from torchface.recognizer.pipeline import Pipeline
from torchface.recognizer.provenance import image_records
from torchface.recognizer.subjects import subjects_in
from torchface.stages import executor
from torchface.stages.copying import copy_of
from torchface.stages.executor import run, transform

# New faces of a known person are refused if they do not even pass the lenient threshold for this false-accept rate.
DOUBTFUL_RATE = 0.1


class Enrolment(NamedTuple):
    """What `enroll` did."""

    is_new: bool
    added: int  # how many faces were added; those that the model already had do not count
    resembles: list[Label]  # other people whom the faces would have been taken for


@torch.no_grad()
def enroll(model: Pipeline, name: Label, pictures: Any, force: bool) -> Enrolment:
    """Adds the faces in these pictures to a new or known person. If that fails, the model stays as it was."""
    pixels, embeddings = _faces_of(model, name, pictures)
    is_new = name not in model.names
    column = len(model.names) if is_new else model.names.index(name)
    scores = run(model.classifier, embeddings)
    others = [other for other in _names_for(model, scores) if other not in (None, name) and model.people]
    if not (is_new or force):
        _require_same_person(model, column, scores, others)

    hashes, trained = content_hashes(pixels), model.provenance.trained
    known = set(trained[trained[:, 1] == column, 0].tolist())
    fresh = list({content: index for index, content in enumerate(hashes.tolist()) if content not in known}.values())
    if fresh:
        rows = torch.tensor(fresh)
        _add(model, name, column, pixels[rows], embeddings[rows], force)
        model.provenance.trained = torch.cat([trained, image_records(hashes[fresh], torch.full((len(fresh),), column))])
    if resembles := sorted_labels(others):
        notify(f"The faces enrolled as {name} also match {some(resembles)}. Check that they are different people")
    return Enrolment(is_new, len(fresh), resembles)


def _faces_of(model: Pipeline, name: Label, pictures: Any) -> tuple[Tensor, Tensor]:
    """The pixels and the embeddings of the person's faces."""
    labels = np.zeros(len(pictures), int)
    data, offered = subjects_in(pictures, labels, model.preprocessor, model.features, model.device, fitted=True)
    pixels = upload(offered, model.device)
    kept = np.flatnonzero((run(model.calibration.gate, pixels) > LENIENT_BAR).tolist() if len(pixels) else [])
    if not len(kept):
        raise UserError(f"None of the pictures shows one clear face, so {name} was not enrolled.")
    if len(kept) < len(offered):
        notify(f"{len(offered) - len(kept)} of the pictures do not look like faces, and are left out")
    # Choosing the subjects has already run the stages that learn nothing, and `data` has kept their outputs.
    return pixels[torch.from_numpy(kept)], collect(transform(model.features, data.subset(kept)).floats())


def _names_for(model: Pipeline, scores: Tensor) -> list[Any]:
    return [match.name for match in model.decide(scores, [(0, None)] * len(scores))]


def _require_same_person(model: Pipeline, column: int, scores: Tensor, others: list[Label]) -> None:
    if not model.calibration.state.tails:  # without a threshold, there is no way to judge that
        return
    name, lenient = model.names[column], model.calibration.threshold(model.gallery_size, rate=DOUBTFUL_RATE)
    if 2 * len(others) > len(scores) or scores[:, column].max() < lenient:
        likeness = f", but like {some(sorted_labels(others))}" if others else ""
        raise UserError(
            f"These faces do not look like {name}{likeness}, so nothing was enrolled. "
            f"Give another name, or add --force if they are {name}."
        )


def _add(model: Pipeline, name: Label, column: int, pixels: Tensor, embeddings: Tensor, force: bool) -> None:
    before = copy_of(model.classifier), model.calibration.state.model_copy(deep=True), model.names
    is_new = column == len(model.names)
    # Forced faces are added one at a time, so that each can become a template of its own. Photos from childhood may
    # need that.
    for faces in embeddings.split(1) if force and not is_new else [embeddings]:
        model.classifier.add(faces, column)
    _rename(model, [*model.names, name] if is_new else model.names)
    scores = run(model.classifier, embeddings)
    model.calibration.admit(model.features, model.classifier, pixels, scores, column, model.prior)

    named = _names_for(model, scores).count(name)
    if is_new and not named and model.calibration.state.tails and not force:
        model.classifier, model.calibration.state, model.names = before
        raise UserError(
            f"{name} was not enrolled: these features cannot tell them from strangers or the others, so even these "
            "photos would not be named. Train again with everyone's photos, or add --force."
        )
    if named < len(pixels) / 2:
        notify(
            f"Only {named} of these {counted(len(pixels), 'face')} would be named {name}. Training again with "
            "everyone's photos would work better"
        )


def forget(model: Pipeline, name: Label) -> None:
    if name not in model.names:
        raise UserError(f"The model knows nobody named {name}. {suggest(name, map(str, model.names))}")
    if len(model.names) == 1:
        raise UserError(f"{name} is the only person in the model. Delete the model instead.")
    if keeper := next((stage for stage in executor.parts(model.features) if stage.keeps_training_images), None):
        raise UserError(
            f"{type(keeper).__name__} is made of its training images, so this model cannot forget anyone. "
            f"Train again without {name}."
        )
    column = model.names.index(name)
    model.classifier.remove(column)
    model.calibration.remove(column)
    model.provenance.remove(column)
    _rename(model, model.names[:column] + model.names[column + 1 :])
    # The whole cache is cleared, since it may hold the same photos under other settings, and those entries cannot be
    # recognised.
    cache.clear()


def _rename(model: Pipeline, names: list[Label]) -> None:
    model.names = names
    model.classifier.classes = torch.arange(len(names), device=model.device)
