"""Image folders: one folder for each class, or one flat folder whose file names hold the person."""

import os
import re
from collections import Counter
from itertools import takewhile
from pathlib import Path

from torchface.data.images.decoding import read_file
from torchface.data.images.files import clean_name, find_images, stem
from torchface.data.sets.names import Name, guess_names, is_numbered, last_number, match_names, parse_name
from torchface.data.sets.samples import Sample, Source, natural_key, positions
from torchface.data.sets.settings import DataSettings
from torchface.errors import UserError, some

_SIDES = {"train", "training", "test", "testing", "val", "valid", "validation", "gallery", "probe"}


def open_folder(folder: Path, settings: DataSettings) -> Source:
    paths, ignored = find_images(folder)
    if not paths:
        hint = (
            f" It holds {some(ignored, 3)}; give a .mat file by its own path, and unpack archives." if ignored else ""
        )
        raise UserError(f"There are no images in {folder}.{hint}")

    top = _common_folder(paths, folder, settings)
    loose = [path for path in paths if "/" not in path[len(top) :]]
    if len(loose) < len(paths) and settings.labels != "names" and not _pattern_gives_labels(settings):
        if settings.labels == "auto" and len(loose) * 2 >= len(paths):
            raise UserError(
                f"{folder} has images both in folders and beside them ({some(loose, 3)}). "
                "Set data.labels to folders or to names, or move them."
            )
        ignored += loose
        paths = [path for path in paths if "/" in path[len(top) :]]
        names = _by_folder(paths, [clean_name(path[len(top) :].partition("/")[0]) for path in paths], settings)
        if settings.labels == "auto" and {(name.label or name.person).lower() for name in names} <= _SIDES:
            raise UserError(
                f"The folders in {folder} look like the sides of a split, not like classes. Give --data the training "
                "folder, and evaluate with --data the test folder; or set data.labels to folders."
            )
    elif settings.labels == "folders":
        raise UserError(f"data.labels is folders, but {folder} has no folders of images.")
    else:
        names = _by_name([stem(path) for path in paths], settings)

    owners = [name.person or name.label or "" for name in names]
    numbered = is_numbered(owners, [name.number for name in names])
    numbers = [name.number or 0 for name in names] if numbered else positions(owners)
    samples = [
        Sample(path, name.label or name.person, name.person or None, number, row)
        for row, (path, name, number) in enumerate(zip(paths, names, numbers, strict=True))
    ]
    root = os.path.join(folder.absolute(), "")
    return Source(samples, _Reader(root), sorted(ignored, key=natural_key))


class _Reader:
    """A class and not a closure, so that a DataLoader can send it to its workers."""

    def __init__(self, root: str) -> None:
        self.root = root

    def __call__(self, sample: Sample) -> bytes:
        return read_file(self.root + sample.source)


def _pattern_gives_labels(settings: DataSettings) -> bool:
    if settings.pattern is None or settings.labels == "folders":
        return False
    return settings.classes == "people" or "label" in re.compile(settings.pattern).groupindex


def _common_folder(paths: list[str], folder: Path, settings: DataSettings) -> str:
    """The wrapping that unzipping adds. A last folder with one person's photos is that person, not wrapping."""
    first, last = (path.split("/")[:-1] for path in (paths[0], paths[-1]))
    wrappers = [name for name, _ in takewhile(lambda pair: pair[0] == pair[1], zip(first, last, strict=False))]
    top = "".join(f"{name}/" for name in wrappers)
    if not wrappers or settings.labels == "names" or any("/" in path[len(top) :] for path in paths):
        return top
    people = Counter(name.person if (name := parse_name(stem(path))) else None for path in paths)
    repeated = sum(count for person, count in people.items() if person and count > 1)
    several_people = len(people) > 1 and repeated * 10 >= len(paths) * 9
    named_twice = [folder.resolve().name, *wrappers][-2] == wrappers[-1]
    if settings.labels == "auto" and (several_people or named_twice or settings.pattern):
        return top
    return top[: -len(wrappers[-1]) - 1]


def _by_folder(paths: list[str], labels: list[str], settings: DataSettings) -> list[Name]:
    stems = [stem(path) for path in paths]
    if settings.pattern:
        told: list[Name | None] = list(match_names(stems, settings.pattern))
    elif settings.classes == "groups":
        told = [parse_name(text) for text in stems]
        # Names such as male_001 count images; they tell people only if a class has several.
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


def _by_name(stems: list[str], settings: DataSettings) -> list[Name]:
    names = match_names(stems, settings.pattern) if settings.pattern else guess_names(stems)
    if settings.classes == "people":
        return [Name(name.person, name.number) for name in names]
    # The group leads the person's name, as in AR's m-001 and w-001.
    names = [name._replace(label=name.label or re.split(r"[-_ ]", name.person)[0]) for name in names]
    if not settings.pattern and len({name.label for name in names}) > max(2, len({name.person for name in names}) / 2):
        raise UserError(
            f"data.classes is groups, but names like {stems[0]} do not tell the group. Use a folder for each group, "
            "or a data.pattern with a (?P<label>...) group."
        )
    return [name._replace(person="") if name.person == name.label else name for name in names]
