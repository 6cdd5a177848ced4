"""Illumination normalisation."""

from torch import Tensor

from torchface.ops.filters import grey, local_contrast
from torchface.settings import Positive, checked
from torchface.stages.imaging import ImageStage


class Light(ImageStage):
    """Evens out the lighting, by gamma correction and local contrast normalisation.

    It takes (N, C, H, W) images, gives (N, 1, H, W) ones, and learns nothing.

    Parameters
    ----------
    gamma : float, default 0.2
        Each pixel is raised to this power, which lifts the shadows.
    contrast : float or None, default None
        If it is set, each pixel then has the mean of its surroundings taken off, and is divided by their standard
        deviation. The number is the width of those surroundings, in pixels.

    References
    ----------
    Tan and Triggs, "Enhanced local texture feature sets for face recognition under difficult lighting conditions",
    2010.

    Examples
    --------
    >>> from torchface import FaceDataset, Light
    >>> x = FaceDataset("demo", size=(28, 23), people=10).load() / 255
    >>> Light(contrast=2)(x).shape
    torch.Size([100, 1, 28, 23])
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
