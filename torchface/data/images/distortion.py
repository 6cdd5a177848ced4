"""Noise and distortion for test images: the `distort` section of a config."""

import math

import torch
from torch import Tensor

from torchface.data.images.loading import content_hashes
from torchface.ops.devices import generator
from torchface.ops.filters import similarity, warp
from torchface.settings import Fraction, NonNegative, Section


class Distortion(Section):
    noise: NonNegative = 0  # the deviation of Gaussian noise, with white at 1
    salt_pepper: Fraction = 0  # the share of pixels turned black or white
    shift: NonNegative = 0  # pixels, in a random direction
    rotation: NonNegative = 0  # degrees, to either side
    block: Fraction = 0  # the share of the area under a black rectangle

    def apply(self, pixels: Tensor, seed: int) -> Tensor:
        """Distorts (N, C, H, W) uint8. An image's draws follow from its content and the seed, not from its place."""
        if not any(self.model_dump().values()) or not len(pixels):
            return pixels
        randoms = [generator((seed + own) % 2**63) for own in content_hashes(pixels).tolist()]
        heading, side, top, left = torch.stack([torch.rand(4, generator=random) for random in randoms]).T
        x = pixels.float() / 255
        height, width = x.shape[2:]
        if self.shift or self.rotation:
            angle, heading = (side - 0.5).sign() * math.radians(self.rotation), heading * 2 * math.pi
            moves = similarity(angle.cos(), angle.sin(), self.shift * heading.cos(), self.shift * heading.sin())
            x = warp(x, moves, (height, width))
        if self.block:
            x *= ~(self._span(top, height)[:, None, :, None] & self._span(left, width)[:, None, None, :])
        for image, random in zip(x, randoms, strict=True):
            if self.noise:
                image += self.noise * torch.randn(image.shape, generator=random)
            if self.salt_pepper:
                draws = torch.rand((height, width), generator=random)
                image.masked_fill_(draws < self.salt_pepper, 0).masked_fill_(draws < self.salt_pepper / 2, 1)
        return x.clamp_(0, 1).mul_(255).round_().to(torch.uint8)

    def _span(self, places: Tensor, length: int) -> Tensor:
        side = round(length * math.sqrt(self.block))
        offsets = torch.arange(length) - (places * (length - side + 1)).long()[:, None]
        return (offsets >= 0) & (offsets < side)
