"""Writing a folder of outputs: whole or not at all, and never over anything that torchface did not write."""

import json
import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import datetime
from pathlib import Path

from torchface.data.images.files import MANIFEST, own_files
from torchface.errors import UserError, some
from torchface.model_file import storage


def check_output(out: Path | None, overwrite: bool, discard_enrolled: bool = True) -> None:
    """Called before the work as well, so that a refusal comes at once."""
    place = out or Path("runs")
    existing = next(path for path in (place, *place.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise UserError(f"{existing} is a file. Give a folder.")
    _require_writable(existing)
    if out is None:
        return
    if not overwrite and out.is_dir() and any(not path.name.startswith(".") for path in out.iterdir()):
        raise UserError(
            f"{out} is not empty. Give another folder, or add --overwrite to replace torchface's files in it."
        )
    if not discard_enrolled and (names := storage.enrolled_names(out)):
        raise UserError(
            f"The model in {out} has faces that were enrolled after training, and would be lost: those of "
            f"{some(names, 20)}. Give another folder, or add --discard-enrolled."
        )


def check_output_file(file: Path, overwrite: bool) -> None:
    """Refuses, before the work, a file that could not be written or would replace another."""
    if file.is_dir() or not file.parent.is_dir():
        raise UserError(f"{file} is a folder, or lies in none. Give the name of a file in a folder that exists.")
    if file.exists() and not overwrite:
        raise UserError(f"{file} exists. Give another name, or add --overwrite to replace it.")
    _require_writable(file.parent)


def _require_writable(folder: Path) -> None:
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UserError(f"Nothing can be written in {folder}: {error.strerror}. Give another place.") from None


def new_folder(name: str) -> Path:
    stem = f"{re.sub(r'[^A-Za-z0-9_]+', '-', name).strip('-') or 'run'}-{datetime.now():%Y%m%d-%H%M%S}"
    Path("runs").mkdir(exist_ok=True)
    number = 1
    while True:
        folder = Path("runs", stem if number == 1 else f"{stem}-{number}")
        with suppress(FileExistsError):
            folder.mkdir()
            return folder
        number += 1


@contextmanager
def staged(out: Path, overwrite: bool, discard_enrolled: bool = True) -> Iterator[Path]:
    """Gives a scratch folder, whose files move into `out` if the block succeeds."""
    check_output(out, overwrite, discard_enrolled)
    out.mkdir(parents=True, exist_ok=True)
    # Not `mkdtemp`, whose owner-only permissions the files would keep on Windows.
    (staging := out / f"{storage.STAGING_PREFIX}{secrets.token_hex(4)}").mkdir()
    try:
        yield staging
        has_model = (staging / storage.FILE_NAME).exists()
        with storage.locked(out / storage.FILE_NAME) if has_model else nullcontext():
            check_output(out, overwrite, discard_enrolled)  # another run may have finished here meanwhile
            _move_in(staging, out)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        with suppress(OSError):
            out.rmdir()  # only if nothing came of it


def _own_files(out: Path) -> set[str]:
    return {name for name in own_files(out) if (out / name).resolve().is_relative_to(out.resolve())}


def _move_in(staging: Path, out: Path) -> None:
    new = {path.relative_to(staging).as_posix() for path in staging.rglob("*") if path.is_file()}
    old = _own_files(out)
    if storage.FILE_NAME not in new and (out / storage.FILE_NAME).exists():
        raise UserError(f"{out} holds a trained model, whose files these would replace. Give another folder.")
    if foreign := sorted(name for name in new - old if (out / name).exists()):
        raise UserError(
            f"{out} has files that torchface did not write: {some(foreign)}. Move them, or give another folder."
        )

    def list_files(names: set[str]) -> None:
        (staging / MANIFEST).write_text(json.dumps(sorted(names)), "utf-8")
        os.replace(staging / MANIFEST, out / MANIFEST)

    list_files(old | new)  # so that a run that is killed halfway can still be overwritten
    for name in sorted(new, key=lambda name: name == storage.FILE_NAME):
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        os.replace(staging / name, out / name)
    for name in old - new:
        (out / name).unlink(missing_ok=True)
        with suppress(OSError):
            (out / name).parent.rmdir()  # only if that left it empty
    list_files(new)
    storage.remove_staged(out)
