"""A face set as a torch Dataset."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset

from torchface.data.images.decoding import DamagedImageError
from torchface.data.images.loading import FaceBatch, load_faces
from torchface.data.images.preprocessor import ImageSettings, Preprocessor, spaced_indices
from torchface.data.sets.arrays import open_arrays
from torchface.data.sets.demo import open_demo
from torchface.data.sets.folders import open_folder
from torchface.data.sets.lists import LIST_SUFFIXES, open_list
from torchface.data.sets.samples import Content, Source
from torchface.data.sets.selection import select
from torchface.data.sets.settings import DEMO, DataSettings, typed_path
from torchface.data.variables import ARRAY_SUFFIXES
from torchface.errors import UserError
from torchface.filenames import natural_key

# The settings of the `image` section that need no detector.
IMAGE_KEYWORDS = {"size", "pixels", "color", "box"}


class MissingDataError(UserError):
    """The data path does not exist."""


def open_source(settings: DataSettings) -> Source:
    if settings.path == DEMO:
        return open_demo()
    if not settings.path:
        raise MissingDataError("No data is given. Add --data with a folder of faces, a list of them, or an array.")
    path = typed_path(settings.path)
    if path.is_dir():
        return open_folder(path, settings)
    if not path.exists():
        raise MissingDataError(
            f"There is no {settings.path}. Put the faces at {path.absolute()}, or give their place with --data."
        )
    if path.suffix.lower() in ARRAY_SUFFIXES:
        return open_arrays(path, settings)
    if path.suffix.lower() in LIST_SUFFIXES:
        return open_list(path, settings)
    raise UserError(
        f"{path} is not a folder of images, a .txt or .csv list of them, or a .mat, .npy or .npz file. "
        "Give one of those; unpack an archive first."
    )


class FaceDataset(Dataset[tuple[Any, int]]):
    """A set of faces, as a torch Dataset. The images are in natural order, and are brought to one size.

    An item is a (C, H, W) uint8 tensor and an index into `classes`.

    Parameters
    ----------
    path : str or Path
        A folder of images, a list of files, an array file, or "demo" for the ORL faces.
    transform : callable or None, default None
        It is given each image as a PIL image, as in torchvision.
    **settings
        The settings of a config's `data` section, such as `people`, and `size`, `pixels`, `color` and `box` from its
        `image` section.

    Attributes
    ----------
    classes : list of str
        The names of the people, or of the groups.
    targets : list of int
        The class of each image.

    Examples
    --------
    >>> from torchface import FaceDataset
    >>> faces = FaceDataset("demo", people=3, size=(56, 46))
    >>> faces.classes, faces.load().shape
    (['s1', 's2', 's3'], torch.Size([30, 1, 56, 46]))
    """

    def __init__(self, path: str | Path | None, transform: Callable[[Any], Any] | None = None, **settings: Any) -> None:
        image = {name: settings.pop(name) for name in IMAGE_KEYWORDS if name in settings}
        self.settings = DataSettings(path=path, **settings)
        self.transform = transform
        self.source = open_source(self.settings)
        self.samples = select(self.source.samples, self.settings)
        self.classes = sorted({sample.label for sample in self.samples}, key=natural_key)
        index_of = {label: index for index, label in enumerate(self.classes)}
        self.targets = [index_of[sample.label] for sample in self.samples]
        self._image = ImageSettings(**image)
        # Whether the caller asked for no size, box or colour of their own.
        self.is_plain = not image

    @cached_property
    def preprocessor(self) -> Preprocessor:
        return self.sized(Preprocessor(self._image), range(len(self)))

    def sized(self, preprocessor: Preprocessor, indices: Sequence[int]) -> Preprocessor:
        """`preprocessor`, with a size that suits these samples unless it has one."""
        return preprocessor.sized_for(
            self._content_or_nothing(indices[place]) for place in spaced_indices(len(indices))
        )

    def _content_or_nothing(self, index: int) -> Content:
        try:
            return self.source.content(self.samples[index])
        except DamagedImageError:
            return b""

    def read(self, indices: Sequence[int], preprocessor: Preprocessor | None = None) -> FaceBatch:
        """The faces in these samples, with why any could not be read. `load` is the plainer form."""
        samples = [self.samples[index] for index in indices]
        return load_faces(samples, preprocessor or self.preprocessor, self.source.content, self.settings.cache)

    def load(self, indices: Sequence[int] | None = None) -> Tensor:
        """Many images at once, untransformed, as (N, C, H, W) uint8."""
        indices = range(len(self)) if indices is None else indices
        batch = self.read(indices)
        for place, reason in batch.damage.items():
            raise UserError(f"{self.samples[indices[place]].source} cannot be read: {reason}.")
        return batch.pixels

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[tuple[Any, int]]:
        """A DataLoader asks for a whole batch through this."""
        images = self.load(indices).unbind()
        return [(self._transformed(image), self.targets[index]) for image, index in zip(images, indices, strict=True)]

    def _transformed(self, image: Tensor) -> Any:
        if self.transform is None:
            return image
        result = self.transform(Image.fromarray(image.permute(1, 2, 0).squeeze(2).numpy()))
        if isinstance(result, Image.Image):  # a DataLoader cannot batch these
            pixels = torch.frombuffer(bytearray(result.tobytes()), dtype=torch.uint8)
            return pixels.view(result.height, result.width, -1).permute(2, 0, 1)
        return result
