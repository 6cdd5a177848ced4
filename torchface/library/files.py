"""Listing a library's photos, and finding which are new, changed, deleted, or on a drive that is not connected."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from torchface.data.images.decoding import IMAGE_SUFFIXES, is_image
from torchface.data.images.files import suffix, walk
from torchface.data.images.video import VIDEO_SUFFIXES
from torchface.errors import UserError, counted, notify
from torchface.library.index import Index
from torchface.outputs.library_layout import CONTENTS


class PhotoFile(NamedTuple):
    path: str  # absolute, and with the links among its folders followed
    typed: str
    size: int
    stamp: str


def stamp_of(status: os.stat_result) -> str:
    """A file that has the same size and time of change is taken to be unchanged."""
    return f"{status.st_size} {status.st_mtime_ns}"


def is_as_read(path: str, stamp: str) -> bool:
    """Whether the file is there and unchanged since `cluster` read it. In a changed one, the faces may be elsewhere."""
    return os.path.exists(path) and stamp_of(os.stat(path)) == stamp


def candidate_files(roots: Sequence[Path], library: Path) -> dict[str, PhotoFile]:
    """The files at or below these paths that could be photos, each once, and none of the library's own."""
    real_folder, reserved = (
        cache(os.path.realpath),
        tuple(os.path.join(library.resolve(), name, "") for name in CONTENTS),
    )
    files, videos = {}, []
    for typed in _below(roots):
        folder, name = os.path.split(typed)
        path = os.path.join(real_folder(folder), name)
        if suffix(name) in VIDEO_SUFFIXES:
            videos.append(typed)
        elif suffix(name) != "xmp" and not (path + os.sep).startswith(reserved):
            try:
                status = os.stat(path)
            except OSError:  # a broken link, such as one to a drive that is not connected
                continue
            files[path] = PhotoFile(path, typed, status.st_size, stamp_of(status))
    if videos:
        notify("Videos are left out", videos)
    return files


def _below(roots: Sequence[Path]) -> Iterator[str]:
    for root in roots:
        if root.is_dir():
            start = "" if root == Path() else os.path.join(root, "")
            yield from (start + name.replace("/", os.sep) for name in walk(root))
        else:
            yield str(root)


def require_known_or_present(index: Index | None, roots: Sequence[Path]) -> None:
    """Raises a UserError for a missing path, unless the library has photos there. Then its drive is not connected."""
    for root in (root for root in roots if not root.exists()):
        start = os.fsencode(root.resolve())
        below = start + os.fsencode(os.sep)
        query = "SELECT 1 FROM files WHERE path = ? OR substr(path, 1, ?) = ?"
        if not (index and index.execute(query, [start, len(below), below]).fetchone()):
            raise UserError(f"There is no {root}.")


def unread_files(index: Index, files: dict[str, PhotoFile]) -> list[PhotoFile]:
    """The new and changed photos. A file that is no picture is noted in the index, so that it is opened only once."""
    known = {os.fsdecode(path): row for path, *row in index.execute("SELECT path, stamp, typed FROM files")}
    unread, others = [], []
    for file in files.values():
        stamp, typed = known.get(file.path, (None, None))
        if file.stamp == stamp:
            if typed != os.fsencode(file.typed):
                index.execute(
                    "UPDATE files SET typed = ? WHERE path = ?", [os.fsencode(file.typed), os.fsencode(file.path)]
                )
        elif suffix(file.path) in IMAGE_SUFFIXES or is_image(Path(file.path)):
            unread.append(file)
        else:
            record_file(index, file, None)
            others.append(file.typed)
    if others:
        notify("These files are not photos, and are passed over", others)
    return unread


def record_file(index: Index, file: PhotoFile, digest: str | None) -> None:
    index.execute(
        "INSERT INTO files (path, typed, stamp, digest) VALUES (?, ?, ?, ?) ON CONFLICT (path) "
        "DO UPDATE SET typed = excluded.typed, stamp = excluded.stamp, digest = excluded.digest, tag_stamp = NULL",
        [os.fsencode(file.path), os.fsencode(file.typed), file.stamp, digest],
    )


def drop_missing_files(index: Index, files: dict[str, PhotoFile], roots: Sequence[Path]) -> None:
    """Drops the files that were moved or deleted, and keeps those on a drive that is not connected.

    The two cannot always be told apart, so a face keeps its name in either case, for when its photo comes back.
    """
    digests = {os.fsdecode(path): digest for path, digest in index.execute("SELECT path, digest FROM files")}
    missing = {path for path in digests if path not in files and not os.path.exists(path)}
    present = {digest for path, digest in digests.items() if path not in missing}
    searched = tuple(os.path.join(root.resolve(), "") for root in roots)

    @cache
    def is_within_reach(folder: str) -> bool:
        """Whether a folder's drive seems connected. If not, it leaves an empty folder, a broken link, or nothing."""
        if os.path.lexists(folder):
            with suppress(OSError), os.scandir(folder) as entries:
                return any(entries)
            return False
        parent = os.path.dirname(folder)
        return parent != folder and os.path.join(parent, "").startswith(searched) and is_within_reach(parent)

    gone = {path for path in missing if digests[path] in present or is_within_reach(os.path.dirname(path))}
    index.executemany("DELETE FROM files WHERE path = ?", ([os.fsencode(path)] for path in gone))
    if away := missing - gone:
        sentence = (
            f"{counted(len(away), 'photo')} cannot be reached, perhaps because a drive is not connected. "
            "Their names are kept"
        )
        notify(sentence, sorted(set(map(os.path.dirname, away))))
    if gone:
        index["needs_sorting"] = True


def erase_unused_photos(index: Index) -> None:
    """Erases what is known of the photos that have gone, unless a face is in a group or was sorted by hand."""
    index.execute(
        "DELETE FROM photos WHERE NOT EXISTS (SELECT 1 FROM files WHERE files.digest = photos.digest) AND NOT EXISTS ("
        "SELECT 1 FROM sightings JOIN faces ON face = number WHERE sightings.digest = photos.digest AND "
        "(person IS NOT NULL OR status OR crop IS NOT NULL OR number IN (SELECT face FROM rejections)))"
    )
    index.execute("DELETE FROM sightings WHERE digest NOT IN (SELECT digest FROM photos)")
    index.execute("DELETE FROM faces WHERE number NOT IN (SELECT face FROM sightings)")
    index.execute("DELETE FROM embeddings WHERE face NOT IN (SELECT number FROM faces)")
    index.commit()
