"""Light normalisation."""

from torch import Tensor

from torchface.ops.filters import local_contrast
from torchface.settings import Positive, checked
from torchface.stages.imaging import ImageStage


class Light(ImageStage):
    """Lifts shadows by a power `gamma`, then, if `contrast` is set, normalises the contrast over that many pixels."""

    @checked
    def __init__(self, gamma: Positive = 0.2, contrast: Positive | None = None) -> None:
        super().__init__()
        self.gamma = gamma
        self.contrast = contrast

    def forward(self, x: Tensor) -> Tensor:
        # One grey level is added, as the power would blow up the noise around black.
        x = (self.grey_images(x).clamp(min=0) + 0.004).log().mul(self.gamma).exp()
        return local_contrast(x, self.contrast) if self.contrast else x
