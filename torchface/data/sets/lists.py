"""Lists with an image's path and its label on each line, such as OpenCV's `path;label`."""

import os
import re
from collections import Counter
from functools import cache
from pathlib import Path

from torchface.data.images.decoding import IMAGE_SUFFIXES
from torchface.data.images.files import suffix
from torchface.data.sets.image_files import ImageFile, names_under, source_of
from torchface.data.sets.questions import which_reading
from torchface.data.sets.samples import Side, Source
from torchface.data.sets.settings import DataSettings
from torchface.data.sets.sides import side_named
from torchface.data.tables.rows import Row, read_rows
from torchface.data.variables import LABEL_NAMES
from torchface.errors import UserError, notify, some, suggest
from torchface.filenames import clean_name, natural_key
from torchface.text import shared_start

LIST_SUFFIXES = (".txt", ".csv", ".tsv", ".lst", ".list", ".ext", "")
# The folder that the paths start from is found by trying about this many of them.
PATHS_TRIED = 20
SPLIT_HEADINGS = ("split", "set", "subset", "partition", "phase", "usage")

_OTHER_PATH = re.compile(r"[^,;|\t]*([/\\][^,;|\t]+|\.[A-Za-z]\w*)")


def open_list(path: Path, settings: DataSettings) -> Source:
    """Reads a list of images. A further column of words such as train and test gives a ready-made split."""
    lines, typed, columns = _read_columns(path)
    sides: list[Side | None] = [None] * len(typed)
    for name, cells in list(columns.items()):
        if len(columns) > 1 and name != settings.labels_variable and _is_a_split(name, cells):
            sides = list(map(side_named, columns.pop(name)))
            if None in sides:  # ignoring the column would put its test images into training
                row = sides.index(None)
                raise UserError(
                    f'{path}, line {lines[row]} has "{cells[row]}" in the column {name}, where the other lines say '
                    "train, test or validation. Correct or remove it."
                )
    labels = [clean_name(label) for label in _label_column(path, columns, settings)]
    for line, file, label in zip(lines, typed, labels, strict=True):
        if not (file and label):
            raise UserError(f"{path}, line {line} should hold an image's path and its label. Complete or remove it.")
    root, paths = _located(path, [re.sub(r"[\\/]+", "/", file).removeprefix("./") for file in typed])
    files = dict.fromkeys(map(ImageFile, paths, names_under(labels, paths, settings), sides))
    return source_of(root, sorted(files, key=lambda file: natural_key(file.path)))


def _is_a_split(heading: str, cells: list[str]) -> bool:
    """Whether a column gives the sides of a split, even if some of its cells are mistyped or blank."""
    counts = Counter(map(cache(side_named), filter(None, cells)))
    named = counts.total() - counts[None]
    if heading.lower() in SPLIT_HEADINGS or not counts[None]:
        return named > 0
    return 2 * named >= counts.total() and bool(counts["train"] or counts["test"])


def _path_worth(cell: str) -> float:
    return 1 if suffix(cell) in IMAGE_SUFFIXES else 0.5 * bool(_OTHER_PATH.fullmatch(cell))


def _read_columns(path: Path) -> tuple[list[int], list[str], dict[str, list[str]]]:
    """Each row's line and path, and the other columns by their heading, or else by their number."""
    rows, separator = read_rows(path, _path_worth)
    rows = [row for row in rows if not row.cells[0].startswith("#")]
    if separator == " " and not _is_tidy(rows[-PATHS_TRIED:]):
        rows = [Row(line, _path_and_label(cells)) for line, cells in rows]
    width = max((len(row.cells) for row in rows), default=0)
    table = [row.cells + [""] * (width - len(row.cells)) for row in rows]
    worth = [sum(_path_worth(cells[place]) for cells in table[-PATHS_TRIED:]) for place in range(width)]
    if not any(worth):
        raise UserError(f"{path} is not a list of images. Each line should hold a path and a label: ada/1.jpg,Ada")
    where = worth.index(max(worth))
    first, end = _image_rows(path, table, where)
    if end < len(table):
        notify(f"These last lines of {path.name} are taken for totals, and left out", (row.line for row in rows[end:]))
    rows, table = rows[:end], table[:end]
    header = table[first - 1] if first and sum(map(bool, table[first - 1])) > 1 else [""] * width
    columns = [list(cells) for cells in zip(*table[first:], strict=True)]
    others = {header[place] or str(place + 1): cells for place, cells in enumerate(columns) if place != where}
    return (
        [row.line for row in rows[first:]],
        columns[where],
        {name: cells for name, cells in others.items() if any(cells)},
    )


def _image_rows(path: Path, table: list[list[str]], where: int) -> tuple[int, int]:
    """Where the images start, below any titles and headings, and where they end, above any rows of totals."""
    usual_worth = max(_path_worth(cells[where]) for cells in table[-PATHS_TRIED:])

    def is_image(cells: list[str]) -> bool:
        file = cells[where].replace("\\", "/")
        if _path_worth(file) >= usual_worth or any(os.path.isfile(base / file) for base in (path.parent, Path())):
            return True
        # A path may have no suffix. Unlike a heading, it has a label that other lines have too.
        labels = cells[:where] + cells[where + 1 :]
        return bool(_path_worth(file)) and sum(other[:where] + other[where + 1 :] == labels for other in table) > 1

    def is_total(cells: list[str]) -> bool:
        words = [cell for cell in cells if re.search(r"[^\W\d]", cell)]
        is_summary = len(words) < 2 or "total" in words[0].lower()
        # A line with a person's name and no path is incomplete, and no total.
        has_name = any(word in row for row in table[-PATHS_TRIED:] if row is not cells for word in words)
        return is_summary and not (has_name or _path_worth(cells[where]) or is_image(cells))

    end = len(table)
    while is_total(table[end - 1]):
        end -= 1
    return next(index for index, cells in enumerate(table) if is_image(cells)), end


def _is_tidy(rows: list[Row]) -> bool:
    """Whether spaces only separate columns: a path, and then numbers or sides."""
    return all(
        _path_worth(first) and all(cell.lstrip("-").isdigit() or side_named(cell) for cell in rest)
        for _, (first, *rest) in rows
    )


def _path_and_label(words: list[str]) -> list[str]:
    """Splits a line at the end of its path. The path and the label may hold spaces, so the suffix marks that end."""
    end = max(range(len(words)), key=lambda place: _path_worth(words[place])) + 1
    cut = end if end < len(words) else 1
    return [" ".join(words[:cut]), " ".join(words[cut:])]


def _label_column(path: Path, columns: dict[str, list[str]], settings: DataSettings) -> list[str]:
    if not columns:
        raise UserError(f"{path} has no labels. Add one to each line, or give --data the folder of the images.")
    if named := settings.labels_variable:
        if named not in columns:
            raise UserError(f"data.labels_variable: {path} has no column {named}. {suggest(named, columns)}")
        return columns[named]
    # A column that differs on every line only numbers the lines.
    fitting = [name for name, cells in columns.items() if len(set(cells)) < len(cells)] or list(columns)
    fitting = [name for name in fitting if name.lower() in LABEL_NAMES] or fitting
    if len(fitting) > 1:
        readings = {f'"data.labels_variable={name}"': columns[name] for name in fitting[:5]}
        raise which_reading(f"Several columns of {path} could be the label.", readings)
    return columns[fitting[0]]


def _located(path: Path, files: list[str]) -> tuple[Path, list[str]]:
    """The folder that the paths start from, and the paths within it.

    The paths in a list from another machine start with folders that are not here, and those are taken off.
    """
    if not shared_start([file.split("/")[:1] for file in files]) and any(map(os.path.isabs, files)):
        raise UserError(f"{path} mixes absolute paths with others. Make them all start from the list's folder.")
    shared = shared_start([file.split("/")[:-1] for file in files])
    start = "".join(f"{folder}/" for folder in shared)
    files = [file[len(start) :] for file in files]
    tried = files[:: len(files) // PATHS_TRIED + 1]
    beside = [folder for folder in path.parent.iterdir() if os.path.isdir(folder)]
    for dropped in range(len(shared) + 1):
        lead = os.path.expanduser(start.split("/", dropped)[-1])
        for bases in ([path.parent], [Path()], beside, [path.parent / ".."]):
            found = [base / lead for base in bases if any(os.path.isfile(base / lead / file) for file in tried)]
            if len(found) > 1:
                raise UserError(f"The paths in {path} fit several folders: {some(found)}. Move it into the right one.")
            if found:
                return found[0], files
    raise UserError(
        f"The images in {path} are not there, such as {start}{files[0]}. Move the list to where its paths start."
    )
