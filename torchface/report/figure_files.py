"""Writing each figure as a PNG file and as a PDF file. TensorBoard and the report show the PNG file."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.backends.backend_pdf import FigureCanvasPdf
from PIL import Image

from torchface.ops.forking import in_forked_processes
from torchface.report.canvas import DPI, SHARPNESS, NamedFigure


def write_figures(folder: Path, figures: Sequence[NamedFigure]) -> dict[str, bytes]:
    """Writes the files of all the figures, and returns the content of each PNG file by the figure's name."""
    folder.mkdir(exist_ok=True)
    in_forked_processes(partial(_write, folder), figures)
    return {figure.name: (folder / f"{figure.name}.png").read_bytes() for figure in figures}


def _write(folder: Path, named: NamedFigure) -> None:
    figure = named.figure
    figure.set_dpi(DPI * SHARPNESS)
    (canvas := FigureCanvasAgg(figure)).draw()
    # Another thread compresses the pixels while this one draws the figure again for the PDF file.
    with ThreadPoolExecutor(1) as thread:
        png = thread.submit(_write_png, folder / f"{named.name}.png", np.asarray(canvas.buffer_rgba()))
        FigureCanvasPdf(figure)  # this takes the place of the first canvas, whose pixels can then be freed
        # Without a date, the same results always give the same file.
        figure.savefig(folder / f"{named.name}.pdf", metadata={"CreationDate": None})
        png.result()


def _write_png(path: Path, pixels: np.ndarray) -> None:
    Image.fromarray(pixels).convert("RGB").save(path, compress_level=2, dpi=[DPI * SHARPNESS] * 2)
