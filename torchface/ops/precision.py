"""Computing in full float32 whatever the caller has switched on. Autocast and TF32 keep three decimal digits."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import wraps
from typing import Any

import torch

from torchface.errors import UserError

PRECISION_VARIABLE = "TORCHFACE_PRECISION"

_AUTOCAST_DEVICES = ("cpu", "cuda")
_SWITCHES: tuple[Any, ...] = (torch.backends.cuda.matmul, torch.backends.mkldnn.matmul, torch.backends.mkldnn.conv)  # type: ignore[attr-defined]
_CUDNN_SWITCHES: tuple[Any, ...] = (torch.backends.cudnn.conv, torch.backends.cudnn.rnn)  # type: ignore[attr-defined]


def full_precision[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Runs `function` without autocast or rounded products, and then leaves every switch as it was."""

    @wraps(function)
    def precise(*args: P.args, **kwargs: P.kwargs) -> T:
        if torch.compiler.is_compiling() or not (_products.need_holding() or _autocast_devices()):
            return function(*args, **kwargs)
        with ExitStack() as stack:
            for device in _autocast_devices():
                stack.enter_context(torch.autocast(device, enabled=False))
            stack.enter_context(_products.held())
            return function(*args, **kwargs)

    return precise


def cpu_precision() -> torch.dtype:
    """The type for SFace's inner layers: bfloat16 if this CPU has instructions for it, unless the user forbids that."""
    if (asked := os.environ.get(PRECISION_VARIABLE, "auto")) not in ("auto", "float32", "bfloat16"):
        raise UserError(f"{PRECISION_VARIABLE} should be auto, float32 or bfloat16; got {asked}.")
    has_instructions = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    is_fast = torch.backends.mkldnn.is_available() and has_instructions()
    return torch.bfloat16 if asked == "bfloat16" or (asked == "auto" and is_fast) else torch.float32


def _autocast_devices() -> list[str]:
    return [device for device in _AUTOCAST_DEVICES if torch.is_autocast_enabled(device)]


def _are_rounded(switches: tuple[Any, ...] = _SWITCHES) -> bool:
    return any(switch.fp32_precision not in ("none", "ieee") for switch in switches)


def _cudnn_rounds() -> bool:
    """Whether cuDNN would round the inputs of convolutions to TF32, as it does by default.

    That cannot matter before a GPU is in use, so a run on the CPU is spared the work of switching it off.
    """
    return torch.cuda.is_initialized() and _are_rounded(_CUDNN_SWITCHES)


@contextmanager
def _unrounded() -> Iterator[None]:
    """Switches off the rounding of matrix products for a block.

    torch has an older switch for this and some newer ones, and refuses to compute if they disagree. So both kinds are
    set.
    """
    before, older = [switch.fp32_precision for switch in _SWITCHES], "highest"
    with suppress(RuntimeError):  # it cannot be read once the caller has used the newer kind
        older = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    for switch in _SWITCHES:
        switch.fp32_precision = "ieee"
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(older)
        for switch, setting in zip(_SWITCHES, before, strict=True):
            # "none" makes a switch follow the general setting again, if that is what it did before.
            switch.fp32_precision = "none"
            if switch.fp32_precision != setting:
                switch.fp32_precision = setting


@contextmanager
def _cudnn_unrounded() -> Iterator[None]:
    """cuDNN has its own older switch. Setting that one also resets the two newer ones."""
    before, older = [switch.fp32_precision for switch in _CUDNN_SWITCHES], True
    with suppress(RuntimeError):
        older = torch.backends.cudnn.allow_tf32
    torch.backends.cudnn.allow_tf32 = False
    for switch in _CUDNN_SWITCHES:
        switch.fp32_precision = "ieee"
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = older
        for switch, setting in zip(_CUDNN_SWITCHES, before, strict=True):
            if switch.fp32_precision != setting:
                switch.fp32_precision = setting


class _Products:
    """The switches belong to the whole process, so they are put back only when the last thread is done."""

    def __init__(self) -> None:
        self._lock, self._holders, self._undo = threading.Lock(), 0, ExitStack()

    def need_holding(self) -> bool:
        return _are_rounded() or _cudnn_rounds() or self._holders > 0

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            self._holders += 1
            if _are_rounded():
                self._undo.enter_context(_unrounded())
            if _cudnn_rounds():
                self._undo.enter_context(_cudnn_unrounded())
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._undo.close()


_products = _Products()
