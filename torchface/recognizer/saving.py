"""Turning a recognizer into tensors and plain settings for its file, and rebuilding it from them."""

import json
import math
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from torchface.calibration.calibration import CalibrationState
from torchface.config import building, plugins, specs, yaml_text
from torchface.config.paths import without_folders
from torchface.config.plugins import UNREGISTERED
from torchface.config.registry import BY_FULL_NAME
from torchface.config.specs import Spec
from torchface.errors import MissingExtraError, TooLargeError, UserError, notify, some
from torchface.model_file import storage, user_state
from torchface.recognizer.inputs import as_label
from torchface.recognizer.pipeline import Pipeline
from torchface.recognizer.provenance import Provenance
from torchface.stages import executor
from torchface.stages.copying import copy_of
from torchface.stages.estimators import EstimatorClassifier, EstimatorFeature, EstimatorStage
from torchface.stages.stage import Stage
from torchface.stages.wrapping import Frozen, as_classifier, as_stage

# The code of a user's stage is not saved. Such a model therefore stores its scores for a few fixed patterns, and
# loading compares them to see whether the code has changed.
PROBE_SCORES = "probe_scores"
DEVICE_TOLERANCE = 0.01  # as a share of the largest score


class UnsavableError(UserError):
    """A stage of the user's holds something that a model file cannot."""


def save(model: Pipeline, path: str | Path) -> None:
    """Saves a model. If it has a user's stages, it is first loaded back, and refused if it would then differ."""
    chain, given = building.describe_chain(model.stages, full_names=True)
    settings: dict[str, Any] = {
        "features": chain[:-1],
        "classifier": chain[-1],
        "image": model.preprocessor.settings.model_dump(),
        "reject": model.calibration.settings and model.calibration.settings.model_dump(),
        "people": model.people,
        "seed": model.seed,
        "names": model.names,
        "calibration": model.calibration.state.model_dump(),
        # Models get shared, and a full path would often reveal its owner's name.
        "test_source": without_folders("", model.provenance.test_source),
    }
    hashes = {"provenance.trained": model.provenance.trained, "provenance.tested": model.provenance.tested}
    tensors = model.state_dict() | hashes
    if users_specs := _users_specs(chain):
        _add_users_state(model, users_specs, list(given.values()), tensors, settings)
    storage.write(path, tensors, settings)


def _add_users_state(
    model: Pipeline, users_specs: list[Spec], stages: list[Stage], tensors: dict[str, Tensor], settings: dict[str, Any]
) -> None:
    """Adds what the user's `stages` hold to `tensors` and `settings`, and checks that it can be read back."""
    for spec, stage in zip(users_specs, stages, strict=True):
        if UNREGISTERED in spec and isinstance(stage, EstimatorStage):
            spec[UNREGISTERED]["is_estimator"] = True
    try:
        settings["own_state"], unsaved = user_state.gather(model, tensors)
    except MissingExtraError as error:
        raise UnsavableError(f"The model was not saved. {error}") from None
    settings["given_tensors"] = [
        f"{path}.{name}"
        for path, stage in model.named_modules()
        if stage in stages and stage.starting_state
        for name in stage.starting_state.untouched(stage)
    ]
    tensors[PROBE_SCORES] = _probe_scores(model)
    # An unregistered module cannot be constructed again here, so its scores can be compared only when the user loads
    # it.
    if all(UNREGISTERED in spec and not spec[UNREGISTERED].get("is_estimator") for spec in users_specs):
        return
    unnamed = [copy_of(stage) for spec, stage in zip(users_specs, stages, strict=True) if UNREGISTERED in spec]
    if problem := _trial_load(model, tensors, settings, unnamed):
        cause = f" A model file cannot hold {some(unsaved)}." if unsaved else ""
        raise UnsavableError(
            f"The model was not saved, as {some(map(_title, users_specs))} would not load as it is now ({problem})."
            f"{cause} Keep what fit learns in tensors, arrays, layers and plain values, and let forward give the same "
            "answer each time."
        )


def _trial_load(model: Pipeline, tensors: dict[str, Tensor], settings: dict[str, Any], unnamed: list[Stage]) -> str:
    """Tries to load the model from what is about to be saved. It returns what went wrong, or "" if nothing did."""
    for stage in unnamed:
        if isinstance(stage, EstimatorStage):
            stage.estimator_ = None  # the trial must show that the saved tensors alone restore it
    try:
        loaded = _rebuild(type(model), tensors, json.loads(json.dumps(settings)), model.device, unnamed, True)
        return "" if _scores_as_saved(loaded, tensors, tolerance=1e-5) else "it would give other scores"
    except Exception as error:  # the user's code may raise anything
        return f"{type(error).__name__}: {' '.join(str(error).split())}"


def load[Model: Pipeline](
    cls: Callable[..., Model], path: str | Path, device: torch.device, modules: list[Any]
) -> Model:
    path = storage.locate(path)
    tensors, settings = storage.read(path)
    try:
        users_specs = _users_specs([*settings["features"], settings["classifier"]])
        titles = list(map(_title, users_specs))
    except Exception:
        raise storage.damaged(path) from None
    code_is_given = bool(modules) or any(UNREGISTERED not in spec for spec in users_specs)
    unnamed = _supply(users_specs, modules, settings["classifier"])
    try:
        model = _rebuild(cls, tensors, settings, device, unnamed, code_is_given)
    except (torch.OutOfMemoryError, MissingExtraError):
        raise
    except Exception as error:  # wrong settings or shapes raise all kinds
        if code_is_given and not isinstance(error, TooLargeError):
            given = "modules given" if modules else "stages registered"
            raise UserError(f"The {given} do not fit the saved ones ({some(titles)}): {error}") from None
        if titles or isinstance(error, TooLargeError):
            raise UserError(f"{path} cannot be used: {error}") from None
        raise storage.damaged(path) from error
    if not _scores_as_saved(model, tensors):
        notify(f"The model does not score as it did when it was saved. Has the code of {some(titles)} changed since?")
    _find_data(model.provenance.test_source, path.with_name("config.yaml"))
    return model


def _users_specs(chain: list[Spec]) -> list[Spec]:
    """The specs of all the stages that are not built in, also in branches. They are not copies."""
    return [spec for spec in specs.leaves(chain) if spec.keys().isdisjoint(BY_FULL_NAME)]


def _title(spec: Spec) -> str:
    ((kind, settings),) = spec.items()
    return settings["type"] if kind == UNREGISTERED else kind


def _supply(users_specs: list[Spec], modules: list[Any], classifier: Spec) -> list[Stage]:
    """Makes sure that there is code for each of the user's stages, and returns the stages that are not registered.

    The caller's `modules` may also stand in for registered stages. Their specs are then changed to say so.
    """
    if len(modules) == len(users_specs):
        for index, spec in enumerate(users_specs):
            spec.clear()
            spec[UNREGISTERED] = {"index": index}
    kinds = (kind for spec in users_specs for kind in spec if kind != UNREGISTERED)
    if missing := [kind for kind in kinds if not plugins.users_class(kind)]:
        raise UserError(
            f"This model needs {some(dict.fromkeys(missing))}, whose code is not saved in it. "
            f"To supply it, {plugins.how_to_supply(missing[0])}"
        )
    unnamed = [spec for spec in users_specs if UNREGISTERED in spec]
    if not modules and all(spec[UNREGISTERED].get("is_estimator") for spec in unnamed):  # the file holds them whole
        return [EstimatorClassifier(None) if spec is classifier else EstimatorFeature(None) for spec in unnamed]
    if len(unnamed) != len(modules):
        raise UserError(
            f"This model holds {len(unnamed)} modules of your own ({some(map(_title, unnamed)) or 'none'}), whose "
            "code is not saved. Pass just those, in Python: Recognizer.load(path, modules=[...])."
        )
    return [_as_saved(module, spec is classifier) for module, spec in zip(modules, unnamed, strict=True)]


def _as_saved(module: Any, is_classifier: bool) -> Stage:
    if is_classifier:
        return as_classifier(module)
    # `as_stage` refuses a plain module that has a `fit`, but a saved one is known to have been frozen.
    return Frozen(module) if isinstance(module, nn.Module) and not isinstance(module, Stage) else as_stage(module)


@torch.no_grad()
def _rebuild[Model: Pipeline](
    cls: Callable[..., Model],
    tensors: dict[str, Tensor],
    settings: dict[str, Any],
    device: torch.device,
    unnamed: list[Stage],
    code_is_given: bool,
) -> Model:
    seed = int(settings.get("seed", 0))
    chain = [*settings["features"], settings["classifier"]]
    *features, classifier = building.build_chain(chain, seed, dict(enumerate(unnamed)))
    image, reject, people = settings["image"], settings["reject"], bool(settings["people"])
    model = cls(features, classifier, image=image, reject=reject, people=people, seed=seed)
    model.names = [as_label(name) for name in settings["names"]]
    model.calibration.state = CalibrationState(**settings["calibration"])
    state = {name: tensor for name, tensor in tensors.items() if name != PROBE_SCORES}
    trained, tested = (state.pop(f"provenance.{name}").view(-1, 2) for name in ("trained", "tested"))
    model.provenance = Provenance(trained, tested, dict(settings["test_source"]))
    with ExitStack() as stack:
        # Loading is treated as a fit, so that a later fit can undo it. That fit then starts from the constructor's
        # state, with the tensors that the user had put in before training.
        _set_tensors(model, {name: state[name] for name in settings.get("given_tensors", ()) if name in state})
        for stage in executor.parts(model.stages):
            if executor.learns(stage) and not (stage.is_built_in or isinstance(stage, EstimatorStage)):
                stack.enter_context(executor.being_fitted(stage))
        user_state.restore(model, settings.get("own_state", {}), state, device, code_is_given)
        model.load_state_dict(state)
    face = _probes(model.to(device))[:1]
    model.calibration.are_faces(face)
    scores = model(face)
    if scores.shape != (1, len(model.names)) or not scores.isfinite().all():
        raise ValueError("the tensors do not fit the names")
    if not set(model.calibration.state.allowances) <= set(range(len(model.names))):
        raise ValueError("someone is enrolled who has no name")
    return model


def _set_tensors(model: Pipeline, tensors: dict[str, Tensor]) -> None:
    """Copies the tensors into the model, wherever a constructor has already made a parameter or buffer for them."""
    layers = dict(model.named_modules())
    for key, tensor in tensors.items():
        path, _, name = key.rpartition(".")
        if isinstance(present := getattr(layers.get(path), name, ()), nn.Parameter):
            present.data = tensor.clone()
        elif isinstance(present, Tensor | None):
            setattr(layers[path], name, tensor.clone())


def _probes(model: Pipeline) -> Tensor:
    """Three fixed test patterns of a face's size, which are long, medium and short waves."""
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
    """Restores the full path of the model's data from the run's config.yaml. The model has only its last part."""
    with suppress(OSError, UserError, LookupError, TypeError, AttributeError):
        whole, recorded = yaml_text.read(config_file)["data"], test_source["data"]
        recorded |= {
            key: value
            for key, value in whole.items()
            if key in recorded and without_folders(key, value) == recorded[key]
        }
