"""A page from a template: one HTML file that needs no network."""

import base64
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from torchface.text import percent, printable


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
