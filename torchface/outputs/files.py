"""Writing an output that is a single file: a model, an export or a CSV file."""

import os
import secrets
import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from glob import escape
from pathlib import Path

from torchface.errors import UserError


@dataclass(frozen=True)
class OutputFile:
    """An output that is one file. `is_earlier_output` tells from a file's content whether this command wrote it."""

    path: Path
    kind: str  # for messages, such as "a torchface model"
    is_earlier_output: Callable[[Path], bool]
    overwrite: bool = True
    inputs: Sequence[Path] = ()

    def check(self) -> None:
        """Raises a UserError if the file may not be written.

        Call it before the work too, so that a refusal comes at once.
        """
        path = self.path
        if path.exists():
            if not path.is_file():
                raise UserError(f"{path} is a folder or a device. Give the name of a file.")
            refuse_inputs([path], self.inputs)
            # An empty file has nothing to lose. Programs often make one to reserve a temporary name.
            if path.stat().st_size and not self.is_earlier_output(path):
                raise UserError(f"{path} exists, and is not {self.kind}. Give another name, or delete it yourself.")
            if not self.overwrite:
                raise UserError(f"{path} exists. Give another name, or add --overwrite to replace it.")
        require_writable(path.resolve().parent)

    def write(self, content: bytes) -> None:
        """Writes the file in one step, so that it has either all of its new content or all of its old."""
        self.check()
        path = self.path.resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}.partial")
        try:
            with partial.open("xb") as file:
                if path.exists():
                    shutil.copymode(path, partial)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if not self.overwrite:
                path.touch(exist_ok=False)  # of two programs that finish together, only one can make the file
            os.replace(partial, path)
        except OSError as error:
            raise UserError(f"{self.path} was not written: {error.strerror}.") from None
        finally:
            partial.unlink(missing_ok=True)


def refuse_inputs(replaced: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Raises a UserError if a file that is to be replaced is an input, under any name and through any link."""
    if not (by_identity := {_identity(path): path for path in replaced if path.exists()}):
        return
    for given in inputs:
        if given.exists() and (path := by_identity.get(_identity(given))):
            raise UserError(f"{path} is one of this command's inputs, and would be replaced. Write somewhere else.")


def _identity(path: Path) -> tuple[int, int] | Path:
    status = path.stat()
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()  # some file systems number nothing


def require_writable(folder: Path) -> None:
    """Raises a UserError if nothing can be written in this folder, which need not exist yet."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise UserError(f"{existing} is a file. Give a folder.")
    try:
        tempfile.TemporaryFile(dir=existing).close()
    except OSError as error:
        raise UserError(f"Nothing can be written in {existing}: {error.strerror}. Give another place.") from None


@contextmanager
def taking_turns(path: Path, waiting_note: str | None = None) -> Iterator[None]:
    """Makes programs that change this file take turns. The system frees the lock if one is killed."""
    from filelock import FileLock, Timeout

    lock = FileLock(path.with_name(f".{path.name.lstrip('.')}.lock"))
    try:
        lock.acquire(timeout=0)
    except Timeout:
        if waiting_note:
            warnings.warn(waiting_note, stacklevel=2)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Waits for this program's turn at the file, and then deletes any half-written copies of it."""
    path = path.resolve()
    with taking_turns(path):
        # What a killed program left of a model may hold someone who has since been forgotten.
        for partial in path.parent.glob(f".{escape(path.name)}.*.partial"):
            partial.unlink(missing_ok=True)
        yield
