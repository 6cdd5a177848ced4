"""Image folders: one folder for each class, or one flat folder whose file names hold the person."""

import re
from collections import Counter
from pathlib import Path

from torchface.data.images.files import find_images, stem
from torchface.data.sets.image_files import ImageFile, names_under, source_of
from torchface.data.sets.levels import Placed, class_folders, place
from torchface.data.sets.names import Name, guess_names, match_names, parse_name
from torchface.data.sets.samples import Source
from torchface.data.sets.settings import DataSettings
from torchface.errors import UserError, some
from torchface.filenames import natural_key, spelling_key
from torchface.outputs.library_layout import is_crop, is_unnamed
from torchface.text import shared_start


def open_folder(folder: Path, settings: DataSettings) -> Source:
    """The images below a folder, each with the class that its folders or its name give it."""
    paths, others = find_images(folder)
    if not paths:
        hint = f" It holds {some(others, 3)}; give an array or a list by its own path, and unpack archives."
        raise UserError(f"There are no images in {folder}.{hint if others else ''}")

    unnamed: set[str] = set()
    if 2 * sum(map(is_crop, paths)) > len(paths):  # the `people` folder of a library
        paths, unnamed = _without_unnamed_groups(paths)
        settings = settings.model_copy(update={"labels": "folders"}) if unnamed else settings
    files = _unwrapped(place(paths, settings), folder, settings)
    if any(file.folders for file in files) and settings.labels != "names" and not _pattern_gives_labels(settings):
        files = _in_class_folders(files, folder, settings)
        names = _by_folder(files, settings)
    elif settings.labels == "folders":
        raise UserError(f"data.labels is folders, but {folder} has no folders of images.")
    else:
        names = _by_name([stem(file.path) for file in files], settings)
    images = [ImageFile(file.path, name, file.side) for file, name in zip(files, names, strict=True)]
    source = source_of(folder, images, [*others, *set(paths) - {file.path for file in files}])
    if unnamed:
        source.notes["The groups that have no name yet are left out"] = sorted(unnamed, key=natural_key)
    return source


def _without_unnamed_groups(paths: list[str]) -> tuple[list[str], set[str]]:
    """The paths to keep, and the groups that are left out once any group has a name.

    An unnamed group is often more of a named person, and would take that person's faces.
    """
    named = [path for path in paths if not is_unnamed(path.partition("/")[0])]
    if not any("/" in path for path in named):
        return paths, set()
    return named, set(filter(is_unnamed, (path.partition("/")[0] for path in paths)))


def _pattern_gives_labels(settings: DataSettings) -> bool:
    if settings.pattern is None or settings.labels == "folders" or settings.level:
        return False
    return settings.classes == "people" or "label" in re.compile(settings.pattern).groupindex


def _unwrapped(files: list[Placed], folder: Path, settings: DataSettings) -> list[Placed]:
    """Takes off the outer folders that unzipping adds.

    If the last of them holds just one person's photos, it is that person's name, and stays.
    """
    chains = {file.folders for file in files}
    wrappers = shared_start(chains)
    if not wrappers:
        return files
    stays = len(chains) == 1 and settings.labels != "names" and _is_a_person(files, folder, settings)
    return [Placed(path, folders[len(wrappers) - stays :], side) for path, folders, side in files]


def _is_a_person(files: list[Placed], folder: Path, settings: DataSettings) -> bool:
    people = Counter(name.person if (name := parse_name(stem(file.path))) else None for file in files)
    repeated = sum(count for person, count in people.items() if person and count > 1)
    several_people = len(people) > 1 and repeated * 10 >= len(files) * 9
    parent, last = [folder.resolve().name, *files[0].folders][-2:]
    is_wrapper = several_people or parent == last or settings.pattern
    return settings.labels == "folders" or not is_wrapper


def _in_class_folders(files: list[Placed], folder: Path, settings: DataSettings) -> list[Placed]:
    """Drops the files that lie outside the class folders. A test image that is named after a class joins it instead."""
    trained = [file for file in files if file.side in (None, "train")]
    loose = [file.path for file in trained if not file.folders]
    if settings.labels == "auto" and not settings.level and len(loose) * 2 >= len(trained):
        raise UserError(
            f"{folder} has images both in folders and beside them ({some(loose, 3)}). "
            "Set data.labels to folders or to names, or move them."
        )
    known = {spelling_key(chain[-1]): chain for chain in {file.folders for file in trained} if chain}

    def filed(file: Placed) -> Placed:
        if file.folders or file.side in (None, "train"):
            return file
        name = parse_name(stem(file.path)) or Name(stem(file.path))
        return file._replace(folders=known.get(spelling_key(name.person), ()))

    return [file for file in map(filed, files) if file.folders]


def _by_folder(files: list[Placed], settings: DataSettings) -> list[Name]:
    labels = class_folders(files, settings)
    names = names_under(labels, [file.path for file in files], settings)
    if any(name.person for name in names) or len({file.folders for file in files}) <= len(set(labels)):
        return names
    # Within a group, each person may have a folder.
    return [
        name._replace(person=file.folders[-1]) if file.folders[-1] != name.label else name
        for name, file in zip(names, files, strict=True)
    ]


def _by_name(stems: list[str], settings: DataSettings) -> list[Name]:
    names = (
        match_names(stems, settings.pattern) if settings.pattern else guess_names(stems, settings.classes == "groups")
    )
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
