"""A comparison's config: named methods and named protocols, each made of a config's sections."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torchface.config import yaml_text
from torchface.config.loading import load_config
from torchface.config.paths import find_config, shipped_configs
from torchface.config.schema import Config
from torchface.config.sections import is_stage_key
from torchface.data.images.preprocessor import ImageSettings
from torchface.errors import UserError, some, suggest

METHOD_SECTIONS = ("image", "features", "classifier", "grid", "choose_on_folds")
PROTOCOL_SECTIONS = ("data", "split", "image", "distort", "seed")
# A whole config may be pasted in, but these have no bearing on a comparison.
_UNUSED_SECTIONS = ("reject", "report")
_KEYS = ("methods", "protocols", "seed")


@dataclass
class ComparisonConfig:
    methods: dict[str, Config]
    protocols: dict[str, Config]

    def cell(self, method: str, protocol: str) -> Config:
        """The method on the protocol, with no calibration. The method's `image` settings go before the protocol's."""
        own, setting = self.methods[method], self.protocols[protocol]
        image, shared = (config.image.model_dump(exclude_defaults=True) for config in (own, setting))
        if "pixels" in image:
            shared.pop("size", None)
        sections = {name: getattr(own, name) for name in METHOD_SECTIONS}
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
    methods = _entries(values, "methods", METHOD_SECTIONS)
    return ComparisonConfig(methods, _entries(values, "protocols", PROTOCOL_SECTIONS, seed, overrides))


def _entries(
    values: Mapping[str, Any],
    key: str,
    sections: tuple[str, ...],
    defaults: Mapping[str, Any] | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> dict[str, Config]:
    entries = values.get(key)
    if not isinstance(entries, Mapping) or not entries:
        raise UserError(f"{key} should map names of your choice to configs: a config's name, or its sections.")
    configs = {}
    for name, entry in entries.items():
        try:
            configs[str(name)] = load_config(dict(defaults or {}) | _sections(entry, sections), overrides)
        except UserError as error:
            raise UserError(f"{key}: {name}: {error}") from None
    return configs


def _sections(entry: Any, wanted: tuple[str, ...]) -> dict[str, Any]:
    """A named config lends those that are `wanted`. Others that are written out are refused, and not dropped."""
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
