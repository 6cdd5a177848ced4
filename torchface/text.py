"""Showing a user's text safely, so that no terminal, spreadsheet or page takes it for a command or for markup."""

import html
import os
import re
import shlex
import subprocess
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import takewhile

# Control characters, lone surrogates, and the marks that reverse the text after them.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_PLAIN_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?")


def printable(text: object) -> str:
    """The text on one line, with every control character written as its escape code."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def shortened(text: object, length: int) -> str:
    text = printable(text)
    return text if len(text) <= length else text[: length - 1] + "…"


def shared_start(sequences: Collection[Sequence[str]]) -> list[str]:
    """The items that all of them begin with."""
    return [items[0] for items in takewhile(lambda items: len(set(items)) == 1, zip(*sequences, strict=False))]


def distinct_labels(names: Sequence[str], length: int) -> list[str]:
    """`shortened` names. Where cutting would make some look alike, they keep the part in which they differ."""
    texts, alike = list(map(printable, names)), defaultdict(list)
    for text in texts:
        alike[text[: length - 1]].append(text)
    shared = {start: len(shared_start(group)) for start, group in alike.items() if len(group) > 1}
    head = length // 3
    room = length - head - 1

    def cut(text: str) -> str:
        if len(text) <= length or text[: length - 1] not in shared:
            return shortened(text, length)
        return text[:head] + "…" + shortened(text[min(shared[text[: length - 1]] - 2, len(text) - room) :], room)

    labels = list(map(cut, texts))
    counts = Counter(labels)
    return [label + f" #{number}" * (counts[label] > 1) for number, label in enumerate(labels, 1)]


def spreadsheet_text(text: object) -> str:
    """The text for a CSV cell. An apostrophe is put before any text that a spreadsheet would run as a formula."""
    text = printable(text)
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) and not _PLAIN_NUMBER.fullmatch(text) else text


def markdown_block(lines: list[str]) -> str:
    """The lines as an indented block, which Markdown shows exactly as it is."""
    return "\n".join("    " + printable(line) for line in lines)


def percent(share: float) -> str:
    return f"{100 * share:.1f}%"


def exact_percent(share: float) -> str:
    """A share in per cent, with all its digits. Rounding could turn a small share that the user set into 0.0%."""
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


def html_table(header: Sequence[str], rows: Iterable[Sequence[str]], caption: str) -> str:
    """A table for a notebook. The first cell of each row is its label."""

    def cell(tag: str, text: str) -> str:
        return f"<{tag}>{html.escape(printable(text))}</{tag}>"

    head = "".join(cell("th", text) for text in header)
    body = "".join(f"<tr>{cell('th', label)}{''.join(cell('td', text) for text in row)}</tr>" for label, *row in rows)
    # The classes keep a notebook from setting names with dollar signs as mathematics.
    table = f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
    return f'<div class="tex2jax_ignore mathjax_ignore">{table}{cell("p", caption)}</div>'


def command_line(words: Sequence[object]) -> str:
    """Joins the words of a command, quoted for this system's shell."""
    texts = list(map(str, words))
    return subprocess.list2cmdline(texts) if os.name == "nt" else shlex.join(texts)
