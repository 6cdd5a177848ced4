"""Decoded images, kept between runs. Entries are keyed by content and settings, so none can be stale."""

import os
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from platformdirs import user_cache_path

MAX_BYTES = 2_000_000_000

_CHECKSUM_BYTES = 4
_BYTES_IN_USE = (
    "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
)
_DROP_OLDEST = "DELETE FROM faces WHERE rowid IN (SELECT rowid FROM faces ORDER BY rowid LIMIT 64)"


def cache_file() -> Path:
    return Path(os.environ.get("TORCHFACE_CACHE") or user_cache_path("torchface", appauthor=False)) / "faces.sqlite"


def _connect() -> sqlite3.Connection:
    path = cache_file()
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(mode=0o600)
    connection = sqlite3.connect(path, timeout=30)
    connection.execute("CREATE TABLE IF NOT EXISTS faces (key BLOB PRIMARY KEY, value BLOB)")
    return connection


@contextmanager
def _optional() -> Iterator[None]:
    """Ignores errors of the cache, since doing without it only costs time. A damaged cache is deleted."""
    try:
        yield
    except (OSError, sqlite3.Error, UnicodeDecodeError) as error:
        if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            with suppress(OSError):
                clear()


def _checksum(key: bytes, value: bytes) -> bytes:
    return zlib.crc32(value, zlib.crc32(key)).to_bytes(_CHECKSUM_BYTES)


def fetch(keys: Sequence[bytes]) -> dict[bytes, bytes]:
    """The entries that exist and are intact."""
    intact = {}
    with _optional(), closing(_connect()) as connection:
        marks = ",".join("?" * len(keys))
        for key, stored in connection.execute(f"SELECT key, value FROM faces WHERE key IN ({marks})", keys):
            if isinstance(stored, bytes) and stored.endswith(_checksum(key, value := stored[:-_CHECKSUM_BYTES])):
                intact[key] = value
    return intact


def store(entries: dict[bytes, bytes]) -> None:
    """Adds entries, and drops the oldest while the cache is over its limit."""
    with _optional(), closing(_connect()) as connection, connection:
        rows = ((key, value + _checksum(key, value)) for key, value in entries.items())
        connection.executemany("INSERT OR REPLACE INTO faces VALUES (?, ?)", rows)
        while connection.execute(_BYTES_IN_USE).fetchone()[0] > MAX_BYTES and connection.execute(_DROP_OLDEST).rowcount:
            pass


def clear() -> None:
    path = cache_file()
    for file in (path, path.with_name(path.name + "-journal")):
        file.unlink(missing_ok=True)
