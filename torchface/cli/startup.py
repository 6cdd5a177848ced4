"""Importing torch, which takes most of the time of a short command."""

import functools
import gc
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any


def with_torch(command: Callable[..., None]) -> Callable[..., None]:
    """The command, with torch imported first while Python's garbage collector is paused.

    Importing torch makes several hundred thousand objects that never become garbage. The collector would search them
    again and again, so they are frozen, which hides them from it.
    """

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        if "torch" not in sys.modules:
            gc.disable()
            import_module("torch")
            gc.freeze()
            gc.enable()
        command(**arguments)

    return run
