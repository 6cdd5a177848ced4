"""How strangers score under the shipped recipes. A prior says nothing of any other recipe, so none is used there."""

import hashlib
import json
import math

from torchface.calibration.calibration import Prior
from torchface.config import specs
from torchface.recognizer.pipeline import Pipeline

# By `recipe_fingerprint`. `python -m benchmarks strangers` checks them. A changed recipe must be measured again.
PRIORS = {
    "3c42650d2f3f": Prior(center=0, deviation=0.044, lone_deviation=0.125),  # robust
    "46e192136f06": Prior(center=0, deviation=0.032, lone_deviation=0.125),  # photos
}


def recipe_fingerprint(model: Pipeline) -> str:
    """A digest of all that shapes a model's scores: its detector, its faces' rough size, and its stages' settings."""
    channels, height, width = model.preprocessor.shape
    faces = [type(model.preprocessor.detector).__name__, channels, round(math.sqrt(height * width) / 5)]
    stages = specs.describe_chain(model.stages, defaults=False)[0]
    return hashlib.sha256(json.dumps([faces, stages], sort_keys=True).encode()).hexdigest()[:12]


def prior_for(model: Pipeline) -> Prior | None:
    return PRIORS.get(recipe_fingerprint(model))
