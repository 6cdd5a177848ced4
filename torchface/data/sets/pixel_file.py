"""Decoded images in a temporary file, for sets that are too large for memory."""

import tempfile

import numpy as np
import torch
from torch import Tensor


class PixelFile:
    """Indexed like a uint8 tensor. Only its owner can read the file, and it goes when the program does."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape, self.row_bytes = shape, int(np.prod(shape[1:]))
        self.file = tempfile.TemporaryFile()  # noqa: SIM115

    def __setitem__(self, indices: np.ndarray, pixels: Tensor) -> None:
        for index, image in zip(indices.tolist(), pixels.numpy(), strict=True):
            self.file.seek(index * self.row_bytes)
            self.file.write(image.data)

    def __getitem__(self, indices: np.ndarray) -> Tensor:
        pixels = np.zeros((len(indices), *self.shape[1:]), np.uint8)
        for index, image in zip(indices.tolist(), pixels, strict=True):
            self.file.seek(index * self.row_bytes)
            self.file.readinto(image.data)
        return torch.from_numpy(pixels)
