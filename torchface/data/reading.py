"""Reading many pictures at once, one face from each: on every core, and through the cache."""

import hashlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, TypeVar

import numpy as np
import PIL
import torch
from torch import Tensor

from torchface.data import cache
from torchface.data.framing import Face, Framing
from torchface.data.images import DamagedImageError

# Raise this whenever the same file and settings would give other pixels.
DECODING_VERSION = 1
# A face this much wider than the next is taken for the photo's subject.
SUBJECT_LEAD = 1.25
MAX_HELD_BYTES = 1 << 26

T = TypeVar("T")


class Found(IntEnum):
    ONE = 0
    SUBJECT = 1  # several faces, one of them clearly the largest
    SEVERAL = 2
    NONE = 3
    DAMAGED = 4


# Why a picture cannot be learned from.
LEFT_OUT = {Found.SEVERAL: "it has several faces of about one size", Found.NONE: "no face was found in it"}


@dataclass
class Reading:
    pixels: Tensor  # (N, C, H, W) uint8: each picture's largest face, or zeros
    found: np.ndarray  # (N,) of Found
    damage: dict[int, str] = field(default_factory=dict)


def in_threads(function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    """Pillow and OpenCV release the interpreter while they work."""
    workers = min(torch.get_num_threads(), len(items))
    if workers < 2:
        return [function(item) for item in items]
    step = max(1, len(items) // (4 * workers))
    with ThreadPoolExecutor(workers) as pool:
        runs = pool.map(
            lambda start: [function(item) for item in items[start : start + step]], range(0, len(items), step)
        )
        return [result for run in runs for result in run]


def _found(faces: list[Face]) -> Found:
    if len(faces) < 2:
        return Found.ONE if faces else Found.NONE
    assert faces[0].box and faces[1].box
    return Found.SUBJECT if faces[0].box[2] >= SUBJECT_LEAD * faces[1].box[2] else Found.SEVERAL


def read_faces(
    items: Sequence[Any], framing: Framing, content: Callable[[Any], Any] = lambda item: item, cached: bool = False
) -> Reading:
    """`content` gives the picture for an item. Only the bytes of files are cached."""
    size = int(np.prod(framing.shape))
    # A record is a Found and then the pixels, both here and in the cache.
    records = bytearray(len(items) * (1 + size))
    damage: dict[int, str] = {}
    recipe = hashlib.sha256(f"{DECODING_VERSION} {PIL.__version__} {framing!r}".encode())

    def keep(index: int, record: bytes) -> None:
        records[index * (1 + size) : index * (1 + size) + len(record)] = record

    def record_of(entry: tuple[int, Any]) -> bytes:
        try:
            faces = framing.faces(entry[1])
        except DamagedImageError as error:
            damage[entry[0]] = str(error)
            return bytes([Found.DAMAGED])
        return bytes([_found(faces)]) + (faces[0].pixels.tobytes() if faces else b"")

    def settle(held: list[tuple[int, Any]]) -> None:
        keys = {index: _key(recipe, picture) for index, picture in held if cached and isinstance(picture, bytes)}
        known = cache.fetch(list(keys.values())) if keys else {}
        missing = []
        for entry in held:
            if record := known.get(keys.get(entry[0], b"")):
                keep(entry[0], record)
            else:
                missing.append(entry)
        fresh = {}
        for (index, _), record in zip(missing, in_threads(record_of, missing), strict=True):
            keep(index, record)
            if index in keys and index not in damage:
                fresh[keys[index]] = record
        if fresh:
            cache.store(fresh)

    held, held_bytes = [], 0
    for index, item in enumerate(items):
        try:
            held.append((index, picture := content(item)))
            held_bytes += len(picture) if isinstance(picture, bytes) else 0
        except DamagedImageError as error:
            damage[index] = str(error)
            keep(index, bytes([Found.DAMAGED]))
        if held_bytes > MAX_HELD_BYTES or len(held) == 4096:
            settle(held)
            held, held_bytes = [], 0
    settle(held)
    table = np.frombuffer(records, np.uint8).reshape(len(items), 1 + size)
    return Reading(torch.from_numpy(table[:, 1:].copy()).view(-1, *framing.shape), table[:, 0].copy(), damage)


def _key(recipe: Any, content: bytes) -> bytes:
    digest = recipe.copy()
    digest.update(content)
    return digest.digest()


def content_hashes(pixels: Tensor) -> Tensor:
    """One int64 for each face, from its pixels: the same picture is known under any name and in any lossless format."""
    rows = np.ascontiguousarray(pixels.cpu().flatten(1).numpy())
    digests = bytearray().join(hashlib.sha256(row).digest()[:8] for row in rows)
    return torch.from_numpy(np.frombuffer(digests, "<i8"))
