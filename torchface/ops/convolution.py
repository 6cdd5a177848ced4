"""Convolutions for frozen networks: in full float32 on every device, and quickest on channels-last images."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.ops.precision import full_precision
from torchface.ops.products import has_onednn, linear


@full_precision
def convolve(x: Tensor, weight: Tensor, bias: Tensor, stride: int = 1) -> Tensor:
    """A zero-padded convolution: (N, C, H, W), (F, C / groups, k, k), (F,) -> (N, F, H / stride, W / stride)."""
    groups = x.shape[1] // weight.shape[1]
    strides, padding, dilation = [stride] * 2, [weight.shape[2] // 2] * 2, [1, 1]
    # `conv2d` picks its kernel by the size of the batch, so an image's last bits would depend on its company. But an
    # exported graph can hold only standard operators.
    if has_onednn(x) and x.dtype == torch.float32 and not torch.compiler.is_compiling():
        return torch.mkldnn_convolution(x, weight, bias, padding, strides, dilation, groups)
    return F.conv2d(x, weight, bias, strides, padding, dilation, groups)


@full_precision
def mix_channels(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """A 1x1 convolution as a product. `convolve` would rearrange wide weights at every call, which is slow."""
    return linear(x.permute(0, 2, 3, 1), weight.flatten(1), bias).permute(0, 3, 1, 2)


def max_pool(x: Tensor) -> Tensor:
    """The largest of each 2x2 block, for even sides. `max_pool2d` also finds where it was, which is slower."""
    rows = torch.maximum(x[:, :, ::2], x[:, :, 1::2])
    return torch.maximum(rows[..., ::2], rows[..., 1::2])
