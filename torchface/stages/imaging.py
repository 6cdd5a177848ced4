"""The base of stages that need their input to be images."""

from typing import Any

from torch import Tensor

from torchface.errors import UserError
from torchface.ops.devices import rows_per_tile
from torchface.stages.inputs import to_float
from torchface.stages.stage import Stage

# How much larger than the images their filter responses usually are. Batches shrink to keep those in the cache.
EXPANSION = 8


class ImageStage(Stage):
    """Takes (N, C, H, W) images, as uint8 or as floats in 0-1. `forward` is given floats."""

    def checked_input(self, x: Any) -> Tensor:
        return to_float(require_images(super().checked_input(x), self))

    def rows_at_once(self, x: Tensor) -> int:
        return rows_per_tile(EXPANSION * x.shape[1:].numel(), x.device)


def require_images(x: Tensor, stage: Stage) -> Tensor:
    if x.dim() != 4:
        raise UserError(
            f"{type(stage).__name__} takes (N, C, H, W) images; got {tuple(x.shape)}. "
            "Put it before any stage that flattens them, such as pca."
        )
    return x
