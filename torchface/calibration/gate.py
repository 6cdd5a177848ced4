"""Telling faces from blanks, noise and walls, which a classifier would force into its nearest class."""

import math
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.ops.devices import generator
from torchface.ops.filters import blur, grey, local_contrast, pool, similarity, warp
from torchface.ops.products import gram
from torchface.stages.imaging import ImageStage

SIDE = 32
SAMPLE = 256  # faces that it learns from, and decoys of each kind
RIDGE = 3.0
ROUNDS = 4
# Below this deviation, with white at 1, a picture is blank.
MIN_CONTRAST = 0.002
# What a detector, or someone enrolling it, has already taken for a face gets the benefit of the doubt.
LENIENT_BAR = -0.6


class FaceGate(ImageStage):
    """A linear support vector machine on edges: the training faces against decoys.

    (N, C, H, W) -> (N,) face-likeness, which is 0 at the bar. The decoys are noise, blocks, and the same faces turned
    over, blurred or seen too close. `face_share` is the part of a detector's crop that the face takes up.
    """

    weight: Tensor

    def __init__(self, face_share: float = 1.0) -> None:
        super().__init__()
        self.face_share = face_share
        self.learns("weight")

    def rows_at_once(self, x: Tensor) -> int:
        return 4 * super().rows_at_once(x)

    def fit(self, x: Any, y: Any = None) -> Self:
        """`x` is a sample of the training faces, and `y` the labels of them all."""
        faces = self._small(self.checked_input(x))
        faces = faces[torch.arange(SAMPLE, device=faces.device) * len(faces) // SAMPLE]
        random = generator(0)
        stretch, turn, across, down = (torch.rand((4, SAMPLE), generator=random, dtype=torch.float32) - 0.5).to(faces)
        faces = torch.cat([faces[::2], faces[1::2].flip(3)])
        moved = warp(faces, similarity(1 + 0.2 * stretch, 0.3 * turn, 4 * across, 3 * down), (SIDE, SIDE))
        # Negating the decoys' rows asks the same of every row: a product of 1 or more with the weights.
        rows = torch.cat([_describe(moved), -_describe(_decoys(faces, random))])
        short = torch.ones_like(rows[:, :1])
        for _ in range(ROUNDS):  # Newton's method for the squared hinge loss
            normal = gram((rows * short).T, rows.dtype)
            normal.diagonal().add_(RIDGE)
            self.weight = torch.cholesky_solve(rows.T @ short, torch.linalg.cholesky_ex(normal).L)[:, 0]
            short = (rows @ self.weight < 1).to(rows.dtype)[:, None]
        # A few people show little of how faces vary, so the fewer they are, the lower the bar.
        self.weight[-1] += 0.9 / max(len(set(y)), len(y) / 20) ** 0.75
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
        return 0.2 - float(self(x).median())


def _describe(x: Tensor) -> Tensor:
    """The layout of edges in four directions, the layout of light and dark, and a constant."""
    x = (x + 0.02).log().mul(0.3).exp()
    down, across = torch.gradient(blur(x, 0.6), dim=(2, 3))
    energy = across * across + down * down
    edges = torch.cat([across, down, (across + down) / math.sqrt(2), (across - down) / math.sqrt(2)], dim=1).abs()
    edges /= blur(energy, 4.0).sqrt() + 0.1 * energy.mean((2, 3), keepdim=True).sqrt() + 1e-4
    edges = pool(edges.permute(0, 2, 3, 1), (10, 10), (0.6, 0.6))
    parts = edges - edges.mean((2, 3), keepdim=True), F.avg_pool2d(blur(local_contrast(x, 2.0), 0.8), 2)
    return F.pad(torch.cat([F.normalize(part.flatten(1), eps=1e-2) for part in parts], dim=1), (0, 1), value=1)


def _decoys(faces: Tensor, random: torch.Generator) -> Tensor:
    def draw(*shape: int) -> Tensor:
        return torch.rand(shape, generator=random, dtype=torch.float32).to(faces)

    angle, zoom, across, down = draw(4, len(faces))
    angle, across, down = (0.2 + 1.6 * angle) * math.pi, across - 0.5, down - 0.5
    far, near = 0.3 + 0.8 * zoom, 0.15 + 0.3 * zoom
    turned = warp(faces, similarity(far * angle.cos(), far * angle.sin(), 20 * across, 20 * down), (SIDE, SIDE))
    close = warp(faces, similarity(near, 0 * near, 26 * across, 26 * down), (SIDE, SIDE))
    grains = [(1, 1), (3, 3), (6, 6), (12, 12), (32, 32), (2, 8), (8, 2), (4, 7), (16, 4)]
    noise = [
        F.interpolate(draw(len(faces) // 12, 1, *grain), (SIDE, SIDE), mode=mode).clamp(0, 1)
        for grain in grains
        for mode in ("bicubic", "nearest")
    ]
    # A bright oval is not yet a face.
    textures = torch.cat(noise[4:10]) - 0.5
    blobs = (blur(faces[::2][: len(textures)], 4.0) + 0.4 * draw(len(textures), 1, 1, 1) * textures).clamp(0, 1)
    return torch.cat([turned, close, faces[::4].flip(2), blobs, *noise])
