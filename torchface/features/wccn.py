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
    """Shrinks the `rank` directions in which a person's images vary most, in each of some horizontal `bands`.

    (N, C, H, W) maps or (N, D) rows -> (N, D). `ridge` is the share of the total variance below which a direction is
    left almost alone.

    LDA would go on to keep only the directions between the training classes. Keeping the whole space lets a newcomer
    be enrolled, and a stranger be far from everyone. `between` adds a share of the scatter between classes, which is
    all there is with one photo a person. Each band comes out at the same length, so a scarf spoils only its own.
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
        own = class_means(x, y, classes, originals)
        mean = own.mean(0)  # of the classes, so that a large one does not pull it
        centres = own if weights is None else class_means(x, y, classes, weights)
        residuals = (centres - self.between**0.5 * (own - mean)).index_select(0, y).sub_(x)
        variances, axes = rough_axes(residuals if weights is None else residuals.mul_(weights.sqrt()), self.rank)

        squares = torch.linalg.vector_norm(torch.sub(x, mean, out=residuals), dim=1, keepdim=True).square()
        ridge = self.ridge * class_means(squares, torch.zeros_like(y), 1, originals)[0] + 1e-8
        # Measured against the last one kept, so that there is no step between the shrunk directions and the rest.
        taken_off = 1 - ((ridge + variances[-1]) / (ridge + variances)).sqrt()
        if classes == 1:  # a lone person's own mean would leave nothing, so go halfway to a featureless map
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
