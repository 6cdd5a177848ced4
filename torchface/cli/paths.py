"""From the paths that were typed to the pictures and videos that they mean."""

import glob
from pathlib import Path

from torchface.cli.terminal import tell
from torchface.data.images.decoding import IMAGE_SUFFIXES, is_image
from torchface.data.images.files import suffix, walk
from torchface.data.images.video import VIDEO_SUFFIXES
from torchface.data.sets.samples import natural_key
from torchface.errors import UserError, some


def is_video(file: Path) -> bool:
    return suffix(file.name) in VIDEO_SUFFIXES


def expand(typed: str) -> list[Path]:
    """The file itself, the pictures and videos in a folder, or what a pattern matches where the shell leaves that."""
    path = Path(typed).expanduser()
    if not path.is_dir():
        return [path] if path.exists() else [Path(name) for name in sorted(glob.glob(typed), key=natural_key)] or [path]
    names = list(walk(path))
    media = [name for name in names if suffix(name) in IMAGE_SUFFIXES | VIDEO_SUFFIXES or is_image(path / name)]
    if not media:
        raise UserError(f"There are no images or videos in {typed}.")
    if others := sorted(set(names) - set(media)):
        tell(f"Note: these files in {typed} are not images or videos: {some(others)}.")
    return [path / name for name in media]
