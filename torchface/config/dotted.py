"""Setting any part of a config by its dotted name, as `--set` and the axes of a grid do."""

import math
from decimal import Decimal
from typing import Any

from torchface.config import specs
from torchface.config.sections import SECTIONS
from torchface.errors import UserError, suggest

MAX_CELLS = 10_000


def assign(values: dict[str, Any], key: str, value: Any) -> None:
    """Sets `key`, such as `pca.components`, in a config's plain `values`. Stages are brought to their full form."""
    section, _, rest = key.partition(".")
    if section == "grid":
        if not rest and not isinstance(value, dict | None):
            raise UserError("grid should map settings to their values, as in knn.k: [1, 3, 5].")
        axes = {**values.get("grid", {}), rest: value} if rest else value or {}
        values["grid"] = {str(name): axis_values(str(name), axis) for name, axis in axes.items() if axis is not None}
    elif section in ("features", "classifier") and rest:
        assign(values, rest, value)
    elif section in SECTIONS and rest:
        current = values.get(section) or {}
        values[section] = {**current, rest: value} if isinstance(current, dict) else current
    elif section in SECTIONS:
        # A section with nothing in it is the same as one that is left out, except where null switches something off.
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
    matching = [settings for stage_name, kind, settings in stages if name in (stage_name, kind)]
    if not matching:
        known = dict.fromkeys([*(stage_name for stage_name, _, _ in stages), *SECTIONS])
        raise UserError(
            f"{name}{'.' * bool(setting)}{setting}: this config has no stage or section named {name}. "
            f"{suggest(name, known)}"
        )
    if not setting:
        raise UserError(f"{name} is a stage. Name one of its settings, as in {name}.SETTING.")
    for settings in matching:
        settings[setting] = value


def axis_values(key: str, values: Any) -> list[Any]:
    """The values of one axis of a grid, from a list, a range or a single value."""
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
    # Decimal numbers are exact here, so three steps of 0.1 do reach 0.3.
    first, last, step = (Decimal(str(number)) for number in numbers)
    if (count := math.floor((last - first) / step) + 1) > MAX_CELLS:
        raise UserError(f"grid: {key} has more values than the limit of {MAX_CELLS:,} cells. Take larger steps.")
    kind = int if all(isinstance(number, int) for number in numbers) else float
    return [kind(first + index * step) for index in range(count)]
