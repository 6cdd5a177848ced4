"""Adding people to a fitted recognizer, and removing them."""

import warnings
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from torchface.data.images.loading import content_hashes
from torchface.errors import UserError, some, suggest
from torchface.ops.devices import upload
from torchface.recognizer.inputs import Label, as_label, as_pictures, sorted_labels
from torchface.recognizer.provenance import listed

if TYPE_CHECKING:
    from torchface.recognizer.model import Recognizer


class Enrolment(NamedTuple):
    is_new: bool
    added: int  # faces; those that the model already had are not added again
    resembles: list[Label]  # other people whom the faces would have been taken for


@torch.no_grad()
def enroll(model: "Recognizer", name: Label, images: Any) -> Enrolment:
    name = as_label(name)
    pixels, _ = model.learnable_faces(as_pictures(images), model.preprocessor)
    offered = len(pixels)
    pixels = upload(pixels, model.device)
    pixels = pixels[model.gate(pixels, lenient=True)] if offered else pixels
    if not len(pixels):
        raise UserError(f"None of the pictures shows one clear face, so {name} was not enrolled.")
    if len(pixels) < offered:
        warnings.warn(
            f"{offered - len(pixels)} of the pictures do not look like faces, and are left out.", stacklevel=4
        )
    matches = model.decide(model(pixels), [True] * len(pixels), [(0, None)] * len(pixels))
    resembles = sorted_labels(match.name for match in matches if match.name not in (None, name) and model.people)

    column = model.names.index(name) if name in model.names else len(model.names)
    hashes, trained = content_hashes(pixels), model.provenance.trained
    known = set(trained[trained[:, 1] == column, 0].tolist())
    fresh = list({content: index for index, content in enumerate(hashes.tolist()) if content not in known}.values())
    if fresh:
        model.classifier.add(model.classifier.fed(model.features(pixels[fresh])), column)
        model.gate.admit(pixels)
        model.provenance.trained = torch.cat([trained, listed(hashes[fresh], torch.full((len(fresh),), column))])
    is_new = column == len(model.names)
    _rename(model, [*model.names, name] if is_new else model.names)
    if resembles:
        warnings.warn(
            f"The faces enrolled as {name} also match {some(resembles)}. Check that they are different people.",
            stacklevel=4,
        )
    return Enrolment(is_new, len(fresh), resembles)


def forget(model: "Recognizer", name: Label) -> None:
    if name not in model.names:
        raise UserError(f"The model knows nobody named {name}. {suggest(name, map(str, model.names))}")
    if len(model.names) == 1:
        raise UserError(f"{name} is the only person in the model. Delete the model instead.")
    column = model.names.index(name)
    model.classifier.remove(column)
    model.provenance.remove(column)
    _rename(model, model.names[:column] + model.names[column + 1 :])


def _rename(model: "Recognizer", names: list[Label]) -> None:
    model.names = names
    model.classifier.classes = torch.arange(len(names), device=model.device)
