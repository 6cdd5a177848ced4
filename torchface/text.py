"""Users' text, kept as text wherever it is shown."""

import re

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
