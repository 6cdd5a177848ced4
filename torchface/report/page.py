"""The report: one HTML file that needs no network."""

import base64
from collections import defaultdict
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from torchface.data.sets.settings import DEMO
from torchface.experiment.result import Result
from torchface.report import summary
from torchface.report.canvas import RenderedFigure
from torchface.report.grid_table import GridTable
from torchface.text import percent, printable

SECTIONS = ("Grid", "Outcomes", "Errors", "Verification", "Faces", "Features", "Training")


def write_html(path: Path, template: str, **values: Any) -> None:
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
    path.write_text(environment.get_template(template).render(values), encoding="utf-8", errors="backslashreplace")


def write_page(path: Path, result: Result, pictures: list[RenderedFigure]) -> None:
    by_section = defaultdict(list)
    for picture in pictures:
        by_section[picture.section].append(picture)
    write_html(
        path,
        "run.html",
        result=result,
        method=summary.method_sentence(result),
        sentences=summary.sentences(result),
        outcomes=result.outcomes,
        open_set=result.open_set,
        table=result.grid and GridTable.of(result.grid),
        sections={section: by_section[section] for section in SECTIONS if section in by_section},
        classes=result.class_accuracies,
        config=summary.config_text(result, portable=True),
        uses_demo=result.data_name == DEMO,
    )
