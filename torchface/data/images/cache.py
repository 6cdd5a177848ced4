"""Decoded images, kept between runs. Entries are keyed by content and settings, so none can be stale."""

import os
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from platformdirs import user_cache_path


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


def fetch(keys: Sequence[bytes]) -> dict[bytes, bytes]:
    """The entries that exist. A cache that cannot be used only costs time, so it is not an error."""
    with suppress(OSError, sqlite3.Error), closing(_connect()) as connection:
        marks = ",".join("?" * len(keys))
        return dict(connection.execute(f"SELECT key, value FROM faces WHERE key IN ({marks})", keys))
    return {}


def store(entries: dict[bytes, bytes]) -> None:
    with suppress(OSError, sqlite3.Error), closing(_connect()) as connection, connection:
        connection.executemany("INSERT OR REPLACE INTO faces VALUES (?, ?)", entries.items())


def clear() -> None:
    path = cache_file()
    for file in (path, path.with_name(path.name + "-journal")):
        file.unlink(missing_ok=True)
