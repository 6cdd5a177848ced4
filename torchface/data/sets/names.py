"""Reading the person and the image number from a file name."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from torchface.data.sets.questions import UNLABELLED_HINT, Readings, which_reading
from torchface.errors import UserError, some
from torchface.text import shared_start

_NUMBERED = re.compile(r"(.*[^-_ .(])[-_ .]+\(?([0-9]{1,18})\)?")  # AR001-1, m-001-01, Name_0001, Ada (2)
_VARIANT = re.compile(r"([^.]*[0-9])\.[^.]+")  # subject01.happy
_COPY = re.compile(r"(?<=[0-9])( - copy| copy)?( \([0-9]+\))?$", re.IGNORECASE)
_LAST_NUMBER = re.compile(r"(?<![0-9])([0-9]{1,18})\)?$")
_CAMERA = re.compile(r"(img|dsc[fn]?|pxl|dcim|photo|image|screenshot)([-_ ].*)?", re.IGNORECASE)
_YEAR, _MONTH, _DAY = "(19|20)[0-9]{2}", "(0[1-9]|1[0-2])", "(0[1-9]|[12][0-9]|3[01])"
_DATE = re.compile(
    rf"(?<![0-9])({_YEAR}{_MONTH}{_DAY}([0-9]{{6,}})?|{_YEAR}[-_.]{_MONTH}|{_DAY}[-_.]{_DAY}[-_.]{_YEAR})(?![0-9])"
)
_SEX = re.compile(r"[a-z]|(fe)?male|(wo)?m[ae]n", re.IGNORECASE)

MAX_OFFERED = 4
_WORD, _GAP = r"[^\W_]+", r"[\W_]+"
_USUAL_PATTERN = rf"(?P<person>.+?)({_GAP}(?P<number>\d+)\)?)?\Z"
# The other places in a name where the person may stand.
_OTHER_PATTERNS = (
    *(f"{(_WORD + _GAP) * skipped}(?P<person>{_WORD})" for skipped in range(4)),
    f"(?P<person>{_WORD}{_GAP}{_WORD})",
    r"(?P<person>\D*[^\W\d_])",
    r"\d+[\W_]*(?P<person>\D+)\Z",
    r"(?P<person>\d+)",
)


class Name(NamedTuple):
    person: str
    number: int | None = None
    label: str | None = None


def holds_date(name: str) -> bool:
    return bool(_DATE.search(name))


def last_number(stem: str) -> int | None:
    match = _LAST_NUMBER.search(_COPY.sub("", stem))
    return int(match[1]) if match else None


def parse_name(stem: str) -> Name | None:
    """The person that a name holds beside a number or a variant, if it has that form."""
    if match := _NUMBERED.fullmatch(_COPY.sub("", stem)) or _NUMBERED.fullmatch(stem):
        return None if _CAMERA.fullmatch(match[1]) else Name(match[1], int(match[2]))
    match = _VARIANT.fullmatch(stem)
    return Name(match[1]) if match else None


def match_names(stems: Sequence[str], pattern: str) -> list[Name]:
    matches = [re.match(pattern, stem) for stem in stems]
    found = [match.groupdict() if match else {} for match in matches]
    if failed := [stem for stem, parts in zip(stems, found, strict=True) if not _usable(parts)]:
        raise UserError(f"data.pattern does not fit {some(failed)}. Change it, or move those files out of the folder.")
    return [
        Name(
            parts.get("person") or parts["label"],
            int(parts["number"]) if parts.get("number") else None,
            parts.get("label"),
        )
        for parts in found
    ]


def _usable(parts: dict[str, str]) -> bool:
    return bool(parts.get("person") or parts.get("label")) and (parts.get("number") or "0").isdecimal()


def guess_names(stems: Sequence[str], groups: bool = False) -> list[Name]:
    """The people in a flat folder. A bare name, as in `ada.jpg`, is a person, unless it looks like something else."""
    parsed = [parse_name(stem) for stem in stems]
    numbered = {name.person for name in parsed if name}
    bare = [stem for stem, name in zip(stems, parsed, strict=True) if not name and stem not in numbered]
    # Among many numbered files, a few bare names are strays, not people with one photo.
    strays = len(bare) * 10 < len(stems)
    unclear = [stem for stem in bare if strays or stem[-1:].isdigit() or _CAMERA.fullmatch(stem)]
    names = [name or Name(stem) for stem, name in zip(stems, parsed, strict=True)]
    people = list(dict.fromkeys(name.person for name in names))
    if unclear:
        problem = f"The names {some(unclear)} do not tell who is in them."
    elif len(stems) > 1 and len(people) == 1:
        problem = f"The names {some(stems, 3)} may be of one person or of one each."
    elif sum(map(holds_date, people)) * 10 >= len(people):
        problem = f"Names such as {next(filter(holds_date, people))} hold a date where the person's name should be."
    elif not groups and (_split_by_session(people) or _one_image_each_by_mistake(stems, names)):
        problem = f"The names {some(stems, 3)} can be read in more than one way."
    else:
        return names
    raise which_reading(
        problem,
        name_readings(stems),
        "Or put each person's images in a folder of their own, name the files like ada_1.jpg, or write your own "
        rf"data.pattern, such as (?P<person>[a-z]+)(?P<number>\d+). {UNLABELLED_HINT}",
    )


def name_readings(stems: Sequence[str]) -> Readings:
    """The ways to read these names that give several people, likeliest first."""
    usual = _people_by(_USUAL_PATTERN, stems)
    readings = dict(list(_other_readings(stems).items())[:MAX_OFFERED]) | {
        _USUAL_PATTERN: usual if len(set(usual)) > 1 else []
    }
    return {f'"data.pattern={pattern}"': people for pattern, people in readings.items() if people}


def _people_by(pattern: str, stems: Sequence[str]) -> list[str]:
    """The person in each name, by this pattern. The list is empty unless the pattern fits every name."""
    people = [match["person"] for match in map(re.compile(pattern).match, stems) if match]
    return people if len(people) == len(stems) else []


def _other_readings(stems: Sequence[str]) -> dict[str, list[str]]:
    readings = {pattern: _people_by(pattern, stems) for pattern in _OTHER_PATTERNS}
    return {pattern: people for pattern, people in readings.items() if _recur(people) and not holds_date(people[0])}


def _recur(values: Iterable[Hashable]) -> bool:
    """Whether there are several values, and hardly any occurs only once."""
    counts = Counter(values)
    return len(counts) > 1 and sum(count == 1 for count in counts.values()) * 20 <= counts.total()


def _split_by_session(people: list[str]) -> bool:
    """Whether the names may hold a session after the person, so that their meaning is in doubt.

    s1_left, s1_right and s2_left may be three people or two. AR's m-001 and w-001 are not in doubt.
    """
    words = [re.split(_GAP, person) for person in people]
    first = len(shared_start(words))
    heads, tails = (
        ["".join(of_name[first : first + 1]) for of_name in words],
        [tuple(of_name[first + 1 :]) for of_name in words],
    )
    if not _recur(heads) or all(map(_SEX.fullmatch, heads)):
        return False
    # Real people share given names and surnames too, but not both throughout.
    return _recur(tails) or not any(map(str.isalpha, heads))


def _one_image_each_by_mistake(stems: Sequence[str], names: list[Name]) -> bool:
    """Whether everyone has only one image because the wrong part of the name was taken for the person.

    In 1_7, 2_7 and 3_8, the people may be 7 and 8.
    """
    if len({name.person for name in names}) * 10 < len(names) * 9:
        return False
    numbers = {name.number for name in names}
    is_one_shot = len(numbers) == 1 and names[0].number in range(100)  # everyone's image 1, say
    are_plain_names = None not in numbers and not any(re.search(r"\d", name.person) for name in names)
    return not (is_one_shot or are_plain_names) and bool(_other_readings(stems))


def is_numbered(people: Sequence[str], numbers: Sequence[int | None]) -> bool:
    """Whether the numbers are a scheme that people share, as in AR, and not a camera's counter or a count from 0."""
    if not all(numbers):
        return False
    people_by_number = Counter(number for _, number in set(zip(people, numbers, strict=True)))
    everyone = len(set(people))
    return max(people_by_number.values()) * 2 > everyone if everyone > 1 else 1 in people_by_number
