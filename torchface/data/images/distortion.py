"""Noise and distortion for test images: the `distort` section of a config."""

import math

import torch
from torch import Tensor

from torchface.data.images.loading import content_hashes
from torchface.ops.devices import generator
from torchface.ops.filters import similarity, warp
from torchface.settings import Fraction, NonNegative, Section


class Distortion(Section):
    """The `distort` section of a config: what is done to the test images. Training images are never distorted.

    Parameters
    ----------
    noise : float, default 0
        The standard deviation of Gaussian noise, on a scale where white is 1.
    salt_pepper : float, default 0
        The share of the pixels that are turned black or white.
    shift : float, default 0
        How many pixels each image is moved, in a random direction.
    rotation : float, default 0
        How many degrees each image is turned, to a random side.
    block : float, default 0
        The share of the area that is covered by a black rectangle, in a random place.
    texture : float, default 0
        The share of the area that is covered by a rectangle of unrelated texture, which is noise with the spectrum of a
        natural picture.
    """

    noise: NonNegative = 0
    salt_pepper: Fraction = 0
    shift: NonNegative = 0
    rotation: NonNegative = 0
    block: Fraction = 0
    texture: Fraction = 0

    def apply(self, pixels: Tensor, seed: int) -> Tensor:
        """Distorts (N, C, H, W) uint8. An image's draws follow from its content and the seed, not from its place."""
        if not any(self.model_dump().values()) or not len(pixels):
            return pixels
        randoms = [generator((seed + image_hash) % 2**63) for image_hash in content_hashes(pixels).tolist()]
        heading, side, top, left = torch.stack([torch.rand(4, generator=random) for random in randoms]).T
        x = pixels.float() / 255
        height, width = x.shape[2:]
        if self.shift or self.rotation:
            angle, heading = (side - 0.5).sign() * math.radians(self.rotation), heading * 2 * math.pi
            moves = similarity(angle.cos(), angle.sin(), self.shift * heading.cos(), self.shift * heading.sin())
            x = warp(x, moves, (height, width))
        if self.block:
            x *= ~_rectangles(top, left, self.block, height, width)
        if self.texture:
            textures = torch.stack([_texture(height, width, random) for random in randoms])[:, None]
            x = torch.where(_rectangles(top, left, self.texture, height, width), textures, x)
        for image, random in zip(x, randoms, strict=True):
            if self.noise:
                image += self.noise * torch.randn(image.shape, generator=random)
            if self.salt_pepper:
                draws = torch.rand((height, width), generator=random)
                image.masked_fill_(draws < self.salt_pepper, 0).masked_fill_(draws < self.salt_pepper / 2, 1)
        return x.clamp_(0, 1).mul_(255).round_().to(torch.uint8)


def _rectangles(top: Tensor, left: Tensor, share: float, height: int, width: int) -> Tensor:
    """(N, 1, H, W) masks that cover this share of the area. `top` and `left` place each one, from 0 to 1."""

    def span(places: Tensor, length: int) -> Tensor:
        side = round(length * math.sqrt(share))
        offsets = torch.arange(length) - (places * (length - side + 1)).long()[:, None]
        return (offsets >= 0) & (offsets < side)

    return span(top, height)[:, None, :, None] & span(left, width)[:, None, None, :]


def _texture(height: int, width: int, random: torch.Generator) -> Tensor:
    """Grey noise whose amplitude falls as 1 / frequency, as that of a natural picture does.

    It stands in for the photo of a baboon that the papers on sparse representation paste over a face.
    """
    frequencies = torch.hypot(torch.fft.fftfreq(height)[:, None], torch.fft.rfftfreq(width))
    spectrum = torch.fft.rfft2(torch.randn((height, width), generator=random)) / frequencies.masked_fill(
        frequencies == 0, torch.inf
    )
    texture = torch.fft.irfft2(spectrum, (height, width))
    return 0.5 + 0.2 * texture / texture.std(correction=0).clamp(min=1e-12)
