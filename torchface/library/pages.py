"""What a library shows of itself: faces.csv, and pages of faces that link to their photos."""

import os
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from PIL import Image, ImageOps

from torchface.filenames import natural_key
from torchface.library.index import Index, Sighting
from torchface.library.sorting import Sorting, Status
from torchface.ops.threads import in_threads
from torchface.outputs.folders import OutputFolder
from torchface.outputs.library_layout import FACES_CSV, FIRST_PAGE, PAGES, PEOPLE, THUMBNAILS, is_unnamed
from torchface.progress import track
from torchface.report.csv_files import write_csv
from torchface.report.page import write_html
from torchface.text import command_line

CSV_COLUMNS = ("file", "x", "y", "w", "h", "group", "quality")
THUMBNAIL, THUMBNAILS_AT_ONCE = 96, 1000
FACES_A_PAGE, FACES_A_MERGE = 1000, 3


@dataclass
class LibraryOutput(OutputFolder):
    """The output guard for the pages and faces.csv. It leaves the crops alone, since the user edits those."""

    def _earlier_files(self, out: Path) -> dict[str, str | None]:
        return {
            name: digest for name, digest in super()._earlier_files(out).items() if not name.startswith(f"{PEOPLE}/")
        }


class ShownFace(NamedTuple):
    thumbnail: str | None
    link: str
    file: str
    is_guess: bool


class Section(NamedTuple):
    """A person's faces, or as many of them as fit on a page."""

    person: str | None
    total: int
    first: int  # of the faces in this section, from 1
    faces: list[ShownFace]


def publish(index: Index, sorting: Sorting, sightings: list[Sighting]) -> None:
    library = index.folder
    shown = {seen.face: seen for seen in reversed(sightings) if not sorting.faces[seen.face].is_hidden}
    thumbnails = _make_thumbnails(library, {number: sorting.faces[number].crop for number in shown})
    by_person: dict[str | None, list[ShownFace]] = defaultdict(list)
    link_to = cache(partial(_folder_link, library.resolve()))
    for number, sighting in reversed(shown.items()):
        face, (folder, name) = sorting.faces[number], os.path.split(sighting.path)
        thumbnail = f"{THUMBNAILS}/{number:012x}.jpg" if number in thumbnails else None
        link = f"{link_to(folder)}/{quote(os.fsencode(name))}"
        by_person[face.person].append(ShownFace(thumbnail, link, sighting.typed, face.is_guess))

    pages = _pages(by_person)
    names = [FIRST_PAGE, *(f"{PAGES}/{number}.html" for number in range(2, len(pages) + 1))]
    links = {
        section.person: f"{name}#section_{place}"
        for name, page in zip(names, pages, strict=True)
        for place, section in enumerate(page, 1)
        if section.first == 1
    }
    merges = [pair for pair in index.execute("SELECT * FROM likely_merges") if set(pair) <= by_person.keys()]
    values: dict[str, Any] = {
        "pages": names,
        "links": links,
        "counts": {person: len(faces) for person, faces in by_person.items()},
        "named": [person for person in links if person is not None and not is_unnamed(person)],
        "merges": [[(person, by_person[person][:FACES_A_MERGE]) for person in pair] for pair in merges],
        "train": command_line(["torchface", "train", "--data", library.resolve() / PEOPLE]),
    }
    rows = (
        [seen.typed, *(seen.box or [""] * 4), sorting.faces[seen.face].person or "", seen.quality]
        for seen in sightings
        if sorting.faces[seen.face].status != Status.FORGOTTEN
    )
    with LibraryOutput(library, "cluster", overwrite=True).staged() as staging:
        write_csv(staging / FACES_CSV, CSV_COLUMNS, rows)
        for name, page in zip(names, pages, strict=True):
            (staging / name).parent.mkdir(exist_ok=True)
            write_html(staging / name, "library.html", page=name, sections=page, config=None, uses_demo=False, **values)


def _folder_link(library: Path, folder: str) -> str:
    """A relative link, which still works once the library and its photos are moved together."""
    try:
        return quote(os.fsencode(Path(os.path.relpath(folder, library)).as_posix()))
    except ValueError:  # on Windows, they are on different drives
        return Path(folder).as_uri()


def _pages(by_person: dict[str | None, list[ShownFace]]) -> list[list[Section]]:
    """Named people come first, then the groups from the largest down, and then the faces on their own."""

    def order(person: str | None) -> tuple[int, int, tuple[str, str]]:
        if person is None:
            return 2, 0, natural_key("")
        return (1, -len(by_person[person]), natural_key(person)) if is_unnamed(person) else (0, 0, natural_key(person))

    pages: list[list[Section]] = [[]]
    room = FACES_A_PAGE
    for person in sorted(by_person, key=order):
        # Guesses come first, as they are the ones to check.
        faces = sorted(by_person[person], key=lambda face: not face.is_guess)
        for start in range(0, len(faces), FACES_A_PAGE):
            part = faces[start : start + FACES_A_PAGE]
            if len(part) > room:
                pages.append([])
                room = FACES_A_PAGE
            pages[-1].append(Section(person, len(faces), start + 1, part))
            room -= len(part)
    return pages


def _make_thumbnails(library: Path, crops: dict[int, str | None]) -> set[int]:
    """Makes the missing thumbnails, deletes the unused ones, and returns the faces that have one.

    Thumbnails are kept apart from the crops, so that the pages still work after the user renames a folder.
    """
    (folder := library / THUMBNAILS).mkdir(parents=True, exist_ok=True)
    numbers = {f"{number:012x}.jpg": number for number in crops}
    present = set(os.listdir(folder))
    for name in present - numbers.keys():
        (folder / name).unlink()

    def make(name: str) -> str | None:
        with suppress(OSError), Image.open(library / (crops[numbers[name]] or "")) as crop:
            ImageOps.fit(crop, (THUMBNAIL, THUMBNAIL), bleed=0.15).save(unfinished := folder / f".{name}", quality=80)
            os.replace(unfinished, folder / name)
            return name
        return None

    missing = [name for name, number in numbers.items() if name not in present and crops[number]]
    for start in track(range(0, len(missing), THUMBNAILS_AT_ONCE), "Making thumbnails"):
        present.update(filter(None, in_threads(make, missing[start : start + THUMBNAILS_AT_ONCE])))
    return {number for name, number in numbers.items() if name in present}
