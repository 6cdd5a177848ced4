"""Convolutions for frozen networks: never rounded to TF32, and quickest on channels-last images."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from torchface.ops.precision import full_precision
from torchface.ops.products import has_onednn

# For each weight tensor: its version, and its copy in the order that oneDNN's kernel reads it.
_rearranged = WeakIdKeyDictionary()


@full_precision
def convolve(x: Tensor, weight: Tensor, bias: Tensor, stride: int = 1, relu: bool = False) -> Tensor:
    """A zero-padded convolution: (N, C, H, W), (F, C / groups, k, k), (F,) -> (N, F, H / stride, W / stride)."""
    # oneDNN's kernel has no gradient, and an exported graph can hold only standard operators.
    if has_onednn(x) and not (x.requires_grad or torch.compiler.is_compiling()) and _onednn_works(x.dtype):
        return _by_onednn(x, weight, bias, stride, relu)
    x = F.conv2d(x, weight, bias, stride, weight.shape[2] // 2, groups=x.shape[1] // weight.shape[1])
    return x.relu_() if relu else x


def _by_onednn(x: Tensor, weight: Tensor, bias: Tensor, stride: int, relu: bool) -> Tensor:
    """`conv2d` would rearrange the weights at every call, and take a second pass over the output for the ReLU."""
    geometry = [weight.shape[2] // 2] * 2, [stride] * 2, [1, 1], x.shape[1] // weight.shape[1]
    version = 0 if weight.is_inference() else weight._version
    if (known := _rearranged.get(weight)) is None or known[0] != version:
        in_order = weight.contiguous(memory_format=torch.channels_last)
        known = version, torch.ops.mkldnn._reorder_convolution_weight(in_order, *geometry, list(x.shape))
        _rearranged[weight] = known
    return torch.ops.mkldnn._convolution_pointwise(x, known[1], bias, *geometry, "relu" if relu else "none", [], "")


@cache
def _onednn_works(dtype: torch.dtype) -> bool:
    """These are private calls, which a version of torch or a processor may lack, so they are tried once."""
    x = torch.arange(64, dtype=dtype, device="cpu").remainder(5).view(1, 4, 4, 4) - 2
    weight, bias = x[..., :3, :3].repeat(2, 1, 1, 1), x.new_ones(2)
    try:
        return torch.equal(_by_onednn(x, weight, bias, 1, relu=True), F.conv2d(x, weight, bias, padding=1).relu())
    except (AttributeError, RuntimeError, TypeError):
        return False


def max_pool(x: Tensor) -> Tensor:
    """The largest of each 2x2 block, for even sides. `max_pool2d` also finds where it was, which is slower."""
    rows = torch.maximum(x[:, :, ::2], x[:, :, 1::2])
    return torch.maximum(rows[..., ::2], rows[..., 1::2])
