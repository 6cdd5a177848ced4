"""The crops in a library's folders, and moving them so that a kill at any moment loses nothing.

A crop that the index places in a folder, and that is not there, was deleted by the user. So a crop on its way is first
put in the hidden `waiting` folder. Then its new place is committed to the index, and only then is it moved there.
"""

import io
import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from torchface.library.index import Index, Sighting
from torchface.library.sorting import Sorting, Status
from torchface.outputs.library_layout import GUESS_MARK, PEOPLE, UNSORTED, WAITING
from torchface.text import printable

if TYPE_CHECKING:
    from PIL import Image

# A crop is this many times as wide as its face, so that a detector can find the face in it again. Its side is at most
# this many pixels.
CROP_MARGIN, CROP_SIDE = 2.0, 320
_COMMENT = re.compile(rb"torchface face ([0-9a-f]{12})")


@dataclass
class CropsFound:
    """What the folders held when the user's edits were read."""

    crops: dict[int, tuple[str, str | None]] = field(default_factory=dict)  # by face: its crop, and whose folder it is
    folders: dict[str, str] = field(default_factory=dict)  # by person
    # The originals of crops that the user copied instead of moving.
    left_behind: list[str] = field(default_factory=list)
    ambiguous: set[int] = field(default_factory=set)  # faces that are in two new places


def crop_jpeg(image: "Image.Image", box: Sequence[int] | None, number: int) -> bytes:
    """A square JPEG around the face, without the photo's metadata.

    The JPEG's comment holds the face's number, so that the crop is still known if the user renames the file.
    """
    area = (0, 0, *image.size)
    if box:
        x, y, width, height = box
        side = round(CROP_MARGIN * max(width, height))
        left, top = x + (width - side) // 2, y + (height - side) // 2
        area = max(0, left), max(0, top), min(image.width, left + side), min(image.height, top + side)
    crop = image.crop(area)
    crop.thumbnail((CROP_SIDE, CROP_SIDE))
    crop.info.clear()
    crop.save(file := io.BytesIO(), "JPEG", quality=92, comment=f"torchface face {number:012x}")
    return file.getvalue()


def number_in_comment(path: Path) -> int | None:
    with suppress(OSError), path.open("rb") as file:
        if comment := _COMMENT.search(file.read(1 << 12)):
            return int(comment[1], 16)
    return None


def waiting_path(library: Path, number: int) -> Path:
    return library / WAITING / f"{number:012x}"


def put_in_waiting(library: Path, number: int, jpeg: bytes) -> None:
    (partial := library / WAITING / ".partial").write_bytes(jpeg)
    os.replace(partial, waiting_path(library, number))


def waiting_crops(library: Path) -> set[int]:
    names = os.listdir(library / WAITING) if (library / WAITING).is_dir() else []
    return {int(name, 16) for name in names if re.fullmatch("[0-9a-f]{12}", name)}


def crop_name(photo: str, number: int, is_guess: bool = False) -> str:
    stem = re.sub(r"[^\w-]+", "_", printable(Path(photo).stem))[:50]
    return f"{stem}.{number:012x}{GUESS_MARK * is_guess}.jpg"


def arrange_crops(
    index: Index,
    sorting: Sorting,
    found: CropsFound,
    cut_again: Callable[[dict[int, list[Sighting]]], None] | None = None,
) -> None:
    """Saves the sorting, and moves the crops to match it. The user's edits must already have been saved.

    For the faces that have no crop, `cut_again` cuts new ones from their photos and puts them in the waiting folder.
    """
    library, sightings, emptied = index.folder, defaultdict(list), set()
    (library / WAITING).mkdir(parents=True, exist_ok=True)
    for sighting in index.sightings():
        if not sorting.faces[sighting.face].is_hidden:
            sightings[sighting.face].append(sighting)
    for number in found.ambiguous & sorting.before.keys():
        sorting.faces[number] = sorting.before.pop(number)

    for number, (crop, person) in found.crops.items():
        face = sorting.faces[number]
        is_marked = GUESS_MARK in crop.rpartition("/")[2]
        if number in sightings and face.person == person and face.is_guess == is_marked:
            continue
        try:
            os.replace(library / crop, waiting_path(library, number))
        except FileNotFoundError:  # the user has just moved it, and the next run will see where
            if face.status != Status.FORGOTTEN:
                sorting.faces[number] = sorting.before.pop(number, face)
        else:
            sorting.update(number, face._replace(crop=None))
            emptied.add(crop.rpartition("/")[0])

    lacking = {number for number in sightings if not sorting.faces[number].crop} - found.ambiguous
    if cut_again:
        cut_again({number: sightings[number] for number in lacking - waiting_crops(library)})
    for number in (delivered := lacking & waiting_crops(library)):
        face = sorting.faces[number]
        folder = UNSORTED if face.person is None else sorting.folders[face.person]
        name = crop_name(sightings[number][0].path, number, face.is_guess)
        sorting.update(number, face._replace(crop=f"{folder}/{name}"))
    index.save(sorting)

    crops = {number: sorting.faces[number].crop or "" for number in delivered}
    for folder in {PEOPLE, UNSORTED, *(crop.rpartition("/")[0] for crop in crops.values())}:
        (library / folder).mkdir(parents=True, exist_ok=True)
    for number, crop in crops.items():
        os.replace(waiting_path(library, number), library / crop)
    for crop in found.left_behind:
        (library / crop).unlink(missing_ok=True)
    for number in waiting_crops(library):
        waiting_path(library, number).unlink()
    for folder in {*emptied, *(crop.rpartition("/")[0] for crop in found.left_behind)} - {PEOPLE, UNSORTED}:
        with suppress(OSError):
            (library / folder).rmdir()  # only if that left it empty
