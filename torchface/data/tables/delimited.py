"""CSV tables as spreadsheets save them. What a file leaves open is asked, not guessed."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np

from torchface.data.tables.arrays import Table
from torchface.data.tables.rows import Row, read_rows
from torchface.errors import UserError, notify, suggest

_MISSING = re.compile(r"|n/?a|nan|null|none|[-–—?.]|-?inf|#(n/a|div/0!|value!)", re.IGNORECASE)
_SUMMARY = re.compile(r"((grand |sub-?)?totals?|sum|mean|average):?", re.IGNORECASE)
_ROW_NAME = re.compile(r"(.*[ _.])?(?i:id|index|no\.?|nr\.?|row|#)|.*[a-z]I[dD]|Unnamed: 0")
_FORMATTING = str.maketrans({"\u2212": "-"} | dict.fromkeys("$€£", "") | dict.fromkeys("\u00a0\u202f'’", " "))
_NUMBER = r"[-+]?((\d+|[1-9]\d?\d?([{1} ]\d\d\d)+)([{0}]\d*)?|[{0}]\d+)([eE][-+]?\d+)?"
_NUMBERS = {".": re.compile(_NUMBER.format(".", ","), re.ASCII), ",": re.compile(_NUMBER.format(",", "."), re.ASCII)}
# For each decimal mark, this drops the separators of thousands and writes the mark as a point.
_AS_PYTHON = {".": str.maketrans("", "", ", "), ",": str.maketrans(",", ".", ". ")}


def read_csv_table(
    path: Path,
    decimal: str | None = None,
    labels: Sequence[str] = (),
    header: bool | None = None,
    keep: Sequence[str] = (),
) -> Table:
    """Reads a table of numbers.

    The columns in `labels` are carried along without being analysed, and those in `keep` are always analysed. `decimal`
    and `header` settle what the file leaves ambiguous.
    """
    rows, separator = read_rows(path, worth=lambda cell: len(cell) * bool(_readings(cell)))
    names, rows = _split_header(path, rows, header)
    if unknown := [name for name in (*labels, *keep) if name not in names]:
        raise UserError(f"{path} has no column {unknown[0]}. {suggest(unknown[0], names)}")
    titles = [next(filter(None, row.cells)) for row in rows]
    # A row that is called "Average" is a summary only if there is just one. If the word recurs, it is a rating.
    counts = Counter(filter(_SUMMARY.fullmatch, titles))
    summaries = {title for title, count in counts.items() if count == 1 or "total" in title.lower()}
    rows = _without_totals(path, rows, [title in summaries for title in titles])
    columns = {name: [row.cells[place] for row in rows] for name, place in names.items()}
    numeric = {name: cells for name, cells in columns.items() if name not in labels and _holds_numbers(cells)}
    numeric = {name: cells for name, cells in numeric.items() if name in keep or not _numbers_rows(path, name, cells)}
    if not (numeric and rows):
        raise UserError(f"{path} has no column of numbers.")
    decimal = decimal or _decimal_mark(path, [cell for cells in numeric.values() for cell in cells], separator)
    values = np.stack([_parse(path, name, cells, rows, decimal) for name, cells in numeric.items()], axis=1)
    # A total in any language equals the sum of the other rows. Among three bare rows, one may do so by chance.
    is_total = np.isclose(values, values.sum(0) - values, rtol=2e-3, atol=0).all(1) & values.any(1)
    is_total &= len(rows) > (2 if len(numeric) < len(names) else 3)
    rows = _without_totals(path, rows, is_total.tolist())
    carried = {name: [row.cells[place] for row in rows] for name, place in names.items() if name not in numeric}
    return Table(list(numeric), values[~is_total], carried, (rows[0].line, rows[-1].line))


def _readings(cell: str) -> dict[str, float]:
    """The cell's value under each decimal mark that it fits. Accountants write (5) or 5- for -5."""
    plain = re.sub(r"^\( *(.*)\)$|^(.*)-$", r"-\1\2", cell.translate(_FORMATTING).removesuffix("%").strip())
    return {
        mark: float(plain.translate(_AS_PYTHON[mark])) / (100 if cell.endswith("%") else 1)
        for mark, pattern in _NUMBERS.items()
        if pattern.fullmatch(plain)
    }


def _holds_numbers(cells: Sequence[str]) -> bool:
    """Whether at least half of a column's cells are numbers, so that one typing error does not turn it into text."""
    filled = [cell for cell in cells[:: len(cells) // 200 + 1] if not _MISSING.fullmatch(cell)]
    return 2 * sum(bool(_readings(cell)) for cell in filled) >= len(filled)


def _without_totals(path: Path, rows: list[Row], is_total: list[bool]) -> list[Row]:
    for index in np.flatnonzero(is_total):
        notify(f"{path}: line {rows[index].line} is a total or a summary, so it is left out")
    return [row for row, total in zip(rows, is_total, strict=True) if not total]


def _split_header(path: Path, rows: list[Row], header: bool | None) -> tuple[dict[str, int], list[Row]]:
    """Each column's name and place, and the rows of data. Titles and empty columns are dropped."""
    width = max(Counter(len(row.cells) for row in rows[::-1]).items(), key=lambda item: item[1], default=(0, 0))[0]
    table = [Row(line, cells + [""] * (width - len(cells))) for line, cells in rows]
    top, is_header = _top_row(path, table, header)
    data = table[top + is_header :]
    for line, cells in (row for row in data if any(row.cells[width:])):
        raise UserError(f"{path}: line {line} has {len(cells)} cells, not {width}. Quote cells that hold a separator.")
    given = table[top].cells[:width] if is_header and header is not False else [""] * width
    if len(rows[top].cells) < width and any(row.cells[width - 1] for row in data):
        given = ["", *given[:-1]]  # R leaves out the name of its column of row names
    names: dict[str, int] = {}
    for place, name in enumerate(given):
        if name or any(row.cells[place] for row in data):
            names[name if name and name not in names else f"{name or 'column'} {place + 1}"] = place
    return names, data


def _top_row(path: Path, table: list[Row], header: bool | None) -> tuple[int, bool]:
    """The index of the row below any titles, and whether it is a header."""
    lower_half = zip(*(row.cells for row in table[len(table) // 2 :]), strict=False)
    numeric = [place for place, cells in enumerate(lower_half) if any(cells) and _holds_numbers(cells)]
    cells = [[row.cells[place] for place in numeric if not _MISSING.fullmatch(row.cells[place])] for row in table[:30]]
    numbers = [[min(values.values()) for values in map(_readings, column) if values] for column in cells]
    if not any(numbers):
        raise UserError(f"{path} is empty, or has no rows of numbers.")
    full = numbers.index(max(numbers, key=len))
    untitled = [index for index in range(full) if sum(map(bool, table[index].cells)) > len(numeric) / 2] + [full]
    texts = [len(column) - len(found) for column, found in zip(cells, numbers, strict=True)]
    top = max((index for index in untitled[::-1] if texts[index]), key=texts.__getitem__, default=untitled[0])
    if header is None and texts[top] < len(numbers[top]) and (texts[top] or _may_be_header(*numbers[top:])):
        raise UserError(f"{path}: line {table[top].line} may be a header or data. Add --header or --no-header.")
    return top, bool(header or (texts[top] and (header is None or not numbers[top])))


def _may_be_header(first: list[float], *others: list[float]) -> bool:
    """Whether a first row of numbers may be a header, such as years, wavelengths, or 0, 1, 2.

    It may be if it rises in even steps and the next row does not, or if it is far from the numbers below it.
    """
    steps, below = np.diff(first), np.array([row for row in others if len(row) == len(first)])
    if not (len(steps) and len(below)):
        return False
    years = set(first) <= set(range(1900, 2100)) and not set(below[0]) <= set(range(1900, 2100))
    even = len(steps) > 1 and np.allclose(steps, steps[0], rtol=0.02) and not np.allclose(np.diff(below[0]), steps)
    apart = (abs(first - np.median(below, axis=0)) > 3 * np.ptp(below, axis=0)).mean() > 0.5
    in_order = (steps > 0).all() or (steps < 0).all()
    return bool(years or (even and in_order) or (apart and len(below) > (1 if in_order else 3)))


def _numbers_rows(path: Path, name: str, cells: list[str]) -> bool:
    """Whether a column only tells the rows apart."""
    if not all(cell.isdecimal() and len(cell) < 19 for cell in cells) or len(set(cells)) < len(cells):
        return False
    counts = len(cells) > 3 and (np.diff([int(cell) for cell in cells]) == 1).all()
    is_label = bool(_ROW_NAME.fullmatch(name) or (counts and name == "column 1" and int(cells[0]) < 2))
    if counts and len(cells) > 7 and not is_label:
        raise UserError(f'{path}: {name} counts the rows. Add --label "{name}" to carry it along, or --keep "{name}".')
    return is_label


def _decimal_mark(path: Path, cells: list[str], separator: str) -> str:
    marked = {cell: _readings(cell) for cell in islice((cell for cell in cells if "," in cell or "." in cell), 5000)}
    if votes := Counter(mark for values in marked.values() if len(values) == 1 for mark in values):
        return votes.most_common(1)[0][0]
    # If commas separate the cells, a point is the decimal mark. The exception is a column such as 1.200 and 35, where
    # it may mark the thousands.
    is_plain = separator == "," and not (any(map(str.isdecimal, cells)) and any(cell.endswith("0") for cell in marked))
    for cell in (cell for cell, values in marked.items() if values and ("," in cell or not is_plain)):
        raise UserError(f"{path}: the mark in {cell} may be decimal or for thousands. Add --decimal . or --decimal ,")
    return "."


def _parse(path: Path, name: str, cells: list[str], rows: list[Row], decimal: str) -> np.ndarray:
    with suppress(ValueError):  # the quick way, for plain numbers
        if decimal == "." and "_" not in "".join(cells) and np.isfinite(values := np.array(cells, dtype=float)).all():
            return values
    is_bare, as_python = _NUMBERS[decimal].fullmatch, _AS_PYTHON[decimal]
    # Only the cells with a currency, a per cent sign or brackets need the slow `_readings`.
    values = np.array(
        [float(cell.translate(as_python)) if is_bare(cell) else _readings(cell).get(decimal, np.nan) for cell in cells]
    )
    for bad in np.flatnonzero(~np.isfinite(values))[:1]:
        problem = "has no value" if _MISSING.fullmatch(cells[bad]) else f"holds {cells[bad]!r}, which is not a number"
        raise UserError(
            f"{path}: row {bad + 1} (line {rows[bad].line}), column {name!r} {problem}. "
            "Correct it, remove the row, or carry the column along with --label."
        )
    return values
