"""From a file or a mapping, with its overrides, to a checked Config."""

import copy
import math
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from torchface.config import building, specs, yaml_text
from torchface.config.dotted import MAX_CELLS, assign, axis_values
from torchface.config.paths import find_config, shipped_configs
from torchface.config.schema import Config
from torchface.config.sections import SECTIONS
from torchface.errors import UserError, notify, suggest


def load_config(
    source: str | Path | Mapping[str, Any],
    overrides: Mapping[str, Any] | None = None,
    recognizer: Mapping[str, Any] | None = None,
    is_shipped: bool = False,
) -> Config:
    """Reads and checks a config. `source` is a file, the name of a shipped config, or a mapping of sections.

    `recognizer` has the sections that describe a Recognizer. They replace those of the source, and the `overrides`
    apply after that. `is_shipped` says that the mapping was read from a shipped file.
    """
    values = _plain_copy(source) if isinstance(source, Mapping) else yaml_text.read(find_config(source))
    if not isinstance(values, dict):
        raise UserError(f"{source} should hold named sections, such as data, features and classifier.")
    given, values = {str(key): value for key, value in values.items()}, {"classifier": {"knn": {}}}
    for key, value in given.items():
        if key not in SECTIONS:
            raise UserError(f"{key} is not a section of a config. {suggest(key, SECTIONS)}")
        assign(values, key, value)
    if is_shipped or is_shipped_config(source, shipped_configs()):
        _keep_built_in([*values.get("features", []), values["classifier"]])
    if recognizer:
        _use_recognizer(values, recognizer)
    for key, value in (overrides or {}).items():
        assign(values, key, _plain_copy(value))
        if key in values.get("grid", {}):
            values["grid"][key] = axis_values(key, [_plain_copy(value)])
    _upgrade_deep(values)

    config = Config(**values)
    if (cells := math.prod(map(len, config.grid.values()))) > MAX_CELLS:
        raise UserError(f"grid has {cells:,} cells, over the limit of {MAX_CELLS:,}. Give its axes fewer values.")
    config.resolved_chain()  # which checks every setting of every stage
    first = {key: axis[0] for key, axis in config.grid.items()}
    for key, axis in config.grid.items():
        for value in axis:
            try:
                config.at(first | {key: value}).resolved_chain()
            except UserError as error:
                raise UserError(f"In the grid: {error}") from None
    return config


def is_shipped_config(source: Any, shipped: Mapping[str, Path]) -> bool:
    return isinstance(source, str | Path) and find_config(source, shipped).resolve() in map(
        Path.resolve, shipped.values()
    )


def _keep_built_in(chain: list[specs.Spec]) -> None:
    """A shipped config means the built-in stages, even if a user has registered another under the same name."""
    for spec in specs.leaves(chain):
        (kind,) = spec
        if (full_name := building.built_in_name(kind)) != kind:
            spec[full_name] = {"name": kind} | spec.pop(kind)


def _upgrade_deep(values: dict[str, Any]) -> None:
    """Updates the config of a `deep` run of version 0.2, which would take most babies for one another."""
    classifier = values["classifier"].get("centroid", {})
    if values.get("features") == [{"sface": {}}] and classifier.get("metric") == "cosine":
        values["features"], values["classifier"] = [{"sface": {"balanced": True}}], {"looks": {}}
        notify(
            "These are the stages of deep as it was in version 0.2, so today's deep is used instead. To keep the old "
            "stages, set sface.balanced to false"
        )


def _plain_copy(value: Any) -> Any:
    """Paths and NumPy's values, as a caller in Python has them, become what YAML and JSON can hold."""
    if isinstance(value, Mapping):
        return {key: _plain_copy(inner) for key, inner in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_plain_copy, value))
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return str(value) if isinstance(value, PurePath) else copy.deepcopy(value)


def _use_recognizer(values: dict[str, Any], recognizer: Mapping[str, Any]) -> None:
    """Puts a Recognizer's sections in place of the config's.

    An axis of the grid is dropped if the recognizer has no stage of its kind. The two `reject` sections are merged, and
    null in either one switches calibration off.
    """

    def kinds() -> set[str]:
        return {kind for _, kind, _ in specs.walk([*values.get("features", []), values["classifier"]])}

    replaced = kinds() | {"features", "classifier"}
    in_source, in_recognizer = values.get("reject", {}), recognizer["reject"]
    values |= copy.deepcopy(dict(recognizer))
    if in_recognizer is not None:
        # The source's prior was for the source's stages.
        values["reject"] = in_source | {"prior": "auto"} | in_recognizer if isinstance(in_source, dict) else in_source
    if gone := [key for key in values.get("grid", {}) if key.partition(".")[0] in replaced - kinds()]:
        notify("These axes of the grid are left out, as they vary stages that the recognizer does not have", gone)
        values["grid"] = {key: axis for key, axis in values["grid"].items() if key not in gone}
