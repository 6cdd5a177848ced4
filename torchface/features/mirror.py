"""Mirrored copies of the training images."""

import torch
from torch import Tensor

from torchface.ops.streams import collect
from torchface.settings import Count, Share, checked
from torchface.stages.imaging import ImageStage
from torchface.stages.stage import FeatureSet


class Mirror(ImageStage):
    """Acts in training only, on sets of `up_to` images: larger ones gain little, at twice the cost.

    `wccn` counts each copy by `weight`. Other stages take it as one more example.
    """

    takes_uint8 = True

    @checked
    def __init__(self, weight: Share = 1.0, up_to: Count = 3000) -> None:
        super().__init__()
        self.weight = weight
        self.up_to = up_to

    def forward(self, x: Tensor) -> Tensor:
        return x

    def pass_on(self, data: FeatureSet) -> FeatureSet:
        if data.originals > self.up_to:
            return data
        x = self.images(collect(data.x))
        weights = torch.ones(len(x), device=x.device) if data.weights is None else data.weights
        return FeatureSet(
            torch.cat([x, x.flip(3)]), data.y.repeat(2), data.originals, torch.cat([weights, weights * self.weight])
        )
