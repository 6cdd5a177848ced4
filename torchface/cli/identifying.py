"""The work of `identify`: going through files, folders and cameras."""

from collections.abc import Collection, Sequence
from contextlib import ExitStack, closing
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from torchface.cli.match_output import MatchOutput, csv_output
from torchface.cli.paths import expand, is_video
from torchface.cli.terminal import tell
from torchface.data.images.decoding import DamagedImageError
from torchface.data.images.video import VideoReader
from torchface.errors import MissingExtraError, UserError, counted, some
from torchface.outputs.folders import OutputFolder
from torchface.progress import track
from torchface.recognizer.model import Recognizer
from torchface.recognizer.pipeline import PICTURES_AT_ONCE
from torchface.video import follow

if TYPE_CHECKING:
    from torchface.cli.marked_copies import MarkedCopies


def identify_paths(
    model: Recognizer,
    paths: Sequence[str],
    *,
    as_json: bool,
    only: Collection[Any],
    csv: Path | None,
    annotate: Path | None,
    overwrite: bool,
) -> None:
    """Names the faces in all the paths. If a file cannot be read, it does the others and then raises an error."""
    identifier = _Identifier(model, output := MatchOutput(as_json, None, only))
    sources, typed = identifier.sources(paths)
    if csv:
        output.csv_file = csv_output(csv, overwrite, list(typed))
        output.csv_file.check()
    with ExitStack() as stack:
        if annotate:
            from torchface.cli.marked_copies import MarkedCopies  # its fonts need matplotlib, which is slow to load

            folder = OutputFolder(annotate, "identify", overwrite, list(typed))
            identifier.copies = MarkedCopies(stack.enter_context(folder.staged()), typed)
        try:
            identifier.run(sources)
        except KeyboardInterrupt:
            output.close_early()
            raise
    output.close()
    if output.faceless and not model.preprocessor.detector:
        tell(
            f"Note: this model takes each picture for one cropped face, and {some(output.faceless, 3)} did not look "
            "like one. To find faces in wider pictures, train with --config deep or --config photos."
        )
    if failed := identifier.failed:
        raise UserError(f"{counted(len(failed), 'path')} could not be read: {some(failed)}.")


class _Identifier:
    def __init__(self, model: Recognizer, output: MatchOutput) -> None:
        self.model, self.output = model, output
        self.copies: MarkedCopies | None = None
        self.failed: list[object] = []

    def sources(self, paths: Sequence[str]) -> tuple[list[Path | int], dict[Path, Path]]:
        """Lists the files and cameras to read. It also gives, for each file, the typed path in which it was found."""
        sources: list[Path | int] = []
        typed: dict[Path, Path] = {}
        for text in paths:
            if text.isdecimal() and len(text) < 3 and not Path(text).exists():
                sources.append(int(text))
                continue
            try:
                files = expand(text)
            except UserError as error:
                self._fail(text, error)
                continue
            sources += files
            typed |= dict.fromkeys(files, Path(text).expanduser())
        return sources, typed

    def run(self, sources: list[Path | int]) -> None:
        for are_videos, run in groupby(sources, key=lambda source: isinstance(source, int) or is_video(source)):
            group: list[Any] = list(run)
            if are_videos:
                for source in track(group, "Identifying"):
                    self._video(source)
            else:
                for start in track(range(0, len(group), PICTURES_AT_ONCE), "Identifying"):
                    self._pictures(group[start : start + PICTURES_AT_ONCE])

    def _fail(self, source: object, error: UserError) -> None:
        if isinstance(error, MissingExtraError):
            raise error
        tell(f"Cannot read {source}: {str(error).rstrip('.')}.")
        self.failed.append(source)

    def _pictures(self, files: list[Path]) -> None:
        readable, by_picture = [], []
        for file, faces in zip(files, self.model.preprocessor(files), strict=True):
            if isinstance(faces, DamagedImageError):
                self._fail(file, faces)
            else:
                readable.append(file)
                by_picture.append(faces)
        for index, group in groupby(self.model.identify_faces(by_picture), lambda match: match.image):
            file, matches = readable[index], list(group)
            if self.output.picture(file, matches) and self.copies:
                self.copies.picture(file, matches)

    def _video(self, source: Path | int) -> None:
        try:
            reader = VideoReader(source)
            frames = follow(self.model, reader)
            with closing(self.copies.video(source, reader.rate, frames) if self.copies else frames) as shown:
                self.output.video(source, (matches for _, matches in shown))
        except UserError as error:
            self._fail(source, error)
        except KeyboardInterrupt:
            if not isinstance(source, int):  # Ctrl-C is the way to stop a camera
                raise
