"""The look of every figure, and its one rendering, which the PNG file, TensorBoard and the report all share."""

import io
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.ticker import MaxNLocator
from PIL import Image

from torchface.data.sets.samples import shared_start
from torchface.text import printable, shortened

DPI = 110
FONT_POINTS = 10
LEGIBLE_PIXELS = 9.5  # the least height of text on a screen
# In inches. A figure this narrow, with text of FONT_POINTS, can be read whole on a phone.
WIDTH = 5.05
LEGEND_ROW, LETTER = 0.23, 0.085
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
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
}


@dataclass(frozen=True)
class RenderedFigure:
    section: str
    name: str
    title: str
    caption: str
    png: bytes
    width: int
    height: int
    legible_width: int  # the least at which its text can be read


def _has_glyph(path: str, character: str) -> bool:
    return font_manager.get_font(path).get_char_index(ord(character)) != 0


def _default_font() -> str:
    return font_manager.findfont("DejaVu Sans")


@cache
def _system_fonts() -> list[str]:
    """Plain sans-serif faces first."""
    paths = font_manager.findSystemFonts()
    return sorted(paths, key=lambda path: ("sans" not in path.lower(), "regular" not in path.lower(), path))


_fallbacks: dict[str, str] = {}  # the families found so far, by path


@cache
def font_for(character: str) -> str | None:
    """The file of a font that can draw the character."""
    for path in (_default_font(), *_fallbacks):
        if _has_glyph(path, character):
            return path
    for path in _system_fonts():
        try:
            if (font := FT2Font(path)).get_char_index(ord(character)) and font.scalable:
                font_manager.fontManager.addfont(path)
                _fallbacks[path] = font.family_name
                return path
        except (OSError, RuntimeError, NotImplementedError):
            continue  # not a font that matplotlib can use
    return None


def legible(text: object, length: int = 24) -> str:
    """A character that no installed font has is written as its code, and not as an empty box."""
    return "".join(c if c.isascii() or font_for(c) else f"U+{ord(c):04X} " for c in shortened(text, length))


def told_apart(names: Sequence[str], length: int) -> list[str]:
    """`legible` names. Where cutting would make some look alike, they keep the part in which they differ."""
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
    return [legible(own, length) + f" #{number}" * (counts[own] > 1) for number, own in enumerate(labels, 1)]


@contextmanager
def styled(texts: Iterable[object]) -> Iterator[None]:
    """Figures are made inside this, with fonts for all of `texts`."""
    for text in texts:
        legible(text, 200)
    with matplotlib.rc_context(_STYLE | {"font.family": ["DejaVu Sans", *dict.fromkeys(_fallbacks.values())]}):
        yield


def frame(
    width: float,
    height: float,
    left: float = 0.8,
    bottom: float = 0.6,
    right: float = 0.25,
    top: float = 0.2,
    **kind: Any,
) -> Axes:
    """Axes of this size in inches, with these margins. Fixed margins spare matplotlib a second drawing."""
    size = left + width + right, 0.35 + top + height + bottom
    return Figure(size, DPI).add_axes((left / size[0], bottom / size[1], width / size[0], height / size[1]), **kind)


def plot_frame(
    x_label: str, y_label: str, legend: Sequence[str] = (), right: float = 0.25, tick_room: float = 0
) -> Axes:
    """With room below for a `legend` of these labels, and for ticks that take so many more inches."""
    axes = frame(WIDTH - 0.9 - right, 2.9, left=0.9, bottom=0.6 + tick_room + _legend_room(legend), right=right)
    axes.grid(True)
    axes.set_xlabel(x_label)
    axes.set_ylabel(y_label)
    # Left to find their own places, the labels would measure every tick once more.
    axes.xaxis.set_label_coords(0.5, -(0.32 + tick_room) / 2.9)
    axes.yaxis.set_label_coords(-0.66 / (WIDTH - 0.9 - right), 0.5)
    return axes


def use_whole_ticks(axes: Axes, most: int = 5) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(most, integer=True, steps=[1, 2, 5, 10]))


def frame_3d(legend: Sequence[str] = ()) -> Any:
    return frame(WIDTH - 0.65, 3.6, left=0.05, bottom=0.4 + _legend_room(legend), right=0.6, top=-0.2, projection="3d")


def _legend_columns(labels: Sequence[str]) -> int:
    return max(1, int((WIDTH - 0.2) / (0.6 + LETTER * max(map(width_of, labels), default=0))))


def _legend_room(labels: Sequence[str]) -> float:
    return LEGEND_ROW * -(-len(labels) // _legend_columns(labels))


def add_legend(axes: Axes, handles: Sequence[Any], labels: Sequence[str]) -> None:
    columns = _legend_columns(labels)
    axes.figure.legend(handles, labels, loc="lower center", ncols=columns, handletextpad=0.4, columnspacing=1.2)


def draw_curves(axes: Axes, curves: Sequence[Any], labels: Sequence[str] = (), markers: bool = True) -> None:
    """Each is x and y values, or None to pass over a style. Colour, dashes and marker all differ, for overlaps."""
    lines = {}
    for number, (curve, colour) in enumerate(zip(curves, colours(len(curves)), strict=True)):
        dashes, marker = ("-", "--", "-.", ":")[number % 4], "os^DvPX"[number % 7] * markers
        if curve is not None:
            (lines[number],) = axes.plot(*curve, linestyle=dashes, marker=marker, color=colour, markersize=4)
    if labels:
        add_legend(axes, list(lines.values()), [labels[number] for number in lines])


def width_of(text: str) -> float:
    """In average letters. Chinese characters are about twice as wide."""
    return sum(1.7 if ord(character) > 0x2E7F else 1 for character in text)


def colours(count: int) -> np.ndarray:
    if count <= 10:
        others = matplotlib.colormaps["tab10"]([2, 4, 5, 6, 7, 8, 9, 1])
        return np.vstack([matplotlib.colors.to_rgba_array([BLUE, ORANGE]), others])[:count]
    # Steps of the golden ratio keep neighbouring classes far apart in hue.
    steps = np.arange(count)
    hsv = np.stack([steps * 0.618034 % 1, 0.55 + 0.4 * (steps % 2), 0.95 - 0.17 * (steps % 3)], axis=1)
    return matplotlib.colors.hsv_to_rgb(hsv)


def as_rgb(pixels: np.ndarray) -> Image.Image:
    """From (C, H, W) uint8, grey or colour."""
    return Image.fromarray(np.repeat(pixels, 3 // len(pixels), axis=0).transpose(1, 2, 0))


def render(axes: Axes, section: str, name: str, title: str, caption: str) -> RenderedFigure:
    figure = axes.figure
    assert isinstance(figure, Figure)
    width, height = figure.get_size_inches()
    figure.text(0.15 / width, 1 - 0.15 / height, title, fontsize=12, fontweight="bold", va="top")
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    image, file = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB"), io.BytesIO()
    image.save(file, "PNG", compress_level=2)
    smallest = min([FONT_POINTS, *(float(text.get_fontsize()) for text in axes.texts)]) * DPI / 72
    legible_width = min(image.width, round(image.width * LEGIBLE_PIXELS / smallest))
    return RenderedFigure(section, name, title, caption, file.getvalue(), *image.size, legible_width)


def write_figures(folder: Path, pictures: Iterable[RenderedFigure]) -> None:
    (folder / "figures").mkdir()
    for picture in pictures:
        (folder / "figures" / f"{picture.name}.png").write_bytes(picture.png)
