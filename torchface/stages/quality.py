"""How a stage that can judge the quality of faces tells the pipeline, from wherever it stands among the features."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor, nn

_reported: ContextVar[dict[nn.Module, list[Tensor]] | None] = ContextVar("reported", default=None)


def report_quality(stage: nn.Module, quality: Tensor) -> None:
    """A stage's `forward` calls this with an (N,) quality for its batch."""
    if not torch.compiler.is_compiling() and (by_stage := _reported.get()) is not None:
        by_stage.setdefault(stage, []).append(quality)


@contextmanager
def collecting_quality() -> Iterator[list[float]]:
    """Gives a list that, after the block, has a quality for each face. It stays empty if no stage reported any."""
    qualities: list[float] = []
    by_stage: dict[nn.Module, list[Tensor]] = {}
    token = _reported.set(by_stage)
    try:
        yield qualities
    finally:
        _reported.reset(token)
    for batch in next(iter(by_stage.values()), ()):  # of several such stages, the first decides
        qualities += batch.tolist()
