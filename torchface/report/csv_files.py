"""CSV files that a spreadsheet opens safely."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from torchface.text import spreadsheet_text


def csv_bytes(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> bytes:
    writer = csv.writer(text := io.StringIO(newline=""))
    writer.writerow(map(spreadsheet_text, header))
    writer.writerows([spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return text.getvalue().encode()


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Writes a CSV file directly. The path must lie in the staging folder of an OutputFolder, which guards it."""
    path.write_bytes(csv_bytes(header, rows))
