"""Where a photo's face tags are, and which of its faces each one is about."""

import configparser
import os
from collections import Counter
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from torchface.data.images.decoding import IMAGE_SUFFIXES, as_image
from torchface.data.images.files import suffix
from torchface.errors import notify
from torchface.filenames import clean_name, spelling_key
from torchface.library import picasa, xmp
from torchface.library.copies import overlap
from torchface.library.files import stamp_of
from torchface.library.xmp import Area, Region
from torchface.outputs.library_layout import is_unnamed

# Programs draw a face's box differently, some around the whole head.
LEAST_OVERLAP = 0.2
# What digiKam calls the faces that have no name.
_NO_NAMES = {"unknown", "unconfirmed", "ignored"}


class TaggedPhoto(NamedTuple):
    path: str
    width: int  # upright
    height: int
    orientation: int
    has_tags: bool  # in the file itself
    areas: dict[int, Area]  # of each face, in the upright picture

    @property
    def stored_size(self) -> tuple[int, int]:
        return (self.height, self.width) if self.orientation >= 5 else (self.width, self.height)

    def as_stored(self, area: Area) -> Area:
        """Where an area of the upright picture is in the stored one."""
        left, top, width, height = area
        left = 1 - left - width if self.orientation in (2, 3, 6, 7) else left
        top = 1 - top - height if self.orientation in (3, 4, 7, 8) else top
        return (top, left, height, width) if self.orientation >= 5 else (left, top, width, height)

    def is_upright(self, region: Region) -> bool:
        """Whether the region was measured on the upright picture, and not on the stored pixels as the standard asks.

        Some programs do that. The width and height that they record with the region are then the upright ones.
        """
        if self.orientation < 5 or not region.applied_to or self.width == self.height:
            return False
        return (region.applied_to[0] > region.applied_to[1]) == (self.width > self.height)

    def face_of(self, region: Region) -> int | None:
        """The face that a region is about, if it plainly covers one."""
        areas = {face: area if self.is_upright(region) else self.as_stored(area) for face, area in self.areas.items()}
        best, second, *_ = sorted([overlap(region.area, area) for area in areas.values()] + [0, 0], reverse=True)
        if best < max(LEAST_OVERLAP, 1.5 * second):
            return None
        return max(areas, key=lambda face: overlap(region.area, areas[face]))


class _Folder(NamedTuple):
    names: dict[str, str]  # of its files, by their lower-case form
    stems: Counter[str]  # how many pictures have each file name, not counting its suffix


class TagSources:
    """Finds the tags of photos. It lists each folder once, so make a new one after writing sidecars."""

    def __init__(self) -> None:
        self._folder, self._picasa = cache(_listed), cache(_picasa_regions)

    def sidecar(self, photo: str) -> str | None:
        """The XMP file beside a photo: photo.jpg.xmp, or else photo.xmp if no other picture is called photo."""
        folder, name = os.path.split(photo)
        listing, stem = self._folder(folder), os.path.splitext(name)[0].lower()
        found = listing.names.get(f"{name.lower()}.xmp") or (
            listing.stems[stem] <= 1 and listing.names.get(f"{stem}.xmp")
        )
        return os.path.join(folder, found) if found else None

    def _picasa_file(self, photo: str) -> str | None:
        folder = os.path.dirname(photo)
        names = self._folder(folder).names
        found = names.get(picasa.FILE_NAME) or names.get(picasa.FILE_NAME[1:])
        return os.path.join(folder, found) if found else None

    def stamp(self, photo: str) -> str:
        """A text that changes whenever the photo's sidecar or Picasa's file does."""
        stamps = []
        for path in filter(None, (self.sidecar(photo), self._picasa_file(photo))):
            with suppress(OSError):
                stamps.append(stamp_of(os.stat(path)))
        return ", ".join(stamps)

    def regions(self, photo: TaggedPhoto) -> list[Region]:
        """The photo's named regions. Where they disagree, the later ones count: a sidecar's come last."""
        ini, sidecar = self._picasa_file(photo.path), self.sidecar(photo.path)
        regions = list(self._picasa(ini).get(os.path.basename(photo.path), ())) if ini else []
        regions += embedded_regions(photo)
        if sidecar and xmp.has_regions(packet := Path(sidecar).read_bytes()):
            regions += _in_order(xmp.read_regions(packet))
        return [region._replace(name=clean_name(region.name)) for region in regions if is_a_name(region.name)]


def embedded_regions(photo: TaggedPhoto) -> list[Region]:
    if not photo.has_tags:
        return []
    image = as_image(photo.path)
    if image.format == "PNG":  # its metadata may come after its pixels
        image.load()
    return _in_order(xmp.read_regions(image.info.get("xmp") or b""))


def _in_order(regions: list[Region]) -> list[Region]:
    """Microsoft's regions come first, and so count least, as fewer programs keep them up to date."""
    return sorted(regions, key=lambda region: "mwg" in region.key)


def is_a_name(name: str) -> bool:
    return bool(spelling_key(name)) and spelling_key(name) not in _NO_NAMES and not is_unnamed(name)


def _listed(folder: str) -> _Folder:
    names = {}
    with suppress(OSError):
        names = {name.lower(): name for name in os.listdir(folder)}
    return _Folder(names, Counter(os.path.splitext(name)[0] for name in names if suffix(name) in IMAGE_SUFFIXES))


def _picasa_regions(path: str) -> dict[str, list[Region]]:
    try:
        return picasa.read_picasa(Path(path))
    except configparser.Error:
        notify("These files of Picasa's are corrupt, so their names are not read", [path])
        return {}
