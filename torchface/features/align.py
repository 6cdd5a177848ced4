"""Aligning loosely cropped faces to their mean, by shift, scale and rotation."""

import math
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.errors import UserError
from torchface.ops.constants import vector
from torchface.ops.filters import blur, grey, local_contrast, similarity, warp
from torchface.ops.streams import map_rows
from torchface.settings import Count, Share, checked
from torchface.stages.imaging import ImageStage

# Faces are compared at this size, over a window of the cut-out's middle that holds little background.
WORK_SIDE = 48
WINDOW = (24, 20)
START_ANGLES = (0, -12, 12)
STEPS = 10
# How strongly the fit is held to the detector's box, compared with how strongly the picture moves it. The numbers are
# for the scale, the rotation, the shift across and the shift down.
PULL = (1, 0.1, 1, 0.1)
ROUNDS = 3
TEMPLATE_FACES = 500
# How far a fit may stray from the detector's box: in scale and rotation, and in pixels at the working size.
MAX_STRETCH, MAX_SHIFT = 0.5, 6


class Align(ImageStage):
    """Shifts, scales and turns each loosely cropped face to fit the mean training face.

    It takes (N, C, H, W) images, and cuts a picture of `size` out of each. The fit is found by Gauss-Newton steps.

    Parameters
    ----------
    size : (int, int), default (66, 47)
        The height and width of the result, in pixels.
    span : float, default 0.68
        The share of the input's height that the result covers.

    Attributes
    ----------
    template : tensor
        The mean face that the others are fitted to.

    Examples
    --------
    >>> from torchface import Align, FaceDataset
    >>> x = FaceDataset("demo", size=(56, 46), people=10).load() / 255
    >>> Align(size=(24, 20)).fit(x)(x).shape
    torch.Size([100, 1, 24, 20])
    """

    # The mean of many faces says nothing about any one person, so calibration may use it for strangers too.
    refit_in_folds = False

    template: Tensor  # (*WINDOW): the mean of the aligned faces, with their contrast normalised

    @checked
    def __init__(self, size: tuple[Count, Count] = (66, 47), span: Share = 0.68) -> None:
        super().__init__()
        self.size = size
        self.span = span
        self.learns("template")

    def fit(self, x: Any, y: Any = None) -> Self:
        x = super().checked_input(x)
        edges = self._edges(x[:: max(1, len(x) // TEMPLATE_FACES)])
        # With its mirror image the mean is upright and centred, however the photos lean.
        edges = torch.cat([edges, edges.flip(3)])
        poses = _start(edges, 0)
        for _ in range(ROUNDS):
            self.template = _view(edges, poses).mean(0).view(WINDOW)
            poses = map_rows(self._poses, edges, 128)
            poses = poses - poses.mean(0) + _start(edges, 0)
        self.template = _view(edges, poses).mean(0).view(WINDOW)
        return self

    def _edges(self, x: Tensor) -> Tensor:
        small = F.interpolate(grey(x), (WORK_SIDE, WORK_SIDE), mode="bilinear", antialias=True)
        return blur(local_contrast(small, 2.0), 0.5)

    def _poses(self, edges: Tensor) -> Tensor:
        """Each face's pose, as the (N, 4) numbers a, b, x and y that `similarity` takes.

        They are found by the inverse-compositional Lucas-Kanade method, which is started from a few different angles.
        """
        template = self.template
        down, across = torch.gradient(template)
        ys, xs = (torch.arange(side, dtype=edges.dtype, device=edges.device) - (side - 1) / 2 for side in WINDOW)
        ys = ys[:, None]
        slopes = torch.stack([across * xs + down * ys, down * xs - across * ys, across, down]).flatten(1)
        target = template.flatten()
        # The template's own direction is taken out, so that the fit does not depend on the contrast of the face.
        slopes = slopes - torch.outer(slopes @ target, target) / target.square().sum().clamp(min=1e-12)
        normal = slopes @ slopes.T
        # The detector's box is good evidence too, so a pull towards the start keeps a turned head from drifting.
        pull = torch.diag(normal.diagonal() * vector(*PULL, like=normal) + 1e-6)
        inverse = _inverse(normal + pull)
        solver, restorer = inverse @ slopes, inverse @ pull

        poses = starts = torch.cat([_start(edges, angle) for angle in START_ANGLES])
        edges = edges.repeat(len(START_ANGLES), 1, 1, 1)
        for _ in range(STEPS):
            view = _view(edges, poses)
            strength = (view @ target / target.square().sum().clamp(min=1e-12)).clamp(min=0.5)
            poses = _undo(poses, view @ solver.T / strength[:, None] + (poses - starts) @ restorer.T)
        fits = F.cosine_similarity(_view(edges, poses), target[None]).view(len(START_ANGLES), -1)
        return poses.view(len(START_ANGLES), -1, 4)[fits.argmax(0), torch.arange(fits.shape[1], device=edges.device)]

    def output_width(self, x: Tensor) -> int:
        return x.shape[1] * math.prod(self.size)

    def checked_input(self, x: Any) -> Tensor:
        if not self.template.numel():
            raise UserError("This Align has learned nothing yet. Call fit first.")
        return super().checked_input(x).to(self.template)

    def forward(self, x: Tensor) -> Tensor:
        a, b, across, down = self._poses(self._edges(x)).T
        zoom = self.span * x.shape[2] / self.size[0]
        return warp(
            x, similarity(a * zoom, b * zoom, across * x.shape[3] / WORK_SIDE, down * x.shape[2] / WORK_SIDE), self.size
        )


def _inverse(matrix: Tensor) -> Tensor:
    """The inverse of a small positive definite matrix.

    ONNX has no operator for that, so an exported graph uses Gauss-Jordan elimination.
    """
    if not torch.compiler.is_exporting():
        return torch.linalg.inv_ex(matrix).inverse
    identity = torch.eye(len(matrix)).to(matrix)
    both = torch.cat([matrix, identity], dim=1)
    for pivot, unit in enumerate(identity):
        both = both - torch.outer(both[:, pivot] - unit, both[pivot] / both[pivot, pivot])
    return both[:, len(matrix) :]


def _start(edges: Tensor, degrees: float) -> Tensor:
    angle = math.radians(degrees)
    return vector(math.cos(angle), math.sin(angle), 0, 0, like=edges).expand(edges.shape[0], 4)


def _view(edges: Tensor, poses: Tensor) -> Tensor:
    return warp(edges, similarity(*poses.T), WINDOW).flatten(1)


def _undo(poses: Tensor, steps: Tensor) -> Tensor:
    """Composes each pose with the inverse of a small step."""
    a, b, x, y = poses.T
    stretch, turn, right, down = steps.T
    a, b = a * (1 - stretch) + b * turn, b * (1 - stretch) - a * turn
    x, y = x - (a * right - b * down), y - (b * right + a * down)
    limited = [a.clamp(1 - MAX_STRETCH / 2, 1 + MAX_STRETCH / 2), b.clamp(-MAX_STRETCH, MAX_STRETCH)]
    return torch.stack([*limited, x.clamp(-MAX_SHIFT, MAX_SHIFT), y.clamp(-MAX_SHIFT, MAX_SHIFT)], dim=1)
