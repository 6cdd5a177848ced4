"""Decoding pictures, from files or memory, to upright 8-bit grey or RGB."""

import io
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps

from torchface.errors import UserError

MAX_PIXELS = 150_000_000
MAX_FILE_BYTES = 1 << 30

# HEIC is listed so that such photos are reported, and not passed over, where Pillow has no plug-in for them.
IMAGE_SUFFIXES = frozenset("avif bmp gif heic heif jfif jpe jpeg jpg pbm pgm png pnm ppm tif tiff webp".split())
# Pillow knows many more, and hands some of them to other programs.
_FORMATS = ("JPEG", "PNG", "PPM", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "HEIF")
_TURNED = (5, 6, 7, 8)  # the EXIF orientations that swap width and height
RESAMPLING = Image.Resampling.BILINEAR


class DamagedImageError(UserError):
    """A picture that cannot be read. The message gives the reason, and leaves the name to the caller."""


def read_file(path: str | Path) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            if file.seek(0, io.SEEK_END) > MAX_FILE_BYTES:
                raise DamagedImageError(f"the file is over the limit of {MAX_FILE_BYTES >> 20:,} MB")
            file.seek(0)
            return file.readall()
    except OSError as error:
        raise DamagedImageError(error.strerror or str(error)) from None


def _open(file: Path | io.BytesIO) -> Image.Image:
    Image.preinit()
    if "TIFF" not in Image.OPEN:
        Image.init()
    return Image.open(file, formats=[name for name in _FORMATS if name in Image.OPEN])


def is_image(path: Path) -> bool:
    """Whether a file starts like an image, whatever its name."""
    try:
        _open(path).close()
    except (Image.UnidentifiedImageError, ValueError):
        return False
    except (OSError, Image.DecompressionBombError):
        pass  # reading it will say what is wrong
    return True


def open_image(content: bytes) -> Image.Image:
    """Reads the header only."""
    too_large = DamagedImageError(f"it is over the limit of {MAX_PIXELS:,} pixels")
    try:
        image = _open(io.BytesIO(content))
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise too_large from None
    except Exception:
        reason = "not a JPEG, PNG, PGM, BMP, GIF, TIFF or WebP image" if content else "the file is empty"
        raise DamagedImageError(reason) from None
    if image.width * image.height > MAX_PIXELS:
        raise too_large
    return image


def _orientation(image: Image.Image) -> int:
    """Asked only of pictures that can have one, since asking decodes a PNG."""
    if not ("exif" in image.info or "xmp" in image.info or image.format == "TIFF"):
        return 1
    with warnings.catch_warnings(action="ignore"):
        return image.getexif().get(ExifTags.Base.Orientation, 1)


def upright_size(image: Image.Image) -> tuple[int, int]:
    """Height and width once upright. Pillow gives a TIFF's size that way already."""
    turned = image.format != "TIFF" and _orientation(image) in _TURNED
    return (image.width, image.height) if turned else (image.height, image.width)


def decode(image: Image.Image, color: bool, for_size: tuple[int, int] | None = None) -> Image.Image:
    """The picture as mode L or RGB. Told the height and width it is wanted at, a large JPEG goes straight there."""
    mode = "RGB" if color else "L"
    try:
        if for_size and image.format in ("JPEG", "MPO") and min(image.size) >= 6 * max(for_size):
            # Decoding at a fraction of the size is several times faster. The last pixels are then only partly inside.
            _, inside = image.draft(mode, (3 * max(for_size),) * 2) or (None, None)
            image = image.resize(for_size if _orientation(image) in _TURNED else for_size[::-1], RESAMPLING, inside)
        image.load()
        if _orientation(image) != 1:
            image = ImageOps.exif_transpose(image)
        if image.mode in ("I", "F") or image.mode.startswith("I;"):
            image = Image.fromarray(to_8_bits(np.asarray(image)))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image if image.mode == mode else image.convert(mode)
    except (DamagedImageError, MemoryError):
        raise
    except Exception as error:  # decoders raise all kinds
        raise DamagedImageError(f"the picture is cut off or corrupt ({error})") from None


def to_8_bits(pixels: np.ndarray) -> np.ndarray:
    """Stored pixels as uint8. Their type does not say whether white is 1, 255 or 65535, but their values do."""
    if pixels.dtype == np.uint8:
        return pixels
    low, high = float(pixels.min()), float(pixels.max())
    whites = (255, 65535) if pixels.dtype.kind in "iu" else (1, 255, 65535)
    # Resampled floats overshoot a little.
    slack = 0.25 * (pixels.dtype.kind == "f")
    white = next((white for white in whites if -slack * white <= low and high <= white * (1 + slack)), None)
    if white is None or low < -slack * high:
        raise DamagedImageError(f"its values run from {low:g} to {high:g}; pixels should be 0-1, 0-255 or 0-65535")
    return np.clip(np.rint(pixels * np.float32(255 / white)), 0, 255).astype(np.uint8)


def array_to_8_bits(pixels: Any) -> np.ndarray:
    """A caller's array or tensor as uint8. Floats are 0-1, with no guessing."""
    if isinstance(pixels, torch.Tensor):
        pixels = (pixels.float() if pixels.is_floating_point() else pixels).detach().cpu().numpy()
    pixels = np.asarray(pixels)
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype.kind not in "buif" or not pixels.size:
        raise UserError(
            f"An image should be an array of pixels, a PIL image or a path; got {pixels.dtype} {pixels.shape}."
        )
    white = 1 if pixels.dtype.kind in "bf" else 65535 if pixels.dtype == np.uint16 else 255
    low, high = float(pixels.min()), float(pixels.max())
    if not -1e-3 <= low <= high <= white + 1e-3:
        raise UserError(
            f"{pixels.dtype} images should lie in 0-{white}, but these run from {low:g} to {high:g}. "
            "Pass uint8, or floats scaled to 0-1."
        )
    return np.rint(pixels * np.float32(255 / white)).astype(np.uint8)


def as_image(picture: Any) -> Image.Image:
    """File contents, a path, a PIL image, or an array of (H, W), (H, W, C) or (C, H, W), as a PIL image."""
    if isinstance(picture, Image.Image):
        return picture
    if isinstance(picture, bytes | str | Path):
        return open_image(picture if isinstance(picture, bytes) else read_file(picture))
    pixels = array_to_8_bits(picture)
    if pixels.ndim == 3 and pixels.shape[2] > 4:
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[:, :, 0]
    if not pixels.size or not (pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] <= 4)):
        raise UserError(
            f"An image should be (H, W), (H, W, 3) or (3, H, W); got {tuple(np.shape(picture))}. "
            "Give a single image inside a list, and reshape rows of pixels."
        )
    return Image.fromarray(pixels)
