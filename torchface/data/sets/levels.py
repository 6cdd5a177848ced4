"""What the levels of a tree of folders stand for: the sides of a split, the classes, or neither."""

import re
from collections import Counter, defaultdict
from functools import cache
from typing import NamedTuple

from torchface.data.images.files import stem
from torchface.data.sets.names import holds_date, name_readings, parse_name
from torchface.data.sets.questions import UNLABELLED_HINT, which_reading
from torchface.data.sets.samples import Side
from torchface.data.sets.settings import DataSettings
from torchface.data.sets.sides import held_out, side_named
from torchface.errors import UserError, some, suggest
from torchface.filenames import clean_name, spelling_key

Folders = tuple[str, ...]

# Up to this many folders may be groups, sessions or sides, with the people told by the file names.
MAX_GROUPS = 5

_YEAR_OR_CAMERA = re.compile(r"(19[5-9]|20[0-4])[0-9]|DCIM|1[0-9]{2}[A-Z_]{5}")
_FULL_NAME = re.compile(r"[A-Z][a-z]+[_ ][A-Z]")
_FULL_NAME_OR_ID = re.compile(f"{_FULL_NAME.pattern}|.*[0-9]")


class Placed(NamedTuple):
    path: str
    folders: Folders  # those above it that may name its class
    side: Side | None = None


def place(paths: list[str], settings: DataSettings) -> list[Placed]:
    """Gives each file its side, if the folders hold a ready-made split such as train/ and test/.

    Those folders then name no class, and files that lie beside them are left out.
    """
    parents = [path.rpartition("/")[0] for path in paths]
    chains = {parent: tuple(clean_name(parent).split("/")) if parent else () for parent in set(parents)}
    files = [Placed(path, chains[parent]) for path, parent in zip(paths, parents, strict=True)]
    for level in range(max(map(len, chains.values()))):
        named = {name: side_named(name) for chain in chains.values() for name in chain[level : level + 1]}
        if held_out(named.values()) and (sided := _with_sides(files, level, named, settings)):
            files = sided
            break
    return _with_test_folder(files, clean_name(settings.test_folder)) if settings.test_folder else files


def _with_sides(files: list[Placed], level: int, named: dict[str, Side | None], settings: DataSettings) -> list[Placed]:
    """The files with the sides that their folders name.

    It is empty if those words only happen to be people's names, as with a Val and a Mr Train among many others.
    """
    sided, others = [], []
    for path, folders, _ in files:
        if side := named.get("".join(folders[level : level + 1])):
            # Unzipping often leaves train/train/.
            below = tuple(name for name in folders[level + 1 :] if _pure_side(name) != side)
            sided.append(Placed(path, folders[:level] + below, side))
        else:
            others.append(Placed(path, folders, "train"))
    trained = {file.folders for file in sided if file.side == "train"}
    share_folders = any(file.folders and file.folders in trained for file in sided if file.side != "train")
    are_the_classes = settings.labels == "folders" and not any(file.folders for file in sided)
    if are_the_classes or not (share_folders or len(sided) >= len(others)):
        return []
    return sided + others if level else sided


def _with_test_folder(files: list[Placed], name: str) -> list[Placed]:
    def side_of(file: Placed) -> Side:
        if f"/{name}/" in f"/{clean_name(file.path)}":
            return "test"
        return "train" if file.side in (None, "train") else "validation"

    sided = [file._replace(side=side_of(file)) for file in files]
    if held_out(file.side for file in sided) != "test":
        folders = dict.fromkeys(folder for file in files for folder in file.path.split("/")[:-1] if folder != name)
        raise UserError(f"data.test_folder: {name} should hold some of the images, not all. {suggest(name, folders)}")
    return sided


@cache
def _pure_side(folder: str) -> Side | None:
    """As `side_named`, but not for a full name that happens to hold such a word."""
    return None if _FULL_NAME.match(folder) else side_named(folder)


def class_folders(files: list[Placed], settings: DataSettings) -> list[str]:
    """The folder that names each file's class: the top one, unless the tree leaves room for doubt."""

    def at(level: int) -> list[str]:
        return [file.folders[:level][-1] for file in files]

    if settings.level or settings.labels == "folders":
        return at(settings.level or 1)
    tops, chains = at(1), Counter(file.folders for file in files)
    shown, people = some(dict.fromkeys(tops), 3), settings.classes == "people"
    if people and all(map(_is_nobody, set(tops))):
        problem, otherwise = f"The folders {shown} do not look like people.", UNLABELLED_HINT
    elif _holds_classes(chains, people) and not all(map(_is_named_after, files, tops)):
        problem = f"The folders {shown} hold folders of their own, and either may be the classes."
        otherwise = _split_hint(tops, at(2), settings)
    elif people and _names_hold_people(tops, files):
        problem = f"The folders {shown} may be the people, or the file names in them may tell the people."
        otherwise = "If the folders are groups, set data.classes to groups; if one is to test on, set data.test_folder."
    else:
        return tops
    depth = max(map(len, chains))
    by_names = name_readings([stem(file.path) for file in files]) if depth == 1 else {}
    by_level = {f"data.level={level}": at(level) for level in [*range(2, depth + 1), 1]}
    raise which_reading(problem, by_names | by_level, otherwise)


def _split_hint(tops: list[str], below: list[str], settings: DataSettings) -> str:
    if settings.test_folder or len(set(zip(tops, below, strict=True))) == len(set(below)):
        return ""
    tested = next((top for top in tops if side_named(top) == "test"), Counter(tops).most_common()[-1][0])
    return f'If the top ones are a split, also name the one to test on: --set "data.test_folder={tested}"'


def _is_nobody(folder: str) -> bool:
    is_date = folder[0].isdigit() and holds_date(folder)
    return is_date or bool(_YEAR_OR_CAMERA.fullmatch(folder) or _pure_side(folder))


def _holds_classes(chains: Counter[Folders], people: bool) -> bool:
    """Whether the top folders mostly hold folders that could be classes, and hardly any images of their own."""
    inside: dict[str, Counter[Folders]] = defaultdict(Counter)
    for (top, *below), count in chains.items():
        inside[top][tuple(below) if below and not _is_nobody(below[0]) else ()] += count
    hollow = [held for held in inside.values() if len(held) > 1 and held[()] * 10 < held.total()]
    seen = Counter(name for held in hollow for name in {below[0] for below in held if below})
    if any(name in inside and name != top for top, *below in chains for name in below):  # Ada/ beside test/Ada/
        return True
    # Where the classes are groups, each person may have a folder inside their group's. Those folders are not the
    # classes.
    if not people:
        return len(seen) * 2 <= seen.total() > 0
    return 2 * len(hollow) >= len(inside) or 2 * sum(held.total() for held in hollow) >= chains.total()


def _is_named_after(file: Placed, folder: str) -> bool:
    """Whether the file's name repeats that of the folder, as in S005/001/S005_001_01.png."""
    name, start = spelling_key(stem(file.path)), spelling_key(folder)
    return name.startswith(start) and not name[len(start) : len(start) + 1].isalnum()


def _names_hold_people(tops: list[str], files: list[Placed]) -> bool:
    """Whether the file names tell the people, and not the folders.

    That is so with female/s1_1.png and male/s3_1.png, or with the same names in day1/ and day2/.
    """
    folders = len(set(tops))
    if folders > MAX_GROUPS or 2 * sum(map(_is_named_after, files, tops)) > len(files):
        return False
    stems = [stem(file.path) for file in files]
    told = [name.person if (name := parse_name(text)) else text.partition("_")[0] for text in stems]
    people, pairs = set(told), set(zip(tops, told, strict=True))
    is_finer = len(people) > folders and 2 * folders <= len(pairs) <= len(files) / 1.5
    # Plain words, such as beach and party, are likelier to be occasions, unless every folder has them.
    are_names = 2 * sum(map(bool, map(_FULL_NAME_OR_ID.match, people))) > len(people)
    return is_finer and (are_names or len(pairs) >= 2 * len(people)) and not any(map(holds_date, people))
