"""`cluster`, `find` and `tag`: a library of photos, sorted by person."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from torchface.cli.options import AnyModel, Device
from torchface.cli.terminal import say, tell, tell_notes
from torchface.errors import UserError, collecting_notes, counted
from torchface.outputs.library_layout import FACES_CSV, FIRST_PAGE, PEOPLE
from torchface.text import command_line

# If a drive is not connected, every photo on it fails, so only this many failures are listed.
MAX_FAILURES_TOLD = 20

Folder = Annotated[Path, Argument(metavar="DIR", help="A folder that cluster wrote.")]


@contextmanager
def _telling_notes() -> Iterator[None]:
    with collecting_notes() as notes:
        try:
            yield
        finally:
            tell_notes(notes)


def cluster(
    paths: Annotated[list[str], Argument(metavar="PATH...", help="Photos, or folders of them.")],
    model: AnyModel = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The library to make or update. By default, a new folder under runs/.")
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Allow a folder with other files, or a model with other features.")
    ] = False,
    device: Device = "auto",
) -> None:
    """Sort the faces in photos by person, and keep the names that you give. No photo is moved or changed."""
    from torchface.library.library import Library
    from torchface.outputs.folders import new_folder

    library = Library(out or new_folder("cluster"))
    try:
        with _telling_notes():
            found = library.update(*paths, model=model, device=device, overwrite=overwrite)
    except KeyboardInterrupt:
        tell(
            f"Stopped. The photos that were read are kept, and cluster goes on from there with --out {library.folder}."
        )
        raise
    finally:
        if not out and not any(library.folder.iterdir()):  # the run failed before it wrote anything
            library.folder.rmdir()
    for file, reason in found.unreadable.items():
        tell(f"Cannot read {file}: {reason}.")
    photos = counted(found.photos, "readable photo")
    if found.faceless == found.photos:
        raise UserError(f"No face was found in {photos}.")
    named = f"{counted(found.named, 'named person', 'named people')}, " * bool(found.named)
    say(
        f"{counted(found.faces, 'face')} in {photos}, of which {found.faceless:,} show none: "
        f"{named}{counted(found.groups, 'group')}, and {found.alone:,} on their own.",
        f"Photos read this time: {found.photos_read:,}. Names that are guesses: {found.guesses:,}. "
        f"Likely merges: {found.likely_merges:,}.",
        f"Contact sheets: {library.folder / FIRST_PAGE}",
        f"Every face:     {library.folder / FACES_CSV}",
    )
    if found.groups:
        train = command_line(["torchface", "train", "--data", library.folder / PEOPLE])
        say(f"Rename the folders in {library.folder / PEOPLE} after their people. For a recognizer, then run: {train}")


def find(
    folder: Folder, names: Annotated[list[str], Argument(metavar="NAME...", help="The people who must all be there.")]
) -> None:
    """List the photos that show all these people, one path a line."""
    from torchface.library.library import Library

    with _telling_notes():
        if photos := Library(folder).find(*names):
            say(*photos)


def tag(folder: Folder) -> None:
    """Write a library's names to XMP sidecars, for digiKam and other programs. No photo is changed."""
    from torchface.library.library import Library

    with _telling_notes():
        written, failed = Library(folder).tag()
    say(f"Wrote {counted(len(written), 'sidecar')}. Any others were up to date.")
    for file, reason in list(failed.items())[:MAX_FAILURES_TOLD]:
        tell(f"Cannot tag {file}: {reason}.")
    if failed:
        raise UserError(f"{counted(len(failed), 'photo')} could not be tagged.")
