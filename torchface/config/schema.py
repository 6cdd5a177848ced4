"""A whole config: its sections, its grid, and changing any of it by dotted name."""

import copy
import math
import re
from collections.abc import Mapping
from decimal import Decimal
from itertools import product
from pathlib import Path, PurePath, PureWindowsPath
from typing import Any

import numpy as np
from pydantic import Field

from torchface.calibration.settings import RejectSettings
from torchface.config import specs, yaml_text
from torchface.config.specs import Spec
from torchface.data.images.distortion import Distortion
from torchface.data.images.preprocessor import ImageSettings
from torchface.data.sets.settings import DataSettings, typed_path
from torchface.data.splits.protocols import SplitSettings
from torchface.errors import UserError, notify, suggest
from torchface.settings import Count, Section, Share, Whole

MAX_CELLS = 10_000
PATH_SETTINGS = ("path", "labels_file", "files", "train_list", "test_list", "pairs")

_ABSOLUTE_PATH = re.compile(r"/|\\\\|[A-Za-z]:[/\\]")


class ReportSettings(Section):
    faces: bool = True
    false_accept_rates: list[Share] = Field([0.001, 0.01, 0.1], max_length=20)  # at which to give the TAR


class Config(Section):
    data: DataSettings = Field(default_factory=DataSettings)
    image: ImageSettings = Field(default_factory=ImageSettings)
    split: SplitSettings | None = None
    features: list[Spec] = Field(default_factory=list)
    classifier: Spec = Field(default_factory=lambda: {"knn": {}})  # type: ignore[arg-type]
    reject: RejectSettings | None = Field(default_factory=RejectSettings)
    distort: Distortion = Field(default_factory=Distortion)
    grid: dict[str, list[Any]] = Field(default_factory=dict)
    choose_on_folds: Count | None = Field(None, ge=2, le=1000)
    report: ReportSettings = Field(default_factory=ReportSettings)
    seed: Whole = Field(0, lt=2**62)

    @property
    def chain(self) -> list[Spec]:
        return [*self.features, self.classifier]

    def cells(self) -> list[dict[str, Any]]:
        """The grid's settings, cell by cell, with the last axis changing fastest."""
        if not self.grid:
            return []
        return [dict(zip(self.grid, values, strict=True)) for values in product(*self.grid.values())]

    def at(self, cell: Mapping[str, Any]) -> "Config":
        """This config with a cell's settings, and no grid."""
        values = self.model_dump(exclude={"grid"}, exclude_defaults=True)
        values["classifier"] = copy.deepcopy(self.classifier)
        # Whole sections first, so that a single setting applies to what they bring.
        for key in sorted(cell, key=lambda key: "." in key):
            _assign(values, key, copy.deepcopy(cell[key]))
        return Config(**values)

    def resolved(self) -> dict[str, Any]:
        """Plain values, with every default spelled out."""
        stages = {
            "features": list(map(specs.with_defaults, self.features)),
            "classifier": specs.with_defaults(self.classifier),
        }
        return self.model_dump(mode="json") | stages


def without_folders(key: str, value: Any) -> Any:
    """A setting's value, with a path cut to its last part: results are made to be passed on."""
    if isinstance(value, dict):
        return {name: without_folders(name, inner) for name, inner in value.items()}
    if isinstance(value, list):
        return [without_folders(key, inner) for inner in value]
    # A stage of the user's may have a path under any name.
    is_path = isinstance(value, str) and (key.rpartition(".")[2] in PATH_SETTINGS or _ABSOLUTE_PATH.match(value))
    return PureWindowsPath(value).name if is_path else value  # it takes either kind of slash


def shipped_configs(subfolder: str = "") -> dict[str, Path]:
    """A wheel has them inside the package, and a clone has them beside it."""
    package = Path(__file__).parent.parent
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted((folder / subfolder).glob("*.yaml"))}


def find_config(name: str | Path, shipped: Mapping[str, Path] | None = None) -> Path:
    path, shipped = typed_path(name), shipped or shipped_configs()
    if path.is_file():
        return path
    if path.stem in shipped and path.parent in (Path(), Path("configs")) and path.suffix in ("", ".yaml"):
        return shipped[path.stem]
    raise UserError(
        f"There is no config file {name}, and no shipped config of that name. {suggest(path.stem, shipped)}"
    )


def is_stage_key(key: str) -> bool:
    """Whether a dotted name is of the features or the classifier."""
    section = key.partition(".")[0]
    return section in ("features", "classifier") or section not in Config.model_fields


def load_config(
    source: str | Path | Mapping[str, Any],
    overrides: Mapping[str, Any] | None = None,
    own: Mapping[str, Any] | None = None,
) -> Config:
    """`source` is a file, the name of a shipped config, or plain values.

    `own` has a recognizer's sections, in full form. They replace the source's before the `overrides` apply.
    """
    values = _plain_copy(source) if isinstance(source, Mapping) else yaml_text.read(find_config(source))
    if not isinstance(values, dict):
        raise UserError(f"{source} should hold named sections, such as data, features and classifier.")
    given, values = {str(key): value for key, value in values.items()}, {"classifier": {"knn": {}}}
    for key, value in given.items():
        if key not in Config.model_fields:
            raise UserError(f"{key} is not a section of a config. {suggest(key, Config.model_fields)}")
        _assign(values, key, value)
    if own:
        _replace_stages(values, own)
    for key, value in (overrides or {}).items():
        _assign(values, key, _plain_copy(value))
        if key in values.get("grid", {}):
            values["grid"][key] = _axis(key, [_plain_copy(value)])

    config = Config(**values)
    if (cells := math.prod(map(len, config.grid.values()))) > MAX_CELLS:
        raise UserError(f"grid has {cells:,} cells, over the limit of {MAX_CELLS:,}. Give its axes fewer values.")
    _check_stages(config)
    first = {key: axis[0] for key, axis in config.grid.items()}
    for key, axis in config.grid.items():
        for value in axis:
            try:
                _check_stages(config.at(first | {key: value}))
            except UserError as error:
                raise UserError(f"In the grid: {error}") from None
    return config


def _plain_copy(value: Any) -> Any:
    """Paths and NumPy's values, as a caller in Python has them, become what YAML and JSON can hold."""
    if isinstance(value, Mapping):
        return {key: _plain_copy(inner) for key, inner in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_plain_copy, value))
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return str(value) if isinstance(value, PurePath) else copy.deepcopy(value)


def _replace_stages(values: dict[str, Any], own: Mapping[str, Any]) -> None:
    """The grid's axes go with the stages that they were for, unless the new ones have stages of that kind too."""

    def kinds() -> set[str]:
        return {kind for _, kind, _ in specs.walk([*values.get("features", []), values["classifier"]])}

    replaced = kinds() | {"features", "classifier"}
    values |= copy.deepcopy(dict(own))
    if gone := [key for key in values.get("grid", {}) if key.partition(".")[0] in replaced - kinds()]:
        notify("These axes of the grid are left out, as they vary stages that the recognizer does not have", gone)
        values["grid"] = {key: axis for key, axis in values["grid"].items() if key not in gone}


def _check_stages(config: Config) -> None:
    for spec in config.chain:
        specs.with_defaults(spec)


def _assign(values: dict[str, Any], key: str, value: Any) -> None:
    section, _, rest = key.partition(".")
    if section == "grid":
        if not rest and not isinstance(value, dict | None):
            raise UserError("grid should map settings to their values, as in knn.k: [1, 3, 5].")
        axes = {**values.get("grid", {}), rest: value} if rest else value or {}
        values["grid"] = {str(name): _axis(str(name), axis) for name, axis in axes.items() if axis is not None}
    elif section in ("features", "classifier") and rest:
        _assign(values, rest, value)
    elif section in Config.model_fields and rest:
        current = values.get(section) or {}
        values[section] = {**current, rest: value} if isinstance(current, dict) else current
    elif section in Config.model_fields:
        # An empty section is no section, except where null switches something off.
        is_empty = value is None and section in ("data", "image", "distort", "report")
        values[section] = {} if is_empty else _in_full(key, value)
    else:
        _assign_to_stages(values, section, rest, value)


def _in_full(key: str, value: Any) -> Any:
    if key == "features":
        return specs.normalise_chain(value, key)
    return specs.normalise(value, "classifier", key) if key == "classifier" else value


def _assign_to_stages(values: dict[str, Any], name: str, setting: str, value: Any) -> None:
    grid = values.get("grid", {})
    on_grid = [spec for chain in grid.get("features", []) for spec in chain] + grid.get("classifier", [])
    stages = specs.walk([*values.get("features", []), values["classifier"], *on_grid])
    matching = [settings for own_name, kind, settings in stages if name in (own_name, kind)]
    if not matching:
        known = dict.fromkeys([*(own_name for own_name, _, _ in stages), *Config.model_fields])
        raise UserError(
            f"{name}{'.' * bool(setting)}{setting}: this config has no stage or section named {name}. "
            f"{suggest(name, known)}"
        )
    if not setting:
        raise UserError(f"{name} is a stage. Name one of its settings, as in {name}.SETTING.")
    for settings in matching:
        settings[setting] = value


def _axis(key: str, values: Any) -> list[Any]:
    if key.partition(".")[0] in ("grid", "reject", "report", "choose_on_folds"):
        raise UserError(f"grid: {key} has no bearing on the recognition rate, so it cannot be an axis.")
    if isinstance(values, dict):
        values = _expand(key, values)
    values = list(values) if isinstance(values, list | tuple | range) else [values]
    if not values:
        raise UserError(f"grid: {key} has no values. Give it some, or remove it.")
    return [_in_full(key, value) for value in values]


def _expand(key: str, bounds: dict[str, Any]) -> list[Any]:
    """{from: 10, to: 30, step: 10} is [10, 20, 30]."""
    numbers: list[Any] = [bounds.get("from"), bounds.get("to"), bounds.get("step", 1)]
    sound = all(type(number) is int or (type(number) is float and math.isfinite(number)) for number in numbers)
    if not sound or set(bounds) - {"from", "to", "step"} or numbers[2] <= 0:
        raise UserError(f"grid: {key} should be a list, or a range such as {{from: 10, to: 160, step: 10}}.")
    # In decimals, so that steps of 0.1 reach 0.3.
    first, last, step = (Decimal(str(number)) for number in numbers)
    if (count := math.floor((last - first) / step) + 1) > MAX_CELLS:
        raise UserError(f"grid: {key} has more values than the limit of {MAX_CELLS:,} cells. Take larger steps.")
    kind = int if all(isinstance(number, int) for number in numbers) else float
    return [kind(first + index * step) for index in range(count)]
