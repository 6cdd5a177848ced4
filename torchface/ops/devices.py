"""Choosing a device, moving data to it, and sizing tiles for it."""

import re

import torch
from torch import Tensor

from torchface.errors import UserError, counted, notify
from torchface.ops.processes import assigned_gpu

INSTALL_PAGE = "https://pytorch.org/get-started/locally"


def resolve_device(name: str | torch.device = "auto") -> torch.device:
    name = str(name).strip().lower()
    if not re.fullmatch(r"auto|cpu|cuda(:(0|[1-9]\d?))?", name):
        raise UserError(f"There is no device {name!r}. Use --device auto, cpu, cuda or cuda:N.")
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    # Under torchrun, trying the first GPU would open it in every process.
    device = assigned_gpu() if name in ("auto", "cuda") else torch.device(name)
    if not (obstacle := _obstacle(device)):
        return device
    if name != "auto" or device.index is not None:  # the processes of a launch must all choose alike
        raise UserError(f"{obstacle}, or use --device cpu.")
    notify(f"The CPU is used. {obstacle}")
    return torch.device("cpu")


def _obstacle(gpu: torch.device) -> str | None:
    """Why the device cannot be used, and what to do about it. None if it works."""
    if not torch.cuda.is_available():
        if torch.backends.cuda.is_built():
            return "PyTorch finds no CUDA GPU on this machine. If there is one, update its driver"
        return f"This PyTorch, {torch.__version__}, is a CPU-only build. Install a CUDA build from {INSTALL_PAGE}"
    if (gpu.index or 0) >= (count := torch.cuda.device_count()):
        if gpu == assigned_gpu():
            return f"There are more processes than the {counted(count, 'GPU')} here. Set --nproc-per-node {count}"
        return f"There is no {gpu}: the last GPU is cuda:{count - 1}. Choose that"
    try:
        _try_a_kernel(gpu)
    except RuntimeError as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        if "no kernel image" not in cause:
            return f"PyTorch cannot run on {gpu} ({cause}). Check the card with nvidia-smi"
        return (
            f"This PyTorch, {torch.__version__}, was not built for the {torch.cuda.get_device_name(gpu)}. "
            f"Install a build that supports that card from {INSTALL_PAGE}"
        )
    return None


def _try_a_kernel(gpu: torch.device) -> None:
    """A card that is too old or too new for the build counts as available, and fails only when it is first used."""
    torch.ones(1, device=gpu).item()


def upload(x: Tensor, device: torch.device) -> Tensor:
    """Moves `x` to `device`. From pinned memory, a copy to a GPU does not make the host wait."""
    if device.type != "cuda" or not x.is_cpu or x.requires_grad:
        return x.to(device)
    with torch.cuda.device(device):  # pinning opens the current GPU
        # `pin_memory` keeps the strides, and so fails on an expanded tensor.
        pinned = torch.empty_like(x, pin_memory=True).copy_(x)
    return pinned.to(device, non_blocking=True)


def tile_elements(device: torch.device) -> int:
    """How many numbers to work on at once: few enough for a CPU's cache, or enough to keep a GPU busy."""
    return 1 << 20 if device.type == "cpu" else 1 << 25


def rows_per_tile(width: int, device: torch.device) -> int:
    return max(1, tile_elements(device) // max(1, width))


def generator(seed: int) -> torch.Generator:
    """A seeded generator on the CPU. A GPU's generator gives other numbers for the same seed, so it is never used."""
    return torch.Generator().manual_seed(seed)
