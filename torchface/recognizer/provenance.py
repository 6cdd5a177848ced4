"""What a model remembers of its data: hashes of the images, never the images."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor


def no_images() -> Tensor:
    return torch.empty((0, 2), dtype=torch.int64)


def listed(hashes: Tensor, columns: Tensor) -> Tensor:
    return torch.stack([hashes, columns], dim=1)


@dataclass
class Provenance:
    """`trained` and `tested` have a row for each image: its content hash, and its class's column."""

    trained: Tensor = field(default_factory=no_images)
    tested: Tensor = field(default_factory=no_images)
    # The config's `data`, `distort`, `report` and `seed`, which find the test set again.
    test_source: dict[str, Any] = field(default_factory=dict)

    def remove(self, column: int) -> None:
        def without(images: Tensor) -> Tensor:
            hashes, columns = images[images[:, 1] != column].T
            return listed(hashes, columns - (columns > column).long())

        self.trained, self.tested = without(self.trained), without(self.tested)
