"""A stage as plain values, such as {"pca": {"components": 100}}: checking its shape, and walking through it."""

from collections.abc import Iterator
from typing import Any, Literal

from torch import nn

from torchface.config import plugins
from torchface.config.plugins import UNREGISTERED
from torchface.config.registry import CLASSIFIERS, FEATURES, STAGES
from torchface.errors import UserError, suggest
from torchface.stages.chain import Branches
from torchface.stages.classifier import Classifier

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
        raise UserError(f"{where}: {not_a_stage(kind, settings, place)}")
    if not _belongs(stage, place):
        other = "classifier" if place == "features" else "features"
        is_users_classifier = kind not in STAGES and place == "classifier"
        hint = " A classifier of your own subclasses torchface.Classifier." if is_users_classifier else ""
        raise UserError(f"{where}: {kind} belongs under {other}.{hint}")
    settings = {} if settings is None else settings
    if not isinstance(settings, dict):
        raise UserError(f"{where}: {kind} should be followed by named settings, as in {kind}: {{name: value}}.")
    if stage is Branches:
        return {kind: {str(name): normalise_chain(chain, f"{kind}.{name}") for name, chain in settings.items()}}
    return {kind: {str(key): value for key, value in settings.items()}}


def _belongs(cls: type[Any], place: Place) -> bool:
    if issubclass(cls, nn.Module):
        return issubclass(cls, Classifier) == (place == "classifier")
    # Some scikit-learn estimators, such as its LDA, can stand in either place.
    return hasattr(cls, "predict" if place == "classifier" else "transform")


def not_a_stage(kind: Any, settings: Any, place: Place) -> str:
    """Why a config cannot make a stage of this name, and what to do about it."""
    if kind == UNREGISTERED:
        cls = settings.get("type", "MyStage") if isinstance(settings, dict) else "MyStage"
        return (
            f"{kind} marks where a {cls} of your own stood, which was not registered, so a config cannot make it. "
            f'Call torchface.register("my_stage", {cls}) in a file, give that with --plugin FILE.py, '
            "and write my_stage with its settings here."
        )
    known = [*(FEATURES if place == "features" else CLASSIFIERS), *plugins.users_names()]
    return f"{kind} is not a stage. {suggest(kind, known)} If it is your own, {plugins.how_to_supply(kind)}"


def normalise_chain(specs: Any, where: str) -> list[Spec]:
    if not isinstance(specs, list | None):
        raise UserError(f"{where} should be a list of stages, each on a line that starts with a dash.")
    return [normalise(spec, "features", where) for spec in specs or []]


def leaves(specs: list[Spec]) -> Iterator[Spec]:
    """The specs of all the stages, with each `branches` replaced by the stages in it. They are not copies."""
    for spec in specs:
        ((kind, settings),) = spec.items()
        if STAGES.get(kind) is Branches:
            yield from leaves([inner for chain in settings.values() for inner in chain])
        else:
            yield spec


def walk(specs: list[Spec]) -> list[tuple[str, str, dict[str, Any]]]:
    """The name, kind and settings of each of the `leaves`."""
    return [
        (str(settings.get("name", kind)), kind, settings) for spec in leaves(specs) for kind, settings in spec.items()
    ]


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
