"""What a model remembers of its data: hashes of the images, never the images."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

# A test image of someone whom the model was not trained on has one of these in place of a column.
STRANGER = -1  # they were held out on purpose, and should get no name
UNTRAINED = -2  # the split gave them no training image, so their test images count as wrong


def no_images() -> Tensor:
    return torch.empty((0, 2), dtype=torch.int64)


def image_records(hashes: Tensor, columns: Tensor) -> Tensor:
    return torch.stack([hashes, columns], dim=1)


@dataclass
class Provenance:
    """Which images a model was trained and tested on. Each is a row with its pixels' hash and its class's column."""

    trained: Tensor = field(default_factory=no_images)
    tested: Tensor = field(default_factory=no_images)
    # The config's `data`, `distort`, `report` and `seed`, with which `evaluate` finds the test set again.
    test_source: dict[str, Any] = field(default_factory=dict)

    def remove(self, column: int) -> None:
        their_hashes = self.trained[self.trained[:, 1] == column, 0]

        def without(images: Tensor) -> Tensor:
            # Someone who was tested as a stranger may have been enrolled since, with the same photos.
            is_theirs = (images[:, 1] == column) | ((images[:, 1] < 0) & torch.isin(images[:, 0], their_hashes))
            hashes, columns = images[~is_theirs].T
            return image_records(hashes, columns - (columns > column).long())

        self.trained, self.tested = without(self.trained), without(self.tested)
