"""A recognizer as tensors and plain settings, and back."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from torchface.calibration.calibration import CalibrationState
from torchface.config import specs, yaml_text
from torchface.config.schema import without_folders
from torchface.errors import TooLargeError, UserError, some
from torchface.model_file import storage
from torchface.recognizer.inputs import as_label
from torchface.recognizer.pipeline import Pipeline
from torchface.recognizer.provenance import Provenance

Model = TypeVar("Model", bound=Pipeline)


def save(model: Pipeline, path: str | Path) -> None:
    *features, classifier = specs.describe_chain(model.stages)[0]
    settings = {
        "features": features,
        "classifier": classifier,
        "image": model.preprocessor.settings.model_dump(),
        "reject": model.calibration.settings and model.calibration.settings.model_dump(),
        "people": model.people,
        "names": model.names,
        "calibration": model.calibration.state.model_dump(),
        # A model is passed on, and a whole path would tell its owner's name.
        "test_source": without_folders("", model.provenance.test_source),
    }
    hashes = {"provenance.trained": model.provenance.trained, "provenance.tested": model.provenance.tested}
    storage.write(path, model.state_dict() | hashes, settings)


def load(cls: Callable[..., Model], path: str | Path, device: torch.device, modules: list[nn.Module]) -> Model:
    path = storage.locate(path)
    tensors, settings = storage.read(path)
    try:
        chain = [*settings["features"], settings["classifier"]]
        needed = [own["type"] for _, kind, own in specs.walk(chain) if kind == specs.OWN_MODULE]
    except Exception:
        raise storage.damaged(path) from None
    if len(needed) != len(modules):
        raise UserError(
            f"This model holds {len(needed)} modules of your own ({some(needed) or 'none'}), whose code is not "
            "saved. Pass just those, in Python: Recognizer.load(path, modules=[...])."
        )
    try:
        stages = [specs.build(spec, modules=modules) for spec in chain]
        people = bool(settings["people"])
        model = cls(stages[:-1], stages[-1], image=settings["image"], reject=settings["reject"], people=people)
        _restore(model, tensors, settings, device)
    except TooLargeError as error:
        raise UserError(f"{path} cannot be used: {error}") from None
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # wrong settings or shapes raise all kinds
        if modules:
            raise UserError(f"The modules given do not fit the saved ones ({some(needed)}): {error}") from None
        raise storage.damaged(path) from error
    _find_data(model.provenance.test_source, path.with_name("config.yaml"))
    return model


@torch.no_grad()
def _restore(model: Pipeline, tensors: dict[str, Tensor], settings: dict[str, Any], device: torch.device) -> None:
    model.names = [as_label(name) for name in settings["names"]]
    model.calibration.state = CalibrationState(**settings["calibration"])
    trained, tested = (tensors.pop(f"provenance.{name}").view(-1, 2) for name in ("trained", "tested"))
    model.provenance = Provenance(trained, tested, dict(settings["test_source"]))
    model.load_state_dict(tensors)
    blank = model.to(device).blank_face()
    model.calibration.are_faces(blank)
    scores = model(blank)
    if scores.shape != (1, len(model.names)) or not scores.isfinite().all():
        raise ValueError("the tensors do not fit the names")
    if not set(model.calibration.state.allowances) <= set(range(len(model.names))):
        raise ValueError("someone is enrolled who has no name")


def _find_data(test_source: dict[str, Any], config_file: Path) -> None:
    """The model has only the last part of its data's path. The run folder's config has all of it."""
    with suppress(OSError, UserError, LookupError, TypeError, AttributeError):
        whole, own = yaml_text.read(config_file)["data"], test_source["data"]
        own |= {key: value for key, value in whole.items() if key in own and without_folders(key, value) == own[key]}
