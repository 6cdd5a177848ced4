"""Users' text, kept as text wherever it is shown."""

import re
from collections.abc import Iterable, Sequence

# Control characters, lone surrogates, and the marks that reverse the text after them.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_PLAIN_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?")


def printable(text: object) -> str:
    """One line, with nothing that a terminal would obey."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def shortened(text: object, length: int) -> str:
    text = printable(text)
    return text if len(text) <= length else text[: length - 1] + "…"


def spreadsheet_text(text: object) -> str:
    """A leading apostrophe keeps a spreadsheet from running a cell as a formula."""
    text = printable(text)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) and not _PLAIN_NUMBER.fullmatch(text) else text


def markdown_block(lines: list[str]) -> str:
    """Markdown shows an indented block as it is."""
    return "\n".join("    " + printable(line) for line in lines)


def percent(share: float) -> str:
    return f"{100 * share:.1f}%"


def exact_percent(share: float) -> str:
    """For a share that the user set, which rounding could turn into nothing."""
    return f"{100 * share:g}%"


def table_lines(header: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> list[str]:
    """Aligned columns, never cut or wrapped. The first `text_columns` are flush left."""
    from rich.cells import cell_len

    cells = [list(map(printable, row)) for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def padded(column: int, text: str) -> str:
        room = " " * (widths[column] - cell_len(text))
        return text + room if column < text_columns else room + text

    return ["  ".join(padded(*cell) for cell in enumerate(row)).rstrip() for row in cells]
