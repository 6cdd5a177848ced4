"""Working with the other processes of a `torchrun` launch. With one process, each function does the plain thing."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")


def process_count() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def process_rank() -> int:
    return dist.get_rank() if process_count() > 1 else 0


@contextmanager
def joined(device: torch.device) -> Iterator[torch.device]:
    """Joins the launch's process group, if there is one, and gives this process its own device."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield device
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device
    finally:
        dist.destroy_process_group()


def shares_of(items: np.ndarray) -> list[np.ndarray]:
    """A run of the items for each process."""
    return np.array_split(items, process_count())


def sum_across(x: Tensor) -> Tensor:
    """Sums `x` over the processes, in place."""
    if process_count() > 1:
        dist.all_reduce(x)
    return x


def gather_items(items: Sequence[T]) -> list[T]:
    """Every process's items, in the order of their shares."""
    if process_count() == 1:
        return list(items)
    shares: list[Any] = [None] * process_count()
    dist.all_gather_object(shares, items)
    return [item for share in shares for item in share]
