"""Letting SFace confirm that two faces are one person's, in a model that has SFace as one of its branches.

To features that were learned from adults, all babies look alike, so their threshold for pairs fails on babies. SFace's
balanced embedding has no such weakness. A pair must therefore pass both the model's test and SFace's.
"""

from torchface.calibration.shipped_priors import PRIORS
from torchface.features.deep import SFaceEmbedder
from torchface.stages.chain import Branches, Chain
from torchface.stages.stage import Stage


def confirming_stages(features: Chain) -> Chain | None:
    """The stages from a face to its balanced SFace embedding, if there is one and it is not the model's own output."""
    path = _path_to_sface(features)
    return Chain(path) if path and path != list(features) else None


def confirming_threshold(false_accept_rate: float) -> float:
    """The dot product of two such embeddings that this share of strangers' pairs reach."""
    return max(tail.threshold(false_accept_rate) for tail in PRIORS["deep"].pair_tails)


def _path_to_sface(chain: Chain) -> list[Stage]:
    stages = list(chain)
    for place, stage in enumerate(stages):
        if isinstance(stage, SFaceEmbedder) and stage.balanced:
            return stages[: place + 1]
        for branch in stage.settings.values() if isinstance(stage, Branches) else ():
            if path := _path_to_sface(branch):
                return stages[:place] + path
    return []
