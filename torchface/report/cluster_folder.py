"""The files of `cluster`: a list of the faces, a folder of crops for each group, and a page of contact sheets."""

import io
import re
from collections import defaultdict
from pathlib import Path

from PIL import Image, ImageOps

from torchface.data.images.decoding import DamagedImageError, as_image, decode
from torchface.detection.detector import Box, clipped
from torchface.errors import notify
from torchface.experiment.clustering import Clustering, LibraryFace
from torchface.ops.threads import in_threads
from torchface.progress import track
from torchface.report.csv_files import write_csv
from torchface.report.page import write_html
from torchface.text import printable

CROPS_FOLDER = "people"
# A crop is this many faces wide, so that a detector finds the face in it again, and at most this many pixels.
CROP_MARGIN, CROP_SIDE = 2.0, 320
THUMBNAIL, MAX_THUMBNAILS = 96, 48
PHOTOS_AT_ONCE = 16


def write_clusters(folder: Path, found: Clustering) -> None:
    digits = max(3, len(str(found.group_count)))
    names = [face.group and f"group_{face.group:0{digits}}" for face in found.faces]
    rows = (
        [str(face.file), *(face.box or [""] * 4), name or "", face.quality]
        for face, name in zip(found.faces, names, strict=True)
    )
    write_csv(folder / "faces.csv", ["file", "x", "y", "w", "h", "group", "quality"], rows)

    by_group: dict[str, list[Path]] = defaultdict(list)
    by_photo = defaultdict(list)
    for face, name in zip(found.faces, names, strict=True):
        if name:
            # Numbered through the library, so that nothing is overwritten when two folders are merged by hand.
            stem = re.sub(r"[^\w-]+", "_", printable(face.file.stem))[:60]
            crop = folder / CROPS_FOLDER / name / f"{stem}.group{face.group}face{len(by_group[name]) + 1}.jpg"
            crop.parent.mkdir(parents=True, exist_ok=True)
            by_group[name].append(crop)
            by_photo[face.file].append((face, crop))
    photos = list(by_photo.items())
    for start in track(range(0, len(photos), PHOTOS_AT_ONCE), "Writing crops"):
        if failed := list(filter(None, in_threads(_write_crops, photos[start : start + PHOTOS_AT_ONCE]))):
            notify("These photos could no longer be read, so they have no crops", failed)
    _write_page(folder / "index.html", found, dict(sorted(by_group.items())))


def _write_crops(photo: tuple[Path, list[tuple[LibraryFace, Path]]]) -> Path | None:
    """The crops have none of the photo's metadata. Gives the file if it cannot be read."""
    file, faces = photo
    try:
        image = decode(as_image(file), color=True)
    except DamagedImageError:
        return file
    for face, path in faces:
        crop = image.crop(_around(face.box, image)) if face.box else image.copy()
        crop.thumbnail((CROP_SIDE, CROP_SIDE))
        crop.info.clear()
        crop.save(path, quality=92)
    return None


def _around(box: Box, image: Image.Image) -> tuple[int, int, int, int]:
    x, y, width, height = box
    side = round(CROP_MARGIN * max(width, height))
    left, top, width, height = clipped((x + (width - side) // 2, y + (height - side) // 2, side, side), image)
    return left, top, left + width, top + height


def _thumbnail(crop: Path) -> bytes:
    with Image.open(crop) as image, io.BytesIO() as file:
        middle = ImageOps.fit(image, (THUMBNAIL, THUMBNAIL), bleed=0.15)
        middle.save(file, "JPEG", quality=80)
        return file.getvalue()


def _write_page(path: Path, found: Clustering, by_group: dict[str, list[Path]]) -> None:
    """The pictures are in the page, which so outlives the renaming of the folders."""
    groups = []
    for name, crops in by_group.items():
        shown = [crop for crop in crops[:: -(-len(crops) // MAX_THUMBNAILS)] if crop.exists()]
        thumbnails = zip((crop.name for crop in shown), in_threads(_thumbnail, shown), strict=True)
        groups.append({"name": name, "count": len(crops), "thumbnails": list(thumbnails)})
    counts = {"faces": len(found.faces), "alone": sum(face.group is None for face in found.faces)}
    write_html(path, "clusters.html", groups=groups, side=THUMBNAIL, config=None, uses_demo=False, **counts)
