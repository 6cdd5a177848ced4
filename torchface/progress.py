"""Progress of long loops. Silent unless a caller, such as the command line, installs a display."""

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any

display: ContextVar[Callable[[Sequence[Any], str], Iterable[Any]] | None] = ContextVar("display", default=None)


def track[T](steps: Sequence[T], description: str) -> Iterable[T]:
    show = display.get()
    return show(steps, description) if show and len(steps) > 1 else steps
