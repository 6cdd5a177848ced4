"""The work of `identify`: going through files and folders."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import groupby
from pathlib import Path
from typing import Any

from torchface.calibration.decision import Match
from torchface.cli.match_output import MatchOutput
from torchface.cli.paths import expand, is_video
from torchface.cli.terminal import tell
from torchface.data.images.decoding import IMAGE_SUFFIXES, DamagedImageError, as_image, decode
from torchface.data.images.files import suffix
from torchface.data.images.video import VIDEO_SUFFIXES, VideoReader, VideoWriter
from torchface.data.sets.samples import shared_start
from torchface.errors import MissingExtraError, UserError, counted, some
from torchface.progress import track
from torchface.recognizer.model import Recognizer
from torchface.recognizer.pipeline import PICTURES_AT_ONCE
from torchface.report.output_folder import staged
from torchface.video import follow


def identify_paths(
    model: Recognizer, typed: Sequence[str], output: MatchOutput, annotate: Path | None, overwrite: bool
) -> None:
    """Goes on past a file that cannot be read, and ends with an error if there was one."""
    with ExitStack() as stack:
        session = _Session(model, output, stack.enter_context(staged(annotate, overwrite)) if annotate else None)
        sources: list[Path | int] = []
        for text in typed:
            if text.isdecimal() and len(text) < 3 and not Path(text).exists():
                sources.append(int(text))
                continue
            try:
                sources += (files := expand(text))
            except UserError as error:
                session.fail(text, error)
                continue
            session.places |= {file: _place(file, Path(text).expanduser(), len(typed) == 1) for file in files}
        session.places = _kept_apart(session.places)
        for moving, run in groupby(sources, key=lambda source: isinstance(source, int) or is_video(source)):
            group: list[Any] = list(run)
            for start in track(range(0, len(group), 1 if moving else PICTURES_AT_ONCE), "Identifying"):
                session.video(group[start]) if moving else session.pictures(group[start : start + PICTURES_AT_ONCE])
        output.close()
    if output.faceless and not model.preprocessor.detector:
        tell(
            f"Note: this model takes each picture for one cropped face, and {some(output.faceless, 3)} did not look "
            "like one. To find faces in wider pictures, train with --config deep or --config photos."
        )
    if session.failed:
        raise UserError(f"{counted(len(session.failed), 'path')} could not be read: {some(session.failed)}.")


def _place(file: Path, typed: Path, is_only: bool) -> Path:
    """Where a file's marked copy goes: as it lies in the typed folder, under that folder's name if there are more."""
    if not typed.is_dir():
        return Path(file.name)
    return Path("" if is_only else typed.resolve().name, file.relative_to(typed))


def _kept_apart(places: dict[Path, Path]) -> dict[Path, Path]:
    """Where files would meet in one place, all keep the folders that tell them apart."""
    if len(set(places.values())) == len(places):
        return places
    parts = {file: Path(os.path.abspath(file)).parts[1:] for file in places}
    shared = len(shared_start([own[:-1] for own in parts.values()]))
    return {file: Path(*own[shared:]) for file, own in parts.items()}


class _Session:
    def __init__(self, model: Recognizer, output: MatchOutput, copies: Path | None) -> None:
        self.model, self.output, self.copies = model, output, copies
        self.places: dict[Path, Path] = {}  # of each file's copy
        self.failed: list[object] = []

    def fail(self, source: object, error: UserError) -> None:
        if isinstance(error, MissingExtraError):
            raise error
        tell(f"Cannot read {source}: {str(error).rstrip('.')}.")
        self.failed.append(source)

    def pictures(self, files: list[Path]) -> None:
        readable = []
        for file, faces in zip(files, self.model.preprocessor(files), strict=True):
            if isinstance(faces, DamagedImageError):
                self.fail(file, faces)
            else:
                readable.append((file, faces))
        for index, group in groupby(
            self.model.identify_faces([faces for _, faces in readable]), lambda match: match.image
        ):
            file, matches = readable[index][0], list(group)
            if self.output.picture(file, matches) and self.copies:
                from torchface.report.annotation import annotated

                annotated(decode(as_image(file), color=True), matches).save(self._copy_path(file, ".jpg"), quality=92)

    def video(self, source: Path | int) -> None:
        try:
            # Ctrl-C is the way to stop a camera.
            with suppress(*[KeyboardInterrupt] * isinstance(source, int)):
                self.output.video(source, self._watch(source))
        except UserError as error:
            self.fail(source, error)

    def _watch(self, source: Path | int) -> Iterator[list[Match]]:
        reader, writer = VideoReader(source), None
        with ExitStack() as stack:
            for frame, matches in follow(self.model, reader):
                if self.copies:
                    from torchface.report.annotation import annotated

                    writer = writer or stack.enter_context(
                        closing(VideoWriter(self._copy_path(Path(str(source)), ".mp4"), reader.rate, frame.size))
                    )
                    writer.write(annotated(frame, matches))
                yield matches

    def _copy_path(self, source: Path, ending: str) -> Path:
        """Beside the copy of 1.jpg, that of 1.png is 1.png.jpg."""
        assert self.copies
        path = self.copies / self.places.get(source, source)
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix.lower().replace("jpeg", "jpg") == ending:
            return path
        is_taken = path.with_suffix(ending).exists() or source.with_suffix(ending) in self.places
        is_whole_name = suffix(path.name) not in IMAGE_SUFFIXES | VIDEO_SUFFIXES  # as in subject01.happy
        return path.with_name(path.name + ending) if is_taken or is_whole_name else path.with_suffix(ending)
