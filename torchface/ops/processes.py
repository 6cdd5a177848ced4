"""Working with the other processes of a `torchrun` launch. With one process, each function does the plain thing."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from torchface.errors import UserError


def process_count() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def process_rank() -> int:
    return dist.get_rank() if process_count() > 1 else 0


def _is_launched() -> bool:
    return int(os.environ.get("WORLD_SIZE", "1")) > 1


def assigned_gpu() -> torch.device:
    """The GPU that torchrun has given to this process, or without torchrun, the current GPU."""
    rank = os.environ.get("LOCAL_RANK") if _is_launched() else None
    return torch.device("cuda" if rank is None else f"cuda:{rank}")


@contextmanager
def joined(device: torch.device) -> Iterator[torch.device]:
    """Joins the launch's process group, if there is one."""
    if not _is_launched():
        yield device
        return
    if device.type == "cuda":
        if device != assigned_gpu():
            raise UserError("Each process needs a GPU of its own. Use --device cuda, with CUDA_VISIBLE_DEVICES.")
        torch.cuda.set_device(device)
    # PyTorch for Windows has no NCCL. Gloo can sum a GPU's tensors too, only more slowly.
    dist.init_process_group("nccl" if device.type == "cuda" and dist.is_nccl_available() else "gloo")
    try:
        yield device
    finally:
        dist.destroy_process_group()


def shares_of(items: np.ndarray) -> list[np.ndarray]:
    """Divides the items into one consecutive part for each process."""
    return np.array_split(items, process_count())


def sum_across(x: Tensor) -> Tensor:
    """Sums `x` over the processes, in place."""
    if process_count() > 1:
        dist.all_reduce(x)
    return x


def gather_items[T](items: Sequence[T]) -> list[T]:
    """Every process's items, in the order of their shares."""
    if process_count() == 1:
        return list(items)
    shares: list[Any] = [None] * process_count()
    dist.all_gather_object(shares, items)
    return [item for share in shares for item in share]
