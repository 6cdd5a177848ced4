"""A stage as plain values, such as {"pca": {"components": 100}}, and back."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from torch import nn

from torchface.config.registry import CLASSIFIERS, FEATURES, KINDS, STAGES
from torchface.errors import UserError, suggest
from torchface.settings import SettingError
from torchface.stages.chain import Branches, Chain, Frozen, as_stage
from torchface.stages.stage import Stage, parameter_names

Spec = dict[str, dict[str, Any]]

# Stands for a module of the user's, which plain values cannot describe. Its `index` is its place among them.
OWN_MODULE = "module"


def normalise(spec: Any, allowed: Mapping[str, type[Stage]], where: str) -> Spec:
    """Checks a spec's shape, and gives a copy in full form: `knn` becomes {"knn": {}}."""
    spec = {spec: {}} if isinstance(spec, str) else spec
    if not isinstance(spec, dict) or len(spec) != 1:
        raise UserError(f"{where} should name one stage with its settings, as in {next(iter(allowed))}: {{...}}.")
    ((kind, settings),) = spec.items()
    if kind not in allowed:
        place = "classifier" if kind in CLASSIFIERS else "features" if kind in FEATURES else None
        raise UserError(
            f"{where}: "
            + (f"{kind} belongs under {place}." if place else f"{kind} is not a stage. {suggest(kind, allowed)}")
        )
    settings = {} if settings is None else settings
    if not isinstance(settings, dict):
        raise UserError(f"{where}: {kind} should be followed by named settings, as in {kind}: {{name: value}}.")
    if allowed[kind] is Branches:
        return {kind: {str(name): normalise_chain(chain, f"{kind}.{name}") for name, chain in settings.items()}}
    return {kind: {str(key): value for key, value in settings.items()}}


def normalise_chain(specs: Any, where: str) -> list[Spec]:
    if not isinstance(specs, list | None):
        raise UserError(f"{where} should be a list of stages, each on a line that starts with a dash.")
    return [normalise(spec, FEATURES, where) for spec in specs or []]


def walk(specs: list[Spec]) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """The name, kind and settings of every stage, those in branches too."""
    for spec in specs:
        ((kind, settings),) = spec.items()
        if STAGES.get(kind) is Branches:
            yield from walk([inner for chain in settings.values() for inner in chain])
        else:
            yield str(settings.get("name", kind)), kind, settings


def build(spec: Spec, seed: int = 0, modules: Sequence[nn.Module] = ()) -> Stage:
    """A stage that takes a seed gets this one, unless it has its own. `modules` fill the places of the user's."""
    ((kind, settings),) = spec.items()
    if kind == OWN_MODULE:
        return as_stage(modules[settings["index"]])
    stage = STAGES[kind]
    if stage is Branches:
        return Branches(**{name: [build(inner, seed, modules) for inner in chain] for name, chain in settings.items()})
    arguments = {key: value for key, value in settings.items() if key != "name"}
    if "seed" in parameter_names(stage.__init__):
        arguments.setdefault("seed", seed)
    try:
        built = stage(**arguments)
    except SettingError as error:
        raise error.within(str(settings.get("name", kind))) from None
    built.name = str(settings.get("name", kind))
    return built


def describe_chain(stages: Iterable[Stage], defaults: bool = True) -> tuple[list[Spec], list[nn.Module]]:
    """The stages' specs, with or without the settings that are at their defaults, and the user's modules among them."""
    modules: list[nn.Module] = []

    def describe(stage: Stage) -> Spec:
        if type(stage) not in KINDS:
            modules.append(module := stage.module if isinstance(stage, Frozen) else stage)
            return {OWN_MODULE: {"type": type(module).__name__, "index": len(modules) - 1}}
        settings = stage.settings if defaults or isinstance(stage, Branches) else stage.changed_settings
        return {KINDS[type(stage)]: {name: plain(value) for name, value in settings.items()}}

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
    if STAGES[kind] is Branches:
        return {kind: {name: [with_defaults(inner) for inner in chain] for name, chain in given.items()}}
    (described,), _ = describe_chain([build(spec)])
    full = {key: value for key, value in described[kind].items() if key != "seed" or key in given}
    return {kind: ({"name": given["name"]} if "name" in given else {}) | full}


def summary(value: Any) -> str:
    """A setting's value in a few words, for a grid's labels: {"knn": {"k": 3}} is "knn(k=3)"."""
    if isinstance(value, list):
        return ("+" if any(isinstance(item, dict) for item in value) else ",").join(map(summary, value)) or "none"
    if not isinstance(value, dict):
        return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
    parts = [
        f"{key}={summary(inner)}" if not isinstance(inner, dict) else f"{key}({summary(inner)})" if inner else key
        for key, inner in value.items()
    ]
    return ", ".join(parts) or "none"
