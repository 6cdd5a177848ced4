"""A recognizer as tensors and plain settings, and back."""

import copy
import json
import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from torchface.calibration.calibration import CalibrationState
from torchface.config import plugins, specs, yaml_text
from torchface.config.plugins import OWN_MODULE
from torchface.config.registry import STAGES
from torchface.config.schema import without_folders
from torchface.config.specs import Spec
from torchface.errors import TooLargeError, UserError, notify, some
from torchface.model_file import own_state, storage
from torchface.recognizer.inputs import as_label
from torchface.recognizer.pipeline import Pipeline
from torchface.recognizer.provenance import Provenance

Model = TypeVar("Model", bound=Pipeline)

# The user's code is not saved, so a model that has any keeps its scores for a few patterns, to tell if it has changed.
PROBE_SCORES = "probe_scores"
DEVICE_TOLERANCE = 0.01  # as a share of the largest score


def save(model: Pipeline, path: str | Path) -> None:
    """A model with stages of the user's is first read back, and refused if it would not come back the same."""
    chain, modules = specs.describe_chain(model.stages)
    settings: dict[str, Any] = {
        "features": chain[:-1],
        "classifier": chain[-1],
        "image": model.preprocessor.settings.model_dump(),
        "reject": model.calibration.settings and model.calibration.settings.model_dump(),
        "people": model.people,
        "names": model.names,
        "calibration": model.calibration.state.model_dump(),
        # A model is passed on, and a whole path would tell its owner's name.
        "test_source": without_folders("", model.provenance.test_source),
    }
    hashes = {"provenance.trained": model.provenance.trained, "provenance.tested": model.provenance.tested}
    tensors = model.state_dict() | hashes
    if own := _own_stages(chain):
        settings["own_state"], unsaved = own_state.gather(model, tensors)
        tensors[PROBE_SCORES] = _probe_scores(model)
        # Modules without a name cannot be made anew, so it is only on loading that their scores are compared.
        if len(own) > len(modules) and (problem := _trial_load(model, tensors, settings, modules)):
            cause = f" A model file cannot hold {some(unsaved)}." if unsaved else ""
            raise UserError(
                f"The model was not saved, as {some(map(_title, own))} would not load as it is now ({problem}).{cause} "
                "Keep what fit learns in tensors, arrays and plain values, make any layers in __init__, and "
                "let forward give the same answer each time."
            )
    storage.write(path, tensors, settings)


def _trial_load(
    model: Pipeline, tensors: dict[str, Tensor], settings: dict[str, Any], modules: list[nn.Module]
) -> str | None:
    """What would go wrong on loading this, if anything."""
    try:
        twin = _rebuild(type(model), tensors, json.loads(json.dumps(settings)), model.device, copy.deepcopy(modules))
        return None if _scores_as_saved(twin, tensors, tolerance=1e-5) else "it would give other scores"
    except Exception as error:  # the user's code may raise anything
        return f"{type(error).__name__}: {' '.join(str(error).split())}"


def load(cls: Callable[..., Model], path: str | Path, device: torch.device, modules: list[nn.Module]) -> Model:
    path = storage.locate(path)
    tensors, settings = storage.read(path)
    try:
        own = _own_stages([*settings["features"], settings["classifier"]])
        titles = list(map(_title, own))
    except Exception:
        raise storage.damaged(path) from None
    _supply(own, modules)
    try:
        model = _rebuild(cls, tensors, settings, device, modules)
    except TooLargeError as error:
        raise UserError(f"{path} cannot be used: {error}") from None
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # wrong settings or shapes raise all kinds
        if own:
            given = "modules given" if modules else "stages registered"
            raise UserError(f"The {given} do not fit the saved ones ({some(titles)}): {error}") from None
        raise storage.damaged(path) from error
    if not _scores_as_saved(model, tensors):
        notify(f"The model does not score as it did when it was saved. Has the code of {some(titles)} changed since?")
    _find_data(model.provenance.test_source, path.with_name("config.yaml"))
    return model


def _own_stages(chain: list[Spec]) -> list[Spec]:
    """The very specs, those in branches too, of the stages that are not built in."""
    return [spec for spec in specs.leaves(chain) if spec.keys().isdisjoint(STAGES)]


def _title(spec: Spec) -> str:
    ((kind, settings),) = spec.items()
    return settings["type"] if kind == OWN_MODULE else kind


def _supply(own: list[Spec], modules: list[nn.Module]) -> None:
    """Makes sure that there is code for each of the user's stages. `modules` may stand in for all of them."""
    if len(modules) == len(own):
        for index, spec in enumerate(own):
            spec.clear()
            spec[OWN_MODULE] = {"index": index}
        return
    if missing := [kind for spec in own for kind in spec if kind != OWN_MODULE and not plugins.stage_class(kind)]:
        raise UserError(
            f"This model needs {some(dict.fromkeys(missing))}, whose code is not saved in it. "
            f"To supply it, {plugins.how_to_supply(missing[0])}"
        )
    if len(needed := [_title(spec) for spec in own if OWN_MODULE in spec]) != len(modules):
        raise UserError(
            f"This model holds {len(needed)} modules of your own ({some(needed) or 'none'}), whose code is not "
            "saved. Pass just those, in Python: Recognizer.load(path, modules=[...])."
        )


@torch.no_grad()
def _rebuild(
    cls: Callable[..., Model],
    tensors: dict[str, Tensor],
    settings: dict[str, Any],
    device: torch.device,
    modules: list[nn.Module],
) -> Model:
    *features, classifier = (
        specs.build(spec, modules=modules) for spec in [*settings["features"], settings["classifier"]]
    )
    model = cls(
        features, classifier, image=settings["image"], reject=settings["reject"], people=bool(settings["people"])
    )
    model.names = [as_label(name) for name in settings["names"]]
    model.calibration.state = CalibrationState(**settings["calibration"])
    state = {name: tensor for name, tensor in tensors.items() if name != PROBE_SCORES}
    trained, tested = (state.pop(f"provenance.{name}").view(-1, 2) for name in ("trained", "tested"))
    model.provenance = Provenance(trained, tested, dict(settings["test_source"]))
    own_state.restore(model, settings.get("own_state", {}), state, device)
    model.load_state_dict(state)
    face = _probes(model.to(device))[:1]
    model.calibration.are_faces(face)
    scores = model(face)
    if scores.shape != (1, len(model.names)) or not scores.isfinite().all():
        raise ValueError("the tensors do not fit the names")
    if not set(model.calibration.state.allowances) <= set(range(len(model.names))):
        raise ValueError("someone is enrolled who has no name")
    return model


def _probes(model: Pipeline) -> Tensor:
    """A few fixed patterns of a face's size: waves, from long to short."""
    phases = torch.arange(math.prod(model.preprocessor.shape), dtype=torch.float64) * torch.tensor([[0.01], [0.3], [2]])
    return (128 + 100 * phases.sin()).to(torch.uint8).view(-1, *model.preprocessor.shape).to(model.device)


@torch.no_grad()
def _probe_scores(model: Pipeline) -> Tensor:
    return model(_probes(model)).cpu()


def _scores_as_saved(model: Pipeline, tensors: dict[str, Tensor], tolerance: float = DEVICE_TOLERANCE) -> bool:
    if (saved := tensors.get(PROBE_SCORES)) is None:
        return True
    scores = _probe_scores(model)
    return scores.shape == saved.shape and bool((scores - saved).abs().max() <= tolerance * saved.abs().max())


def _find_data(test_source: dict[str, Any], config_file: Path) -> None:
    """The model has only the last part of its data's path. The run folder's config has all of it."""
    with suppress(OSError, UserError, LookupError, TypeError, AttributeError):
        whole, own = yaml_text.read(config_file)["data"], test_source["data"]
        own |= {key: value for key, value in whole.items() if key in own and without_folders(key, value) == own[key]}
