"""Figures that show faces."""

from collections.abc import Iterator, Mapping, Sequence
from typing import cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from torchface.experiment.result import Result
from torchface.report.canvas import DPI, INK, ORANGE, RenderedFigure, frame, legible, render
from torchface.stages.diagnostics import Pictures

SECTION = "Faces"
OUTCOMES = {
    "mistakes": ("Errors", "Misrecognised faces", "faces whose best match was someone else"),
    "refused": ("Errors", "Known faces that identify refuses", "faces whose best match was right, but too weak"),
    "let_in": ("Strangers", "Strangers who get in", "strangers' faces that were given a name"),
}
GAP, CAPTION = 10, 24  # pixels


def _stretched(image: np.ndarray) -> np.ndarray:
    """Pixels as they are. Anything else, such as an eigenface, over its own range."""
    if image.dtype == np.uint8:
        return image
    return (255 * (image - image.min()) / max(float(np.ptp(image)), 1e-30)).astype(np.uint8)


def montage(
    rows: Sequence[Sequence[tuple[str, np.ndarray | None]]],
    tile_width: int = 104,
    left: float = 0.15,
    pairs: bool = False,
) -> Axes:
    """Rows of (C, H, W) images, each over its caption. The axes' units are pixels."""
    _, height, width = next(image.shape for row in rows for _, image in row if image is not None)
    size = tile_width, max(1, min(2 * tile_width, round(tile_width * height / width)))
    step = size[0] + GAP, size[1] + (CAPTION if any(text for row in rows for text, _ in row) else GAP // 2)
    sheet = Image.new("RGB", (max(map(len, rows)) * step[0], len(rows) * step[1]), "white")
    axes = frame(
        sheet.width / DPI, sheet.height / DPI, left=left, bottom=0.05, right=max(0.05, 2.2 - sheet.width / DPI), top=0.1
    )
    for down, row in enumerate(rows):
        for across, (text, image) in enumerate(row):
            x, y = across * step[0] - pairs * (across % 2) * (GAP - 1), down * step[1]
            if image is not None:
                tile = Image.fromarray(np.repeat(_stretched(image), 3 // len(image), axis=0).transpose(1, 2, 0))
                sheet.paste(tile.resize(size, Image.Resampling.BICUBIC), (x, y))
            if text:
                axes.text(
                    x + size[0] / 2,
                    y + size[1] + 4,
                    text,
                    ha="center",
                    va="top",
                    fontsize=8.5,
                    color=ORANGE if text[0] == "→" else INK,
                )
    cast(Figure, axes.figure).figimage(np.asarray(sheet), round(left * DPI), round(0.05 * DPI), zorder=-1)
    axes.set(xlim=(0, sheet.width), ylim=(sheet.height, 0))
    axes.set_axis_off()
    return axes


def _wrapped(
    tiles: Sequence[tuple[str, np.ndarray | None]], across: int
) -> list[Sequence[tuple[str, np.ndarray | None]]]:
    return [tiles[start : start + across] for start in range(0, len(tiles), across)]


def face_figures(result: Result) -> Iterator[RenderedFigure]:
    # Of two stages that offer a figure of one name, the first is shown.
    sheets = {sheet.name: sheet for sheet in reversed(result.diagnostics.offered(Pictures))}
    for name, title, caption, pictures in reversed(sheets.values()):
        tiles = [(text, picture.numpy()) for text, picture in pictures]
        axes = montage(_wrapped(tiles, 4 if len(tiles) == 8 else 5), 190 if len(tiles) == 1 else 104)
        yield render(axes, SECTION, name, title, caption)
    for name, (total, shown) in result.diagnostics.wrong.items():
        section, title, what = OUTCOMES[name]
        pairs = [
            tile
            for face, truth, lookalike, taken_for in shown
            for tile in (
                (legible(result.classes[truth], 14), face),
                ("→ " + legible(result.classes[taken_for], 12), lookalike),
            )
        ]
        count = f"All {total:,}" if total == len(shown) else f"{len(shown)} of the {total:,}"
        split = " in the first split" if len(result.split_accuracies) > 1 else ""
        caption = f"{count} {what}{split}, as they were tested. Beside each is a training image of its best match (→)."
        yield render(montage(_wrapped(pairs, 8), pairs=True), section, name, title, caption)


def contact_sheet(sheet: Mapping[str, np.ndarray]) -> RenderedFigure:
    axes = montage([[("", image) for image in images] for images in sheet.values()], tile_width=56, left=2.3)
    step = axes.get_ylim()[0] / len(sheet)
    for row, name in enumerate(sheet):
        axes.text(-8, (row + 0.5) * step, legible(name), ha="right", va="center", fontsize=9)
    return render(axes, SECTION, "contact_sheet", "Contact sheet", "The first images of each class.")
