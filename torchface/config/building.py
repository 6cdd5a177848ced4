"""Building a stage from its spec, such as {"pca": {"components": 100}}, and writing a stage as a spec again."""

from collections.abc import Iterable, Mapping
from typing import Any

from torchface.config import plugins, user_stages
from torchface.config.carrying_over import with_settings
from torchface.config.plugins import UNREGISTERED
from torchface.config.registry import FULL_NAMES, KINDS, STAGES
from torchface.config.specs import Spec, not_a_stage
from torchface.errors import UserError
from torchface.settings import SettingError
from torchface.stages.chain import Branches, Chain
from torchface.stages.stage import Stage, parameter_names
from torchface.stages.wrapping import unwrapped

# The stages that a user has constructed in Python. A stage of a registered class is found by the name in its spec, and
# any other by the `index` in its spec.
Given = Mapping[str | int, Stage]


def build(spec: Spec, seed: int = 0, given: Given | None = None, is_classifier: bool = False) -> Stage:
    """Builds the stage that a spec describes. If it takes a seed and the spec gives none, it gets this `seed`.

    `is_classifier` says where it will stand, because some scikit-learn estimators can be a feature or a classifier.
    """
    ((kind, settings),) = spec.items()
    given = given or {}
    if kind == UNREGISTERED:
        return given[settings["index"]]
    if (cls := plugins.stage_class(kind)) is None:
        raise UserError(not_a_stage(kind, settings, "features"))
    if cls is Branches:
        return Branches(**{name: [build(inner, seed, given) for inner in chain] for name, chain in settings.items()})
    is_built_in = cls in KINDS and kind in (KINDS[cls], FULL_NAMES[KINDS[cls]])
    label, arguments = str(settings.get("name", kind)), {key: value for key, value in settings.items() if key != "name"}
    if "seed" in parameter_names(cls.__init__):
        arguments.setdefault("seed", seed)
    try:
        if is_built_in:
            stage = cls(**arguments)
        elif label in given:
            stage = with_settings(given[label], arguments, seed)
        else:
            stage = user_stages.construct(cls, arguments, seed, is_classifier)
    except SettingError as error:
        raise error.within(label) from None
    stage.name, stage.registered_as = label, None if is_built_in else kind
    return stage


def build_chain(chain: list[Spec], seed: int = 0, given: Given | None = None) -> list[Stage]:
    """The features, and then the classifier, which is the last of the specs."""
    *features, classifier = chain
    return [*(build(spec, seed, given) for spec in features), build(classifier, seed, given, is_classifier=True)]


def describe_chain(
    stages: Iterable[Stage], defaults: bool = True, full_names: bool = False
) -> tuple[list[Spec], dict[str | int, Stage]]:
    """Writes stages as specs. It also returns the user's stages among them, which a spec alone cannot rebuild.

    Without `defaults`, built-in settings that have their default value are left out. A built-in stage goes by its full
    name if `full_names` asks for that, or if a user's stage has taken its short name.
    """
    given: dict[str | int, Stage] = {}

    def describe(stage: Stage) -> Spec:
        if type(stage) in KINDS and not stage.registered_as:
            settings = stage.settings if defaults or isinstance(stage, Branches) else stage.changed_settings
            return {
                built_in_name(KINDS[type(stage)], full_names): {name: plain(value) for name, value in settings.items()}
            }
        cls, arguments = type(unwrapped(stage)), user_stages.plain_settings(stage)
        kind = stage.registered_as or plugins.stage_name(cls)
        if not kind or arguments is None:
            given[index := sum(isinstance(key, int) for key in given)] = stage
            return {UNREGISTERED: {"type": cls.__name__, "index": index}}
        # A second stage of one class may hold other weights, so it needs a name of its own.
        label = f"{kind}_{len(given) + 1}" if kind in given else kind
        given[label] = stage
        return {kind: ({} if label == kind else {"name": label}) | arguments}

    def plain(value: Any) -> Any:
        if isinstance(value, Chain):
            return list(map(describe, value))
        return list(value) if isinstance(value, tuple) else value

    return list(map(describe, stages)), given


def built_in_name(kind: str, in_full: bool = False) -> str:
    return FULL_NAMES[kind] if in_full or plugins.stage_class(kind) is not STAGES[kind] else kind


def with_defaults(spec: Spec, is_classifier: bool = False) -> Spec:
    """Checks a spec and fills in its defaults, except for the seed, which then follows the config's."""
    ((kind, settings),) = spec.items()
    if kind == UNREGISTERED:
        return spec
    if STAGES.get(kind) is Branches:
        return {kind: {name: [with_defaults(inner) for inner in chain] for name, chain in settings.items()}}
    (described,), _ = describe_chain([build(spec, is_classifier=is_classifier)], full_names=kind not in STAGES)
    if kind not in described:
        raise UserError(f"The settings of {kind} should be numbers, text, lists and mappings, which can be saved.")
    full = {key: value for key, value in described[kind].items() if key != "seed" or key in settings}
    return {kind: ({"name": settings["name"]} if "name" in settings else {}) | full}
