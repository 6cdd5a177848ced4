"""Finding the images in a folder, among whatever else is there."""

import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from torchface.data.images.decoding import IMAGE_SUFFIXES, is_image
from torchface.data.sets.samples import natural_key

_SYSTEM_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "__pycache__", "$recycle.bin", "icon\r"}
_NOTES = ("readme", "license", "licence")


def walk(folder: str | Path, _inside: frozenset[str] = frozenset()) -> Iterator[str]:
    """The visible files below a folder, as relative paths with forward slashes, in natural order."""
    real = os.path.realpath(folder)
    if real in _inside:  # a link back to a folder above
        return
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: natural_key(entry.name))
    for entry in entries:
        if entry.name.startswith(".") or entry.name.lower() in _SYSTEM_NAMES:
            continue
        if entry.is_dir():
            yield from (f"{entry.name}/{path}" for path in walk(entry.path, _inside | {real}))
        elif entry.is_file() or entry.is_symlink():
            yield entry.name


def suffix(path: str) -> str:
    _, dot, ending = path.rpartition(".")
    return ending.lower() if dot else ""


def stem(path: str) -> str:
    """The file's name without an image suffix; `subject01.happy` has none."""
    name = path.rpartition("/")[2]
    return clean_name(name.rpartition(".")[0] if suffix(name) in IMAGE_SUFFIXES else name)


def clean_name(name: str) -> str:
    """One spelling for an accent, whichever system saved it, and none of the bytes that text cannot hold."""
    return name if name.isascii() else unicodedata.normalize("NFC", name.encode(errors="backslashreplace").decode())


def find_images(folder: Path) -> tuple[list[str], list[str]]:
    """The images below a folder, and the other files. One with an image's suffix counts even if it is damaged."""
    images, others = [], []
    for path in walk(folder):
        if suffix(path) in IMAGE_SUFFIXES or is_image(folder / path):
            images.append(path)
        elif not stem(path).lower().startswith(_NOTES):
            others.append(path)
    return images, others
