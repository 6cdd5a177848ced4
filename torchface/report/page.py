"""A page from a template: one HTML file that needs no network."""

import base64
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Self

from jinja2 import Environment, PackageLoader, StrictUndefined

from torchface.text import percent, printable

# This many letters of a table fit across a page of A4, and across a phone's screen of 390 pixels.
PAPER_LETTERS, PHONE_LETTERS = 108, 44


class ColumnRuns(NamedTuple):
    """The ranges of columns into which a wide table is cut, so that it fits. Each part repeats the row labels."""

    on_paper: list[range]  # these also serve for a wide screen
    on_a_phone: list[range]

    @classmethod
    def of(cls, headers: Sequence[str], cell_letters: int, row_labels: Sequence[str]) -> Self:
        def runs(letters: int, longest: int, cell_letters: int) -> list[range]:
            """A header or label of more than `longest` letters is wrapped."""
            label, header = (min(longest, max(map(len, texts))) for texts in (row_labels, headers))
            step = max(1, (letters - max(12, label)) // (1 + max(cell_letters, header)))
            return [range(start, min(start + step, len(headers))) for start in range(0, len(headers), step)]

        # On a phone, a rate's deviation stands under it.
        return cls(runs(PAPER_LETTERS, 28, cell_letters), runs(PHONE_LETTERS, 14, len("± 10.0")))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "percent": percent,
        "count": "{:,}".format,
        "text": printable,
        "base64": lambda data: base64.b64encode(data).decode(),
    }
    return environment


def write_html(path: Path, template: str, **values: Any) -> None:
    path.write_text(_environment().get_template(template).render(values), encoding="utf-8", errors="backslashreplace")
