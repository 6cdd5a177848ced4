"""The few operations of a back-propagation step, in two forms.

Torch's fused kernels serve a GPU, and stacks of networks, which give each core whole products. One small network on
a CPU is faster through NumPy, which works on the same memory without waking other threads.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor


@cache
def _numpy_blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(internal_api="openblas")


class TorchKernels:
    @staticmethod
    def running() -> AbstractContextManager[Any]:
        return nullcontext()

    @staticmethod
    def view(x: Tensor) -> Any:
        return x

    @staticmethod
    def batches(x: Any, sizes: list[int]) -> Any:
        return x.split(sizes, dim=-2)

    @staticmethod
    def joined(outputs: list[Any]) -> Tensor:
        return torch.cat(outputs, dim=1)

    product: Any = staticmethod(torch.bmm)
    sigmoid: Any = staticmethod(torch.sigmoid_)

    @staticmethod
    def softmax(x: Any) -> Any:
        return x.softmax(2)

    @staticmethod
    def delta(wanted: Any, answers: Any, rate: Any) -> Any:
        """The output layer's delta times the learning rate. The targets in `wanted` already include that rate."""
        return torch.addcmul(wanted, answers, rate, value=-1)

    @staticmethod
    def back_through_sigmoid(delta: Any, weights: Any, activations: Any) -> Any:
        return torch.ops.aten.sigmoid_backward.default(torch.bmm(delta, weights.mT), activations)

    @staticmethod
    def accumulate(move: Any, momentum: float, inputs: Any, delta: Any) -> None:
        """move = momentum * move + inputsᵀ delta"""
        move.baddbmm_(inputs.mT, delta, beta=momentum)

    add: Any = staticmethod(torch._foreach_add_)  # one launch for both layers


class NumPyKernels(TorchKernels):
    @staticmethod
    @contextmanager
    def running() -> Iterator[None]:
        """Holds NumPy to one thread, or its threads would compete with torch's for the cores.

        It also silences NumPy's warnings of overflow, since a network that diverges is reported once, after training.
        """
        with _numpy_blas().limit(limits=1), np.errstate(all="ignore"):
            yield

    @staticmethod
    def view(x: Tensor) -> Any:
        return (x[0] if x.dim() == 3 else x).numpy()

    @staticmethod
    def batches(x: Any, sizes: list[int]) -> Any:
        return [x[start:end] for start, end in pairwise([0, *accumulate(sizes)])]

    @staticmethod
    def joined(outputs: list[Any]) -> Tensor:
        return torch.from_numpy(np.concatenate(outputs))[None]

    product = staticmethod(np.matmul)

    @staticmethod
    def sigmoid(x: Any) -> Any:
        x *= 0.5
        np.tanh(x, out=x)
        x *= 0.5
        x += 0.5
        return x

    @staticmethod
    def softmax(x: Any) -> Any:
        x -= np.maximum.reduce(x, axis=1, keepdims=True)
        np.exp(x, out=x)
        x /= np.add.reduce(x, axis=1, keepdims=True)
        return x

    @staticmethod
    def delta(wanted: Any, answers: Any, rate: Any) -> Any:
        wanted -= answers * rate
        return wanted

    @staticmethod
    def back_through_sigmoid(delta: Any, weights: Any, activations: Any) -> Any:
        slopes = 1 - activations
        slopes *= activations
        slopes *= (weights @ delta.T.copy()).T  # BLAS has no small-matrix kernel for delta @ weights.T
        return slopes

    @staticmethod
    def accumulate(move: Any, momentum: float, inputs: Any, delta: Any) -> None:
        move *= momentum
        move += inputs.T @ delta

    @staticmethod
    def add(layers: Any, moves: Any) -> None:
        for weights, move in zip(layers, moves, strict=True):
            weights += move


def kernels_for(weights: Tensor, batch_size: int) -> type[TorchKernels]:
    """NumPy's functions for one small network on a CPU, and otherwise torch's.

    `weights` is (networks, inputs, units).
    """
    is_small = len(weights) == 1 and weights.numel() * batch_size < 1 << 22
    return NumPyKernels if is_small and weights.device.type == "cpu" else TorchKernels
