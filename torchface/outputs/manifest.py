"""The record, in each folder that torchface writes, of which command wrote which files there."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

MANIFEST = ".torchface-files.json"

# Version 0.2 listed only the files. The first of these that is among them tells the command.
_TELLING_FILES = {
    "model.safetensors": "train",
    "results.csv": "compare",
    "metrics.json": "evaluate",
    "faces.csv": "cluster",
    "scores.csv": "pca",
    "contact_sheet.png": "check",
}


class Manifest(NamedTuple):
    command: str | None  # None where torchface has written nothing
    # The SHA-256 of each file, by its path within the folder. It is None if the file may have changed since.
    files: dict[str, str | None]

    @classmethod
    def read(cls, folder: str | Path) -> Self:
        """A manifest that cannot be read lists nothing, so that every file in the folder counts as the user's."""
        with suppress(OSError, ValueError, TypeError, LookupError):
            content = json.loads(Path(folder, MANIFEST).read_bytes())
            if isinstance(content, list):
                command = next((command for file, command in _TELLING_FILES.items() if file in content), "identify")
                return cls(command, dict.fromkeys(map(str, content)))
            return cls(str(content["command"]), dict(content["files"]))
        return cls(None, {})

    def write(self, path: Path) -> None:
        path.write_text(json.dumps(self._asdict(), sort_keys=True), "utf-8")


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
