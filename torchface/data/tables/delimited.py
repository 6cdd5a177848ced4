"""CSV files as spreadsheets save them: any common separator, decimal commas, a title on top, empty rows."""

import csv
import io
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from torchface.data.tables.arrays import Table
from torchface.errors import UserError, suggest

SEPARATORS = (";", "\t", "|", ",", " ")  # of two that split a file equally well, the first is the likelier
_MISSING = {
    "",
    "na",
    "n/a",
    "#n/a",
    "nan",
    "null",
    "none",
    "?",
    "-",
    "–",
    "—",
    ".",
    "inf",
    "-inf",
    "#div/0!",
    "#value!",
}
_SUMMARY = re.compile(r"((grand )?totals?|sum|mean|average):?", re.IGNORECASE)
_SPACING = str.maketrans({"\u2212": "-", "\u00a0": " ", "\u202f": " ", "'": " ", "’": " "})


def _number_pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    whole = rf"[0-9]+|[1-9][0-9]{{0,2}}([{grouping} ][0-9]{{3}})+"
    return re.compile(rf"[-+]?(({whole})([{decimal}][0-9]*)?|[{decimal}][0-9]+)([eE][-+]?[0-9]+)?")


_NUMBER = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


class _Row(NamedTuple):
    line: int
    cells: list[str]


def _plain(cell: str) -> str:
    """Without the marks that a spreadsheet's formats add."""
    return cell.translate(_SPACING).strip().removesuffix("%").strip("$€£ ")


def _is_number(cell: str) -> bool:
    cell = _plain(cell)
    return bool(_NUMBER["."].fullmatch(cell) or _NUMBER[","].fullmatch(cell))


def read_csv_table(
    path: Path, decimal: str | None = None, labels: Sequence[str] = (), header: bool | None = None
) -> Table:
    """`labels` names columns to carry along whatever they hold. `decimal` and `header` settle what is ambiguous."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f'{path} is not UTF-8 text. Save it as "CSV UTF-8".') from None
    try:
        separator = max(SEPARATORS, key=lambda separator: _fit(text, separator))
        rows = _rows(text, separator)
    except csv.Error as error:
        raise UserError(f"{path} is not a CSV table: {error}.") from None
    names, rows = _split_header(path, rows, header)
    while len(rows) > 1 and _SUMMARY.fullmatch(title := next(filter(None, rows[-1].cells))):
        warnings.warn(f"{path}: line {rows.pop().line} ({title}) sums the table up, so it is left out.", stacklevel=2)
    if unknown := [name for name in labels if name not in names]:
        raise UserError(f"--label: {path} has no column {unknown[0]}. {suggest(unknown[0], names)}")

    columns = dict(zip(names, map(list, zip(*(row.cells for row in rows), strict=True)), strict=True))
    # A column with neither a name nor values is what a trailing separator leaves.
    columns = {name: cells for name, cells in columns.items() if any(cells) or not name.startswith("column ")}
    numeric = {name: cells for name, cells in columns.items() if name not in labels and _holds_numbers(name, cells)}
    if not numeric:
        raise UserError(f"{path} has no column of numbers.")
    decimal = decimal or _decimal_mark(path, numeric, separator)
    values = np.stack([_parse(path, name, cells, rows, decimal) for name, cells in numeric.items()], axis=1)
    return Table(list(numeric), values, {name: cells for name, cells in columns.items() if name not in numeric})


def _rows(text: str, separator: str) -> list[_Row]:
    lines = io.StringIO(text) if separator != " " else (line.strip() for line in text.splitlines())
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = (_Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    return [row for row in rows if any(row.cells)]


def _fit(text: str, separator: str) -> tuple[bool, float]:
    """Whether the separator splits the first rows alike, and what share of the cells are then numbers."""
    rows = _rows(text[: text.find("\n", 50_000) + 1 or None], separator)
    width, count = Counter(len(row.cells) for row in rows).most_common(1)[0] if rows else (0, 0)
    alike = [row.cells for row in rows if len(row.cells) == width]
    has_numbers = any(_is_number(cell) for cells in alike for cell in cells)
    rival = any(other in cell for other in ";\t" if other != separator for cell in alike[-1]) if alike else False
    return width > 1 and has_numbers and not rival, round(count / max(1, len(rows)), 1) * has_numbers


def _split_header(path: Path, rows: list[_Row], header: bool | None) -> tuple[list[str], list[_Row]]:
    """Drops the title rows, and gives the column names and the rows of data."""
    if not rows:
        raise UserError(f"{path} is empty.")
    width = Counter(len(row.cells) for row in rows[::-1]).most_common(1)[0][0]
    body = [row.cells for row in rows if len(row.cells) == width][-200:]
    numeric = [column for column in range(width) if 2 * sum(_is_number(cells[column]) for cells in body) >= len(body)]

    start = _first_data_row(rows, numeric, width)
    if start is None:
        raise UserError(f"{path} has no rows of numbers.")
    above = rows[start - 1].cells if start else []
    is_title = sum(map(bool, above)) < min(2, width) or len(above) < width - 1
    if header is None and (not start or is_title) and _looks_like_numbered_header(rows[start:], numeric):
        raise UserError(f"{path}: line {rows[start].line} may be a header or data. Add --header or --no-header.")
    if header and is_title:
        start, above, is_title = start + 1, rows[start].cells, False
    # R leaves out the name of its column of row names.
    given = [] if is_title or header is False else [""] * (width - len(above)) + above
    data = rows[start:]
    for line, cells in data:
        if any(cells[width:]):
            raise UserError(
                f"{path}: line {line} has {len(cells)} cells, not {width}. Quote any cell with a separator in it."
            )
        cells[:] = (cells + [""] * width)[:width]
    if not data:
        raise UserError(f"{path} has no rows below its header.")
    names: list[str] = []
    for number, name in enumerate((given + [""] * width)[:width], 1):
        names.append(f"{name or 'column'} {number}" if not name or name in names else name)
    return names, data


def _first_data_row(rows: list[_Row], numeric: list[int], width: int) -> int | None:
    def numbers(row: _Row) -> int:
        return sum(_is_number(row.cells[column]) for column in numeric if column < len(row.cells))

    def is_header(row: _Row) -> bool:
        named = sum(cell.lower() not in _MISSING for cell in row.cells)
        return not numbers(row) and named >= max(width - 1, min(2, width))

    for index, row in enumerate(rows):
        # A title may hold a year or a date, but it does not fill its row, and the header is still to come.
        is_title = sum(map(bool, row.cells)) < width and not (index and is_header(rows[index - 1]))
        if numbers(row) and not (is_title and any(map(is_header, rows[index : index + 10]))):
            # Rows between the header and here are data whose values are missing.
            while index and not is_header(rows[index - 1]) and any(map(is_header, rows[:index])):
                index -= 1
            return index
    return None


def _looks_like_numbered_header(rows: list[_Row], numeric: list[int]) -> bool:
    """Years, wavelengths or 0, 1, 2: whole numbers in even steps, which the next row is not."""

    def evenly_rising(row: _Row) -> bool:
        cells = [row.cells[column] for column in numeric if column < len(row.cells) and row.cells[column]]
        least = 2 if all(re.fullmatch("(19|20)[0-9][0-9]", cell) for cell in cells) else 3
        if len(cells) < least or not all(cell.isascii() and cell.isdigit() and len(cell) < 10 for cell in cells):
            return False
        steps = set(np.diff([int(cell) for cell in cells]).tolist())
        return len(steps) == 1 and steps.pop() > 0

    return evenly_rising(rows[0]) and not any(map(evenly_rising, rows[1:2]))


def _holds_numbers(name: str, cells: list[str]) -> bool:
    """One typing error does not make a column text. An unnamed count of the rows is a label."""
    if (
        name == "column 1"
        and len(cells) > 3
        and cells in ([str(n) for n in range(first, first + len(cells))] for first in (0, 1))
    ):
        return False
    filled = [cell for cell in cells[:: max(1, len(cells) // 500)] if cell.lower() not in _MISSING]
    return 2 * sum(map(_is_number, filled)) >= len(filled)


def _decimal_mark(path: Path, numeric: dict[str, list[str]], separator: str) -> str:
    votes: Counter[str] = Counter()
    unclear = None
    for cell in (_plain(cell) for cells in numeric.values() for cell in cells if "," in cell or "." in cell):
        fitting = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(cell)]
        if len(fitting) == 1:
            votes[fitting[0]] += 1
            if votes.total() > 1000:
                break
        elif fitting and ("," in cell or separator == ";"):
            unclear = cell
    if unclear and not votes:
        raise UserError(
            f"{path}: {unclear} may have a decimal mark or a thousands separator. Add --decimal . or --decimal ,"
        )
    return votes.most_common(1)[0][0] if votes else "."


def _parse(path: Path, name: str, cells: list[str], rows: list[_Row], decimal: str) -> np.ndarray:
    if decimal == "." and not re.search(r"[^-+.0-9eE]", "".join(cells)):
        try:
            if np.isfinite(values := np.array(cells, dtype=np.float64)).all():
                return values
        except ValueError:
            pass  # the loop below names the cell
    to_point = str.maketrans({" ": None, "," if decimal == "." else ".": None, decimal: "."})
    values = np.empty(len(cells))
    for index, cell in enumerate(cells):
        plain = _plain(cell)
        values[index] = (
            float(plain.translate(to_point)) / (100 if cell.endswith("%") else 1)
            if _NUMBER[decimal].fullmatch(plain)
            else np.nan
        )
        if not np.isfinite(values[index]):
            problem = "has no value" if cell.lower() in _MISSING else f"holds {cell!r}, which is not a number"
            raise UserError(
                f"{path}: row {index + 1} (line {rows[index].line}), column {name!r} {problem}. "
                "Correct it, remove the row, or carry the column along with --label."
                + " If that line is a header, add --header."
                * (index == 0 and name.startswith("column "))
            )
    return values
