"""Decoding pictures, from files or memory, to upright 8-bit grey or RGB."""

import io
import math
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from PIL import ExifTags, Image

from torchface.errors import UserError

MAX_PIXELS = 150_000_000
MAX_SIDE = 65_535  # pixels, as in JPEG
MAX_FILE_BYTES = 1 << 30

IMAGE_SUFFIXES = frozenset("avif bmp gif heic heif jfif jpe jpeg jpg pbm pgm png pnm ppm tif tiff webp".split())
# Only these formats are opened. Pillow knows many more, but reads some of them by running other programs.
_FORMATS = ("JPEG", "PNG", "PPM", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "HEIF")
_HEIC_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif", b"ftypmsf")
# What brings each EXIF orientation upright, and the orientations that swap width and height.
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TURNED = (5, 6, 7, 8)
# Sensors of 10, 12 and 14 bits are stored in 16.
_WHITES = tuple(2**bits - 1 for bits in (8, 10, 12, 14, 16))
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


@cache
def _formats(heic: bool) -> list[str]:
    """Those of `_FORMATS` that can be read here. HEIC's plug-in is loaded only once a file needs it."""
    Image.init()
    if heic:
        with suppress(ImportError):
            from pillow_heif import register_heif_opener

            register_heif_opener()
    return [name for name in _FORMATS if name in Image.OPEN]


def _open(file: IO[bytes]) -> Image.Image:
    heic = file.read(12).startswith(_HEIC_BRANDS, 4)
    try:
        return Image.open(file, formats=_formats(heic))
    except Image.UnidentifiedImageError:
        if heic and "HEIF" not in _formats(heic):
            raise DamagedImageError(
                'HEIC needs the photos extra: pip install ".[photos]", or pip install pillow-heif'
            ) from None
        raise


def is_image(path: Path) -> bool:
    """Whether a file starts like an image, whatever its name."""
    try:
        with path.open("rb") as file:
            return not _is_camera_raw(_open(file))
    except DamagedImageError:
        pass  # HEIC without its plug-in, as reading it will say
    except (Image.UnidentifiedImageError, ValueError):
        return False
    except (OSError, Image.DecompressionBombError):
        pass  # reading it will say what is wrong
    return True


def open_image(content: bytes) -> Image.Image:
    """Opens a picture and checks its size. Only the header is read, and the pixels are decoded when they are needed."""
    image = _open_checked(io.BytesIO(content))
    if len(pages := _pages(image)) > 1:
        raise DamagedImageError(f"it has {len(pages)} pages; save each as a file of its own")
    if pages[0]:
        image.seek(pages[0])
        _require_within_limits(image)
    return image


def page_frames(path: str) -> list[int]:
    """The frames of a TIFF that are pictures. A file that cannot be read has one, and reading it will say why."""
    with suppress(OSError, DamagedImageError), open(path, "rb") as file:
        return _pages(_open_checked(file))
    return [0]


class PageReader:
    """Reads the pages of TIFFs. It keeps the last file, as a page is found only by going through all before it."""

    _lock = threading.Lock()

    def __init__(self) -> None:
        self._last: tuple[str, Image.Image] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return PageReader, ()  # each worker of a DataLoader opens the file for itself

    def read(self, path: str, frame: int) -> np.ndarray:
        """One of `page_frames`, as uint8 pixels."""
        with self._lock:
            if not self._last or self._last[0] != path:
                self._last = path, _open_checked(io.BytesIO(read_file(path)))
            image = self._last[1]
            image.seek(frame)
            _require_within_limits(image)
            return np.array(decode(image, color=Image.getmodebase(image.mode) != "L"))


def _pages(image: Any) -> list[int]:
    """A TIFF's frames, without the previews that scanners add."""
    if image.format != "TIFF" or not image.is_animated:
        return [0]
    pages = []
    try:
        for frame in range(image.n_frames):
            image.seek(frame)
            if not _is_preview(image):
                pages.append(frame)
        image.seek(0)
    except Exception as error:  # the parser raises all kinds
        raise DamagedImageError(f"the list of its pages is cut off or corrupt ({error})") from None
    return pages or [0]


def _open_checked(file: IO[bytes]) -> Image.Image:
    try:
        image = _open(file)
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise DamagedImageError(f"it is over the limit of {MAX_PIXELS:,} pixels") from None
    except DamagedImageError:
        raise
    except Exception:  # the parsers raise all kinds
        if not file.seek(0, io.SEEK_END):
            raise DamagedImageError("the file is empty") from None
        raise DamagedImageError("not a JPEG, PNG, PGM, BMP, GIF, TIFF, WebP, AVIF or HEIC image") from None
    _require_within_limits(image)
    if _is_camera_raw(image):
        raise DamagedImageError("it is a camera's raw file, which shows only a small preview; export it as a JPEG")
    return image


def _require_within_limits(image: Image.Image) -> None:
    if math.prod(image.size) > MAX_PIXELS:
        raise DamagedImageError(f"it is over the limit of {MAX_PIXELS:,} pixels")
    if max(image.size) > MAX_SIDE:
        raise DamagedImageError(f"it is over the limit of {MAX_SIDE:,} pixels on a side")


def _is_camera_raw(image: Any) -> bool:
    """DNG, NEF and other raw files are TIFFs that start with a preview. Pillow cannot reach the picture itself."""
    if image.format != "TIFF":
        return False
    return ExifTags.Base.DNGVersion in image.tag_v2 or (_is_preview(image) and ExifTags.Base.SubIFDs in image.tag_v2)


def _is_preview(image: Any) -> bool:
    return bool(image.tag_v2.get(ExifTags.Base.NewSubfileType, 0) & 1)


def _orientation(image: Image.Image) -> int:
    """The EXIF orientation. Asking Pillow for it decodes a PNG, so pictures without any metadata are not asked."""
    if not ("exif" in image.info or "xmp" in image.info or image.format == "TIFF"):
        return 1
    # Faulty metadata is no reason to refuse the pixels, and its parser raises all kinds.
    with suppress(Exception):
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    return 1


def stored_orientation(image: Image.Image) -> int:
    """The EXIF orientation of the pixels as the file holds them. Ask before decoding, which can turn them."""
    return image.info.get("original_orientation") or _orientation(image)  # HEIC's reader has turned them already


def upright_size(image: Image.Image) -> tuple[int, int]:
    """Height and width once upright. Pillow gives a TIFF's size that way already."""
    turned = image.format != "TIFF" and _orientation(image) in _TURNED
    return (image.width, image.height) if turned else (image.height, image.width)


def rgb_profile(image: Image.Image) -> bytes | None:
    """The ICC profile that an RGB copy of the picture needs, to show the same colours."""
    profile = image.info.get("icc_profile") or b""
    return profile if profile[16:20] == b"RGB " else None  # its header says which kind of pixels it is for


def decode(image: Image.Image, color: bool, for_size: tuple[int, int] | None = None) -> Image.Image:
    """The upright picture, in grey or RGB. With `for_size`, a large JPEG is decoded straight to that size."""
    mode = "RGB" if color else "L"
    try:
        if for_size and image.format in ("JPEG", "MPO") and min(image.size) >= 6 * max(for_size):
            # Decoding at a fraction of the size is several times faster. The last pixels are then only partly inside.
            _, inside = image.draft(mode, (3 * max(for_size),) * 2) or (None, None)
            image = image.resize(for_size if _orientation(image) in _TURNED else for_size[::-1], RESAMPLING, inside)
        stored, image = image, _loaded(image)
        if (orientation := _orientation(stored)) in _UPRIGHT:
            image = image.transpose(_UPRIGHT[orientation])
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image if image.mode == mode else image.convert(mode)
    except (DamagedImageError, MemoryError):
        raise
    except Exception as error:  # decoders raise all kinds
        raise DamagedImageError(f"the picture is cut off or corrupt ({error})") from None


def _loaded(image: Any) -> Image.Image:
    """The pixels, at 8 bits and in a mode that converts to grey and to RGB."""
    if image.mode == "RGB" and image.format in ("PNG", "TIFF") and any(";16" in str(tile.args) for tile in image.tile):
        return Image.fromarray(to_8_bits(_deep_color(image)))
    image.load()
    if image.mode in ("I", "F") or image.mode.startswith("I;"):
        pixels = to_8_bits(np.asarray(image))
        white_is_zero = image.format == "TIFF" and image.tag_v2.get(ExifTags.Base.PhotometricInterpretation) == 0
        return Image.fromarray(~pixels if white_is_zero else pixels)
    return image.convert("RGB") if image.mode == "LAB" else image


def _deep_color(image: Any) -> np.ndarray:
    """The pixels of a 16-bit colour picture.

    Pillow keeps only the high byte of each value. The file is read again with the opposite byte order, which gives the
    low bytes.
    """

    def swapped(mode: str) -> str:
        return mode[:-1] + ("L" if mode.endswith("B") else "B")

    image.fp.seek(0)
    low: Any = _open(io.BytesIO(image.fp.read()))
    low.seek(image.tell())
    low.tile = [
        tile._replace(
            args=swapped(tile.args) if isinstance(tile.args, str) else (swapped(tile.args[0]), *tile.args[1:])
        )
        for tile in low.tile
    ]
    return np.asarray(image).astype(np.uint16) << 8 | np.asarray(low)


def to_8_bits(pixels: np.ndarray) -> np.ndarray:
    """Stored pixels as uint8. Their type does not say whether white is 1, 255, 4095 or 65535, but their values do."""
    if pixels.dtype == np.uint8:
        return pixels
    low, high = float(pixels.min()), float(pixels.max())
    whites = _WHITES if pixels.dtype.kind in "iu" else (1, *_WHITES)
    # Multiples of 257 are 8-bit values that were stretched to 16 bits, so white is 65535 even if the picture is dark.
    if 255 < high <= _WHITES[-2] and not (pixels % 257).any():
        whites = _WHITES[-1:]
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
    if pixels.dtype == np.uint8 or (pixels.dtype == np.uint16 and pixels.size):
        return to_8_bits(pixels)
    if pixels.dtype.kind not in "buif" or not pixels.size:
        raise UserError(
            f"An image should be an array of pixels, a PIL image or a path; got {pixels.dtype} {pixels.shape}."
        )
    white = 1 if pixels.dtype.kind in "bf" else 255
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
