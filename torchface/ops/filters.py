"""Filtering, pooling and warping batches of images."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.ops.constants import constant


def grey(x: Tensor) -> Tensor:
    """The brightness of each pixel: (N, C, H, W) -> (N, 1, H, W)."""
    return x if x.shape[1] == 1 else x.mean(1, keepdim=True)


def resize(images: Tensor, size: tuple[int, int]) -> Tensor:
    """Resizes (N, C, H, W) images to `size`. In shrinking, it averages the pixels and does not just pick some."""
    if images.shape[2:] == size:
        return images
    return F.interpolate(images, size, mode="bilinear", antialias=size[0] < images.shape[2])


def filter_bank(x: Tensor, bank: Tensor, stride: int = 1) -> Tensor:
    """Every filter's response, channels last: (N, 1, H, W), (F, 1, h, w) -> (N, H', W', F)."""
    return F.conv2d(x, bank.to(memory_format=torch.channels_last), stride=stride).permute(0, 2, 3, 1)


@constant
def _windows(length: int, cells: int, sigma: float) -> Tensor:
    """A (cells, length) matrix whose rows take Gaussian averages over the cells. `sigma` is in cell widths."""
    offsets = (torch.arange(length, dtype=torch.float64) + 0.5) * cells / length - (torch.arange(cells)[:, None] + 0.5)
    weights = (-((offsets / sigma) ** 2) / 2).softmax(1)
    return weights.masked_fill(weights < 1e-7, 0)  # denormal numbers are slow


def blur(x: Tensor, sigma: float) -> Tensor:
    """A Gaussian blur over the last two axes, which at the edges averages only what is inside."""
    height, width = x.shape[-2:]
    return _windows(height, height, sigma, like=x) @ x @ _windows(width, width, sigma, like=x).T


def local_contrast(x: Tensor, sigma: float) -> Tensor:
    """Each pixel less the local mean, over the local deviation. A floor keeps flat areas from turning into noise."""
    x = x - blur(x, sigma)
    deviation = blur(x * x, sigma).sqrt()
    return x / (deviation + 0.1 * deviation.mean((-2, -1), keepdim=True) + 1e-4)


def pool(maps: Tensor, cells: tuple[int, int], sigma: tuple[float, float]) -> Tensor:
    """The square roots of the averages over soft cells: (N, H, W, C) -> (N, C, *cells), stored channels last."""
    count, height, width, channels = maps.shape
    rows = _windows(height, cells[0], sigma[0], like=maps) @ maps.reshape(count, height, width * channels)
    pooled = _windows(width, cells[1], sigma[1], like=maps) @ rows.view(count, cells[0], width, channels)
    return pooled.sqrt_().permute(0, 3, 1, 2)


def warp(x: Tensor, transforms: Tensor, size: tuple[int, int]) -> Tensor:
    """Samples (N, C, H, W) images on a grid of `size`.

    Each (2, 3) transform maps (x, y, 1) of the result to the source, both in pixels from the centre.
    """
    xs, ys = (torch.arange(side, dtype=x.dtype, device=x.device) - (side - 1) / 2 for side in (size[1], size[0]))
    to_unit = torch.stack([transforms[:, 0] * (2 / x.shape[3]), transforms[:, 1] * (2 / x.shape[2])], dim=2)
    across, down, shift = to_unit[:, :, None, None].unbind(1)
    grid = (across * xs[:, None] + shift) + down * ys[:, None, None]
    return F.grid_sample(x, grid, padding_mode="border", align_corners=False)


def similarity(a: Tensor, b: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """(N, 2, 3) transforms for `warp`: multiplication by the complex number a + bi, then a shift."""
    return torch.stack([a, -b, x, b, a, y], dim=1).view(-1, 2, 3)
