"""Spreading work over the cores. Pillow, OpenCV and torch all release the interpreter while they compute."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import torch

WORKER_NAME = "torchface worker"

_this_thread = threading.local()


def in_threads[T](function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    """`function` of each item, in order.

    Each worker runs torch's operators on its own core. On small images, that is faster than having all cores share
    each operator and then wait for one another while Python prepares the next.
    """
    workers = torch.get_num_threads()
    if min(workers, len(items)) < 2 or getattr(_this_thread, "is_worker", False):
        return [function(item) for item in items]
    step = max(1, len(items) // (16 * workers))
    runs = _pool(workers).map(
        lambda start: [function(item) for item in items[start : start + step]], range(0, len(items), step)
    )
    return [result for run in runs for result in run]


def in_groups[T](items: Sequence[T], largest: int) -> list[Sequence[T]]:
    """Runs of at most `largest` items, and of fewer if a worker would otherwise have nothing to do."""
    workers = torch.get_num_threads()
    count = min(len(items), -(-len(items) // (largest * workers)) * workers)
    return [items[len(items) * index // count : len(items) * (index + 1) // count] for index in range(count)]


@cache
def _pool(workers: int) -> ThreadPoolExecutor:
    from threadpoolctl import ThreadpoolController

    openmp = ThreadpoolController().select(user_api="openmp")

    def start_worker() -> None:
        _this_thread.is_worker = True
        torch.get_num_threads()  # torch sets a thread's count on its first call, which would undo the next line
        openmp.limit(limits=1)  # unlike `torch.set_num_threads`, this holds for the calling thread alone

    return ThreadPoolExecutor(workers, WORKER_NAME, start_worker)


if hasattr(os, "register_at_fork"):  # a forked process has the pool, but none of its threads
    os.register_at_fork(after_in_child=_pool.cache_clear)
