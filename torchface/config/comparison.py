"""A comparison's config: named methods and named protocols, each made of a config's sections."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

from torchface.config import yaml_text
from torchface.config.loading import is_shipped_config, load_config
from torchface.config.paths import find_config, shipped_configs
from torchface.config.schema import Config
from torchface.config.sections import is_stage_key
from torchface.config.sweep import COMPONENTS, Sweep, read_sweep, with_components
from torchface.data.images.preprocessor import ImageSettings
from torchface.errors import UserError, attempt, some, suggest

METHOD_SECTIONS = ("image", "features", "classifier", "grid", "choose_on_folds")
PROTOCOL_SECTIONS = ("data", "split", "image", "distort", "seed")
# A whole config may be pasted in, but these have no bearing on a comparison.
_UNUSED_SECTIONS = ("reject", "report")
_KEYS = ("methods", "protocols", "seed", "sweep", "significance")
Significance = Literal["corrected", "paired", "none"]


class RecognizerSections(dict[str, Any]):
    """A method that was given as a Recognizer. Its stages are in full form, and may refer to the user's modules."""


class Column(NamedTuple):
    """One column of the table: a protocol, at one value of any sweep."""

    protocol: str
    value: Any
    setting: Config  # the protocol's sections, with that value in them if it is theirs


@dataclass
class ComparisonConfig:
    methods: dict[str, Config]
    protocols: dict[str, Config]
    columns: dict[str, Column]  # by their headings; without a sweep, a heading is the protocol's name
    sweep: Sweep | None
    significance: Significance

    @property
    def sweeps_components(self) -> bool:
        return self.sweep is not None and self.sweep.axis == COMPONENTS

    def cell(self, method: str, heading: str) -> Config:
        """The config for one method in one column, without calibration. The method's `image` settings come first."""
        method_config, (_, value, setting) = self.methods[method], self.columns[heading]
        if self.sweeps_components:
            method_config = with_components(method_config, value)
        image, shared = (config.image.model_dump(exclude_defaults=True) for config in (method_config, setting))
        if "pixels" in image:
            shared.pop("size", None)
        sections = {name: getattr(method_config, name) for name in METHOD_SECTIONS}
        return setting.model_copy(update=sections | {"image": ImageSettings(**shared | image), "reject": None})


def load_comparison(
    source: str | Path | Mapping[str, Any], overrides: Mapping[str, Any] | None = None
) -> ComparisonConfig:
    """`source` is a file, the name of a shipped comparison, or plain values. `overrides` apply to every protocol."""
    shipped = shipped_configs() | shipped_configs("comparisons")
    values = source if isinstance(source, Mapping) else yaml_text.read(find_config(source, shipped))
    if not isinstance(values, Mapping) or not {"methods", "protocols"} & set(values):
        raise UserError("A comparison has the sections methods and protocols. For a config of one method, use train.")
    for key in values:
        if key not in _KEYS:
            raise UserError(f"{key} is not a section of a comparison. {suggest(key, _KEYS)}")
    if outside := [key for key in overrides or {} if key.partition(".")[0] not in PROTOCOL_SECTIONS]:
        raise UserError(f"{outside[0]} is not a protocol's setting, as {some(PROTOCOL_SECTIONS)} are. Edit the file.")
    seed = {"seed": values["seed"]} if "seed" in values else {}
    significance: Any = values.get("significance", "corrected") or "none"
    if significance not in get_args(Significance):
        raise UserError(f"significance should be corrected, paired or none; got {significance!r}.")
    sweep = read_sweep(values.get("sweep"), PROTOCOL_SECTIONS)
    methods = _entries(values, "methods", METHOD_SECTIONS, is_shipped=is_shipped_config(source, shipped))

    def protocols_at(value: Any) -> dict[str, Config]:
        swept = {sweep.axis: value} if sweep and sweep.axis != COMPONENTS else {}
        return _entries(values, "protocols", PROTOCOL_SECTIONS, seed, {**(overrides or {}), **swept})

    if not sweep:
        protocols = protocols_at(None)
        columns = {name: Column(name, None, setting) for name, setting in protocols.items()}
        return ComparisonConfig(methods, protocols, columns, None, significance)

    if sweep.axis in (overrides or {}):
        raise UserError(f"{sweep.axis} is the axis of the sweep, so it cannot also be set. Edit the sweep's values.")
    by_value = list(map(protocols_at, sweep.values))
    columns = {
        f"{name}: {label}" if len(by_value[0]) > 1 else label: Column(name, value, settings[name])
        for name in by_value[0]
        for label, value, settings in zip(sweep.labels, sweep.values, by_value, strict=True)
    }
    config = ComparisonConfig(methods, by_value[0], columns, sweep, significance)
    if config.sweeps_components:
        _check_components(methods, sweep.values)
    return config


def _check_components(methods: dict[str, Config], counts: list[Any]) -> None:
    for name, method in methods.items():
        for count in counts:
            if isinstance(error := attempt(with_components, method, count), UserError):
                raise UserError(f"sweep: for the method {name}, {error}")
    if all(with_components(method, counts[0]) is method for method in methods.values()):
        raise UserError("sweep: none of the methods has a stage with the setting components.")


def _entries(
    values: Mapping[str, Any],
    key: str,
    sections: tuple[str, ...],
    defaults: Mapping[str, Any] | None = None,
    overrides: Mapping[str, Any] | None = None,
    is_shipped: bool = False,
) -> dict[str, Config]:
    entries = values.get(key)
    if not isinstance(entries, Mapping) or not entries:
        raise UserError(f"{key} should map names of your choice to configs: a config's name, or its sections.")
    configs = {}
    for name, entry in entries.items():
        try:
            if isinstance(entry, RecognizerSections):
                configs[str(name)] = load_config({}, recognizer=entry)
                continue
            given = dict(defaults or {}) | _sections(entry, sections)
            means_built_in = is_shipped or is_shipped_config(entry, shipped_configs())
            configs[str(name)] = load_config(given, overrides, is_shipped=means_built_in)
        except UserError as error:
            raise UserError(f"{key}: {name}: {error}") from None
    return configs


def _sections(entry: Any, wanted: tuple[str, ...]) -> dict[str, Any]:
    """The sections of a method or a protocol.

    A config that is given by name lends only the `wanted` sections. If any other section is written out in the entry
    itself, that is an error, so that it is not ignored in silence.
    """
    is_named = isinstance(entry, str | Path)
    if not is_named and not isinstance(entry, Mapping):
        raise UserError("give a config's name, or its sections, as in {features: [pca], classifier: knn}.")
    given = yaml_text.read(find_config(entry)) if is_named else entry
    if not isinstance(given, Mapping):
        load_config(entry)  # says what is wrong with the file
    strays = [name for name in given if name not in (*wanted, *_UNUSED_SECTIONS)]
    if strays := [name for name in strays if not (is_named and name in Config.model_fields)]:
        raise UserError(f"{strays[0]} does not belong here. {suggest(strays[0], wanted)}")
    sections = {name: value for name, value in given.items() if name in wanted}
    grid = sections.get("grid")
    if grid and not (sections.get("choose_on_folds") and all(is_stage_key(str(key)) for key in grid)):
        if not is_named or sections.get("choose_on_folds"):
            raise UserError("a method has one rate, so its grid needs choose_on_folds, and only stages' settings.")
        del sections["grid"]
    return sections
