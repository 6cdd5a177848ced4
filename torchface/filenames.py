"""Ordering, comparing, matching and passing over the names of files and folders."""

import glob
import re
import unicodedata
from collections.abc import Callable, Collection
from pathlib import Path

# What operating systems and network drives (Synology, QNAP and others) keep among the user's files.
_SYSTEM_NAMES = {
    *("thumbs.db", "desktop.ini", "$recycle.bin", "recycler", "system volume information"),
    *("__macosx", "icon\r", "network trash folder", "temporary items", "lost+found", "__pycache__"),
    *("@eadir", "#recycle", "#snapshot", "@sharesnap", "@tmp", "@synoresource", "~snapshot"),
    *("@recycle", "@recently-snapshot", "@__thumb", "@transcode", "#snapshots", "@snapshots"),
}
_DIGITS = re.compile(r"[0-9]+")


def is_hidden(name: str) -> bool:
    """Whether a file or folder is a system's own, and none of the user's."""
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


def natural_key(name: str) -> tuple[str, str]:
    """Sorts s2 before s10, whatever the case."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(20), name.casefold()), name


def matching_paths(typed: str | Path) -> list[Path]:
    """Expands ~ and a pattern such as *.jpg, which some shells leave to the program. Any other path stays as it is."""
    path = Path(typed).expanduser()
    matches = [] if path.exists() else sorted(glob.glob(str(path)), key=natural_key)
    return [Path(name) for name in matches] or [path]


def clean_name(name: str) -> str:
    """One spelling for an accent, whichever system saved it, and none of the bytes that text cannot hold."""
    return name if name.isascii() else unicodedata.normalize("NFC", name.encode(errors="backslashreplace").decode())


def spelling_key(name: str) -> str:
    """The same for spellings that differ only in case, in spaces, or in how an accent is stored."""
    return " ".join(clean_name(name).casefold().replace("_", " ").split())


def respeller(known: Collection[str]) -> Callable[[str], str]:
    """A function that gives a name as it is spelled among the `known` names. Any other name comes back unchanged."""
    spelled = {spelling_key(name): name for name in known}
    return lambda name: name if name in known else spelled.get(spelling_key(name), name)
