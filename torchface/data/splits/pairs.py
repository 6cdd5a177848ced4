"""Pairs files in LFW's form: a header `folds n`, and in each fold n lines `name i j` and n lines `name i other j`."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from torchface.data.images.files import stem
from torchface.data.sets.samples import Sample
from torchface.data.tables.rows import read_lines
from torchface.errors import UserError, counted, notify, some
from torchface.filenames import spelling_key

# After a # comes a place in an array or a file of pages, which is no part of a name.
_LAST_NUMBER = re.compile(r"(?<![#0-9])[0-9]+$")
_NUMBER = re.compile(r"[0-9]{1,9}")

Photo = tuple[str, int]


@dataclass(frozen=True)
class Pairs:
    samples: np.ndarray  # (N, 2) indices
    folds: np.ndarray  # (N,) from 0

    def where(self, mask: np.ndarray) -> "Pairs":
        return Pairs(self.samples[mask], self.folds[mask])

    def among(self, images: np.ndarray) -> "Pairs":
        return self.where(np.isin(self.samples, images).sum(1) == 2)


def read_pairs(path: Path, samples: list[Sample], skip_missing: bool) -> Pairs:
    """Reads a pairs file.

    A photo is found by its person, and by the number that ends its name or else its image number.
    """
    listed, fold_size = _parse(path)
    by_photo = defaultdict(list)
    for index, sample in enumerate(samples):
        number = _LAST_NUMBER.search(stem(sample.source))
        by_photo[spelling_key(sample.label), int(number[0]) if number else sample.number].append(index)

    def index_of(name: str, number: int) -> int:
        first, *others = by_photo.get((spelling_key(name), number), [-1])
        if others:
            raise UserError(
                f"split.pairs: {name} {number} fits both {samples[first].source} and {samples[others[0]].source}. "
                "Rename one."
            )
        return first

    indices = {photo: index_of(*photo) for pair in listed for photo in pair}
    pairs = Pairs(
        np.array([[indices[photo] for photo in pair] for pair in listed]), np.arange(len(listed)) // fold_size
    )
    whole = pairs.samples.min(1) >= 0
    if missing := [f"{name} {number}" for (name, number), index in indices.items() if index < 0]:
        lost = f"{(~whole).sum():,} of the {counted(len(whole), 'pair')} in {path.name}"
        if not skip_missing:
            raise UserError(
                f"split.pairs: the data lacks a photo for {lost}: {some(missing, 3)}. Add the photos, or leave those "
                "pairs out with --set split.skip_missing=true."
            )
        notify(f"Photos are missing, so {lost} are left out, and the result is not that of the whole file")
    return pairs.where(whole)


def _parse(path: Path) -> tuple[list[tuple[Photo, Photo]], int]:
    """The pairs, and how many of them make a fold."""
    lines = [(number, line.strip()) for number, line in enumerate(read_lines(path), 1) if line.strip()]
    header = lines[0][1].split() if lines else []
    if len(header) != 2 or not all(map(_NUMBER.fullmatch, header)) or int(header[0]) < 2 or not int(header[1]):
        raise UserError(
            f"{path} should start with the number of folds, two or more, and the number of pairs of each kind in a "
            "fold, as in LFW's `10 300`."
        )
    pairs = []
    for number, line in lines[1:]:
        cells = re.split(r"\s*\t\s*", line) if "\t" in line else line.split()  # between tabs, names may hold spaces
        cells = [*cells[:2], cells[0], cells[2]] if len(cells) == 3 else cells
        if len(cells) != 4 or not all(map(_NUMBER.fullmatch, cells[1::2])):
            raise UserError(f"{path}, line {number}: a pair should be `name i j`, or `name i other j`.")
        pairs.append(((cells[0], int(cells[1])), (cells[2], int(cells[3]))))
    folds, fold_size = int(header[0]), 2 * int(header[1])
    if len(pairs) != folds * fold_size:
        raise UserError(f"{path} has {len(pairs):,} pairs, but its first line promises {folds * fold_size:,}.")
    return pairs, fold_size
