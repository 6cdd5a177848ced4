"""A config's data, listed and split, before any image is read."""

from collections.abc import Sequence

import numpy as np
import torch

from torchface.config.schema import Config
from torchface.data.images.preprocessor import ImageSettings, Preprocessor
from torchface.data.sets.dataset import FaceDataset
from torchface.data.sets.loaded import LoadedSet
from torchface.data.splits.protocols import Split, make_splits


class Plan:
    """The list of a config's images and their splits, which depend only on its `data`, `split` and `seed`.

    `splits` is empty if neither the config nor the data declares any. A plan on the same data as an `earlier` one
    shares that plan's list of images, and whatever either of them reads.
    """

    def __init__(self, config: Config, earlier: Sequence["Plan"] = ()) -> None:
        self.data = config.data
        twin = next((other for other in earlier if other.data == config.data), None)
        self.dataset: FaceDataset = twin.dataset if twin else FaceDataset(**dict(config.data))
        self._read: dict[tuple[str, bytes], LoadedSet] = twin._read if twin else {}
        self.splits: list[Split] = make_splits(self.dataset, config.split, config.seed)
        sides = [side for split in self.splits for side in split.sides]
        self.wanted = np.unique(np.concatenate(sides)) if sides else np.arange(len(self.dataset))

    def faces(self, image: ImageSettings, device: torch.device) -> LoadedSet:
        """Reads the images, once for each `image` setting.

        If no size is set, the first split's training images give it.
        """
        sized_on = self.splits[0].train if self.splits and len(self.splits[0].train) else self.wanted
        preprocessor = self.dataset.sized(Preprocessor(image).to(device), sized_on.tolist())
        if (key := (repr(preprocessor.settings), self.wanted.tobytes())) not in self._read:
            self._read[key] = LoadedSet.scan(self.dataset, preprocessor, self.wanted)
        return self._read[key]
