"""Only one program changes a library at a time."""

from contextlib import AbstractContextManager
from pathlib import Path

from torchface.outputs.files import taking_turns
from torchface.outputs.library_layout import INDEX


def one_at_a_time(library: Path) -> AbstractContextManager[None]:
    """A second program says that it is waiting, and goes on when the first has finished."""
    return taking_turns(library.resolve() / INDEX, f"Another run is changing {library}, so this one waits for it.")
