"""Finding the images in a folder, among whatever else is there."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from torchface.data.images.decoding import IMAGE_SUFFIXES, is_image
from torchface.filenames import clean_name, is_hidden, natural_key
from torchface.outputs import library_layout
from torchface.outputs.manifest import MANIFEST, Manifest

_NOTES = ("readme", "license", "licence")
# Yale B's pictures of the unlit room.
_NO_FACE = re.compile(r"[-_]ambient\.\w+$", re.IGNORECASE)


def walk(folder: str | Path, _inside: frozenset[str] = frozenset()) -> Iterator[str]:
    """The visible files below a folder, as relative paths with forward slashes, in natural order.

    What torchface wrote into the folders below it is passed over.
    """
    real = os.path.realpath(folder)
    if real in _inside:  # a link back to a folder above
        return
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: natural_key(entry.name))
    ours = _written_in(folder, {entry.name for entry in entries}) if _inside else set()
    for entry in entries:
        if is_hidden(entry.name) or entry.name in ours:
            continue
        if entry.is_dir():
            paths = (f"{entry.name}/{path}" for path in walk(entry.path, _inside | {real}))
            yield from (path for path in paths if path not in ours)
        elif entry.is_file() or entry.is_symlink():
            yield entry.name


def _written_in(folder: str | Path, names: set[str]) -> set[str]:
    """The paths that torchface wrote. A library's crops are moved and renamed, so their folders count as a whole."""
    manifest = Manifest.read(folder) if MANIFEST in names else Manifest(None, {})
    is_library = manifest.command == "cluster" or {library_layout.INDEX, library_layout.FACES_CSV} <= names
    return {*manifest.files, *(library_layout.CONTENTS if is_library else ())}


def suffix(path: str) -> str:
    _, dot, ending = path.rpartition(".")
    return ending.lower() if dot else ""


def stem(path: str) -> str:
    """The file's name without an image suffix; `subject01.happy` has none."""
    name = path.rpartition("/")[2]
    return clean_name(name.rpartition(".")[0] if suffix(name) in IMAGE_SUFFIXES else name)


def find_images(folder: Path) -> tuple[list[str], list[str]]:
    """The images below a folder, and the other files. One with an image's suffix counts even if it is damaged."""
    images, others = [], []
    for path in walk(folder):
        if suffix(path) in IMAGE_SUFFIXES or is_image(folder / path):
            images.append(path)
        elif not stem(path).lower().startswith(_NOTES):
            others.append(path)
    aside = set(filter(_is_set_aside, images))
    # If more than half of the files look set aside, that is simply how this set names its files.
    if 0 < 2 * len(aside) <= len(images):
        return [path for path in images if path not in aside], [*others, *aside]
    return images, others


def _is_set_aside(path: str) -> bool:
    """Whether it was renamed to keep it out of the set, as in `1.pgm.bad` and `1.jpg.bak`, or shows nobody."""
    if suffix(path) in IMAGE_SUFFIXES:
        return bool(_NO_FACE.search(path))
    return suffix(path.rpartition(".")[0]) in IMAGE_SUFFIXES
