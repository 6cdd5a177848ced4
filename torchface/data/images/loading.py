"""Reading many pictures at once, for training and testing: on every core, and through the cache."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np
import PIL
import torch
from torch import Tensor

from torchface.data.images import cache
from torchface.data.images.decoding import DamagedImageError
from torchface.data.images.preprocessor import FaceCrop, Preprocessor

# Raise this whenever the same file and settings would give another record.
DECODING_VERSION = 5
# A face this much wider than the next is taken for the photo's subject, unless another fits the person better.
SUBJECT_LEAD = 1.25
MAX_FACES_KEPT = 8
MAX_HELD_BYTES, MAX_HELD_PICTURES = 1 << 26, 4096


class DetectionStatus(IntEnum):
    ONE = 0
    ONE_LARGEST = 1  # several faces, of which one is clearly the largest, or a portrait's subject
    SEVERAL = 2  # of about one size
    NONE = 3
    DAMAGED = 4


@dataclass
class FaceBatch:
    """The faces in N pictures."""

    pixels: Tensor  # (N, C, H, W) uint8: each picture's largest face, or zeros
    status: np.ndarray  # (N,) of DetectionStatus
    damage: dict[int, str] = field(default_factory=dict)  # by picture, why it cannot be read
    smaller_faces: dict[int, Tensor] = field(default_factory=dict)  # by picture, (faces, C, H, W)


def load_faces(
    items: Sequence[Any],
    preprocessor: Preprocessor,
    content: Callable[[Any], Any] = lambda item: item,
    cached: bool = False,
) -> FaceBatch:
    """Reads the faces in many pictures. `content` gives the picture for an item. Only files' bytes are cached."""
    shape, size = preprocessor.shape, math.prod(preprocessor.shape)
    largest, status = bytearray(len(items) * size), bytearray(len(items))
    damage: dict[int, str] = {}
    smaller: dict[int, Tensor] = {}
    recipe = hashlib.sha256(f"{DECODING_VERSION} {PIL.__version__} {preprocessor.fingerprint()}".encode())

    def keep(index: int, record: bytes) -> None:
        status[index] = record[0]
        if len(record) > 1:
            largest[index * size : (index + 1) * size] = record[1 : 1 + size]
        if len(record) > 1 + size:
            smaller[index] = torch.frombuffer(bytearray(record[1 + size :]), dtype=torch.uint8).view(-1, *shape)

    def refuse(index: int, error: DamagedImageError) -> None:
        status[index], damage[index] = DetectionStatus.DAMAGED, str(error)

    def settle(held: dict[int, Any]) -> None:
        keys = {
            index: _key(recipe, picture) for index, picture in held.items() if cached and isinstance(picture, bytes)
        }
        known = cache.fetch(list(keys.values())) if keys else {}
        missing = []
        for index in held:
            if record := known.get(keys.get(index, b"")):
                keep(index, record)
            else:
                missing.append(index)
        fresh = {}
        for index, faces in zip(missing, preprocessor([held[index] for index in missing]), strict=True):
            if isinstance(faces, DamagedImageError):
                refuse(index, faces)
                continue
            keep(index, record := _record(faces))
            if index in keys:
                fresh[keys[index]] = record
        if fresh:
            cache.store(fresh)

    held, held_bytes = {}, 0
    for index, item in enumerate(items):
        try:
            held[index] = picture = content(item)
            held_bytes += len(picture) if isinstance(picture, bytes) else 0
        except DamagedImageError as error:
            refuse(index, error)
        if held_bytes > MAX_HELD_BYTES or len(held) == MAX_HELD_PICTURES:
            settle(held)
            held, held_bytes = {}, 0
    settle(held)
    pixels = torch.from_numpy(np.frombuffer(largest, np.uint8)).view(-1, *shape)
    return FaceBatch(pixels, np.frombuffer(status, np.uint8), damage, smaller)


def _record(faces: list[FaceCrop]) -> bytes:
    """A picture's detection status, and then the pixels of its faces."""
    if len(faces) < 2:
        status = DetectionStatus.ONE if faces else DetectionStatus.NONE
    else:
        assert faces[0].box and faces[1].box
        leads = faces[0].box[2] >= SUBJECT_LEAD * faces[1].box[2]
        portraits = [face for face in faces if face.is_portrait]
        if not leads and len(portraits) == 1:  # the others only intrude at its edges
            faces, leads = sorted(faces, key=lambda face: not face.is_portrait), True
        status = DetectionStatus.ONE_LARGEST if leads else DetectionStatus.SEVERAL
    return b"".join([bytes([status]), *(face.pixels.tobytes() for face in faces[:MAX_FACES_KEPT])])


def _key(recipe: Any, content: bytes) -> bytes:
    digest = recipe.copy()
    digest.update(content)
    return digest.digest()


def content_hashes(pixels: Tensor) -> Tensor:
    """One int64 for each face, from its pixels: the same picture is known under any name and in any lossless format."""
    rows = np.ascontiguousarray(pixels.cpu().flatten(1).numpy())
    digests = bytearray().join(hashlib.sha256(row).digest()[:8] for row in rows)
    return torch.from_numpy(np.frombuffer(digests, "<i8"))
