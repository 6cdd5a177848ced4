"""From image files whose classes are known, by their folders or from a list, to a source."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from torchface.data.images.decoding import PageReader, page_frames, read_file
from torchface.data.images.files import stem
from torchface.data.sets.names import Name, is_numbered, last_number, match_names, parse_name
from torchface.data.sets.samples import Content, Sample, Side, Source, positions
from torchface.data.sets.settings import DataSettings
from torchface.data.sets.sides import split_note
from torchface.filenames import natural_key, spelling_key

# Opening every TIFF to count its pages would slow all sets down, so this many are asked first.
TIFFS_ASKED = 16

# By sample, the TIFF file and the frame in it.
Pages = dict[str, tuple[str, int]]


class ImageFile(NamedTuple):
    path: str
    name: Name
    side: Side | None = None


def names_under(labels: Sequence[str], paths: Sequence[str], settings: DataSettings) -> list[Name]:
    """For files whose classes are known, reads the image number from each name, and within a group the person."""
    stems = [stem(path) for path in paths]
    if settings.pattern:
        told: list[Name | None] = list(match_names(stems, settings.pattern))
    elif settings.classes == "groups":
        told = [parse_name(text) for text in stems]
        # In a name such as male_001, the number counts images. The first part names a person only if a class has
        # several different ones.
        people = Counter(
            label for label, _ in {(label, name.person) for label, name in zip(labels, told, strict=True) if name}
        )
        if not any(count > 1 for count in people.values()):
            return [Name("", last_number(text), label) for text, label in zip(stems, labels, strict=True)]
    else:
        return [Name(label, last_number(text)) for text, label in zip(stems, labels, strict=True)]
    return [
        Name(label if settings.classes == "people" else name.person, name.number, label)
        if name
        else Name("", None, label)
        for name, label in zip(told, labels, strict=True)
    ]


def source_of(root: Path, files: list[ImageFile], ignored: Iterable[str] = ()) -> Source:
    """`files` lie below `root`. A name that is spelled in several ways is one class, and each page is an image."""
    start = os.path.join(root.absolute(), "")
    files, pages = _by_page(start, sorted(files, key=lambda file: file.side != "train"))
    spelled = _usual_spellings(file.name.label or file.name.person for file in files)
    labels = [spelled[file.name.label or file.name.person] for file in files]
    people = [spelled.get(file.name.person, file.name.person) for file in files]
    owners = [person or label for person, label in zip(people, labels, strict=True)]
    numbered = is_numbered(owners, [file.name.number for file in files])
    numbers = [file.name.number or 0 for file in files] if numbered else positions(owners)
    samples = [
        Sample(file.path, label, person or None, number, row, file.side)
        for row, (file, label, person, number) in enumerate(zip(files, labels, people, numbers, strict=True))
    ]
    notes = split_note(samples)
    if merged := [f'"{other}" is "{usual}"' for other, usual in spelled.items() if other.strip() != usual]:
        notes["Names that differ only in case or spacing are taken for one"] = merged
    return Source(samples, partial(_read, start, pages, PageReader()), sorted(ignored, key=natural_key), notes)


def _read(root: str, pages: Pages, reader: PageReader, sample: Sample) -> Content:
    if sample.source in pages:
        path, frame = pages[sample.source]
        return reader.read(root + path, frame)
    return read_file(root + sample.source)


def _usual_spellings(names: Iterable[str]) -> dict[str, str]:
    usual: dict[str, str] = {}
    return {
        name: usual.setdefault(spelling_key(name), name.strip() or name) for name, _ in Counter(names).most_common()
    }


def _by_page(root: str, files: list[ImageFile]) -> tuple[list[ImageFile], Pages]:
    """Puts the pages of multi-page TIFFs in their files' place."""
    tiffs = [file.path for file in files if file.path.lower().endswith((".tif", ".tiff"))]
    asked = tiffs[:: len(tiffs) // TIFFS_ASKED + 1]
    if all(len(page_frames(root + path)) == 1 for path in asked):
        return files, {}
    frames = {path: page_frames(root + path) for path in tiffs}
    images, pages = [], {}
    for file in files:
        if len(frames.get(file.path, ())) < 2:
            images.append(file)
            continue
        for page, frame in enumerate(frames[file.path], 1):
            pages[source := f"{file.path}#{page}"] = file.path, frame
            images.append(ImageFile(source, file.name._replace(number=None), file.side))
    return images, pages
