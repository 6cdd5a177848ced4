"""Face tags, read and written, against ExifTool."""

import json
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from tests.helpers import read_csv
from tests.libraries import crops, move
from torchface import Library
from torchface.errors import collecting_notes

pytestmark = pytest.mark.skipif(not shutil.which("exiftool"), reason="needs ExifTool on the PATH")
LIBRARY = Library("sorted")
SIZE, CENTRES = (480, 300), {"Ada": (96, 100), "Bo": (346, 200)}
# What turns the upright picture into the stored one, for each EXIF orientation.
STORING = dict(
    zip(
        range(2, 9),
        "FLIP_LEFT_RIGHT ROTATE_180 FLIP_TOP_BOTTOM TRANSPOSE ROTATE_90 TRANSVERSE ROTATE_270".split(),
        strict=True,
    )
)
LIGHTROOM = """<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description rdf:about="" xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmlns:dc="http://purl.org/dc/elements/1.1/"
  xmlns:crs="http://ns.adobe.com/camera-raw-settings/1.0/" xmlns:exif="http://ns.adobe.com/exif/1.0/"
  xmlns:my="http://example.org/my/" xmlns:PREFIX="http://www.metadataworkinggroup.com/schemas/regions/"
  xmlns:stArea="http://ns.adobe.com/xmp/sType/Area#" xmp:Rating="4" my:note="NOTE"
  exif:DateTimeOriginal="2019-05-04T10:11:12.34+02:00">
<dc:title><rdf:Alt>
<rdf:li xml:lang="x-default">Tea &amp; é</rdf:li><rdf:li xml:lang="de">Tee</rdf:li></rdf:Alt></dc:title>
<dc:subject><rdf:Bag><rdf:li>a, b</rdf:li><rdf:li>c</rdf:li></rdf:Bag></dc:subject>
<crs:Look><rdf:Description crs:Name="Color"><crs:Parameters><rdf:Description crs:Version="1"><crs:ToneCurvePV2012>
<rdf:Seq><rdf:li>0, 0</rdf:li><rdf:li>255, 255</rdf:li></rdf:Seq></crs:ToneCurvePV2012></rdf:Description>
</crs:Parameters></rdf:Description></crs:Look>
<PREFIX:Regions rdf:parseType="Resource"><PREFIX:RegionList><rdf:Seq><rdf:li rdf:parseType="Resource">
<PREFIX:Area stArea:x="0.9" stArea:y="0.1" stArea:w="0.1" stArea:h="0.1" stArea:unit="normalized"/>
<PREFIX:Type>Pet</PREFIX:Type><PREFIX:Name>Rex</PREFIX:Name></rdf:li></rdf:Seq></PREFIX:RegionList></PREFIX:Regions>
</rdf:Description></rdf:RDF></x:xmpmeta>"""


def exiftool(*words):
    return subprocess.run(["exiftool", "-q", *map(str, words)], check=True, capture_output=True).stdout


def properties(path):
    return json.loads(exiftool("-json", "-struct", "-n", "-XMP:all", "--XMPToolkit", path))[0]


def regions(path):
    return {region["Name"]: region for region in properties(path).get("RegionInfo", {}).get("RegionList", [])}


def stored(image, orientation):
    return image.transpose(Image.Transpose[STORING[orientation]]) if orientation > 1 else image


def stored_area(name, orientation=1):
    """The centre and size of a face in the stored picture, found by turning a mask of it as the photo is turned."""
    (x, y), mask = CENTRES[name], Image.new("L", SIZE)
    mask.paste(255, (x - 42, y - 46, x + 42, y + 56))
    mask = stored(mask, orientation)
    left, top, right, bottom = np.divide(mask.getbbox(), mask.size * 2)
    return (left + right) / 2, (top + bottom) / 2, right - left, bottom - top


def set_regions(path, names, orientation=1):
    """`names` gives the name to write for each of the two people."""
    width, height = stored(Image.new("L", SIZE), orientation).size
    region = "{{Area={{X={},Y={},W={},H={},Unit=normalized}},Name={name},Type=Face}}"
    listed = ",".join(region.format(*stored_area(who, orientation), name=name) for who, name in names.items())
    info = f"{{AppliedToDimensions={{W={width},H={height},Unit=pixel}},RegionList=[{listed}]}}"
    exiftool("-overwrite_original", f"-XMP-mwg-rs:RegionInfo={info}", path)


def names_by_place():
    """The name that the library has for the left face, and for the right one."""
    rows = sorted(read_csv("sorted/faces.csv"), key=lambda row: int(row["x"]))
    return [row["group"] for row in rows]


@pytest.fixture
def photo(weights, orl, tmp_path, monkeypatch):
    """Writes a photo of two people."""
    monkeypatch.chdir(tmp_path)
    Path("album").mkdir()

    def write(name="two.jpg", orientation=1, number=0):
        upright, exif = Image.new("RGB", SIZE, "grey"), Image.Exif()
        for person, (x, y) in zip((0, 4), CENTRES.values(), strict=True):
            upright.paste(Image.fromarray(orl[person, number]), (x - 46, y - 56))
        exif[0x0112] = orientation
        stored(upright, orientation).save(path := Path("album", name), exif=exif, quality=95)
        assert ImageOps.exif_transpose(Image.open(path)).size == SIZE
        return path

    return write


def name_by_hand(left="Ada", right="Bo"):
    """The library is new, and has one photo."""
    LIBRARY.update("album")
    with closing(sqlite3.connect("sorted/library.sqlite")) as index:
        faces = index.execute("SELECT face FROM sightings ORDER BY x").fetchall()
    for (face,), name in zip(faces, (left, right), strict=True):
        move(next(crop for crop in crops("sorted") if f"{face:012x}" in crop.name), f"sorted/people/{name}")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_tags_are_read_and_written_in_the_stored_picture(photo, orientation):
    path = photo(orientation=orientation)
    set_regions(path, {"Ada": "Ada", "Bo": "Bö & Co"}, orientation)
    content = path.read_bytes()
    LIBRARY.update("album")
    assert names_by_place() == ["Ada", "Bö & Co"]
    assert LIBRARY.tag().written == [Path("album/two.jpg.xmp").resolve()] and path.read_bytes() == content
    for who, region in zip(CENTRES, map(regions("album/two.jpg.xmp").get, names_by_place()), strict=True):
        assert [region["Area"][side] for side in "XYWH"] == pytest.approx(stored_area(who, orientation), abs=0.06)
    size = properties("album/two.jpg.xmp")["RegionInfo"]["AppliedToDimensions"]
    assert (size["W"], size["H"]) == Image.open(path).size and LIBRARY.tag().written == []


@pytest.mark.parametrize(
    "place", ["two.png", "two.tif", "two.webp", "two.jpg.xmp", "two.xmp", "upright", "Microsoft", "Picasa"]
)
def test_every_place_that_programs_leave_names_in(photo, place):
    path = photo(place if place.endswith(("png", "tif", "webp")) else "two.jpg", orientation=6)
    x, y, width, height = stored_area("Bo", 6)
    left, top = x - width / 2, y - height / 2
    if place == "Microsoft":
        rectangle = "|, ".join(map(str, (left, top, width, height)))
        exiftool(
            "-overwrite_original", f"-RegionInfoMP={{Regions=[{{PersonDisplayName=Bo,Rectangle={rectangle}}}]}}", path
        )
    elif place == "Picasa":
        edges = "".join(f"{round(edge * 0xFFFF):04x}" for edge in (left, top, left + width, top + height)).lstrip("0")
        Path("album/.picasa.ini").write_text(f"[Contacts2]\nb0=Bo;;\n[two.jpg]\nfaces=rect64({edges}),b0\n")
    elif place == "upright":
        set_regions(path, {"Bo": "Bo"})
    else:
        set_regions(Path("album", place), {"Bo": "Bo", "Ada": "Unknown"}, 6)
    LIBRARY.update("album")
    assert names_by_place() == ["", "Bo"]


@pytest.mark.parametrize("prefix", ["mwg-rs", "m"])
def test_all_else_in_a_sidecar_is_kept(photo, prefix):
    photo()
    (sidecar := Path("album/two.xmp")).write_text(LIGHTROOM.replace("PREFIX", prefix), "utf-8")
    before = properties(sidecar)
    name_by_hand()
    assert LIBRARY.tag() == ([sidecar.resolve()], {}) and set(regions(sidecar)) == {"Rex", "Ada", "Bo"}
    LIBRARY.forget("Ada"), LIBRARY.forget("Bo"), LIBRARY.tag()
    after = properties(sidecar)
    del after["RegionInfo"]["AppliedToDimensions"]
    assert after == before


@pytest.mark.parametrize(
    "content",
    [LIGHTROOM[:900], "my notes", LIGHTROOM.replace("NOTE", "type=&quot;Bag&quot; x")],
    ids=["cut", "text", "odd"],
)
def test_a_sidecar_that_could_be_harmed_is_left_alone(photo, cli, content):
    photo()
    (sidecar := Path("album/two.jpg.xmp")).write_text(content := content.replace("PREFIX", "mwg-rs"), "utf-8")
    with collecting_notes():
        name_by_hand()
    assert "two.jpg.xmp" in cli("tag", "sorted", status=2).err and sidecar.read_text("utf-8") == content


def test_the_latest_word_counts_on_either_side(photo):
    set_regions(path := photo(), {"Ada": "Wrong/Name", "Bo": "Bo"})
    set_regions(sidecar := Path("album/two.jpg.xmp"), {"Bo": "Bob"})
    LIBRARY.update("album")
    assert names_by_place() == ["Wrong/Name", "Bob"]
    Path("sorted/people/Wrong_Name").rename("sorted/people/Ada")
    Path("sorted/people/Bob").rename("sorted/people/Robert")
    shutil.copy(path, "old copy.jpg")
    LIBRARY.update("album", "old copy.jpg"), LIBRARY.tag()
    assert LIBRARY.names == ["Ada", "Robert"] == sorted(regions(sidecar))
    sidecar.write_text(sidecar.read_text("utf-8").replace('"Ada"', '"Ada King"'), "utf-8")  # as another program would
    LIBRARY.tag()
    assert LIBRARY.names == ["Ada King", "Robert"] == sorted(regions(sidecar))


def test_a_guess_in_a_sidecar_is_not_read_back_as_a_fact_and_goes_when_it_is_deleted(photo):
    photo()
    name_by_hand()
    photo("later.jpg", number=1)
    assert LIBRARY.update("album").guesses == 2 and len(LIBRARY.tag().written) == 2
    assert LIBRARY.update("album").guesses == Library("anew").update("album").guesses == 2
    next(Path("sorted/people/Ada").glob("*guess*")).unlink()
    LIBRARY.tag()
    assert list(regions("album/later.jpg.xmp")) == ["Bo"]
    LIBRARY.forget("Bo")
    assert not LIBRARY.tag().failed and not regions("album/later.jpg.xmp")
    LIBRARY.update("album")
    move(next(Path("sorted/unsorted").iterdir()), "sorted/people/Cy")
    assert not LIBRARY.tag().failed and list(regions("album/later.jpg.xmp")) == ["Cy"]


def test_a_sidecar_that_two_pictures_could_share_is_neither_read_nor_written(photo):
    photo(), photo("two.png", number=1)
    set_regions(shared := Path("album/two.xmp"), {"Ada": "Ada"})
    content = shared.read_bytes()
    assert LIBRARY.update("album").named == 0
    Path("sorted/people/group_001").rename("sorted/people/Cy")
    assert [path.name for path in LIBRARY.tag().written] == [
        "two.jpg.xmp",
        "two.png.xmp",
    ] and shared.read_bytes() == content
