"""Face regions in XMP metadata, read and written with Exiv2.

The Metadata Working Group's regions (mwg-rs) are those of digiKam, Lightroom, Picasa and Apple. Microsoft's (MP) are
read too. An area is given in shares of the picture as it is stored, before any EXIF rotation.
"""

import codecs
import math
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple
from xml.etree import ElementTree

from torchface.errors import MissingExtraError, UserError

Area = tuple[float, float, float, float]  # the left, top, width and height, from 0 to 1

_MWG, _MICROSOFT = "Xmp.mwg-rs.Regions", "Xmp.MP.RegionInfo"
_LIST = f"{_MWG}/mwg-rs:RegionList"
# The key of a region, and of a field within it.
_ITEM = re.compile(rf"((?:{re.escape(_MWG)}|{re.escape(_MICROSOFT)})/[^/\[]+)\[([0-9]+)\](.*)")


class Region(NamedTuple):
    name: str
    area: Area
    description: str = ""
    key: str = ""  # Exiv2's path to it
    applied_to: tuple[float, float] | None = None  # the width and height of the picture that it was drawn on


class XmpError(UserError):
    """Metadata that cannot be read, or cannot be changed without harm to the rest."""


def has_regions(content: bytes) -> bool:
    """Whether a file may hold face regions, by the addresses of their two schemas."""
    return b"metadataworkinggroup.com/schemas/regions" in content or b"ns.microsoft.com/photo/1.2/t/Region" in content


def _exiv2() -> ModuleType:
    try:
        import exiv2
    except ImportError:
        raise MissingExtraError(
            'Face tags need the photos extra: pip install ".[photos]", or pip install exiv2.'
        ) from None
    exiv2.LogMsg.setLevel(exiv2.LogMsg.Level.mute)  # its failures come as exceptions too
    return exiv2


def _parsed(packet: bytes) -> Any:
    """Parses an XMP packet, by having Exiv2 read it as if it were a sidecar file."""
    exiv2 = _exiv2()
    data = exiv2.XmpData()
    if not packet.strip():
        return data
    try:
        sidecar = exiv2.ImageFactory.open(_with_usual_prefix(packet))
        sidecar.readMetadata()
    except exiv2.Exiv2Error:
        raise XmpError("it is not XMP") from None
    for datum in sidecar.xmpData():
        data.add(datum)
    # Exiv2 gives no properties for a packet that it cannot parse, just as for one that has none.
    if not len(data):
        try:
            ElementTree.fromstring(_with_usual_prefix(packet))
        except ElementTree.ParseError:
            raise XmpError("its XMP is cut off or corrupt") from None
    return data


def _with_usual_prefix(packet: bytes) -> bytes:
    """The packet without padding, and with the usual prefix mwg-rs. Exiv2 cannot add regions under any other."""
    packet = packet.removeprefix(codecs.BOM_UTF8).strip(b"\0 \t\r\n")
    if declared := re.search(rb"xmlns:([\w-]+)=.http://www.metadataworkinggroup.com/schemas/regions/", packet):
        prefix = re.escape(declared[1])
        packet = re.sub(rb"(<|</)%s(?=:)|(\s)%s(?=:\w+=)|(xmlns:)%s(?==)" % ((prefix,) * 3), rb"\1\2\3mwg-rs", packet)
    return packet


def _without_prefixes(path: str) -> str:
    """A property's path without its prefixes, since a file may choose any prefix for a schema."""
    return re.sub(r"[\w.-]+:", "", path)


def read_regions(packet: bytes) -> list[Region]:
    """The named face regions of an XMP packet."""
    items: dict[str, dict[str, str]] = defaultdict(dict)
    size = {}
    for datum in _parsed(packet):
        if item := _ITEM.fullmatch(datum.key()):
            items[f"{item[1]}[{item[2]}]"][_without_prefixes(item[3])] = datum.toString()
        elif datum.key().startswith(_MWG):
            size[_without_prefixes(datum.key().removeprefix(_MWG))] = datum.toString()
    applied_to = _numbers([size.get(f"/AppliedToDimensions/{side}", "") for side in "wh"])
    regions = []
    for key, fields in items.items():
        if key.startswith(_MICROSOFT):
            name, area = fields.get("/PersonDisplayName", ""), _numbers(fields.get("/Rectangle", "").split(","))
        elif fields.get("/Type", "Face") == "Face":
            name, area = fields.get("/Name", ""), _numbers([fields.get(f"/Area/{side}", "") for side in "xywh"])
            area = area and [area[0] - area[2] / 2, area[1] - area[3] / 2, *area[2:]]  # it is given by its centre
        else:
            continue
        if name.strip() and len(area) == 4:
            left, top, width, height = area
            dimensions = (applied_to[0], applied_to[1]) if applied_to else None
            regions.append(
                Region(name.strip(), (left, top, width, height), fields.get("/Description", ""), key, dimensions)
            )
    return regions


def _numbers(texts: Sequence[str]) -> list[float]:
    """The texts as numbers, or an empty list if any of them is not a finite number."""
    try:
        numbers = list(map(float, texts))
    except ValueError:
        return []
    return numbers if all(map(math.isfinite, numbers)) else []


def with_regions(
    packet: bytes, removed: Collection[str], renamed: Mapping[str, str], added: Sequence[Region], size: tuple[int, int]
) -> bytes:
    """The packet with some regions removed, renamed and added. The first two are given by their keys.

    `size` is the stored picture's width and height. All other properties are kept, or an XmpError is raised.
    """
    exiv2, old = _exiv2(), _parsed(packet)
    new = exiv2.XmpData()
    places: dict[str, int] = {}  # of each kept region of the Metadata Working Group, from 1
    for datum in old:
        key, value = datum.key(), datum.value()
        if item := _ITEM.fullmatch(key):
            if (region := f"{item[1]}[{item[2]}]") in removed:
                continue
            if region in renamed and _without_prefixes(item[3]) in ("/Name", "/PersonDisplayName"):
                value = _text(renamed[region])
            if key.startswith(_MWG):
                key = f"{item[1]}[{places.setdefault(region, len(places) + 1)}]{item[3]}"
        new.add(exiv2.XmpKey(key), value)

    def put(key: str, text: str) -> None:
        new.add(exiv2.XmpKey(key), _text(text))

    have = {_without_prefixes(datum.key()) for datum in old}
    if added and f"{_MWG}/AppliedToDimensions" not in have:
        for field, number in zip(("w", "h", "unit"), (*size, "pixel"), strict=True):
            put(f"{_MWG}/mwg-rs:AppliedToDimensions/stDim:{field}", str(number))
    if added and f"{_MWG}/RegionList" not in have:
        put(_LIST, 'type="Bag"')
    for place, (name, (left, top, width, height), description, *_) in enumerate(added, len(places) + 1):
        area = {"x": left + width / 2, "y": top + height / 2, "w": width, "h": height}
        for field, text in {"Name": name, "Type": "Face", "Description": description}.items():
            if text:
                put(f"{_LIST}[{place}]/mwg-rs:{field}", text)
        for field, text in {**{side: f"{share:.6f}" for side, share in area.items()}, "unit": "normalized"}.items():
            put(f"{_LIST}[{place}]/mwg-rs:Area/stArea:{field}", text)

    failed, text = exiv2.XmpParser.encode(new, exiv2.XmpParser.XmpFormatFlags.useCompactFormat, 1)
    if failed or not _values(new) <= _values(_parsed(text.encode())):
        raise XmpError("Exiv2 cannot write it back as it is")
    return text.encode()


def _text(text: str) -> Any:
    return _exiv2().XmpTextValue(text)


def _values(data: Any) -> set[tuple[str, str]]:
    """Every property but the list of regions itself, which reads back as another type once it is empty."""
    return {(_without_prefixes(datum.key()), datum.toString()) for datum in data if datum.key() != _LIST}
