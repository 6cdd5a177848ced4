"""The look that all the figures share: their sizes, colours, fonts and titles."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from PIL import Image

from torchface.report.lettering import FONT_POINTS, font_families, inches, legible

# The report shows a figure at DPI pixels an inch. Its PNG file has SHARPNESS times as many, so that it still has over
# 300 when it is shrunk to one column of a paper.
DPI, SHARPNESS = 110, 2
# These are in inches. A figure of this width, with text of FONT_POINTS, can be read on a phone without zooming.
WIDTH, TITLE_HEIGHT = 5.05, 0.35
TITLE_POINTS = 12
INK, MUTED, BLUE, ORANGE = "#1c2430", "#667085", "#2563c9", "#e4572e"
_STYLE: dict[Any, Any] = {
    "font.size": FONT_POINTS,
    "text.color": INK,
    "text.parse_math": False,  # or a name with two dollar signs would be typeset
    "text.usetex": False,
    "axes.edgecolor": "#98a2b3",
    "axes.labelcolor": INK,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.use_mathtext": False,
    "axes.titley": 1.0,
    "grid.color": "#e7eaf0",
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "legend.frameon": False,
    "figure.facecolor": "white",
    "pdf.fonttype": 42,  # publishers refuse the Type 3 fonts that Matplotlib embeds by default
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
}


@contextmanager
def styled(texts: Iterable[object] = ()) -> Iterator[None]:
    """Applies torchface's style to the figures that are made inside it, with fonts that can draw all of `texts`."""
    for text in texts:
        legible(text, 200)
    with matplotlib.rc_context(_STYLE | {"font.family": font_families()}):
        yield


class StyledFigure(Figure):
    """A figure that keeps its look wherever it is drawn or saved, and shows in a notebook without pyplot."""

    def draw(self, renderer: RendererBase) -> None:
        with styled():  # Matplotlib makes the ticks only when it draws, so they need the style too
            super().draw(renderer)

    def savefig(self, fname: Any, **options: Any) -> None:
        options.setdefault("dpi", DPI * SHARPNESS)
        with styled():
            super().savefig(fname, **options)

    def _repr_png_(self) -> bytes:
        self.savefig(file := io.BytesIO(), format="png", dpi=DPI)
        return file.getvalue()


@dataclass(frozen=True)
class NamedFigure:
    section: str  # the section of the report that shows it
    name: str  # the name of its files, without the suffix
    title: str
    caption: str
    figure: Figure

    @property
    def size(self) -> tuple[int, int]:
        """Its width and height on a page, in pixels."""
        width, height = self.figure.get_size_inches()
        return round(width * DPI), round(height * DPI)


def named(axes: Axes, section: str, name: str, title: str, caption: str) -> NamedFigure:
    """Finishes a figure with its title, in smaller letters if it would not fit."""
    figure = axes.figure
    assert isinstance(figure, Figure)
    width, height = figure.get_size_inches()
    points = min(TITLE_POINTS, FONT_POINTS * (width - 0.3) / max(inches(title), 0.1))
    figure.suptitle(title, x=0.15 / width, y=1 - 0.15 / height, fontsize=points, ha="left")
    return NamedFigure(section, name, title, caption, figure)


def as_rgb(pixels: np.ndarray) -> Image.Image:
    """Turns (C, H, W) uint8 pixels, grey or colour, into an RGB picture."""
    return Image.fromarray(np.repeat(pixels, 3 // len(pixels), axis=0).transpose(1, 2, 0))
