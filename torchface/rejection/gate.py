"""Telling faces from blanks, noise and walls, which a classifier would force into its nearest class."""

import math
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.detection.cascade import MARGIN
from torchface.ops.devices import generator
from torchface.ops.filters import blur, local_contrast, pool, similarity, warp
from torchface.ops.products import gram
from torchface.ops.streams import collect, select_rows
from torchface.stages.imaging import ImageStage
from torchface.stages.inputs import as_tensor
from torchface.stages.stage import FeatureSet

SIDE = 32
SAMPLE = 256  # faces that it learns from, and decoys of each kind
RIDGE = 3.0
ROUNDS = 4
# Below this deviation, with white at 1, a picture is blank.
MIN_CONTRAST = 0.002
# What a detector, or someone enrolling it, has already taken for a face gets the benefit of the doubt.
LENIENT_BAR = -0.6


class FaceGate(ImageStage):
    """A linear support vector machine on edges: the training faces against decoys. `forward` gives booleans.

    The decoys are noise, blocks, and the same faces turned over, blurred or seen too close.
    """

    expansion = 2
    weight: Tensor

    def __init__(self, detected: bool = False) -> None:
        """`detected` says that the images are a detector's cut-outs, with a margin around the face."""
        super().__init__()
        self.detected = detected
        self.learns("weight")

    def learn(self, data: FeatureSet) -> None:
        count = len(data.y)
        self.fit(collect(select_rows(data.x, torch.arange(count) % -(-count // SAMPLE) == 0)))
        # A few people show little of how faces vary, so the fewer they are, the lower the bar.
        self.weight[-1] += 0.9 / max(int(data.y.max()) + 1, count / 20) ** 0.75

    def fit(self, x: Any, y: Any = None) -> Self:
        faces = self._small(as_tensor(x, self.device))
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
        return self

    def _small(self, x: Tensor) -> Tensor:
        if self.detected:
            top, left = (round(side * (1 - 1 / MARGIN) / 2) for side in x.shape[2:])
            x = x[:, :, top : x.shape[2] - top, left : x.shape[3] - left]
        return F.interpolate(self.grey_images(x), (SIDE, SIDE), mode="bilinear", antialias=True)

    def forward(self, x: Tensor, lenient: bool = False) -> Tensor:
        small = self._small(x)
        has_contrast = small.flatten(1).std(1) > MIN_CONTRAST
        bar = LENIENT_BAR if lenient or self.detected else 0
        return has_contrast & (_describe(small) @ self.weight > bar) if self.weight.numel() else has_contrast

    def admit(self, x: Tensor) -> None:
        """Lowers the bar, if need be, so that faces like these pass."""
        if self.weight.numel() and not self.detected:
            self.weight[-1] += (0.2 - (_describe(self._small(x)) @ self.weight).median()).clamp(min=0)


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
