"""Mirrored copies of the training images."""

from torch import Tensor

from torchface.errors import notify
from torchface.ops.streams import map_batches
from torchface.settings import Count, Share, checked
from torchface.stages.feature_set import FeatureSet
from torchface.stages.imaging import require_images
from torchface.stages.stage import Augmentation


class Mirror(Augmentation):
    """Adds a left-right copy of each (C, H, W) training image, and leaves probes as they are.

    `wccn` counts each copy by `weight`; other stages take it as one more example. Sets of more than `up_to` images get
    no copies, since they gain little at twice the cost.
    """

    @checked
    def __init__(self, weight: Share = 1.0, up_to: Count = 3000) -> None:
        super().__init__()
        self.weight = weight
        self.up_to = up_to

    def augment(self, data: FeatureSet) -> FeatureSet:
        if data.whole_count > self.up_to:
            notify(f"No mirrored copies were made, as there are over {self.up_to:,} images. mirror.up_to changes that")
            return data
        return data.with_copies(self, lambda x: map_batches(self._mirrored, x), self.weight)

    def _mirrored(self, x: Tensor) -> Tensor:
        return require_images(x, self).flip(3)
