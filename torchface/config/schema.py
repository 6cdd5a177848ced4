"""A whole config, once it is parsed: its sections, and the cells of its grid."""

import copy
from collections.abc import Mapping
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import Field

from torchface.calibration.settings import RejectSettings
from torchface.config.building import with_defaults
from torchface.config.dotted import assign
from torchface.config.paths import PATH_SETTINGS
from torchface.config.sections import is_stage_key
from torchface.config.specs import Spec
from torchface.data.images.distortion import Distortion
from torchface.data.images.preprocessor import ImageSettings
from torchface.data.sets.settings import DataSettings, typed_path
from torchface.data.splits.protocols import SplitSettings
from torchface.settings import Count, Section, Share, Whole


class ReportSettings(Section):
    """The `report` section of a config: what the report, the figures and TensorBoard show.

    Parameters
    ----------
    faces : bool, default True
        Whether to show faces. Set it to False for a report on a set that may not be passed on.
    false_accept_rates : list of float, default [0.001, 0.01, 0.1]
        The false-accept rates (FAR) at which to report the true-accept rate (TAR) of verification.
    """

    faces: bool = True
    false_accept_rates: list[Share] = Field([0.001, 0.01, 0.1], max_length=20)


class Config(Section):
    """A whole config. Each section's class describes its settings, and docs/config.md describes the rest."""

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

    def input_paths(self) -> list[Path]:
        """The files and folders that its `data` and `split` sections name."""
        settings = dict(self.data) | dict(self.split or {})
        named = [settings.get(name) or [] for name in PATH_SETTINGS]
        return [typed_path(text) for texts in named for text in ([texts] if isinstance(texts, str) else texts)]

    def cells(self) -> list[dict[str, Any]]:
        """The grid's settings, cell by cell, with the last axis changing fastest."""
        if not self.grid:
            return []
        return [dict(zip(self.grid, values, strict=True)) for values in product(*self.grid.values())]

    def at(self, cell: Mapping[str, Any]) -> "Config":
        """This config with a cell's settings, and no grid."""
        values = copy.deepcopy({"features": self.features, "classifier": self.classifier})
        is_stages_only = all(map(is_stage_key, cell))
        if not is_stages_only:
            values = self.model_dump(exclude={"grid"}, exclude_defaults=True) | values
        # Whole sections are set first, so that a single setting then applies to the new section.
        for key in sorted(cell, key=lambda key: "." in key):
            assign(values, key, copy.deepcopy(cell[key]))
        config = self.model_copy(update=values | {"grid": {}}) if is_stages_only else Config(**values)
        vars(config)["_resolved_stages"] = self._resolved_stages
        return config

    def resolved_chain(self) -> list[Spec]:
        """`chain`, with every setting checked and spelled out."""
        for place, spec in enumerate(self.chain):
            if repr(spec) not in self._resolved_stages:
                self._resolved_stages[repr(spec)] = with_defaults(spec, is_classifier=place == len(self.features))
        return [self._resolved_stages[repr(spec)] for spec in self.chain]

    def resolved(self) -> dict[str, Any]:
        """Plain values, with every default spelled out."""
        *features, classifier = copy.deepcopy(self.resolved_chain())
        return self.model_dump(mode="json") | {"features": features, "classifier": classifier}

    @cached_property
    def _resolved_stages(self) -> dict[str, Spec]:
        """Resolving a stage runs its constructor, which may be slow, so a config and its cells share the results."""
        return {}
