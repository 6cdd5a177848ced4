"""Figures that show faces."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from PIL import Image

from torchface.experiment.result import Result
from torchface.report.canvas import DPI, INK, SHARPNESS, NamedFigure, as_rgb, named
from torchface.report.lettering import told_apart
from torchface.report.plots import (
    frame,
)
from torchface.stages.diagnostics import Pictures

SECTION = "Faces"
GAP, LINE = 10, 19  # pixels

# A tile is one or more (C, H, W) images side by side, with a caption under them. Each line of the caption has a colour.
Tile = tuple[Sequence[tuple[str, str]], Sequence[np.ndarray | None]]


def _stretched(image: np.ndarray) -> np.ndarray:
    """Leaves uint8 pixels unchanged. Other numbers, such as an eigenface's, are stretched from black to white."""
    if image.dtype == np.uint8:
        return image
    return (255 * (image - image.min()) / max(float(np.ptp(image)), 1e-30)).astype(np.uint8)


class _Sheet(Artist):
    """A picture that fills its axes. Pillow resizes it, many times faster than `imshow` would."""

    def __init__(self, picture: Image.Image) -> None:
        super().__init__()
        self.picture = picture

    def draw(self, renderer: RendererBase) -> None:
        assert self.axes
        box, context = self.axes.bbox, renderer.new_gc()
        size = np.rint(np.array(box.size) * renderer.get_image_magnification()).astype(int)
        pixels = np.array(self.picture.resize(size.tolist(), Image.Resampling.BICUBIC).convert("RGBA"))
        renderer.draw_image(context, box.x0, box.y0, pixels[::-1])
        context.restore()


def montage(rows: Sequence[Sequence[Tile]], image_width: int, left: float = 0.15) -> Axes:
    """Draws the tiles in rows. `image_width` and the units of the returned axes are pixels on the page."""
    tiles = [tile for row in rows for tile in row]
    _, height, width = next(image.shape for _, images in tiles for image in images if image is not None)
    size = np.array([image_width, max(1, min(2 * image_width, round(image_width * height / width)))])
    tile_width = size[0] * len(tiles[0][1])
    step = np.array([tile_width + GAP, size[1] + GAP // 2 + LINE * max(len(lines) for lines, _ in tiles)])
    sheet_width, sheet_height = (step * [max(map(len, rows)), len(rows)]).tolist()
    sheet = Image.new("RGB", (SHARPNESS * sheet_width, SHARPNESS * sheet_height), "white")
    right = max(0.05, 3.2 - sheet_width / DPI)  # leaves room for the title
    axes = frame(sheet_width / DPI, sheet_height / DPI, left=left, bottom=0.05, right=right, top=0.1)
    for down, row in enumerate(rows):
        for across, (lines, images) in enumerate(row):
            x, y = (step * [across, down]).tolist()
            for place, image in enumerate(images):
                if image is not None:
                    picture = as_rgb(_stretched(image)).resize((SHARPNESS * size).tolist(), Image.Resampling.BICUBIC)
                    sheet.paste(picture, (SHARPNESS * (x + place * image_width), SHARPNESS * y))
            for number, (text, colour) in enumerate(lines, 1):
                axes.text(x + tile_width / 2, y + size[1] + number * LINE - 3, text, ha="center", color=colour)
    axes.add_artist(_Sheet(sheet))
    axes.set(xlim=(0, sheet_width), ylim=(sheet_height, 0))
    axes.set_axis_off()
    return axes


def in_rows(tiles: Sequence[Tile], across: int) -> list[Sequence[Tile]]:
    return [tiles[start : start + across] for start in range(0, len(tiles), across)]


def face_figures(result: Result) -> Iterator[NamedFigure]:
    # Of two stages that offer a figure of one name, the first is shown.
    sheets = {sheet.name: sheet for sheet in reversed(result.diagnostics.offered(Pictures))}
    for name, title, caption, pictures in reversed(sheets.values()):
        tiles: list[Tile] = [([(text, INK)] if text else [], [picture.numpy()]) for text, picture in pictures]
        axes = montage(in_rows(tiles, 4 if len(tiles) == 8 else 5), 190 if len(tiles) == 1 else 96)
        yield named(axes, SECTION, name, title, caption)


def contact_sheet(sheet: Mapping[str, np.ndarray]) -> NamedFigure:
    axes = montage([[([], [image]) for image in images] for images in sheet.values()], image_width=56, left=2.3)
    step = axes.get_ylim()[0] / len(sheet)
    for row, name in enumerate(told_apart(list(sheet), 24)):
        axes.text(-8, (row + 0.5) * step, name, ha="right", va="center", fontsize=9)
    return named(axes, SECTION, "contact_sheet", "Contact sheet", "The first images of each class.")
