"""Choosing a device, moving data to it, and sizing tiles for it."""

import re

import torch
from torch import Tensor

from torchface.errors import UserError


def resolve_device(name: str | torch.device = "auto") -> torch.device:
    name = str(name).strip().lower()
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9]\d?))?", name):
        raise UserError(f"There is no device {name!r}. Use --device auto, cpu, cuda or cuda:N.")
    device = torch.device(name)
    if device.type == "cuda" and not torch.cuda.is_available():
        raise UserError("PyTorch finds no CUDA GPU on this machine. Use --device cpu.")
    if device.type == "cuda" and (device.index or 0) >= (count := torch.cuda.device_count()):
        raise UserError(f"There is no {name}: the last GPU is cuda:{count - 1}. Use that, or --device cpu.")
    return device


def upload(x: Tensor, device: torch.device) -> Tensor:
    """Moves `x` to `device`. From pinned memory, a copy to a GPU does not make the host wait."""
    if device.type == "cuda" and x.device.type == "cpu":
        return x.pin_memory().to(device, non_blocking=True)
    return x.to(device)


def tile_elements(device: torch.device) -> int:
    """How many numbers a temporary should hold: cache-sized on a CPU, large enough to fill a GPU."""
    return 1 << 20 if device.type == "cpu" else 1 << 25


def rows_per_tile(width: int, device: torch.device) -> int:
    return max(1, tile_elements(device) // max(1, width))


def generator(seed: int) -> torch.Generator:
    """Random streams differ by device, so everything is drawn on the CPU."""
    return torch.Generator().manual_seed(seed)
