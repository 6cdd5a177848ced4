"""Illumination normalisation."""

from torch import Tensor

from torchface.ops.filters import grey, local_contrast
from torchface.settings import Positive, checked
from torchface.stages.imaging import ImageStage


class Light(ImageStage):
    """Gamma correction and local contrast normalisation, after Tan and Triggs: (N, C, H, W) -> (N, 1, H, W).

    It lifts shadows by the power `gamma`. If `contrast` is set, it then takes each pixel less the mean over that many
    pixels around it, divided by the deviation there.
    """

    @checked
    def __init__(self, gamma: Positive = 0.2, contrast: Positive | None = None) -> None:
        super().__init__()
        self.gamma = gamma
        self.contrast = contrast

    def forward(self, x: Tensor) -> Tensor:
        # One grey level is added, as the power would blow up the noise around black.
        x = (grey(x).clamp(min=0) + 0.004).log().mul(self.gamma).exp()
        return local_contrast(x, self.contrast) if self.contrast else x
