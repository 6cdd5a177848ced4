"""Writing an output that is a folder of files."""

import os
import re
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import ClassVar

from torchface.errors import UserError, some
from torchface.outputs.files import locked, refuse_inputs, require_writable
from torchface.outputs.manifest import MANIFEST, Manifest, file_digest

DEFAULT_PARENT = Path("runs")
# The folders in which a command's files wait until all are written.
STAGING_PREFIX = ".torchface-partial-"


@dataclass
class OutputFolder:
    """Where a `command` writes. With `path` None, it gets a new folder under runs/, named after `name` or itself.

    `inputs` are the files and folders that the command reads.
    """

    path: Path | None
    command: str
    overwrite: bool = False
    inputs: Sequence[Path] = ()
    name: str | None = None

    # Files that other commands may change later, such as a model in which someone is enrolled. Their hashes are not
    # checked.
    changing_files: ClassVar[tuple[str, ...]] = ()

    @property
    def written(self) -> Path:
        """The folder, once `staged` has made it."""
        assert self.path
        return self.path

    def check(self) -> None:
        """Raises a UserError if the folder may not be written.

        Call it before the work too, so that a refusal comes at once.
        """
        require_writable(self.path or DEFAULT_PARENT)
        if not (out := self.path) or not out.is_dir():
            return
        manifest, earlier = Manifest.read(out), self._earlier_files(out)
        if earlier and manifest.command != self.command:
            raise UserError(f"{out} holds the results of {manifest.command}, which would be lost. Give another folder.")
        if not self.overwrite and any(not path.name.startswith(".") for path in out.iterdir()):
            raise UserError(
                f"{out} is not empty. Give another folder, or add --overwrite to replace "
                f"what {self.command} wrote there."
            )
        # An input folder above `out` is safe, because the search for images passes over what torchface wrote.
        inside = [
            path.resolve() for path in self.inputs if path.is_dir() and path.resolve().is_relative_to(out.resolve())
        ]
        read = [out / name for name in earlier if any(map((out / name).resolve().is_relative_to, inside))]
        refuse_inputs((out / name for name in earlier), [*self.inputs, *read])
        if edited := [name for name, digest in earlier.items() if digest and digest != file_digest(out / name)]:
            raise UserError(
                f"{out} has files that were changed after {self.command} wrote them: {some(edited)}. "
                "Move or delete them, or give another folder."
            )

    @contextmanager
    def staged(self) -> Iterator[Path]:
        """Gives a scratch folder, whose files move into this folder if the block succeeds."""
        self.check()
        out = self.path = self.path or new_folder(self.name or self.command)
        out.mkdir(parents=True, exist_ok=True)
        # Not `mkdtemp`, whose owner-only permissions the files would keep on Windows.
        (staging := out / f"{STAGING_PREFIX}{secrets.token_hex(4)}").mkdir()
        try:
            yield staging
            with locked(out / MANIFEST):
                self.move_in(staging, out)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
            with suppress(OSError):
                out.rmdir()  # this fails, as it should, unless the folder is still empty

    def move_in(self, staging: Path, out: Path) -> None:
        """Puts the staged files in place of the earlier ones."""
        self.check()  # another run may have finished here meanwhile
        new = {
            (name := path.relative_to(staging).as_posix()): None if name in self.changing_files else file_digest(path)
            for path in staging.rglob("*")
            if path.is_file()
        }
        earlier = self._earlier_files(out)
        if foreign := sorted(name for name in new.keys() - earlier.keys() if _is_taken(out, name)):
            raise UserError(
                f"{out} has files that torchface did not write: {some(foreign)}. Move them, or give another folder."
            )
        # Both manifests are written first, since a full disk must not stop the files halfway. The first one lets a
        # run that is killed halfway be overwritten.
        Manifest(self.command, dict.fromkeys(earlier | new)).write(during := staging / ".during")
        Manifest(self.command, new).write(after := staging / ".after")
        os.replace(during, out / MANIFEST)
        for name in sorted(new, key=lambda name: name in self.changing_files):
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            os.replace(staging / name, out / name)
        for name in earlier.keys() - new.keys():
            (out / name).unlink(missing_ok=True)
            with suppress(OSError):
                (out / name).parent.rmdir()  # only if that left it empty
        os.replace(after, out / MANIFEST)
        remove_staged(out)

    def _earlier_files(self, out: Path) -> dict[str, str | None]:
        """The files in the manifest that are still there. A link in the place of one counts as the user's file."""
        real = out.resolve()
        files = Manifest.read(out).files.items()
        return {
            name: digest for name, digest in files if (real / name).is_file() and (real / name).resolve() == real / name
        }


def _is_taken(out: Path, name: str) -> bool:
    """Whether something stands at this place, or something that is not a folder stands in the way to it."""
    folders = (out / parent for parent in Path(name).parents)
    return os.path.lexists(out / name) or any(os.path.lexists(path) and not path.is_dir() for path in folders)


def new_folder(name: str) -> Path:
    stem = f"{re.sub(r'[^A-Za-z0-9_]+', '-', name).strip('-') or 'run'}-{datetime.now():%Y%m%d-%H%M%S}"
    DEFAULT_PARENT.mkdir(exist_ok=True)
    number = 1
    while True:
        folder = DEFAULT_PARENT / (stem if number == 1 else f"{stem}-{number}")
        with suppress(FileExistsError):
            folder.mkdir()
            return folder
        number += 1


def remove_staged(folder: Path) -> None:
    """Removes what killed runs have left. A run that is still under way fails, and what is here stays whole."""
    for leftover in folder.glob(f"{STAGING_PREFIX}*"):
        shutil.rmtree(leftover, ignore_errors=True)
