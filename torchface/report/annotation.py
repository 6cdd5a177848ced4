"""Drawing matches on a copy of a picture."""

from collections.abc import Sequence
from functools import lru_cache

from PIL import Image, ImageDraw, ImageFont

from torchface.calibration.decision import Match
from torchface.report.canvas import BLUE, ORANGE
from torchface.report.lettering import font_for, legible


@lru_cache(maxsize=64)
def _font(character: str, size: int) -> ImageFont.FreeTypeFont:
    """A font that has the character."""
    return ImageFont.truetype(font_for(character) or "", size)


def annotated(image: Image.Image, matches: Sequence[Match]) -> Image.Image:
    """A copy of the picture with a box and a name on each face. It has none of the original's metadata."""
    copy = Image.frombytes("RGB", image.size, image.convert("RGB").tobytes())
    draw = ImageDraw.Draw(copy)
    for match in matches:
        if match.reason == "no_face":
            continue
        left, top, width, height = match.box or (0, 0, *copy.size)
        size, colour = max(11, width // 7), ORANGE if match.reason else BLUE
        text = legible(match.reason or match.name)
        font = _font(max(text, default="a"), size)
        draw.rectangle((left, top, left + width - 1, top + height - 1), outline=colour, width=max(1, size // 6))
        place = left, min(top + height, copy.height - size - 4)
        draw.rectangle((*place, left + font.getlength(text) + 6, place[1] + size + 4), fill=colour)
        draw.text((left + 3, place[1] + 2 + size / 2), text, "white", font, anchor="lm")
    return copy
