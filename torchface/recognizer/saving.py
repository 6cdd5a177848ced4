"""A recognizer as tensors and plain settings, and back."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from torchface import model_file
from torchface.config import specs
from torchface.data.images.preprocessor import FaceCrop
from torchface.errors import UserError, some
from torchface.ops.devices import resolve_device
from torchface.recognizer.inputs import as_label
from torchface.recognizer.provenance import Provenance
from torchface.rejection.threshold import StrangerTail

if TYPE_CHECKING:
    from torchface.recognizer.model import Recognizer


Model = TypeVar("Model", bound="Recognizer")


def save(model: "Recognizer", path: str | Path) -> None:
    settings = {
        "features": [specs.describe(stage) for stage in model.features],
        "classifier": specs.describe(model.classifier),
        "image": model.preprocessor.settings.model_dump(),
        "reject": model.reject and model.reject.model_dump(),
        "people": model.people,
        "names": model.names,
        "tail": model.tail and model.tail.model_dump(),
        "calibrated_on": model.calibrated_on,
        "test_source": model.provenance.test_source,
    }
    hashes = {"provenance.trained": model.provenance.trained, "provenance.tested": model.provenance.tested}
    model_file.write(path, model.state_dict() | hashes, settings)


def load(cls: type[Model], path: str | Path, device: str | torch.device, modules: Iterable[nn.Module]) -> Model:
    device, modules = resolve_device(device), list(modules)
    tensors, settings = model_file.read(path)
    try:
        chain = [*settings["features"], settings["classifier"]]
        needed = [own["type"] for _, kind, own in specs.walk(chain) if kind == specs.OWN_MODULE]
    except Exception:
        raise model_file.damaged(model_file.locate(path)) from None
    if len(needed) != len(modules):
        raise UserError(
            f"This model holds {len(needed)} modules of your own ({some(needed) or 'none'}), whose code is not "
            "saved. Pass just those, in Python: Recognizer.load(path, modules=[...])."
        )
    try:
        return _restored(cls, chain, tensors, settings, modules, device)
    except Exception as error:  # wrong settings or shapes raise all kinds
        if modules:
            raise UserError(f"The modules given do not fit the saved ones ({some(needed)}): {error}") from None
        if isinstance(error, torch.OutOfMemoryError):
            raise
        raise model_file.damaged(model_file.locate(path)) from error


def _restored(
    cls: type[Model],
    chain: list[specs.Spec],
    tensors: dict[str, Tensor],
    settings: dict[str, Any],
    modules: list[nn.Module],
    device: torch.device,
) -> Model:
    own = iter(modules)
    stages: list[Any] = [specs.build(spec, modules=own) for spec in chain]
    model = cls(
        stages[:-1], stages[-1], image=settings["image"], reject=settings["reject"], people=bool(settings["people"])
    )
    model.names = [as_label(name) for name in settings["names"]]
    model.tail = StrangerTail(**settings["tail"]) if settings["tail"] is not None else None
    model.calibrated_on = int(settings["calibrated_on"])
    trained, tested = (tensors.pop(f"provenance.{name}").view(-1, 2) for name in ("trained", "tested"))
    model.provenance = Provenance(trained, tested, dict(settings["test_source"]))
    model.load_state_dict(tensors)
    scores, _ = model.to(device).score([FaceCrop(np.zeros(model.preprocessor.shape, np.uint8), None)])
    if scores.shape != (1, len(model.names)) or not scores.isfinite().all():
        raise ValueError("the tensors do not fit the names")
    return model
