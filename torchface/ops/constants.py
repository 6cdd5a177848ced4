"""Tensors that follow from plain arguments, made once for each device: an upload would hold up every batch."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, wraps
from typing import Any

import torch
from torch import Tensor


def constant(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Caches what `function` makes on the CPU, with the type and device of a new argument, `like`.

    An exported graph holds the values.
    """

    @lru_cache(maxsize=256)
    def cached(device: torch.device, dtype: torch.dtype, *arguments: Any) -> Tensor:
        with torch.inference_mode(False):  # a later caller may want gradients
            return function(*arguments).to(device, dtype)

    @wraps(function)
    def value(*arguments: Any, like: Tensor) -> Tensor:
        if not torch.compiler.is_exporting():
            return cached(like.device, like.dtype, *arguments)
        # While a graph is being exported, tensors made on this thread have shapes but no values. The constant is
        # therefore made on another thread, so that the cache gets a real tensor.
        with ThreadPoolExecutor(1) as untraced:
            return untraced.submit(cached, like.device, like.dtype, *arguments).result()

    return value


@constant
def vector(*values: float) -> Tensor:
    return torch.tensor(values, dtype=torch.float64)
