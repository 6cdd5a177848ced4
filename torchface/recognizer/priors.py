"""Finding a model's prior: how strangers were measured to score, which holds only for the very same recipe."""

import math
from typing import Any

from torchface.calibration.prior import Prior, Recipe
from torchface.calibration.settings import RejectSettings
from torchface.calibration.shipped_priors import PRIORS
from torchface.config.building import describe_chain
from torchface.data.images.preprocessor import Preprocessor
from torchface.detection.registry import DETECTORS
from torchface.stages.chain import Chain

# Faces keep their proportions when they are resized, so rounding leaves their size a little off the one that was asked
# for.
SIDE_TOLERANCE = 0.05


def prior_for(preprocessor: Preprocessor, stages: Chain, settings: RejectSettings | None) -> Prior:
    """The prior that `settings` names, or with "auto" any shipped one, if it was measured with this very recipe."""
    name = settings.prior if settings else "auto"
    channels, height, width = preprocessor.shape
    detector = next((kind for kind, cls in DETECTORS.items() if type(preprocessor.detector) is cls), None)
    recipe = Recipe(detector, channels, math.sqrt(height * width), describe_chain(stages)[0])
    allowed = (prior for prior_name, prior in PRIORS.items() if name in (prior_name, "auto"))
    return next((prior for prior in allowed if prior.measured_with and _is_same(prior.measured_with, recipe)), Prior())


def _is_same(measured: Recipe, recipe: Recipe) -> bool:
    return (
        (measured.detector, measured.channels) == (recipe.detector, recipe.channels)
        and abs(recipe.side / measured.side - 1) <= SIDE_TOLERANCE
        and _without_branch_names(measured.stages) == _without_branch_names(recipe.stages)
    )


def _without_branch_names(chain: Any) -> list[Any]:
    """The stages, for comparing. The names and order of branches change no score, and are dropped."""

    def anonymous(spec: dict[str, Any]) -> Any:
        if "branches" not in spec:
            return spec
        branches = map(_without_branch_names, spec["branches"].values())
        return sorted(branches, key=lambda branch: [next(iter(s)) if isinstance(s, dict) else "" for s in branch])

    return list(map(anonymous, chain))
