"""Lists, folders and images that could be read wrongly without anyone noticing."""

import io

import numpy as np
import pytest
from PIL import Image, TiffImagePlugin

from tests.helpers import write_named
from torchface import FaceDataset, UserError
from torchface.data.images.decoding import DamagedImageError, as_image, decode

FILES = [f"s{person}/{number}.png" for person in (1, 2, 3) for number in (1, 2, 3, 4)]


def listed(tmp_path, lines, files=FILES):
    write_named(tmp_path, files)
    (tmp_path / "list.csv").write_text("\n".join(lines))
    return FaceDataset(tmp_path / "list.csv")


@pytest.mark.parametrize("header", [["file,name,split"], ["file,name,part"], []])
@pytest.mark.parametrize("mistake", ["tset", "", "1"])
def test_a_mistyped_side_is_an_error_that_names_its_line(tmp_path, header, mistake):
    rows = [f"{file},{file[:2]},{'train' if file[3] < '3' else 'test'}" for file in FILES]
    rows[6] = rows[6].replace("test", mistake)
    with pytest.raises(UserError, match=f'line {7 + len(header)} has "{mistake}"'):
        listed(tmp_path, header + rows)


@pytest.mark.filterwarnings("ignore:These last lines")
@pytest.mark.parametrize("above", [[], ["file,name"], ["My faces,", "path/file,label"]])
@pytest.mark.parametrize("below", [[], ["Total,12"], ["Summe,12"], [",12"], ["Total:,3 people"]])
@pytest.mark.parametrize("first", [["s1/scan1", "s1/scan2"], ["scan1"], ["s1/1.png"]])
def test_every_image_is_read_and_nothing_else(tmp_path, above, below, first):
    files = [*first, *FILES[4:]]
    rows = [f"{file},P{1 if file in first else file[1]}" for file in files]
    dataset = listed(tmp_path, above + rows + below, files)
    assert dataset.classes == ["P1", "P2", "P3"] and len(dataset.load()) == len(files)


def test_a_last_line_without_its_path_is_no_total(tmp_path):
    with pytest.raises(UserError, match="line 13 should hold"):
        listed(tmp_path, [*(f"{file},{file[:2]}" for file in FILES), ",s3"])


def test_the_folders_of_network_drives_are_no_people(tmp_path):
    bins = ["#recycle/1.png", "@Recycle/s1/1.png", "#snapshot/1.png", "s1/@eaDir/1.png", "@Recently-Snapshot/1.png"]
    dataset = FaceDataset(write_named(tmp_path, FILES + bins))
    assert (dataset.classes, len(dataset)) == (["s1", "s2", "s3"], 12)


@pytest.mark.parametrize("tags", [{50706: b"\1\4\0\0"}, {254: 1, 330: 8}], ids=["DNG", "NEF"])
def test_the_preview_of_a_raw_file_is_not_taken_for_the_picture(tmp_path, tags):
    write_named(tmp_path, FILES)
    Image.new("RGB", (16, 12)).save(raw := tmp_path / "s1/5.raw", "TIFF", tiffinfo=tags)
    with pytest.raises(DamagedImageError, match="raw file"):
        as_image(raw)
    assert FaceDataset(tmp_path).source.ignored == ["s1/5.raw"]


def test_a_tiff_that_starts_with_its_preview(tmp_path):
    with TiffImagePlugin.AppendingTiffWriter(tmp_path / "scan.tif", new=True) as file:
        for side, kind in ((4, 1), (40, 0)):
            Image.new("L", (side, side)).save(file, "TIFF", tiffinfo={254: kind})
            file.newFrame()
    assert decode(as_image(tmp_path / "scan.tif"), color=False).size == (40, 40)


def test_the_pages_of_a_tiff_are_found_in_linear_time(tmp_path, monkeypatch):
    pages = [Image.new("L", (4, 4), level) for level in range(200)]
    for name in "ab":
        (tmp_path / name).mkdir()
        pages[0].save(tmp_path / name / "all.tif", save_all=True, append_images=pages[1:])
    directories, load = [], TiffImagePlugin.ImageFileDirectory_v2.load
    monkeypatch.setattr(TiffImagePlugin.ImageFileDirectory_v2, "load", lambda *a: directories.append(1) or load(*a))
    assert np.array_equal(FaceDataset(tmp_path).load()[:, 0, 0, 0], np.tile(np.arange(200), 2))
    assert len(directories) < 20 * 400


def test_an_endless_strip_is_refused():
    Image.new("1", (70_000, 2)).save(content := io.BytesIO(), "PNG")
    with pytest.raises(DamagedImageError, match="65,535 pixels on a side"):
        as_image(content.getvalue())
