"""Figures that show faces."""

from collections.abc import Iterator, Mapping, Sequence
from typing import cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from torchface.experiment.result import Result
from torchface.metrics.predictions import NOBODY
from torchface.report.canvas import DPI, INK, MUTED, RenderedFigure, as_rgb, frame, render, told_apart
from torchface.report.wording import distortion_words
from torchface.stages.diagnostics import Pictures

SECTION = "Faces"
# Each outcome's section, title, and what the faces are.
OUTCOMES = {
    "named": ("Outcomes", "Named rightly", "known faces that identify names rightly"),
    "refused": ("Outcomes", "Refused", "known faces that identify refuses"),
    "misnamed": ("Outcomes", "Misnamed", "known faces that identify gives someone else's name"),
    "let_in": ("Outcomes", "Strangers let in", "strangers' faces that identify gives a name"),
    "mistakes": ("Errors", "Rank-1 errors", "faces whose best match is someone else, refused or not"),
}
GAP, LINE = 10, 19  # pixels
PAIRS_ACROSS, NAME_LENGTH = 3, 18

# Some lines of caption, and the (C, H, W) images that stand side by side over them.
Tile = tuple[Sequence[str], Sequence[np.ndarray | None]]


def _stretched(image: np.ndarray) -> np.ndarray:
    """Pixels as they are. Anything else, such as an eigenface, over its own range."""
    if image.dtype == np.uint8:
        return image
    return (255 * (image - image.min()) / max(float(np.ptp(image)), 1e-30)).astype(np.uint8)


def montage(rows: Sequence[Sequence[Tile]], image_width: int, left: float = 0.15) -> Axes:
    """Rows of tiles. The axes' units are pixels."""
    tiles = [tile for row in rows for tile in row]
    _, height, width = next(image.shape for _, images in tiles for image in images if image is not None)
    size = image_width, max(1, min(2 * image_width, round(image_width * height / width)))
    tile_width = size[0] * len(tiles[0][1])
    step = tile_width + GAP, size[1] + GAP // 2 + LINE * max(len(lines) for lines, _ in tiles)
    sheet = Image.new("RGB", (max(map(len, rows)) * step[0], len(rows) * step[1]), "white")
    axes = frame(
        sheet.width / DPI, sheet.height / DPI, left=left, bottom=0.05, right=max(0.05, 3.2 - sheet.width / DPI), top=0.1
    )
    for down, row in enumerate(rows):
        for across, (lines, images) in enumerate(row):
            x, y = across * step[0], down * step[1]
            for place, image in enumerate(images):
                if image is not None:
                    picture = as_rgb(_stretched(image)).resize(size, Image.Resampling.BICUBIC)
                    sheet.paste(picture, (x + place * size[0], y))
            for number, text in enumerate(lines, 1):
                baseline = y + size[1] + number * LINE - 3
                axes.text(x + tile_width / 2, baseline, text, ha="center", color=INK if number == 1 else MUTED)
    cast(Figure, axes.figure).figimage(np.asarray(sheet), round(left * DPI), round(0.05 * DPI), zorder=-1)
    axes.set(xlim=(0, sheet.width), ylim=(sheet.height, 0))
    axes.set_axis_off()
    return axes


def _wrapped(tiles: Sequence[Tile], across: int) -> list[Sequence[Tile]]:
    return [tiles[start : start + across] for start in range(0, len(tiles), across)]


def face_figures(result: Result) -> Iterator[RenderedFigure]:
    # Of two stages that offer a figure of one name, the first is shown.
    sheets = {sheet.name: sheet for sheet in reversed(result.diagnostics.offered(Pictures))}
    for name, title, caption, pictures in reversed(sheets.values()):
        tiles: list[Tile] = [([text] if text else [], [picture.numpy()]) for text, picture in pictures]
        axes = montage(_wrapped(tiles, 4 if len(tiles) == 8 else 5), 190 if len(tiles) == 1 else 96)
        yield render(axes, SECTION, name, title, caption)
    yield from _outcome_figures(result)


def _outcome_figures(result: Result) -> Iterator[RenderedFigure]:
    names = dict(enumerate(told_apart(result.classes, NAME_LENGTH))) | {NOBODY: "no face"}
    split = " in the first split" if result.spread is not None else ""
    tested = "distorted, as they were tested" if distortion_words(result.distortion) else "as they were tested"
    for name, (total, shown) in result.diagnostics.probes.items():
        section, title, what = OUTCOMES[name]
        tiles = [([names[own.truth], "→ " + names[own.taken_for]], [own.face, own.lookalike]) for own in shown]
        caption = (
            f"{len(shown)} of the {total:,} {what}{split}, {tested}. "
            "To the right of each is a training image of its best match (→)."
        )
        yield render(montage(_wrapped(tiles, PAIRS_ACROSS), 83), section, name, f"{title}: {total:,}", caption)


def contact_sheet(sheet: Mapping[str, np.ndarray]) -> RenderedFigure:
    axes = montage([[([], [image]) for image in images] for images in sheet.values()], image_width=56, left=2.3)
    step = axes.get_ylim()[0] / len(sheet)
    for row, name in enumerate(told_apart(list(sheet), 24)):
        axes.text(-8, (row + 0.5) * step, name, ha="right", va="center", fontsize=9)
    return render(axes, SECTION, "contact_sheet", "Contact sheet", "The first images of each class.")
