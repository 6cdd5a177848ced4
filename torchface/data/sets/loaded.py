"""A dataset read through once: which images are usable, their hashes, and their pixels."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from torchface.data.images.loading import DetectionStatus, content_hashes
from torchface.data.images.preprocessor import Preprocessor
from torchface.data.sets.dataset import FaceDataset
from torchface.data.sets.pixel_file import PixelFile
from torchface.errors import UserError, counted
from torchface.ops.devices import upload
from torchface.ops.processes import gather_items, process_count, process_rank, shares_of
from torchface.ops.streams import Rows, Stream
from torchface.progress import track

BATCH_BYTES = 1 << 24


@dataclass
class LoadedSet:
    """The faces of a data set, once they have been read.

    Face i is the largest face in sample i. Any smaller faces in those photos come after all of these.
    """

    dataset: FaceDataset
    preprocessor: Preprocessor
    status: np.ndarray  # a DetectionStatus for each sample
    damage: dict[int, str]
    photo_of: np.ndarray  # each face's sample
    hashes: Tensor  # of each face's pixels
    # None with several processes, where each reads what it needs through the cache.
    _largest: Tensor | PixelFile | None
    _smaller: Tensor

    @classmethod
    def scan(cls, dataset: FaceDataset, preprocessor: Preprocessor, wanted: np.ndarray | None = None) -> "LoadedSet":
        """Reads the `wanted` samples, or all. Several processes each read a share."""
        count = len(dataset)
        shape = (count, *preprocessor.shape)
        largest: Tensor | PixelFile | None = None
        if process_count() == 1:
            fits = math.prod(shape) <= dataset.settings.memory_mb << 20
            largest = torch.zeros(shape, dtype=torch.uint8) if fits else PixelFile(shape)
        parts = []
        share = shares_of(np.arange(count) if wanted is None else wanted)[process_rank()]
        for indices in track(_batches(share, preprocessor), "Reading images"):
            batch = dataset.read(indices.tolist(), preprocessor)
            parts.append((indices, content_hashes(batch.pixels), replace(batch, pixels=batch.pixels[:0].clone())))
            if largest is not None:
                largest[indices] = batch.pixels

        status, hashes = np.full(count, DetectionStatus.ONE), torch.zeros(count, dtype=torch.int64)
        damage: dict[int, str] = {}
        photos, faces = list(range(count)), [torch.empty((0, *preprocessor.shape), dtype=torch.uint8)]
        for indices, batch_hashes, batch in gather_items(parts):
            status[indices], hashes[indices] = batch.status, batch_hashes
            damage |= {int(indices[place]): reason for place, reason in sorted(batch.damage.items())}
            for place, in_photo in sorted(batch.smaller_faces.items()):
                photos += [indices[place]] * len(in_photo)
                faces.append(in_photo)
        smaller = torch.cat(faces)
        hashes = torch.cat([hashes, content_hashes(smaller)])
        return cls(dataset, preprocessor, status, damage, np.array(photos), hashes, largest, smaller)

    @cached_property
    def targets(self) -> np.ndarray:
        """Each face's class: that of its photo."""
        return np.array(self.dataset.targets)[self.photo_of]

    @cached_property
    def has_face(self) -> np.ndarray:
        """By face index: false for the blank that stands for a damaged or faceless photo."""
        return (self.status < DetectionStatus.NONE)[self.photo_of]

    @cached_property
    def readable(self) -> np.ndarray:
        """The indices of the samples that are not damaged."""
        return np.flatnonzero(self.status != DetectionStatus.DAMAGED)

    def all_in(self, samples: np.ndarray) -> np.ndarray:
        """The indices of all the faces in these samples."""
        return np.flatnonzero(np.isin(self.photo_of, samples))

    def damage_list(self) -> list[str]:
        return [f"{self.dataset.samples[index].source}: {reason}" for index, reason in self.damage.items()]

    def refuse_damage(self) -> None:
        if self.damage and not self.dataset.settings.skip_damaged:
            lines = [f"{counted(len(self.damage), 'image')} cannot be read:", *self.damage_list()]
            raise UserError("\n  ".join(lines) + "\nRepair or remove them, or add --skip-damaged.")

    def sources(self, indices: np.ndarray) -> list[str]:
        return [self.dataset.samples[index].source for index in indices]

    def load(self, indices: np.ndarray) -> Tensor:
        """The (N, C, H, W) uint8 faces at these indices, of which any smaller faces' come last."""
        count = len(self.dataset)
        samples, smaller = indices[indices < count], indices[indices >= count] - count
        if self._largest is None:
            largest = self.dataset.read(samples.tolist(), self.preprocessor).pixels
        else:
            largest = self._largest[samples]
        return torch.cat([largest, self._smaller[smaller]]) if len(smaller) else largest

    def rows(self, indices: np.ndarray, device: torch.device, alter: Callable[[Tensor], Tensor] = lambda x: x) -> Rows:
        """The images on `device`: at once if they fit in memory, and otherwise as a stream."""
        if isinstance(self._largest, Tensor) or len(indices) < process_count():
            return upload(alter(self.load(indices)), device)

        def read() -> Iterator[Tensor]:
            for batch in track(_batches(shares_of(indices)[process_rank()], self.preprocessor), "Streaming images"):
                yield upload(alter(self.load(batch)), device)

        return Stream(read, len(indices), tuple(map(len, shares_of(indices))))


def _batches(indices: np.ndarray, preprocessor: Preprocessor) -> list[np.ndarray]:
    step = 64 if preprocessor.detector else min(2048, max(1, BATCH_BYTES // math.prod(preprocessor.shape)))
    return [indices[start : start + step] for start in range(0, len(indices), step)]
