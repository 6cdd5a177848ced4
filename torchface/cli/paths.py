"""From the paths that were typed to the pictures and videos that they mean."""

from pathlib import Path

from torchface.cli.terminal import tell
from torchface.data.images.decoding import IMAGE_SUFFIXES, is_image
from torchface.data.images.files import suffix, walk
from torchface.data.images.video import VIDEO_SUFFIXES
from torchface.errors import UserError, some
from torchface.filenames import matching_paths

MEDIA_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES


def is_video(file: Path) -> bool:
    return suffix(file.name) in VIDEO_SUFFIXES


def expand(typed: str) -> list[Path]:
    """The files that a typed path means: itself, the pictures and videos in a folder, or the matches of a pattern."""
    return [file for match in matching_paths(typed) for file in (_media_in(match) if match.is_dir() else [match])]


def _media_in(folder: Path) -> list[Path]:
    names = list(walk(folder))
    media = [name for name in names if suffix(name) in MEDIA_SUFFIXES or is_image(folder / name)]
    if not media:
        raise UserError(f"There are no images or videos in {folder}.")
    if others := sorted(set(names) - set(media)):
        tell(f"Note: these files in {folder} are not images or videos: {some(others)}.")
    return [folder / name for name in media]


def photos_in(paths: list[str]) -> list[Path]:
    """The photos in these paths, without any videos. A photo that several paths lead to is listed once."""
    files = {file.resolve(): file for typed in paths for file in expand(typed)}.values()
    if videos := list(filter(is_video, files)):
        tell(f"Note: videos are left out: {some(videos, 3)}.")
    if len(videos) == len(files):
        raise UserError(f"There are no photos in {some(paths)}.")
    return [file for file in files if not is_video(file)]
