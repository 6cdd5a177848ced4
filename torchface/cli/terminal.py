"""Printing to the terminal. Results go to standard output, and progress, warnings and errors to standard error."""

import io
import os
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NoReturn

from torchface import progress
from torchface.errors import Notes, UserError, note_sentence
from torchface.text import command_line, printable

# Work that ends sooner than this shows no progress.
PATIENCE_SECONDS = 0.7
LOG_EVERY_SECONDS = 5
# torch reports a lack of memory as a RuntimeError with one of these in it.
_NO_MEMORY = (
    *("out of memory", "allocate memory", "not enough memory", "bad_alloc", "size calculation overflowed"),
    "_ALLOC",  # from CUDA's libraries, as in CUBLAS_STATUS_ALLOC_FAILED and CUDNN_STATUS_..._ALLOCATION_FAILED
)


def say(*lines: object) -> None:
    """Prints results, on standard output."""
    print("\n".join(map(printable, lines)), flush=True)


def tell(*lines: object) -> None:
    """Prints notes and warnings, on standard error."""
    print("\n".join(map(printable, lines)), file=sys.stderr, flush=True)


def tell_notes(notes: Notes) -> None:
    for sentence, items in notes.items():
        tell(f"Note: {note_sentence(sentence, items)}")


def say_where_to_look(out: Path) -> None:
    say(f"Report:      {out / 'report.html'}", f"TensorBoard: {command_line(['tensorboard', '--logdir', out])}")
    say("             Then open http://localhost:6006/?smoothing=0. Its default smoothing would blur the rates.")


class _Progress:
    """Shows progress as bars in a terminal. If the output goes to a file, it prints a line now and then."""

    def __init__(self) -> None:
        self.bars: Any = None

    def __call__(self, steps: Sequence[Any], description: str) -> Iterator[Any]:
        next_report, task = time.monotonic() + PATIENCE_SECONDS, None
        with ExitStack() as cleanup:
            for done, step in enumerate(steps):
                if task is not None:
                    self.bars.update(task, completed=done)
                elif time.monotonic() > next_report and sys.stderr.isatty():
                    task = cleanup.enter_context(self._bar(description, len(steps)))
                elif time.monotonic() > next_report:
                    tell(f"{description}: {done:,} of {len(steps):,}")
                    next_report = time.monotonic() + LOG_EVERY_SECONDS
                yield step

    @contextmanager
    def _bar(self, description: str, total: int) -> Iterator[Any]:
        from rich.console import Console
        from rich.progress import Progress

        self.bars = self.bars or Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
        self.bars.start()
        task = self.bars.add_task(description, total=total)
        try:
            yield task
        finally:
            self.bars.remove_task(task)
            if not self.bars.tasks:
                self.bars.stop()


def _fail(message: str) -> NoReturn:
    tell(*f"Error: {message}".split("\n"))
    sys.exit(2)


@contextmanager
def reporting() -> Iterator[None]:
    """Shows progress and warnings while a command runs. A user's mistake ends it with a message and exit status 2."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    display = _Progress()
    token = progress.display.set(display if os.environ.get("RANK", "0") == "0" else None)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: tell(f"Warning: {message}")
            # Pillow warns about faulty metadata, which does no harm, and about large images, for which torchface has
            # its own limit.
            warnings.filterwarnings("ignore", module=r"PIL\.")
            try:
                yield
            finally:
                if display.bars:
                    display.bars.stop()
    except UserError as error:
        _fail(str(error))
    except OSError as error:
        _fail(
            f"{error.filename}: {str(error.strerror).rstrip('.')}." if error.filename else f"{error.strerror or error}."
        )
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not any(sign in str(error) for sign in _NO_MEMORY):
            raise
        _fail("Out of memory. Use smaller images (--set image.pixels=2500), a smaller model, or another --device.")
    finally:
        progress.display.reset(token)
