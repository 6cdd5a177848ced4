"""Finding a config's file, and keeping the folders of its paths out of what is passed on."""

import re
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

from torchface.data.sets.settings import typed_path
from torchface.errors import UserError, suggest

PATH_SETTINGS = ("path", "labels_file", "files", "train_list", "test_list", "pairs")

_ABSOLUTE_PATH = re.compile(r"/|\\\\|[A-Za-z]:[/\\]")


def without_folders(key: str, value: Any) -> Any:
    """A setting's value, with any path cut to its last part. Results get shared, and paths can be private."""
    if isinstance(value, dict):
        return {name: without_folders(name, inner) for name, inner in value.items()}
    if isinstance(value, list):
        return [without_folders(key, inner) for inner in value]
    # A stage of the user's may have a path under any name.
    is_path = isinstance(value, str) and (key.rpartition(".")[2] in PATH_SETTINGS or _ABSOLUTE_PATH.match(value))
    return PureWindowsPath(value).name if is_path else value  # it takes either kind of slash


def shipped_configs(subfolder: str = "") -> dict[str, Path]:
    """The shipped configs' files by name. A wheel has them inside the package, and a clone has them beside it."""
    package = Path(__file__).parent.parent
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted((folder / subfolder).glob("*.yaml"))}


def find_config(name: str | Path, shipped: Mapping[str, Path] | None = None) -> Path:
    path, shipped = typed_path(name), shipped or shipped_configs()
    if path.is_file():
        return path
    if path.stem in shipped and path.parent in (Path(), Path("configs")) and path.suffix in ("", ".yaml"):
        return shipped[path.stem]
    raise UserError(
        f"There is no config file {name}, and no shipped config of that name. {suggest(path.stem, shipped)}"
    )
