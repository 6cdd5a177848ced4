"""The same face gives the same pixels, however it was saved."""

import io
import struct
import sys
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from tests.helpers import ROOT, python
from torchface import FaceDataset, UserError
from torchface.data.images import decoding
from torchface.data.images.decoding import DamagedImageError
from torchface.data.images.preprocessor import ImageSettings, Preprocessor
from torchface.errors import notify

PREPROCESSOR = Preprocessor(ImageSettings(size=(112, 92)))


@pytest.fixture(scope="module")
def face(orl):
    return orl[0, 0]


def saved(image, kind, **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, kind, **options)
    return file.getvalue()


def error_of(picture, face, preprocessor=PREPROCESSOR):
    return np.abs(preprocessor.whole(picture).pixels[0].astype(int) - face).max()


@pytest.mark.parametrize(
    ("kind", "mode"),
    [("PPM", "L"), ("PPM", "RGB"), ("BMP", "L"), ("BMP", "RGB"), ("GIF", "L"), ("WEBP", "RGB"), ("WEBP", "RGBA")]
    + [("PNG", mode) for mode in ("L", "LA", "P", "RGB", "RGBA")]
    + [("TIFF", mode) for mode in ("L", "P", "RGB", "RGBA", "CMYK")]
    + [("JPEG", mode) for mode in ("L", "RGB", "CMYK")],
)
def test_formats_and_modes(face, kind, mode):
    content = saved(
        Image.fromarray(face).convert(mode),
        kind,
        **{"JPEG": {"quality": 100}, "WEBP": {"lossless": True}}.get(kind, {}),
    )
    assert error_of(content, face) <= (2 if kind == "JPEG" else 0)


@pytest.mark.parametrize(
    ("kind", "dtype", "white"),
    [(kind, np.uint16, 65535) for kind in ("PNG", "TIFF", "PPM")]
    + [("TIFF", np.float32, white) for white in (1, 255, 65535)]
    + [("TIFF", np.int32, 255), ("PNG", np.uint16, 255), ("TIFF", ">u2", 65535)],
)
def test_depths(face, kind, dtype, white):
    assert error_of(saved((face * (white / 255)).astype(dtype), kind), face) == 0


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_phone_photos_are_turned_upright(face, kind, orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = saved(
        np.rot90(face, turns), kind, exif=exif, **({} if kind == "TIFF" else {"quality": 100, "lossless": True})
    )
    assert error_of(content, face) <= 2
    assert error_of(Image.open(io.BytesIO(content)), face) <= 2
    assert Preprocessor(ImageSettings()).sized_for([content]).shape == (1, 112, 92)


@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (6, 1)])
def test_a_large_jpeg_read_the_fast_way_matches_the_slow_way(face, orientation, turns):
    large = np.asarray(Image.fromarray(face).resize((923, 1125), Image.Resampling.BICUBIC))
    exif = Image.Exif()
    exif[0x0112] = orientation
    preprocessor = Preprocessor(ImageSettings(size=(56, 46)))
    assert (
        error_of(
            saved(np.rot90(large, turns), "JPEG", quality=98, exif=exif),
            preprocessor.whole(large).pixels[0],
            preprocessor,
        )
        <= 4
    )


@given(st.sampled_from([10, 12, 14]), st.sampled_from(["PNG", "TIFF", "array"]), st.integers(0, 9))
def test_a_sensors_bits_stored_in_sixteen(orl, bits, kind, number):
    deep = orl[0, number].astype(np.uint16) << bits - 8
    assert error_of(deep if kind == "array" else saved(deep, kind), orl[0, number]) <= 1


@pytest.mark.parametrize("bits", [12, 16])
def test_deep_colour(face, bits):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    rows = (np.dstack([face] * 3).astype(int) << bits - 8).astype(">u2")
    chunks = b"IHDR" + struct.pack(">IIBBBBB", 92, 112, 16, 2, 0, 0, 0)
    pixels = b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    assert error_of(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, [chunks, pixels, b"IEND"])), face) <= 1


def test_a_dark_picture_widened_to_sixteen_bits_stays_dark(face):
    assert error_of(saved((face // 8).astype(np.uint16) * 257, "PNG"), face // 8) == 0


def test_a_tiff_whose_white_is_zero(face):
    content = saved((255 - face).astype(np.uint16) * 257, "TIFF")
    black_is_zero, white_is_zero = (struct.pack("<HHII", 262, 3, 1, value) for value in (1, 0))
    assert error_of(content.replace(black_is_zero, white_is_zero), face) == 0


def test_lab(face):
    assert error_of(saved(Image.fromarray(face).convert("RGB").convert("LAB"), "TIFF"), face) <= 2


@pytest.mark.parametrize("orientation", range(1, 9))
def test_faulty_exif_does_not_stop_any_turn(face, orientation):
    tags = struct.pack("<HHHII", 2, 0x0112, 3, 1, orientation) + struct.pack("<HHI4sI", 0x011A, 2, 3, b"72", 0)
    sound = Image.Exif()
    sound[0x0112] = orientation
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(saved(face, "JPEG", exif=sound))))
    faulty = saved(face, "JPEG", exif=b"Exif\0\0II*\0\x08\0\0\0" + tags)
    np.testing.assert_array_equal(decoding.decode(decoding.as_image(faulty), color=False), upright)


def test_webp_is_read_after_pillow_has_loaded_only_some_plug_ins(face, tmp_path):
    Image.fromarray(face).save(tmp_path / "face.webp")
    code = "import sys, PIL.TiffImagePlugin, torchface.data.images.decoding as d; print(d.as_image(sys.argv[1]).size)"
    assert python("-c", code, tmp_path / "face.webp").stdout.strip() == "(92, 112)"


def test_heic_is_read_upright_or_names_its_extra(monkeypatch, request):
    content = (ROOT / "tests/fixtures/turned_ramp.heic").read_bytes()
    y, x = np.mgrid[:96, :64]
    assert error_of(content, 2 * y + x // 2, Preprocessor(ImageSettings(size=(96, 64)))) <= 4
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    monkeypatch.delitem(Image.OPEN, "HEIF")
    decoding._formats.cache_clear()
    request.addfinalizer(decoding._formats.cache_clear)
    with pytest.raises(DamagedImageError, match=r"HEIC needs .*\[photos\]"):
        PREPROCESSOR.whole(content)


def test_each_page_of_a_tiff_is_an_image(orl, tmp_path):
    for person in range(2):
        first, *rest = map(Image.fromarray, orl[person, :3])
        (tmp_path / f"s{person}").mkdir()
        first.save(tmp_path / f"s{person}/all.tif", save_all=True, append_images=rest)
    dataset = FaceDataset(tmp_path)
    np.testing.assert_array_equal(dataset.load()[:, 0], orl[:2, :3].reshape(6, 112, 92))
    assert dataset.samples[4][:4] == ("s1/all.tif#2", "s1", "s1", 2)
    with pytest.raises(DamagedImageError, match="3 pages"):
        PREPROCESSOR.whole(tmp_path / "s0/all.tif")


def test_a_scanners_preview_is_no_page(face):
    preview = Image.fromarray(face[::4, ::4])
    content = saved(face, "TIFF", save_all=True, append_images=[preview], tiffinfo={254: 0})
    whole, reduced = (struct.pack("<HHII", 254, 4, 1, value) for value in (0, 1))
    assert error_of(reduced.join(content.rsplit(whole, 1)), face) == 0


def test_what_is_transparent_is_white(face):
    hidden = np.dstack([face, face, face, np.zeros_like(face)])
    assert error_of(saved(hidden, "PNG"), 255) == 0


def test_arrays_tensors_and_colour(face):
    colour = np.dstack([face] * 3)
    for picture in (
        face / 255,
        colour,
        colour.transpose(2, 0, 1),
        torch.from_numpy(face)[None] / 255,
        face.astype(np.int64),
    ):
        assert error_of(picture, face) == 0
    assert error_of(np.full((112, 92, 3), [255, 0, 0], np.uint8), 76) == 0
    with pytest.raises(UserError, match="0-1"):
        PREPROCESSOR.whole(face.astype(float))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "BMP", "GIF", "PPM", "WEBP"])
def test_a_cut_off_file_is_damaged(face, kind):
    content = saved(face, kind)
    with pytest.raises(DamagedImageError):
        PREPROCESSOR.whole(content[: len(content) // 2])


@pytest.mark.parametrize("side", [13_000, 100_000])
@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_too_many_pixels_are_refused_from_the_header(face, side):
    content = saved(face, "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    with pytest.raises(DamagedImageError, match="limit of 150,000,000 pixels"):
        PREPROCESSOR.whole(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])


def test_nan_pixels_are_damage(face):
    with pytest.raises(DamagedImageError, match="nan"):
        PREPROCESSOR.whole(saved(np.where(face > 100, np.nan, 0.5).astype(np.float32), "TIFF"))


@given(st.sampled_from(["JPEG", "PNG", "TIFF", "BMP", "GIF"]), st.integers(0, 250), st.binary(min_size=1, max_size=3))
@pytest.mark.filterwarnings("ignore")
def test_corrupt_bytes_give_pixels_or_a_reason(face, kind, place, junk):
    content = saved(face[:20, :20], kind)
    try:
        assert PREPROCESSOR.whole(content[:place] + junk + content[place + len(junk) :]).pixels.shape == (1, 112, 92)
    except DamagedImageError as error:
        assert str(error)


def test_decoding_in_two_threads_leaves_warnings_switched_on(face, monkeypatch):
    """The second thread starts on its picture's EXIF after the first, and ends after it."""
    first, second = Image.fromarray(face), Image.fromarray(face)
    first.info["exif"] = second.info["exif"] = b""
    second_started, first_done, later = threading.Event(), threading.Event(), []

    def getexif(image):
        if image is first:
            later.append(pool.submit(decoding.decode, second, False))
        else:
            second_started.set()
        (second_started if image is first else first_done).wait(10)
        return {}

    monkeypatch.setattr(Image.Image, "getexif", getexif)
    with pytest.warns(UserWarning, match="still heard"), ThreadPoolExecutor(1) as pool:
        decoding.decode(first, False)
        first_done.set()
        later[0].result()
        notify("This is still heard")
