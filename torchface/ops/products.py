"""Matrix products. On x86 CPUs, oneDNN's float32 kernel is up to twice as fast as `@`, and int8 eight times."""

from collections.abc import Callable
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.ops.devices import rows_per_tile

# Below this many multiplications, setting a oneDNN kernel up costs more than it saves.
ONEDNN_MIN_WORK = 1 << 24
# A sum of this many int8 products cannot overflow int32.
INT8_MAX_TERMS = 1 << 16


def _onednn_inner(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    # Weights with gaps between their rows would take oneDNN's slow reference kernel.
    return torch.ops.mkldnn._linear_pointwise(a, b if b.T.is_contiguous() else b.contiguous(), bias, "none", [], "")


def _int8_inner(a: Tensor, b: Tensor) -> Tensor:
    # torch's int8 product misreads the strides of a matrix that has a side of 1.
    return a.int() @ b.int().T if 1 in (*a.shape, *b.shape) else torch._int_mm(a, b.T)


@cache
def _works(kernel: Callable[[Tensor, Tensor], Tensor], dtype: torch.dtype) -> bool:
    """Whether a fast kernel gives the right answer here.

    It is a private function of torch, which another version may lack. On some processors, the int8 one also overflows.
    """
    extremes = torch.tensor([[127], [-128]], device="cpu").repeat(16, 64)
    try:
        return torch.equal(kernel(extremes.to(dtype), extremes.to(dtype)).long(), extremes @ extremes.T)
    except (AttributeError, RuntimeError, TypeError):
        return False


def has_onednn(x: Tensor) -> bool:
    return x.device.type == "cpu" and torch.backends.mkldnn.is_available() and bool(torch.backends.mkldnn.enabled)


def has_fast_int8(x: Tensor) -> bool:
    """Whether int8 products are fast on the device of `x`. That takes a CPU with the VNNI instructions."""
    has_vnni = getattr(torch.cpu, "_is_vnni_supported", lambda: False)
    return has_onednn(x) and has_vnni() and _works(_int8_inner, torch.int8)


def inner(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b.T`: (N, D), (M, D) -> (N, M). int8 gives exact int32."""
    if a.dtype == torch.int8:
        return _int8_inner(a, b)
    if torch.compiler.is_exporting() or a.numel() * b.shape[0] < ONEDNN_MIN_WORK:
        return F.linear(a, b)
    return linear(a, b)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """The same as `F.linear`, but through oneDNN's faster kernel, unless a gradient or an exported graph is needed."""
    is_plain = not (x.requires_grad or weight.requires_grad or torch.compiler.is_compiling())
    if is_plain and x.dtype == torch.float32 and has_onednn(x) and _works(_onednn_inner, torch.float32):
        return _onednn_inner(x, weight, bias)
    return F.linear(x, weight, bias)


def _blocks(size: int) -> list[slice]:
    step = max(256, size // 512 * 64)
    return [slice(start, start + step) for start in range(0, size, step)]


def add_upper_gram(total: Tensor, rows: Tensor) -> None:
    """Adds the upper blocks of the symmetric `rows @ rows.T` to `total`; `mirror_upper` completes it."""
    for part in rows.split(INT8_MAX_TERMS, dim=1):
        part = part if part.dtype == torch.float64 else part.contiguous()  # only oneDNN minds the layout
        for block in _blocks(len(part)):
            total[block, block.start :] += inner(part[block], part[block.start :])


def mirror_upper(total: Tensor) -> Tensor:
    for block in _blocks(len(total)):
        total[block.stop :, block] = total[block, block.stop :].T
    return total


def gram(rows: Tensor, dtype: torch.dtype = torch.float64) -> Tensor:
    """`rows @ rows.T`, summed in `dtype`: (N, D) -> (N, N)."""
    total = rows.new_zeros((len(rows), len(rows)), dtype=dtype)
    add_upper_gram(total, rows)
    return mirror_upper(total)


def symmetric_product(a: Tensor, b: Tensor) -> Tensor:
    """`a.T @ b`, where that is known to be symmetric, so that only its upper blocks need computing."""
    total = a.new_empty((a.shape[1], a.shape[1]))
    for block in _blocks(len(total)):
        total[block, block.start :] = a[:, block].T @ b[:, block.start :]
    return mirror_upper(total)


def class_sums(x: Tensor, y: Tensor, classes: int) -> Tensor:
    """The sum of the rows of each class: (N, D), (N,) -> (classes, D)."""
    sums = x.new_zeros((classes, x.shape[1]))
    if x.device.type == "cpu" and not torch.compiler.is_exporting():
        return sums.index_add_(0, y, x)
    # index_add is not repeatable on a GPU, or in ONNX Runtime; a one-hot product is.
    step = rows_per_tile(classes, x.device)
    for rows, labels in zip(x.split(step), y.split(step), strict=True):
        sums += (torch.arange(classes, device=x.device)[:, None] == labels).to(x.dtype) @ rows
    return sums


def class_means(x: Tensor, y: Tensor, classes: int, weights: Tensor | None = None) -> Tensor:
    """The mean row of each class: (N, D), (N,) -> (classes, D). Any `weights` are (N, 1)."""
    if weights is None:
        return class_sums(x, y, classes) / class_sums(x.new_ones((len(x), 1)), y, classes)
    return class_sums(x * weights, y, classes) / class_sums(weights, y, classes)
