"""Reading the person and the image number from a file name."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from torchface.errors import UserError, some

_NUMBERED = re.compile(r"(.*[^-_ .(])[-_ .]+\(?([0-9]{1,18})\)?")  # AR001-1, m-001-01, Name_0001, Ada (2)
_VARIANT = re.compile(r"([^.]*[0-9])\.[^.]+")  # subject01.happy
_COPY = re.compile(r"(?<=[0-9])( - copy| copy)?( \([0-9]+\))?$", re.IGNORECASE)
_LAST_NUMBER = re.compile(r"(?<![0-9])([0-9]{1,18})\)?$")
_CAMERA = re.compile(r"(img|dsc[fn]?|pxl|dcim|photo|image|screenshot)([-_ ].*)?", re.IGNORECASE)

PATTERN_HINT = r"or set data.pattern, such as (?P<person>[a-z]+)(?P<number>\d+)"


class Name(NamedTuple):
    person: str
    number: int | None = None
    label: str | None = None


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


def guess_names(stems: Sequence[str]) -> list[Name]:
    """The people in a flat folder. A bare name, as in `ada.jpg`, is a person, unless it looks like something else."""
    parsed = [parse_name(stem) for stem in stems]
    people = {name.person for name in parsed if name}
    bare = [stem for stem, name in zip(stems, parsed, strict=True) if not name and stem not in people]
    # Among many numbered files, a few bare names are strays, not people with one photo.
    strays = len(bare) * 10 < len(stems)
    if unclear := [stem for stem in bare if strays or stem[-1:].isdigit() or _CAMERA.fullmatch(stem)]:
        raise UserError(
            f"The names {some(unclear)} do not tell who is in them. Put each person's images in a folder of their own, "
            f"name the files like ada_1.jpg, {PATTERN_HINT}."
        )
    names = [name or Name(stem) for stem, name in zip(stems, parsed, strict=True)]
    if len(stems) > 1 and len({name.person for name in names}) == 1:
        raise UserError(
            f"The names {some(stems, 3)} may be of one person or of one each. "
            f"Put each person's images in a folder of their own, {PATTERN_HINT}."
        )
    return names


def is_numbered(people: Sequence[str], numbers: Sequence[int | None]) -> bool:
    """Whether the numbers are a scheme that people share, as in AR, and not a camera's counter or a count from 0."""
    if not all(numbers):
        return False
    people_by_number = Counter(number for _, number in set(zip(people, numbers, strict=True)))
    everyone = len(set(people))
    return max(people_by_number.values()) * 2 > everyone if everyone > 1 else 1 in people_by_number
