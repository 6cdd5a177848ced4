"""The report: one HTML file that needs no network."""

import base64
from collections import defaultdict
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from torchface.experiment.result import Result
from torchface.report import summary
from torchface.report.canvas import RenderedFigure
from torchface.report.grid_table import GridTable
from torchface.text import percent, printable

SECTIONS = ("Grid", "Strangers", "Errors", "Faces", "Features", "Training")


def write_page(path: Path, result: Result, pictures: list[RenderedFigure]) -> None:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters |= {
        "percent": percent,
        "text": printable,
        "base64": lambda data: base64.b64encode(data).decode(),
    }
    by_section = defaultdict(list)
    for picture in pictures:
        by_section[picture.section].append(picture)
    page = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8")).render(
        result=result,
        recipe=summary.recipe(result),
        sentences=[
            summary.data_sentence(result),
            summary.accuracy_sentence(result),
            *summary.further_sentences(result),
        ],
        open_set=result.open_set,
        table=result.grid and GridTable.of(result.grid),
        sections={section: by_section[section] for section in SECTIONS if section in by_section},
        classes=result.class_accuracies,
        config=summary.config_text(result, portable=True),
    )
    path.write_text(page, encoding="utf-8", errors="backslashreplace")
