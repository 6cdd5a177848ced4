"""What a fitted stage can offer the report, and what it is given to make that from."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor


class Inspection(NamedTuple):
    """A stage's place in a fitted model."""

    probe: Tensor  # its input, for one test image
    # Draws (N, D) directions in its input as (N, C, H, W) pictures. None where they are no pictures.
    as_pictures: Callable[[Tensor], Tensor] | None
    alternatives: Sequence[Any]  # the grid's stages of its kind, fitted to the same input


class Pictures(NamedTuple):
    """A sheet of (C, H, W) pictures by caption, each stretched to its own range. `name` is the figure's file name."""

    name: str
    title: str
    caption: str
    pictures: Sequence[tuple[str, Tensor]]


class Spectrum(NamedTuple):
    """Each component's share of the variance, and how many of them the model keeps."""

    explained: Tensor
    kept: int


class TrainingHistory(NamedTuple):
    """The mean loss and the accuracy on the training set, by epoch."""

    loss: Tensor
    accuracy: Tensor


Diagnostic = Pictures | Spectrum | TrainingHistory
