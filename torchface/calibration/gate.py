"""Telling faces from blanks, noise and walls, which a classifier would force into its nearest class."""

import math
from itertools import product
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.calibration.tail import SAMPLE
from torchface.ops.devices import generator
from torchface.ops.filters import blur, grey, local_contrast, pool, similarity, warp
from torchface.ops.products import gram
from torchface.stages.imaging import ImageStage

SIDE = 32  # pixels, at which eyes, nose and mouth still show as edges
# The penalty on the SVM's weights. With a third of it, more walls pass for faces, and more real faces fail.
RIDGE = 3.0
ROUNDS = 4  # of Newton's method, which has then settled
# Faces are also learned scaled, turned and shifted, within a range this wide, as crops differ.
JITTER = 0.25
# A face that is blurred by this many pixels is only a bright oval.
OVAL_BLUR = 5.0
# Below this deviation, with white at 1, a picture is blank.
MIN_CONTRAST = 0.002
# What a detector, or someone enrolling it, has already taken for a face gets the benefit of the doubt.
LENIENT_BAR = -0.6
# A recipe with a prior refuses a wall anyway, because it scores like a stranger. The bar can then be low enough for
# faces with scarves or sunglasses to pass.
COVERED_BAR = -0.7
# The bar comes down to this far below an enrolled person's usual face, as their next photos will differ.
ROOM = 0.2


class FaceGate(ImageStage):
    """A linear support vector machine on edges: the training faces against decoys.

    (N, C, H, W) -> (N,) face-likeness, which is 0 at the bar. The decoys are noise, and the same faces blurred, or
    turned and seen too close. `face_share` is the part of a detector's crop that the face takes up.
    """

    weight: Tensor

    def __init__(self, face_share: float = 1.0) -> None:
        super().__init__()
        self.face_share = face_share
        self.learns("weight")

    def rows_at_once(self, x: Tensor) -> int:
        return 4 * super().rows_at_once(x)

    def fit(self, x: Any, y: Any = None) -> Self:
        """`x` is a sample of the training faces, and `y` the people of the whole set."""
        faces = self._small(self.checked_input(x))
        faces = faces[torch.arange(SAMPLE, device=faces.device) * len(faces) // SAMPLE]
        random = generator(0)
        faces = torch.cat([faces[::2], faces[1::2].flip(3)])
        stretch, turn, across, down = JITTER * (_uniform(random, faces, 4, SAMPLE) - 0.5)
        moved = _seen(faces, 1 + stretch, turn, across, down)
        # Negating the decoys' rows asks the same of every row: a product of 1 or more with the weights.
        rows = torch.cat([_describe(moved), -_describe(_decoys(faces, random))])
        short = torch.ones_like(rows[:, :1])
        for _ in range(ROUNDS):  # Newton's method for the squared hinge loss
            normal = gram((rows * short).T, rows.dtype)
            normal.diagonal().add_(RIDGE)
            self.weight = torch.cholesky_solve(rows.T @ short, torch.linalg.cholesky_ex(normal).L)[:, 0]
            short = (rows @ self.weight < 1).to(rows.dtype)[:, None]
        # A few people show little of how faces vary, so the fewer they are, the lower the bar.
        self.weight[-1] += 1 / len(set(y))
        return self

    def _small(self, x: Tensor) -> Tensor:
        top, left = (round(side * (1 - self.face_share) / 2) for side in x.shape[2:])
        x = x[:, :, top : x.shape[2] - top, left : x.shape[3] - left]
        return F.interpolate(grey(x), (SIDE, SIDE), mode="bilinear", antialias=True)

    def forward(self, x: Tensor) -> Tensor:
        small = self._small(x)
        likeness = _describe(small) @ self.weight if self.weight.numel() else torch.ones_like(small[:, 0, 0, 0])
        return likeness.masked_fill(small.flatten(1).std(1) <= MIN_CONTRAST, -torch.inf)

    def shortfall(self, x: Tensor) -> float:
        """How far the bar must come down for faces like these to pass with room to spare."""
        return ROOM - float(self(x).median())


def _describe(x: Tensor) -> Tensor:
    """The layout of edges in four directions, the layout of light and dark, and a constant.

    Saved weights belong to these very numbers.
    """
    x = (x + 0.02).log().mul(0.3).exp()  # a gamma that lifts shadows, but not the noise near black
    down, across = torch.gradient(blur(x, 0.6), dim=(2, 3))  # single pixels make no edge
    energy = across * across + down * down
    edges = torch.cat([across, down, (across + down) / math.sqrt(2), (across - down) / math.sqrt(2)], dim=1).abs()
    # Against the contrast around them, with a floor so that a flat cheek stays flat.
    edges /= blur(energy, 4.0).sqrt() + 0.1 * energy.mean((2, 3), keepdim=True).sqrt() + 1e-4
    # Cells of about three pixels that overlap, and soft light and dark, so that a small shift changes little.
    edges = pool(edges.permute(0, 2, 3, 1), (10, 10), (0.6, 0.6))
    parts = edges - edges.mean((2, 3), keepdim=True), F.avg_pool2d(blur(local_contrast(x, 2.0), 0.8), 2)
    return F.pad(torch.cat([F.normalize(part.flatten(1), eps=1e-2) for part in parts], dim=1), (0, 1), value=1)


def _decoys(faces: Tensor, random: torch.Generator) -> Tensor:
    angle, zoom, across, down = _uniform(random, faces, 4, 2 * SAMPLE)
    angle = math.tau * angle
    zoom = zoom * (angle / 2).sin()  # the more upright, the closer, or it would be a face
    parts = _seen(faces.repeat(2, 1, 1, 1), zoom * angle.cos(), zoom * angle.sin(), across - 0.5, down - 0.5)
    # The noise comes in every coarseness, down and across, from one value for the whole picture to one for each pixel.
    grains = list(product([2**power for power in range(SIDE.bit_length())], repeat=2))
    coarse = [_uniform(random, faces, SAMPLE // len(grains), 1, *grain) for grain in grains]
    noise = torch.cat([F.interpolate(grain, (SIDE, SIDE), mode="bicubic") for grain in coarse]).clamp(0, 1)
    return torch.cat([parts, noise, blur(faces[::2], OVAL_BLUR)])


def _seen(faces: Tensor, a: Tensor, b: Tensor, across: Tensor, down: Tensor) -> Tensor:
    """Scales, turns and shifts the faces. The shifts are measured in halves of the picture's width."""
    return warp(faces, similarity(a, b, across * SIDE / 2, down * SIDE / 2), (SIDE, SIDE))


def _uniform(random: torch.Generator, like: Tensor, *shape: int) -> Tensor:
    return torch.rand(shape, generator=random, dtype=torch.float32).to(like)
