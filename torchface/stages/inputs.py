"""Where data enters a stage: one place converts it and checks it."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from torchface.errors import UserError
from torchface.ops.devices import upload
from torchface.ops.moments import Batch, Moments, concatenate, sum_moments
from torchface.ops.streams import Stream, collect

WHITE = 255


def as_tensor(x: Any, device: torch.device) -> Tensor:
    """Turns any array into a tensor on `device`. A tensor that is already on a GPU stays where it is."""
    if isinstance(x, Stream):
        x = collect(x)
    elif not isinstance(x, Tensor):
        array = np.asarray(x)
        if array.dtype.kind not in "buif":
            raise UserError(f"A stage takes numbers, not {array.dtype}. For names and files, use Recognizer.")
        x = torch.from_numpy(np.require(array, array.dtype.newbyteorder("="), ["C", "W"]))
    device = torch.device(device)  # a user's stage may keep its device's name
    return upload(x, device) if x.is_cpu and device.type != "cpu" else x


def as_float(x: Tensor) -> Tensor:
    return x if x.dtype in (torch.float32, torch.float64) else x.float()


def to_float(pixels: Tensor) -> Tensor:
    """Turns uint8 pixels into floats in 0-1, which is the scale that all stages use. Other types are unchanged."""
    return pixels.float().div_(WHITE) if pixels.dtype == torch.uint8 else pixels


def finite(x: Tensor) -> Tensor:
    """Returns `x`, or raises a UserError if it holds NaN or infinity, which would silently spoil later steps."""
    if torch.compiler.is_exporting() or not x.is_floating_point() or math.isfinite(x.detach().sum()):
        return x
    if not (good := x.isfinite()).all():
        row = int(good.flatten(1).all(1).int().argmin())
        raise UserError(f"Row {row} of the data, counting from 0, holds NaN or infinity. Repair or remove it.")
    return x


def rows_like(x: Any, learned: Tensor, stage: str) -> Tensor:
    """`x` as rows of the width, type and device of what a stage has learned."""
    if not learned.numel():
        raise UserError(f"This {stage} has learned nothing yet. Call fit first.")
    rows = x if type(x) is Tensor and x.is_cpu and learned.is_cpu else as_tensor(x, learned.device)
    if rows.dim() > 2:
        rows = rows.flatten(1)
    if rows.shape[1:] != learned.shape[-1:]:
        raise UserError(f"{stage} takes (N, {learned.shape[-1]}) rows; got {tuple(rows.shape)}.")
    return rows.to(learned.device, learned.dtype)


def training_rows(x: Any, device: torch.device, keep_uint8: bool = False) -> Tensor:
    """Checked (N, D) rows."""
    x = as_tensor(x, device).detach()
    if x.dim() < 2 or not x.numel():
        raise UserError(f"The training data should be (N, D), with N and D above 0; got {tuple(x.shape)}.")
    x = x.flatten(1)
    return x if keep_uint8 and x.dtype == torch.uint8 else finite(as_float(x))


def training_labels(y: Any, count: int, device: torch.device) -> Tensor:
    if y is None:
        raise UserError("This stage learns from labels: call fit(x, y).")
    y = as_tensor(y, device).to(device)
    if y.numel() != count or y.shape[:1] != (count,):
        raise UserError(f"There should be one label for each of the {count} rows; got {tuple(y.shape)}.")
    if y.is_floating_point() and not torch.equal(y, y.round()):
        raise UserError("Labels should be whole numbers. For other labels, use Recognizer.")
    return y.flatten().long()


def is_batched(x: Any) -> bool:
    return isinstance(x, Stream | DataLoader | Dataset | Iterator)


def _batches(x: Any, y: Any, device: torch.device, labelled: bool) -> Iterator[Batch]:
    pairs: Iterable[Any] = DataLoader(x, batch_size=1024) if isinstance(x, Dataset) else x
    if isinstance(x, Stream):
        pairs = ((batch, y[place] if labelled else None) for place, batch in x.positioned())
    elif not is_batched(x):
        pairs = [(x, y)]
    columns: dict[int, int] = {}
    for pair in pairs:
        rows, labels = (*pair, None)[:2] if isinstance(pair, tuple | list) else (pair, None)
        rows = training_rows(rows, device, keep_uint8=True)
        labels = training_labels(labels, len(rows), rows.device) if labelled else None
        if labels is not None and not isinstance(x, Stream):  # a stream's labels count from 0 already
            present, places = labels.unique(return_inverse=True)
            labels = torch.tensor([columns.setdefault(label, len(columns)) for label in present.tolist()]).to(labels)[
                places
            ]
        yield rows, labels


def summarise(x: Any, y: Any, device: torch.device, labelled: bool, precise: bool) -> tuple[Batch | Moments, Tensor]:
    """The training data in whichever form is smaller: the rows themselves, or their summed moments.

    It also gives the first row, which tells the type and the device. `x` is an array, a DataLoader, a Dataset, an
    iterator of batches, or a Stream.
    """
    batches = _batches(x, y, device, labelled)
    held, count = [], 0
    for batch in batches:
        held.append(batch)
        count += len(batch[0])
        example = batch[0][:1]
        if isinstance(x, Stream) and x.sharded and len(x) <= example.numel():
            return summarise(collect(x), y, device, labelled, precise)
        if (len(x) if isinstance(x, Stream) else count) > example.numel():
            return sum_moments(chain(held, batches), precise, isinstance(x, Stream) and x.sharded), example
    if not held:
        raise UserError("The training data is empty.")
    return concatenate(held), example
