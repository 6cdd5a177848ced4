"""Writing a folder of outputs: whole or not at all, and never over anything that torchface did not write."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import datetime
from itertools import count
from pathlib import Path

from torchface import model_file
from torchface.data.images.files import MANIFEST, own_files
from torchface.errors import UserError, some

_STAGING = ".torchface-partial-"


def check_output(out: Path | None, overwrite: bool) -> None:
    """Called before the work as well, so that a refusal comes at once."""
    if out is None:
        return
    if blocker := next((path for path in (out, *out.parents) if path.exists() and not path.is_dir()), None):
        raise UserError(f"{blocker} is a file. Give --out a folder.")
    if not overwrite and out.is_dir() and any(not path.name.startswith(".") for path in out.iterdir()):
        raise UserError(
            f"{out} is not empty. Give another --out, or add --overwrite to replace torchface's files in it."
        )


def new_folder(name: str) -> Path:
    stem = f"{re.sub(r'[^A-Za-z0-9_]+', '-', name).strip('-') or 'run'}-{datetime.now():%Y%m%d-%H%M%S}"
    for attempt in count(1):
        folder = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
        Path("runs").mkdir(exist_ok=True)
        with suppress(FileExistsError):
            folder.mkdir()
            return folder
    raise AssertionError


@contextmanager
def staged(out: Path, overwrite: bool) -> Iterator[Path]:
    """Gives a scratch folder, whose files move into `out` if the block succeeds."""
    check_output(out, overwrite)
    out.mkdir(parents=True, exist_ok=True)
    staging = Path(tempfile.mkdtemp(prefix=_STAGING, dir=out))
    try:
        yield staging
        has_model = (staging / model_file.FILE_NAME).exists()
        with model_file.locked(out / model_file.FILE_NAME) if has_model else nullcontext():
            check_output(out, overwrite)  # another run may have finished here meanwhile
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
    if model_file.FILE_NAME not in new and (out / model_file.FILE_NAME).exists():
        raise UserError(f"{out} holds a trained model, whose files these would replace. Give another --out.")
    if foreign := sorted(name for name in new - old if (out / name).exists()):
        raise UserError(
            f"{out} has files that torchface did not write: {some(foreign)}. Move them, or give another --out."
        )

    def list_files(names: set[str]) -> None:
        (staging / MANIFEST).write_text(json.dumps(sorted(names)), "utf-8")
        os.replace(staging / MANIFEST, out / MANIFEST)

    list_files(old | new)  # so that a run that is killed halfway can still be overwritten
    for name in sorted(new, key=lambda name: name == model_file.FILE_NAME):
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        os.replace(staging / name, out / name)
    for name in old - new:
        (out / name).unlink(missing_ok=True)
    list_files(new)
    for leftover in out.glob(f"{_STAGING}*"):
        shutil.rmtree(leftover, ignore_errors=True)
