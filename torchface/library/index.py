"""A library's index: one SQLite file with its photos, their faces, and who those are."""

import os
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from torchface.errors import UserError
from torchface.library.sorting import Face, Sorting, Status
from torchface.outputs.library_layout import INDEX

# A change to the tables or their meaning needs a new version, and a migration from the old one.
FORMAT_VERSION = 1
APPLICATION_ID = int.from_bytes(b"tfLb")
# Paths are stored as bytes, since they need not be valid text.
_TABLES = """
CREATE TABLE settings (name TEXT PRIMARY KEY, value);
-- A photo is a file's content, by its hash. Its width and height are those of the upright picture.
CREATE TABLE photos (
    digest TEXT PRIMARY KEY, width INTEGER, height INTEGER, orientation INTEGER, has_tags INTEGER, is_embedded INTEGER
);
-- A stamp is a size and a time of change. A file that is no picture has no digest.
CREATE TABLE files (path BLOB PRIMARY KEY, typed BLOB, stamp TEXT, digest TEXT, tag_stamp TEXT, tags_seen TEXT);
CREATE INDEX files_by_digest ON files (digest);
CREATE TABLE faces (number INTEGER PRIMARY KEY, person TEXT, status INTEGER DEFAULT 0, crop BLOB);
-- Where a face is in a photo. The copies of a photo show the same faces.
CREATE TABLE sightings (
    digest TEXT, face INTEGER, x INTEGER, y INTEGER, width INTEGER, height INTEGER, quality REAL,
    PRIMARY KEY (digest, face)
) WITHOUT ROWID;
-- The embeddings are little-endian float32. See copies.py for the other columns.
CREATE TABLE embeddings (
    face INTEGER PRIMARY KEY, embedding BLOB, confirmation BLOB, miniatures BLOB,
    top_left REAL, top_right REAL, bottom_left REAL, bottom_right REAL
);
CREATE INDEX embeddings_by_brightness ON embeddings (top_left, top_right, bottom_left, bottom_right);
CREATE TABLE people (name TEXT PRIMARY KEY, folder BLOB);
CREATE TABLE rejections (person TEXT, face INTEGER);
CREATE TABLE likely_merges (person TEXT, other TEXT);
-- The rows of an older faces.csv whose photos have not been found yet.
CREATE TABLE old_crops (token TEXT PRIMARY KEY, file TEXT, box TEXT, person TEXT)
"""


class Sighting(NamedTuple):
    """A face in a file."""

    face: int
    path: str
    typed: str  # the path as it was given to `cluster`
    box: tuple[int, int, int, int] | None
    quality: float | None


class Index:
    """The index of the library in `folder`. Changes last once they are committed."""

    def __init__(self, folder: Path, connection: sqlite3.Connection) -> None:
        self.folder = folder
        self.execute, self.executemany, self.commit = connection.execute, connection.executemany, connection.commit

    def __getitem__(self, setting: str) -> Any:
        return next(self.execute("SELECT value FROM settings WHERE name = ?", [setting]), [None])[0]

    def __setitem__(self, setting: str, value: Any) -> None:
        self.execute("REPLACE INTO settings VALUES (?, ?)", [setting, value])

    @property
    def is_blank(self) -> bool:
        return not self.execute("SELECT 1 FROM sqlite_master").fetchone()

    def create_tables(self) -> None:
        self.execute("BEGIN")
        for statement in _TABLES.split(";"):
            self.execute(statement)
        self.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        self.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    def load(self) -> Sorting:
        statuses = list(Status)
        faces = {
            number: Face(person, statuses[status], crop and os.fsdecode(crop))
            for number, person, status, crop in self.execute("SELECT * FROM faces")
        }
        folders = {name: os.fsdecode(folder) for name, folder in self.execute("SELECT * FROM people")}
        rejected = defaultdict(set)
        for person, face in self.execute("SELECT * FROM rejections"):
            rejected[person].add(face)
        return Sorting(faces, folders, rejected, self["last_group"] or 0)

    def save(self, sorting: Sorting) -> None:
        """Writes the sorting, and commits it along with all other changes so far."""
        changed = {number: sorting.faces[number] for number in sorting.before}
        self.executemany(
            "UPDATE faces SET person = ?, status = ?, crop = ? WHERE number = ?",
            (
                (person, status, crop and os.fsencode(crop), number)
                for number, (person, status, crop) in changed.items()
            ),
        )
        people = {face.person for face in sorting.faces.values()}
        sorting.folders = {name: folder for name, folder in sorting.folders.items() if name in people}
        self.execute("DELETE FROM people")
        folders = ((name, os.fsencode(folder)) for name, folder in sorting.folders.items())
        self.executemany("INSERT INTO people VALUES (?, ?)", folders)
        self.execute("DELETE FROM rejections")
        rejections = ((person, face) for person, faces in sorting.rejected.items() for face in faces)
        self.executemany("INSERT INTO rejections VALUES (?, ?)", rejections)
        self["last_group"] = sorting.last_group
        self.commit()
        sorting.before.clear()

    def sightings(self) -> list[Sighting]:
        """Every face in every file of the library. A file's largest face is first."""
        rows = self.execute(
            "SELECT face, path, typed, x, y, width, height, quality FROM files JOIN sightings USING (digest) "
            "ORDER BY path, width DESC, x, y"
        )
        return [
            Sighting(face, os.fsdecode(path), os.fsdecode(typed), None if x is None else (x, y, width, height), quality)
            for face, path, typed, x, y, width, height, quality in rows
        ]


@contextmanager
def opened(folder: Path, may_be_new: bool = False) -> Iterator[Index]:
    """Opens a library's index. Any change that has not been committed when the block ends is undone."""
    path = folder / INDEX
    try:
        with closing(sqlite3.connect(path, timeout=60)) as connection:
            index = Index(folder, connection)
            index.execute("PRAGMA secure_delete = ON")  # so that nothing of a forgotten person stays in the file
            if not (may_be_new and index.is_blank):
                _require_known_format(index, path)
            yield index
    except sqlite3.DatabaseError as error:
        if type(error) not in (sqlite3.DatabaseError, sqlite3.OperationalError):
            raise  # this is a mistake in the code, and no problem with the file or the disk
        raise UserError(f"The index {path} cannot be used: {error}.") from None


def _require_known_format(index: Index, path: Path) -> None:
    kind, version = (index.execute(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version"))
    if kind != APPLICATION_ID:
        raise UserError(f"{path} is not the index of a torchface library.")
    if version > FORMAT_VERSION:
        raise UserError(f"{path} has format {version}, and this torchface reads up to {FORMAT_VERSION}. Upgrade it.")
