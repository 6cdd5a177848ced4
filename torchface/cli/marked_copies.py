"""The copies of `identify --annotate`, with the faces marked."""

import os
from contextlib import ExitStack, closing
from pathlib import Path

from torchface.calibration.decision import Match
from torchface.cli.paths import MEDIA_SUFFIXES
from torchface.data.images.decoding import as_image, decode, rgb_profile
from torchface.data.images.files import suffix
from torchface.data.images.video import FrameFacts, VideoWriter
from torchface.report.annotation import annotated
from torchface.text import shared_start
from torchface.video import MatchedFrames


class MarkedCopies:
    """Writes the copies into `folder`, in the same tree of folders as the originals.

    `typed` gives, for each file, the path on the command line in which it was found.
    """

    def __init__(self, folder: Path, typed: dict[Path, Path]) -> None:
        is_only = len(set(typed.values())) == 1
        self.folder = folder
        self.places = _kept_apart({file: _place(file, path, is_only) for file, path in typed.items()})

    def picture(self, file: Path, matches: list[Match]) -> None:
        original = as_image(file)
        copy = annotated(decode(original, color=True), matches)
        copy.save(self._path(file, ".jpg"), quality=92, icc_profile=rgb_profile(original))

    def video(self, source: Path | int, rate: float, frames: MatchedFrames) -> MatchedFrames:
        """Writes a marked copy of a video, and yields each frame with its matches once it is written."""
        with ExitStack() as stack:
            writer = None
            for frame, matches in frames:
                facts = frame.info.get("video", FrameFacts())
                if writer is None:  # only the first frame tells the size
                    path = self._path(Path(str(source)), ".mp4")
                    writer = stack.enter_context(closing(VideoWriter(path, rate, frame.size, facts)))
                writer.write(annotated(frame, matches), facts.time)
                yield frame, matches

    def _path(self, source: Path, ending: str) -> Path:
        """The path of a file's copy. If 1.jpg and 1.png are both there, the copy of the second is called 1.png.jpg."""
        path = self.folder / self.places.get(source, source)
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix.lower().replace("jpeg", "jpg") == ending:
            return path
        is_taken = path.with_suffix(ending).exists() or source.with_suffix(ending) in self.places
        is_whole_name = suffix(path.name) not in MEDIA_SUFFIXES  # as in subject01.happy
        return path.with_name(path.name + ending) if is_taken or is_whole_name else path.with_suffix(ending)


def _place(file: Path, typed: Path, is_only: bool) -> Path:
    """Where a file's copy goes, which is its path within the typed folder.

    If several paths were typed, that folder's name is put in front.
    """
    if not typed.is_dir():
        return Path(file.name)
    return Path("" if is_only else typed.resolve().name, file.relative_to(typed))


def _kept_apart(places: dict[Path, Path]) -> dict[Path, Path]:
    """If two copies would get the same path, every copy keeps enough of its original folders to tell it apart."""
    if len(set(places.values())) == len(places):
        return places
    parts = {file: Path(os.path.abspath(file)).parts[1:] for file in places}
    shared = len(shared_start([path[:-1] for path in parts.values()]))
    return {file: Path(*path[shared:]) for file, path in parts.items()}
