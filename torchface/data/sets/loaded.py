"""A dataset read through once: which images are usable, their hashes, and their pixels."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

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
    dataset: FaceDataset
    preprocessor: Preprocessor
    status: np.ndarray  # a DetectionStatus for each sample
    hashes: Tensor
    damage: dict[int, str]
    # None with several processes, where each reads what it needs through the cache.
    pixels: Tensor | PixelFile | None

    @classmethod
    def scan(cls, dataset: FaceDataset, preprocessor: Preprocessor, wanted: np.ndarray | None = None) -> "LoadedSet":
        """Reads the `wanted` samples, or all. Several processes each read a share."""
        count = len(dataset)
        wanted = np.arange(count) if wanted is None else wanted
        shape = (count, *preprocessor.shape)
        pixels: Tensor | PixelFile | None = None
        if process_count() == 1:
            fits = math.prod(shape) <= dataset.settings.memory_mb << 20
            pixels = torch.zeros(shape, dtype=torch.uint8) if fits else PixelFile(shape)
        faces = cls(
            dataset,
            preprocessor,
            np.full(count, DetectionStatus.ONE),
            torch.zeros(count, dtype=torch.int64),
            {},
            pixels,
        )
        parts = []
        for indices in track(faces._batches(shares_of(wanted)[process_rank()]), "Reading images"):
            reading = dataset.read(indices.tolist(), preprocessor)
            parts.append((indices, reading.status, content_hashes(reading.pixels).numpy(), reading.damage))
            if pixels is not None:
                pixels[indices] = reading.pixels
        for indices, found, hashes, damage in gather_items(parts):
            faces.status[indices], faces.hashes[indices] = found, torch.from_numpy(hashes)
            faces.damage |= {int(indices[place]): reason for place, reason in sorted(damage.items())}
        return faces

    def _batches(self, indices: np.ndarray) -> list[np.ndarray]:
        step = (
            64 if self.preprocessor.detector else min(2048, max(1, BATCH_BYTES // math.prod(self.preprocessor.shape)))
        )
        return [indices[start : start + step] for start in range(0, len(indices), step)]

    def damage_list(self) -> list[str]:
        return [f"{self.dataset.samples[index].source}: {reason}" for index, reason in self.damage.items()]

    def refuse_damage(self) -> None:
        if self.damage and not self.dataset.settings.skip_damaged:
            lines = [f"{counted(len(self.damage), 'image')} cannot be read:", *self.damage_list()]
            raise UserError("\n  ".join(lines) + "\nRepair or remove them, or add --skip-damaged.")

    def sources(self, indices: np.ndarray) -> list[str]:
        return [self.dataset.samples[index].source for index in indices]

    def load(self, indices: np.ndarray) -> Tensor:
        if self.pixels is not None:
            return self.pixels[indices]
        return self.dataset.read(indices.tolist(), self.preprocessor).pixels

    def rows(self, indices: np.ndarray, device: torch.device, alter: Callable[[Tensor], Tensor] = lambda x: x) -> Rows:
        """The images on `device`: at once if they fit in memory, and otherwise as a stream."""
        if isinstance(self.pixels, Tensor) or len(indices) < process_count():
            return upload(alter(self.load(indices)), device)

        def read() -> Iterator[Tensor]:
            for batch in track(self._batches(shares_of(indices)[process_rank()]), "Streaming images"):
                yield upload(alter(self.load(batch)), device)

        return Stream(read, len(indices), tuple(map(len, shares_of(indices))))
