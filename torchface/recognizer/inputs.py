"""Pictures and labels as a Python caller gives them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset

from torchface.data.sets.dataset import FaceDataset
from torchface.errors import UserError, some
from torchface.filenames import natural_key
from torchface.stages.inputs import as_tensor

Label = str | int | float


def as_pictures(images: Any) -> Any:
    """Turns a caller's pictures into a batch that can be indexed. A single picture becomes a batch of one."""
    if isinstance(images, Tensor | np.ndarray):
        shape = images.shape
        return images[None] if len(shape) == 2 or (len(shape) == 3 and shape[2] == 3) else images
    if isinstance(images, Dataset):
        return unpack(images)[0]
    return [images] if isinstance(images, str | Path | Image.Image | bytes) else list(images)


def as_faces(faces: Any) -> Tensor:
    """Turns a caller's (N, C, H, W) faces into a tensor. Floats in 0-255 are refused, as they would score wrongly."""
    faces = as_tensor(faces, torch.device("cpu"))
    if faces.dtype == torch.uint8 or torch.compiler.is_exporting() or not faces.numel():
        return faces
    # The limit is above 1, since added noise or gradient steps can take a pixel a little out of range.
    if not faces.is_floating_point() or faces.detach().max() > 4:
        raise UserError(f"Faces should be uint8, or floats in 0-1; got {faces.dtype} up to {faces.max():g}.")
    return faces


def unpack(dataset: Any) -> tuple[list[Any], list[Any]]:
    """The pictures and labels of a Dataset."""
    if isinstance(dataset, FaceDataset) and dataset.transform is None and dataset.is_plain:
        # The pictures are passed on whole, so that only the recognizer crops and resizes them.
        return [dataset.source.content(sample) for sample in dataset.samples], dataset.targets
    items = [dataset[index] for index in range(len(dataset))] if hasattr(dataset, "__len__") else list(dataset)
    if not all(isinstance(item, tuple | list) and len(item) == 2 for item in items):
        raise UserError("A Dataset should give (image, label) pairs.")
    return [image for image, _ in items], [label for _, label in items]


def picture_name(pictures: Sequence[Any], index: int) -> str:
    return str(pictures[index]) if isinstance(pictures[index], str | Path) else f"image {index}"


def require_readable(pictures: Sequence[Any], damage: Mapping[int, object]) -> None:
    """Raises a UserError if `damage` has any entry. It gives the reason for each picture that cannot be read."""
    if damage:
        problems = (f"{picture_name(pictures, index)}: {damage[index]}" for index in sorted(damage))
        raise UserError(f"Cannot read {some(problems)}.")


def as_label(label: Any) -> Label:
    label = (
        label.item() if isinstance(label, np.generic | np.ndarray | Tensor) and math.prod(label.shape) == 1 else label
    )
    if not isinstance(label, Label) or label != label:
        raise UserError(f"A label should be text or a number; got {label!r}.")
    return label


def sorted_labels(labels: Iterable[Label]) -> list[Label]:
    return sorted(set(labels), key=lambda label: (1, natural_key(label)) if isinstance(label, str) else (0, label))
