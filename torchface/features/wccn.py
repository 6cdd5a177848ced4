"""Within-class covariance normalisation: the whitening half of LDA, on bands of the face."""

from typing import Any, Self

import torch
from torch import Tensor

from torchface.errors import UserError
from torchface.ops.eigen import rough_axes
from torchface.ops.products import class_means, inner
from torchface.settings import Count, Fraction, Positive, checked
from torchface.stages.inputs import as_float, as_tensor, finite, rows_like, training_labels
from torchface.stages.stage import Stage


class WCCN(Stage):
    """Within-class covariance normalisation, which shrinks the ways in which one person's images differ.

    This is the first half of LDA. LDA goes on to keep only the directions between the training classes. WCCN keeps the
    whole space, so that a newcomer can be enrolled, and a stranger can be far from everyone. It takes (N, C, H, W) maps
    or (N, D) rows with their labels, and gives (N, D) rows.

    Parameters
    ----------
    bands : int, default 1
        How many horizontal bands of the face are treated apart. Each comes out at the same length, so a scarf spoils
        only its own.
    rank : int, default 128
        How many directions are shrunk in each band.
    ridge : float, default 0.05
        A direction with less than this share of the total variance is left almost alone.
    between : float, default 0.2
        The share of the scatter between classes that is added to that within them. With one photo of each person, it is
        all that there is.

    Attributes
    ----------
    mean : tensor
        The mean of the training rows.
    axes : tensor
        The directions that are shrunk.

    References
    ----------
    Hatch, Kajarekar and Stolcke, "Within-class covariance normalization for SVM-based speaker recognition", 2006.

    Examples
    --------
    >>> from torchface import WCCN, FaceDataset
    >>> faces = FaceDataset("demo", size=(28, 23), people=10)
    >>> x, y = faces.load() / 255, faces.targets
    >>> WCCN(bands=2, rank=16).fit(x, y)(x).shape
    torch.Size([100, 644])
    """

    mean: Tensor  # (D,)
    axes: Tensor  # (D, rank): each band's directions, scaled by the root of how much is taken off

    @checked
    def __init__(self, bands: Count = 1, rank: Count = 128, ridge: Positive = 0.05, between: Fraction = 0.2) -> None:
        super().__init__()
        self.bands = bands
        self.rank = rank
        self.ridge = ridge
        self.between = between
        self.learns("mean", "axes")

    def _split(self, x: Tensor) -> list[Tensor]:
        """Each band as (N, D) rows. Maps are read channels last, so that a band is one run of numbers."""
        x = x.permute(0, 2, 3, 1) if x.dim() == 4 else x[:, None]
        if self.bands > x.shape[1]:
            raise UserError(f"wccn.bands is {self.bands}, but its input has {x.shape[1]} rows of cells. Lower it.")
        return [band.flatten(1) for band in x.tensor_split(self.bands, dim=1)]

    def rows_at_once(self, x: Tensor) -> int:
        return 128 if self.device.type == "cpu" else super().rows_at_once(x)

    def fit(self, x: Any, y: Any = None, weights: Tensor | None = None) -> Self:
        """Rows with `weights` below the largest are copies, which count towards the scatter but not the mean."""
        x = finite(as_float(as_tensor(x, self.device).detach()))
        labels, y = training_labels(y, len(x), x.device).unique(return_inverse=True)
        weights = None if weights is None else weights.to(x)[:, None]
        channels = x.shape[1] if x.dim() == 4 else 1
        bands = [self._fit_band(band, y, len(labels), weights, channels) for band in self._split(x)]
        rank = min(len(axes) for _, axes in bands)
        self.mean, self.axes = torch.cat([mean for mean, _ in bands]), torch.cat([axes[:rank].T for _, axes in bands])
        return self

    def _fit_band(
        self, x: Tensor, y: Tensor, classes: int, weights: Tensor | None, channels: int
    ) -> tuple[Tensor, Tensor]:
        originals = None if weights is None else (weights == weights.max()).to(x.dtype)
        centroids = class_means(x, y, classes, originals)
        mean = centroids.mean(0)  # of the classes, so that a large one does not pull it
        centres = centroids if weights is None else class_means(x, y, classes, weights)
        residuals = (centres - self.between**0.5 * (centroids - mean)).index_select(0, y).sub_(x)
        variances, axes = rough_axes(residuals if weights is None else residuals.mul_(weights.sqrt()), self.rank)

        squares = torch.linalg.vector_norm(torch.sub(x, mean, out=residuals), dim=1, keepdim=True).square()
        ridge = self.ridge * class_means(squares, torch.zeros_like(y), 1, originals)[0] + 1e-8
        # Each direction is shrunk relative to the last one that was kept. That one is left as it is, like all the
        # directions after it.
        taken_off = 1 - ((ridge + variances[-1]) / (ridge + variances)).sqrt()
        # Subtracting a single person's own mean would remove their face. So the mean is moved halfway to a flat map.
        if classes == 1:
            mean = (mean + mean.view(-1, channels).mean(0).repeat(len(mean) // channels)) / 2
        return mean, axes * taken_off.clamp(min=0).sqrt()[:, None]

    def forward(self, x: Tensor) -> Tensor:
        widths = [band.shape[1] for band in self._split(x[:0])]
        rows = rows_like(x.permute(0, 2, 3, 1) if x.dim() == 4 else x, self.mean, "WCCN")
        bands = []
        for band, mean, axes in zip(
            rows.split(widths, dim=1), self.mean.split(widths), self.axes.split(widths), strict=True
        ):
            band = band - mean
            band = band - inner(inner(band, axes.T), axes)
            bands.append(
                band / (torch.linalg.vector_norm(band, dim=1, keepdim=True).clamp(min=1e-12) * self.bands**0.5)
            )
        return torch.cat(bands, dim=1)
