"""Finding and embedding the faces in new photos. Each batch is committed, so that a stopped run can go on."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from torchface.data.images.decoding import DamagedImageError, as_image, decode, read_file, stored_orientation
from torchface.data.images.preprocessor import FaceCrop
from torchface.errors import attempt
from torchface.library import copies
from torchface.library.crops import crop_jpeg, put_in_waiting
from torchface.library.files import PhotoFile, is_as_read, record_file
from torchface.library.index import Index, Sighting
from torchface.library.sorting import Status
from torchface.library.xmp import has_regions
from torchface.ops.threads import in_groups, in_threads
from torchface.progress import track
from torchface.recognizer.pipeline import Pipeline
from torchface.recognizer.second_opinion import confirming_stages
from torchface.stages.quality import collecting_quality

PHOTOS_AT_ONCE = 64
# A worker holds the pixels of at most this many photos at once, and stops adding to them at this many pixels.
PHOTOS_A_WORKER, PIXELS_A_WORKER = 32, 1 << 22
# Two boxes in one photo that overlap by this much are the same face, as two detectors found it.
SAME_BOX = 0.4


@dataclass
class NewFace:
    number: int
    crop: FaceCrop
    jpeg: bytes
    miniatures: np.ndarray  # (2, side, side)
    embedding: np.ndarray | None = None  # stays None if the model says that it is no face
    confirmation: np.ndarray | None = None
    quality: float | None = None


@dataclass
class Photo:
    file: PhotoFile
    digest: str = ""
    problem: str | None = None  # why it cannot be read
    size: tuple[int, int] | None = None  # None if its content was known already
    orientation: int = 1
    has_tags: bool = False
    faces: list[NewFace] = field(default_factory=list)


def read_photos(index: Index, model: Pipeline, files: Sequence[PhotoFile]) -> dict[Path, str]:
    """Adds these files to the index. Gives those that cannot be read, with the reason."""
    known = {digest for (digest,) in index.execute("SELECT digest FROM photos WHERE is_embedded")} if files else set()
    # The largest go first, so that a face's crop comes from the best of a photo's copies.
    files, unreadable = sorted(files, key=lambda file: -file.size), {}
    for start in track(range(0, len(files), PHOTOS_AT_ONCE), f"Reading photos, {PHOTOS_AT_ONCE} at a time"):
        read, groups = partial(_read, model, known), in_groups(files[start : start + PHOTOS_AT_ONCE], PHOTOS_A_WORKER)
        by_group = in_threads(read, groups) if model.device.type == "cpu" else map(read, groups)
        photos = [photo for group in by_group for photo in group]
        _embed(model, [face for photo in photos for face in photo.faces])
        for photo in photos:
            if photo.problem:
                unreadable[Path(photo.file.typed)] = photo.problem
                continue
            if photo.digest not in known:
                _store(index, model, photo)
                known.add(photo.digest)
            record_file(index, photo.file, photo.digest)
            index["needs_sorting"] = True
        index.commit()
    return unreadable


def _read(model: Pipeline, known: Collection[str], files: Sequence[PhotoFile]) -> list[Photo]:
    photos = list(map(Photo, files))
    for batch in _decoded(photos, known):
        for (photo, image), crops in zip(batch, model.preprocessor([image for _, image in batch]), strict=True):
            if isinstance(crops, DamagedImageError):
                photo.problem = str(crops)
            elif crops:
                whole = copies.miniature(image)
                photo.faces = [_new_face(photo.digest, image, whole, crop) for crop in crops]
    return photos


def _decoded(photos: list[Photo], known: Collection[str]) -> Iterator[list[tuple[Photo, Image.Image]]]:
    """Runs of the photos whose content is new, each with its upright pixels."""
    batch = []
    for photo in photos:
        try:
            content = read_file(photo.file.path)
            photo.digest = hashlib.sha256(content).hexdigest()[:32]
            if photo.digest in known:
                continue
            stored = as_image(content)
            photo.orientation, photo.has_tags = stored_orientation(stored), has_regions(content)
            image = decode(stored, color=True)
        except DamagedImageError as error:
            photo.problem = str(error)
            continue
        image.info, photo.size = {}, image.size  # with its EXIF data, it would be turned upright a second time
        batch.append((photo, image))
        if sum(image.width * image.height for _, image in batch) > PIXELS_A_WORKER:
            yield batch
            batch = []
    if batch:
        yield batch


def _new_face(digest: str, image: Image.Image, whole: np.ndarray, crop: FaceCrop) -> NewFace:
    # The number follows from the photo, so the folders of a library that has lost its index still name their faces.
    number = int(hashlib.sha256(f"{digest} {crop.box}".encode()).hexdigest()[:12], 16)
    miniatures = np.stack([whole, copies.miniature(as_image(crop.pixels.transpose(1, 2, 0)))])
    return NewFace(number, crop, crop_jpeg(image, crop.box, number), miniatures)


@torch.no_grad()
def _embed(model: Pipeline, faces: list[NewFace]) -> None:
    if not faces:
        return
    crops = [face.crop for face in faces]
    with collecting_quality() as qualities:
        embeddings, are_faces = model.embed_faces(crops)
    rows = _for_storing(embeddings)
    confirming = confirming_stages(model.features)
    confirmations = _for_storing(confirming(model.stacked(crops))) if confirming else None
    for place in np.flatnonzero(are_faces.tolist()):
        faces[place].embedding = rows[place]
        faces[place].confirmation = None if confirmations is None else confirmations[place]
        faces[place].quality = qualities[place] if qualities else None


def _for_storing(embeddings: Tensor) -> np.ndarray:
    return embeddings.cpu().numpy().astype("<f4")


def _store(index: Index, model: Pipeline, photo: Photo) -> None:
    assert photo.size
    row = [photo.digest, *photo.size, photo.orientation, photo.has_tags]
    index.execute("REPLACE INTO photos VALUES (?, ?, ?, ?, ?, TRUE)", row)
    taken: set[int] = set()
    before_the_edit = copies.faces_before_the_edit(index, photo.file.path)
    for face in photo.faces:
        if face.embedding is None:
            continue
        known = copies.faces_in_copies(index, face.miniatures) + before_the_edit
        number = (
            _as_found_before(index, photo, face, taken)
            or copies.same_face(
                model, face.embedding.tobytes(), face.miniatures, (k for k in known if k[0] not in taken)
            )
            or face.number
        )
        taken.add(number)
        if index.execute("INSERT OR IGNORE INTO faces (number) VALUES (?)", [number]).rowcount:
            put_in_waiting(index.folder, number, face.jpeg)
        sighting = [photo.digest, number, *(face.crop.box or [None] * 4), face.quality]
        index.execute("REPLACE INTO sightings VALUES (?, ?, ?, ?, ?, ?, ?)", sighting)
        arrays = (
            None if array is None else array.tobytes() for array in (face.embedding, face.confirmation, face.miniatures)
        )
        index.execute(
            "INSERT OR IGNORE INTO embeddings SELECT number, ?, ?, ?, ?, ?, ?, ? FROM faces "
            "WHERE number = ? AND status != ?",
            [*arrays, *copies.quarters(face.miniatures), number, Status.FORGOTTEN],
        )


def _as_found_before(index: Index, photo: Photo, face: NewFace, taken: Collection[int]) -> int | None:
    """The same face, if another model has read this photo before."""
    for number, *box in index.execute(
        "SELECT face, x, y, width, height FROM sightings WHERE digest = ?", [photo.digest]
    ):
        if number not in taken and copies.overlap(None if box[0] is None else box, face.crop.box) >= SAME_BOX:
            return number
    return None


def cut_crops_again(index: Index, faces: dict[int, list[Sighting]]) -> None:
    """Puts crops of these faces in waiting, as far as their photos can be reached and are as they were."""
    by_file = defaultdict(list)
    for sightings in faces.values():
        if reachable := [sighting for sighting in sightings if os.path.exists(sighting.path)]:
            largest = max(reachable, key=lambda sighting: sighting.box[2] if sighting.box else 0)
            by_file[largest.path].append(largest)

    def cut(path: str) -> list[tuple[int, bytes]]:
        image = attempt(lambda: decode(as_image(path), color=True))
        if not isinstance(image, Image.Image):
            return []
        return [(sighting.face, crop_jpeg(image, sighting.box, sighting.face)) for sighting in by_file[path]]

    stamps = "SELECT stamp FROM files WHERE path = ?"
    paths = [path for path in by_file if is_as_read(path, index.execute(stamps, [os.fsencode(path)]).fetchone()[0])]
    for start in track(range(0, len(paths), PHOTOS_AT_ONCE), "Cutting crops"):
        for crops in in_threads(cut, paths[start : start + PHOTOS_AT_ONCE]):
            for number, jpeg in crops:
                put_in_waiting(index.folder, number, jpeg)
