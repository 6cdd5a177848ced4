"""Figures that show faces."""

from collections.abc import Iterator, Mapping, Sequence
from typing import cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from torchface.experiment.result import Result
from torchface.report.canvas import DPI, INK, ORANGE, RenderedFigure, frame, legible, render

SECTION = "Faces"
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
    diagnostics = result.diagnostics
    if diagnostics.mean_face is not None and diagnostics.centred_faces is not None:
        yield render(
            montage([[("", diagnostics.mean_face)]], 190),
            SECTION,
            "mean_face",
            "The mean face",
            "The average of the training images.",
        )
        centred = montage(_wrapped([("", face) for face in diagnostics.centred_faces], 4))
        yield render(centred, SECTION, "centred_faces", "Centred faces", "Training images less the mean face.")
    kind = "Fisherfaces" if diagnostics.directions_of == "LDA" else "Independent components"
    for images, name, title, caption in [
        (
            diagnostics.eigenfaces,
            "eigenfaces",
            "Eigenfaces",
            "Numbered by falling eigenvalue, each stretched to its own range.",
        ),
        (
            diagnostics.reconstructions,
            "reconstructions",
            "A face from its components",
            "A test face rebuilt as mean + U Uᵀ (face − mean), from this many components.",
        ),
        (diagnostics.directions, "directions", kind, "The first directions that the features look along, as images."),
    ]:
        if images:
            yield render(montage(_wrapped(list(images.items()), 5)), SECTION, name, title, caption)
    if diagnostics.mistakes:
        tiles = [
            tile
            for face, truth, other, taken_for in diagnostics.mistakes
            for tile in (
                (legible(result.classes[truth], 14), face),
                ("→ " + legible(result.classes[taken_for], 12), other),
            )
        ]
        caption = f"{len(diagnostics.mistakes)} errors, each beside a training image of the class it was taken for (→)."
        yield render(montage(_wrapped(tiles, 8), pairs=True), "Errors", "mistakes", "Misrecognised faces", caption)


def contact_sheet(sheet: Mapping[str, np.ndarray]) -> RenderedFigure:
    axes = montage([[("", image) for image in images] for images in sheet.values()], tile_width=56, left=2.3)
    step = axes.get_ylim()[0] / len(sheet)
    for row, name in enumerate(sheet):
        axes.text(-8, (row + 0.5) * step, legible(name), ha="right", va="center", fontsize=9)
    return render(axes, SECTION, "contact_sheet", "Contact sheet", "The first images of each class.")
