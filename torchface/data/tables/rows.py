"""Splitting a text file into rows of cells, whichever common separator it has."""

import csv
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from torchface.errors import UserError

SEPARATORS = ("\t", ";", "|", ",", " ")  # of two that split a file equally well, the first is the likelier


class Row(NamedTuple):
    line: int
    cells: list[str]


def read_lines(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise UserError(f'{path} is not UTF-8 text. Save it as UTF-8, which Excel calls "CSV UTF-8".') from None


def read_rows(path: Path, worth: Callable[[str], float]) -> tuple[list[Row], str]:
    """The rows that are not empty, and the separator: the one whose cells are `worth` the most."""
    lines = read_lines(path)

    def fit(separator: str) -> float:
        rows = [cells[:50] for _, cells in _split([line[:2000] for line in lines[:50]], separator) if len(cells) > 1]
        alike = max(Counter(map(len, rows)).values(), default=0) / max(1, len(rows))
        # Spaces also occur within cells, so they are taken for the separator only if they split the rows clearly
        # better.
        return sum(worth(cell) for cells in rows for cell in cells) * alike / (2 if separator == " " else 1)

    try:
        return _split(lines, separator := max(SEPARATORS, key=fit)), separator
    except csv.Error as error:
        raise UserError(f"{path} is not a CSV table: {error}.") from None


def _split(lines: list[str], separator: str) -> list[Row]:
    reader = csv.reader((line.strip(" ") + "\n" for line in lines), delimiter=separator, skipinitialspace=True)
    return [Row(reader.line_num, cells) for raw in reader if any(cells := [cell.strip() for cell in raw])]
