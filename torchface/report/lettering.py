"""Users' text in figures: fonts that can draw it, its width, and labels that fit."""

import os
import string
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from tempfile import TemporaryDirectory

from fontTools import subset
from matplotlib import font_manager
from matplotlib.ft2font import FT2Font
from matplotlib.textpath import text_to_path

from torchface.text import distinct_labels, shortened

FONT_POINTS = 10
POINTS_AN_INCH = 72
SMALL_FONT = "DejaVu Sans Small"


def _has_glyph(path: str, character: str) -> bool:
    return font_manager.get_font(path).get_char_index(ord(character)) != 0


def _default_font() -> str:
    return font_manager.findfont("DejaVu Sans")


@cache
def _system_fonts() -> list[str]:
    """The files of all the installed fonts, with the plain sans-serif ones first."""
    paths = font_manager.findSystemFonts()
    return sorted(paths, key=lambda path: ("sans" not in path.lower(), "regular" not in path.lower(), path))


_fallbacks: dict[str, str] = {}  # the family name of each extra font that has been needed so far, by its file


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
    """Shortens text for a figure. A character that no font can draw becomes its code, such as U+F0124."""
    return "".join(c if c.isascii() or font_for(c) else f"U+{ord(c):04X} " for c in shortened(text, length))


@cache
def _register_small_font() -> TemporaryDirectory[str]:
    """Makes a copy of the usual font with only the commonest characters, which lasts as long as the process.

    Each PDF file embeds the part of a font that it uses. Cutting that from the whole font takes longer than drawing.
    """
    options = subset.Options(layout_features=[], hinting=False, name_IDs=["*"], recalc_bounds=False)
    options.drop_tables += ["GSUB", "GPOS", "GDEF", "MATH", "FFTM"]
    subsetter, folder = subset.Subsetter(options), TemporaryDirectory(prefix="torchface-", ignore_cleanup_errors=True)
    subsetter.populate(text=string.printable + "−–…→±")
    path = os.path.join(folder.name, "small.ttf")
    with subset.load_font(_default_font(), options) as font:
        subsetter.subset(font)
        font["name"].setName("DejaVuSans-Small", nameID=6, platformID=1, platEncID=0, langID=0)  # its name in a PDF
        font["name"].setName("DejaVuSans-Small", nameID=6, platformID=3, platEncID=1, langID=0x409)
        font.save(path)
    fonts = font_manager.fontManager.ttflist
    # The family's bold and slanted faces are the usual files.
    variants = [font for font in fonts if font.name == "DejaVu Sans" and (font.style, font.weight) != ("normal", 400)]
    fonts.append(font_manager.FontEntry(path, name=SMALL_FONT, size="scalable"))
    fonts += [replace(font, name=SMALL_FONT) for font in variants]
    return folder


def font_families() -> list[str]:
    """The font families for Matplotlib to try: the usual one, and then those that `legible` has had to find."""
    _register_small_font()
    return [SMALL_FONT, "DejaVu Sans", *dict.fromkeys(_fallbacks.values())]


def told_apart(names: Sequence[str], length: int) -> list[str]:
    """Shortens names to about this length for a figure, in such a way that no two of them look the same."""
    return [legible(label, 2 * length) for label in distinct_labels(names, length)]


@cache
def _character_inches(character: str) -> float:
    font = font_manager.FontProperties(fname=font_for(character) or _default_font(), size=FONT_POINTS)
    # Measuring a character alone would leave out the space around it, so it is measured between two bars.
    widths = [text_to_path.get_text_width_height_descent(text, font, False)[0] for text in (f"|{character}|", "||")]
    return (widths[0] - widths[1]) / POINTS_AN_INCH


def inches(text: str) -> float:
    """The width of the longest line of some `legible` text, at the usual size."""
    return max(sum(map(_character_inches, line)) for line in text.split("\n"))


def wrapped(text: str, width: float) -> str:
    """Some `legible` text, broken into lines of at most `width` inches."""
    lines = [text]
    for letters in range(len(text) - 1, 0, -1):
        if max(map(inches, lines), default=0) <= width:
            break
        lines = textwrap.wrap(text, letters)
    return "\n".join(lines)
