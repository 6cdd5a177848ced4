"""Taking over a folder that version 0.2 of `cluster` wrote, with the names that its user has given since.

That version kept no index. But the n-th row of group g in its faces.csv has the crop "….group{g}face{n}.jpg", so each
crop's photo and box are known, wherever the crop has been moved. A row waits in the index until its photo is read.
"""

import csv
import json
import os
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from torchface.errors import UserError, counted, notify
from torchface.library import copies
from torchface.library.crops import crop_name, waiting_path
from torchface.library.edits import list_files
from torchface.library.index import Index, Sighting
from torchface.library.reading import SAME_BOX
from torchface.library.sorting import Face, Status
from torchface.outputs.library_layout import CROP_NUMBER, FACES_CSV, OLD_CROP_NUMBER, PEOPLE, is_unnamed
from torchface.text import printable, shared_start

# The least correlation between the miniatures of an old crop and a new one of the same face.
SAME_CROP = 0.8


def is_from_old_version(library: Path) -> bool:
    """Whether version 0.2 wrote this folder, which has no index.

    A newer library may have lost its index too, but the file names of its crops then hold their faces' numbers.
    """
    names = (name for in_folder in list_files(library).values() for name in in_folder)
    return (library / FACES_CSV).exists() and not any(map(CROP_NUMBER.search, names))


def note_old_crops(index: Index) -> None:
    """Copies the rows of the folder's faces.csv into a new index."""
    counts: Counter[int] = Counter()
    path = index.folder / FACES_CSV
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            for row in csv.DictReader(file):
                if not is_unnamed(row["group"]):
                    continue
                counts[group := int(row["group"].removeprefix("group_"))] += 1
                box = [int(row[side]) for side in "xywh"] if row["x"] else None
                values = [f"group{group}face{counts[group]}", row["file"], json.dumps(box), row["group"]]
                index.execute("INSERT INTO old_crops VALUES (?, ?, ?, ?)", values)
    except (ValueError, KeyError, TypeError, csv.Error):
        raise UserError(
            f"{path} is not as cluster wrote it, so the names in {index.folder} cannot be taken over. Restore that "
            "file, or give another folder."
        ) from None
    index["last_group"] = max(counts, default=0)


def adopt_old_crops(index: Index) -> None:
    """Enters each old crop whose photo has now been read into the index, in the group where version 0.2 put it.

    If the user has since moved the crop or renamed its folder, that is then read like any other edit.
    """
    if not (rows := index.execute("SELECT * FROM old_crops").fetchall()):
        return
    sorting, library, by_name, old_crops = index.load(), index.folder, defaultdict(list), defaultdict(list)
    for seen in index.sightings():
        by_name[_parts(printable(seen.path))[-1]].append(seen)
    for folder, names in list_files(library).items():
        for name in names:
            if token := OLD_CROP_NUMBER.search(name):
                old_crops[token[1]].append(library / folder / name)

    unmatched, adopted = [], set()
    for token, file, box, group in rows:
        near = [seen for seen in by_name[_parts(file)[-1]] if copies.overlap(seen.box, json.loads(box)) >= SAME_BOX]
        new_crops = {
            seen: library / (sorting.faces[seen.face].crop or waiting_path(Path(), seen.face)) for seen in near
        }
        if not (sighting := _same_face(file, old_crops[token], new_crops)):
            unmatched += [file] * bool(old_crops[token])
            continue
        name, face = crop_name(sighting.path, sighting.face), sorting.faces[sighting.face]
        # If the user has sorted the new crop of this face, that decision is the more recent one, and stands.
        if sighting.face not in adopted and face.status == Status.AUTOMATIC:
            if face.crop and new_crops[sighting].exists():
                os.replace(new_crops[sighting], waiting_path(library, sighting.face))
            sorting.folders.setdefault(group, f"{PEOPLE}/{group}")
            sorting.update(sighting.face, Face(group, crop=f"{sorting.folders[group]}/{name}"))
            adopted.add(sighting.face)
        for crop in old_crops[token]:
            os.replace(crop, crop.with_name(name))
        index.execute("DELETE FROM old_crops WHERE token = ?", [token])
    for number in adopted:
        waiting_path(library, number).unlink(missing_ok=True)
    index.save(sorting)
    if unmatched:
        crops = counted(len(unmatched), "older crop")
        notify(f"The photos of {crops} were not found. They keep their names for when cluster is given them", unmatched)


def _parts(path: str) -> list[str]:
    """A path's folders and name, also as a CSV file holds it, on any system."""
    return [part.removeprefix("'") for part in path.replace("\\", "/").split("/") if part not in ("", ".", "..")]


def _same_face(file: str, old_crops: list[Path], new_crops: dict[Sighting, Path]) -> Sighting | None:
    """Which of the new faces an old crop shows. All of them have its box, in a file with its photo's name.

    The old path may be relative to any folder, and the photo may have moved, so the crops' pixels decide.
    """
    old_parts = _parts(file)[::-1]

    def shared_parts(sighting: Sighting) -> int:
        return len(shared_start([old_parts, _parts(printable(sighting.path))[::-1]]))

    ranked = sorted(new_crops, key=lambda sighting: -shared_parts(sighting))
    if not old_crops:  # the user has deleted it
        best = {sighting.face: sighting for sighting in ranked if shared_parts(sighting) == shared_parts(ranked[0])}
        return ranked[0] if len(best) == 1 else None
    old, likeness = _miniature(old_crops[0]), {}
    for sighting in ranked:
        if old is not None and (new := _miniature(new_crops[sighting])) is not None:
            likeness[sighting] = copies.correlation(old, new)
            if shared_parts(sighting) == len(old_parts) and likeness[sighting] >= SAME_CROP:
                return sighting
    return max((seen for seen in likeness if likeness[seen] >= SAME_CROP), key=likeness.__getitem__, default=None)


def _miniature(path: Path) -> np.ndarray | None:
    with suppress(OSError), Image.open(path) as image:
        return copies.miniature(image)
    return None
