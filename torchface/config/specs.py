"""A stage as plain values, such as {"pca": {"components": 100}}, and back."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

from torch import nn

from torchface.config import own_stages, plugins
from torchface.config.plugins import OWN_MODULE
from torchface.config.registry import CLASSIFIERS, FEATURES, KINDS, STAGES
from torchface.errors import UserError, suggest
from torchface.settings import SettingError
from torchface.stages.chain import Branches, Chain, as_stage
from torchface.stages.classifier import Classifier
from torchface.stages.stage import Stage, parameter_names

Spec = dict[str, dict[str, Any]]
Place = Literal["features", "classifier"]


def normalise(spec: Any, place: Place, where: str) -> Spec:
    """Checks a spec's shape, and gives a copy in full form: `knn` becomes {"knn": {}}."""
    spec = {spec: {}} if isinstance(spec, str) else spec
    if not isinstance(spec, dict) or len(spec) != 1:
        example = "pca" if place == "features" else "knn"
        raise UserError(f"{where} should name one stage with its settings, as in {example}: {{...}}.")
    ((kind, settings),) = spec.items()
    if (stage := plugins.stage_class(kind)) is None:
        raise UserError(f"{where}: {_not_a_stage(kind, settings, place)}")
    if issubclass(stage, Classifier) != (place == "classifier"):
        other = "classifier" if place == "features" else "features"
        is_own_classifier = kind not in STAGES and place == "classifier"
        hint = " A classifier of your own subclasses torchface.Classifier." if is_own_classifier else ""
        raise UserError(f"{where}: {kind} belongs under {other}.{hint}")
    settings = {} if settings is None else settings
    if not isinstance(settings, dict):
        raise UserError(f"{where}: {kind} should be followed by named settings, as in {kind}: {{name: value}}.")
    if stage is Branches:
        return {kind: {str(name): normalise_chain(chain, f"{kind}.{name}") for name, chain in settings.items()}}
    return {kind: {str(key): value for key, value in settings.items()}}


def _not_a_stage(kind: Any, settings: Any, place: Place) -> str:
    if kind == OWN_MODULE:
        cls = settings.get("type", "MyStage") if isinstance(settings, dict) else "MyStage"
        return (
            f"{kind} marks where a {cls} of your own stood, which was not registered, so a config cannot make it. "
            f'Call torchface.register("my_stage", {cls}) in a file, give that with --plugin FILE.py, '
            "and write my_stage with its settings here."
        )
    known = [*(FEATURES if place == "features" else CLASSIFIERS), *plugins.own_names()]
    return f"{kind} is not a stage. {suggest(kind, known)} If it is your own, {plugins.how_to_supply(kind)}"


def normalise_chain(specs: Any, where: str) -> list[Spec]:
    if not isinstance(specs, list | None):
        raise UserError(f"{where} should be a list of stages, each on a line that starts with a dash.")
    return [normalise(spec, "features", where) for spec in specs or []]


def leaves(specs: list[Spec]) -> Iterator[Spec]:
    """The very specs of all the stages, with those in branches in place of the branches."""
    for spec in specs:
        ((kind, settings),) = spec.items()
        if STAGES.get(kind) is Branches:
            yield from leaves([inner for chain in settings.values() for inner in chain])
        else:
            yield spec


def walk(specs: list[Spec]) -> list[tuple[str, str, dict[str, Any]]]:
    """The name, kind and settings of each of the `leaves`."""
    return [(str(own.get("name", kind)), kind, own) for spec in leaves(specs) for kind, own in spec.items()]


def build(spec: Spec, seed: int = 0, modules: Sequence[nn.Module] = ()) -> Stage:
    """A stage that takes a seed gets this one, unless it has its own. `modules` fill the places of the user's."""
    ((kind, settings),) = spec.items()
    if kind == OWN_MODULE:
        return as_stage(modules[settings["index"]])
    if (stage := plugins.stage_class(kind)) is None:
        raise UserError(_not_a_stage(kind, settings, "features"))
    if stage is Branches:
        return Branches(**{name: [build(inner, seed, modules) for inner in chain] for name, chain in settings.items()})
    arguments = {key: value for key, value in settings.items() if key != "name"}
    if "seed" in parameter_names(stage.__init__):
        arguments.setdefault("seed", seed)
    try:
        built = STAGES[kind](**arguments) if kind in STAGES else own_stages.construct(stage, arguments, seed)
    except SettingError as error:
        raise error.within(str(settings.get("name", kind))) from None
    built.name, built.registered_as = str(settings.get("name", kind)), None if kind in STAGES else kind
    return built


def describe_chain(
    stages: Iterable[Stage], defaults: bool = True, keep_weights: bool = False
) -> tuple[list[Spec], list[nn.Module]]:
    """The stages' specs, with or without the built-in settings that are at their defaults, and the user's modules.

    Those are the stages that no name and plain settings would make again. With `keep_weights`, they include any that
    hold weights which `fit` would not bring back.
    """
    modules: list[nn.Module] = []

    def describe(stage: Stage) -> Spec:
        if type(stage) in KINDS and not stage.registered_as:
            settings = stage.settings if defaults or isinstance(stage, Branches) else stage.changed_settings
            return {KINDS[type(stage)]: {name: plain(value) for name, value in settings.items()}}
        module, own = own_stages.unwrapped(stage), own_stages.plain_settings(stage)
        kind = stage.registered_as or plugins.stage_name(type(module))
        if kind and own is not None and not (keep_weights and own_stages.has_given_weights(stage)):
            return {kind: own}
        modules.append(module)
        return {OWN_MODULE: {"type": type(module).__name__, "index": len(modules) - 1}}

    def plain(value: Any) -> Any:
        if isinstance(value, Chain):
            return list(map(describe, value))
        return list(value) if isinstance(value, tuple) else value

    return list(map(describe, stages)), modules


def with_defaults(spec: Spec) -> Spec:
    """Every setting spelled out, apart from a seed that follows the config's."""
    ((kind, given),) = spec.items()
    if kind == OWN_MODULE:
        return spec
    if STAGES.get(kind) is Branches:
        return {kind: {name: [with_defaults(inner) for inner in chain] for name, chain in given.items()}}
    (described,), _ = describe_chain([build(spec)])
    if kind not in described:
        raise UserError(f"The settings of {kind} should be numbers, text, lists and mappings, which can be saved.")
    full = {key: value for key, value in described[kind].items() if key != "seed" or key in given}
    return {kind: ({"name": given["name"]} if "name" in given else {}) | full}


def summary(value: Any) -> str:
    """A setting's value in a few words, for a grid's labels: {"knn": {"k": 3}} is "knn(k=3)"."""
    if isinstance(value, list):
        joint = "+" if any(isinstance(item, dict) for item in value) else ","
        return joint.join(map(summary, value)) or "none"
    if isinstance(value, dict):
        return ", ".join(_named_summary(key, inner) for key, inner in value.items()) or "none"
    if isinstance(value, bool):
        return str(value).lower()
    return "null" if value is None else str(value)


def _named_summary(name: str, value: Any) -> str:
    if not isinstance(value, dict):
        return f"{name}={summary(value)}"
    return f"{name}({summary(value)})" if value else name
