"""Only one program changes a library at a time."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from torchface.outputs.library_layout import INDEX


@contextmanager
def one_at_a_time(library: Path) -> Iterator[None]:
    """A second program waits for the first. The system frees the lock if one is killed."""
    lock = FileLock(library.resolve() / f".{INDEX}.lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        warnings.warn(f"Another run is changing {library}, so this one waits for it.", stacklevel=2)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
