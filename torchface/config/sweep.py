"""A comparison's `sweep`: one setting that takes several values, each of which gets a column of the table."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

from torchface.config import plugins, specs
from torchface.config.dotted import axis_values
from torchface.config.schema import Config
from torchface.errors import UserError, some
from torchface.stages.stage import parameter_names

COMPONENTS = "components"
MAX_VALUES = 100


class Sweep(NamedTuple):
    axis: str  # a dotted setting of the protocols, or COMPONENTS
    values: list[Any]

    @property
    def labels(self) -> list[str]:
        return list(map(specs.summary, self.values))


def read_sweep(section: Any, protocol_sections: tuple[str, ...]) -> Sweep | None:
    if section is None:
        return None
    if not isinstance(section, Mapping) or len(section) != 1:
        raise UserError("sweep takes one setting with its values, as in sweep: {split.train_per_person: [2, 3, 4]}.")
    ((axis, values),) = section.items()
    if axis != COMPONENTS and str(axis).partition(".")[0] not in protocol_sections:
        raise UserError(f"sweep: {axis} should be {COMPONENTS}, or a setting under {some(protocol_sections)}.")
    sweep = Sweep(axis, axis_values(axis, values))
    if len(sweep.values) > MAX_VALUES:
        raise UserError(f"sweep has {len(sweep.values):,} values, over the limit of {MAX_VALUES}.")
    if len(set(sweep.labels)) < len(sweep.labels):
        raise UserError(f"sweep: {axis} has the same value twice.")
    return sweep


def with_components(method: Config, count: Any) -> Config:
    """The method with `components` set in its last stage that has it. A method without such a stage is unchanged."""
    *features, classifier = chain = copy.deepcopy(method.chain)
    for name, kind, settings in reversed(specs.walk(chain)):
        if (cls := plugins.stage_class(kind)) and COMPONENTS in parameter_names(cls.__init__):
            settings[COMPONENTS] = count
            # The sweep decides this setting, so the method's own grid no longer may.
            grid = {key: values for key, values in method.grid.items() if key != f"{name}.{COMPONENTS}"}
            choosing = {"grid": grid, "choose_on_folds": method.choose_on_folds if grid else None}
            changed = method.model_copy(update={"features": features, "classifier": classifier} | choosing)
            changed.resolved_chain()  # which checks the value
            return changed
    return method
