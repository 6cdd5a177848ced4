"""Spreading work that releases the interpreter, as Pillow's and OpenCV's does, over the cores."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import torch

T = TypeVar("T")


def in_threads(function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    """`function` of each item, in order."""
    workers = min(torch.get_num_threads(), len(items))
    if workers < 2:
        return [function(item) for item in items]
    step = max(1, len(items) // (4 * workers))
    with ThreadPoolExecutor(workers) as pool:
        runs = pool.map(
            lambda start: [function(item) for item in items[start : start + step]], range(0, len(items), step)
        )
        return [result for run in runs for result in run]
