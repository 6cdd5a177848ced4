"""How strangers score under the shipped recipes. A prior says nothing of any other recipe, so none is used there."""

import hashlib
import json
import math

from torchface.calibration.prior import Prior
from torchface.calibration.tail import ImpostorTail
from torchface.config import specs
from torchface.data.images.preprocessor import Preprocessor
from torchface.stages.chain import Chain


def _normal(center: float, deviation: float, gallery: int = 1) -> ImpostorTail:
    return ImpostorTail(source="prior", center=center, deviation=deviation, gallery=gallery)


# Features that are fitted to one person have nobody to contrast them with, so every face is somewhat like them.
# Over the strangers of 60 such models, on five face sets.
_LONE = _normal(0.102, 0.087)
# Over 940,000 pairs of the LFW people whose names start with A to F.
_SFACE = _normal(0.089, 0.09)
# A household shares a camera, and often genes, as those strangers do not. This holds however few its people are.
_SFACE_HOUSEHOLD = _normal(0.21, 0.09, gallery=1_000_000)

# By `recipe_fingerprint`. The benchmarks check them, and a recipe that is changed must be measured again.
PRIORS = {
    "3c42650d2f3f": Prior([_normal(0, 0.044)], lone_tails=[_LONE], settled_at=50),  # robust
    "46e192136f06": Prior([_normal(0, 0.032)], lone_tails=[_LONE]),  # photos
    "8d2156b09a4e": Prior([_normal(0, 0.044)], lone_tails=[_LONE]),  # fused
    "9b2672da8577": Prior([_SFACE, _SFACE_HOUSEHOLD], pair_tails=[_SFACE]),  # deep
}


def recipe_fingerprint(preprocessor: Preprocessor, stages: Chain) -> str:
    """A digest of all that shapes a model's scores: its detector, its faces' rough size, and its stages' settings."""
    channels, height, width = preprocessor.shape
    faces = [type(preprocessor.detector).__name__, channels, round(math.sqrt(height * width) / 5)]
    described, _ = specs.describe_chain(stages, defaults=False)
    return hashlib.sha256(json.dumps([faces, described], sort_keys=True).encode()).hexdigest()[:12]


def prior_for(preprocessor: Preprocessor, stages: Chain) -> Prior:
    return PRIORS.get(recipe_fingerprint(preprocessor, stages), Prior())
