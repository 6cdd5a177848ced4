"""The base of stages that need their input to be images."""

from torch import Tensor

from torchface.errors import UserError
from torchface.ops.filters import grey
from torchface.stages.stage import Stage


class ImageStage(Stage):
    expansion = 8

    def images(self, x: Tensor) -> Tensor:
        if x.dim() != 4:
            raise UserError(
                f"{type(self).__name__} takes (N, C, H, W) images; got {tuple(x.shape)}. "
                "Put it before any stage that flattens them, such as pca."
            )
        return x

    def grey_images(self, x: Tensor) -> Tensor:
        return grey(self.fed(self.images(x)) if not x.is_floating_point() else self.images(x))
