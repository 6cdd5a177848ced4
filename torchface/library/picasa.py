"""The face tags that Picasa keeps in a hidden file in each folder, unless it was told to put them in the photos."""

import configparser
import re
from pathlib import Path

from torchface.library.xmp import Region

FILE_NAME = ".picasa.ini"
# A face is four 16-bit edges, in hexadecimal without leading zeros, and the key of a contact.
_FACE = re.compile(r"rect64\(([0-9a-f]{1,16})\),([0-9a-f]+)")


def read_picasa(path: Path) -> dict[str, list[Region]]:
    """The named regions of each photo in the folder, by its file name."""
    ini = configparser.ConfigParser(strict=False, interpolation=None, allow_no_value=True, delimiters="=")
    ini.read_string(path.read_text("utf-8-sig", errors="replace"))
    contacts = ini["Contacts2"] if ini.has_section("Contacts2") else {}
    regions: dict[str, list[Region]] = {}
    for photo in ini.sections():
        for edges, contact in _FACE.findall(ini[photo].get("faces") or ""):
            left, top, right, bottom = ((int(edges, 16) >> shift & 0xFFFF) / 0xFFFF for shift in (48, 32, 16, 0))
            if name := (contacts.get(contact) or "").partition(";")[0].strip():
                regions.setdefault(photo, []).append(Region(name, (left, top, right - left, bottom - top)))
    return regions
