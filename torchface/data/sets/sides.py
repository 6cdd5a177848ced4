"""Data that comes already split: telling its training, validation and test parts."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import get_args

from torchface.data.sets.samples import Sample, Side
from torchface.errors import Notes

SIDES: tuple[Side, ...] = get_args(Side)
_HELD_OUT: tuple[Side, ...] = ("test", "validation")  # the first that is there is tested on

_ENDING = "s?(set|data(set|base)?|db|images?|imgs?|faces?|[xy]|集)?"
_SIDE_WORDS: dict[Side, re.Pattern[str]] = {
    "train": re.compile(f"[xy]?(train(ing|val)?|gallery|训练){_ENDING}"),
    "test": re.compile(f"[xy]?(test(ing)?|probe|query|测试){_ENDING}"),
    "validation": re.compile(f"[xy]?(val(id(ation)?)?|eval(uation)?|验证){_ENDING}"),
}
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_A-Za-z]+")


def side_named(name: str) -> Side | None:
    """The side that a name such as `training_set`, `TestDatabase` or `x_val` speaks of."""
    words = [word.lower() for word in _WORDS.findall(name)]
    found = [side for side, pattern in _SIDE_WORDS.items() if any(map(pattern.fullmatch, words))]
    return found[0] if found and found[:2] != ["train", "test"] else None


def held_out(sides: Iterable[Side | None]) -> Side | None:
    """The side to test on, if these make a split."""
    present = set(sides)
    return next((side for side in _HELD_OUT if {"train", side} <= present), None)


def split_note(samples: list[Sample]) -> Notes:
    """Says how a ready-made split is used, if there is one."""
    counts = Counter(sample.side for sample in samples)
    if not (tested := held_out(counts)):
        return {}
    unused = counts["validation"] if tested == "test" else 0
    note = (
        f"The data comes split into {counts['train']:,} training and {counts[tested]:,} {tested} images, "
        "which train uses unless the config has a split"
    )
    return {note + (f". That leaves out the {unused:,} validation images" if unused else ""): []}
