"""Bringing the tensors and settings of an older format up to date, so that the model answers as it did."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import torch
from torch import Tensor


def from_format_1(tensors: dict[str, Tensor], settings: dict[str, Any]) -> None:
    """In place. Format 2 gives every stage floats in 0-1, and keeps all that decides in `calibration`."""
    module_indices = count()
    stages = [*_walk(settings["features"], "features", True), ("classifier", *_only(settings["classifier"]), False)]
    for prefix, kind, own, took_grey_levels in stages:
        if kind == "module":
            own["index"] = next(module_indices)
        elif kind == "pca":
            tensors[f"{prefix}.input_scale"] = tensors[f"{prefix}.mean"].new_full((), 255 if took_grey_levels else 1)
        elif kind == "ica" and took_grey_levels:
            tensors[f"{prefix}.mean"] /= 255
            tensors[f"{prefix}.basis"] *= 255
    tensors["calibration.gate.weight"] = tensors.pop("gate.weight")

    trained_on, tails = settings.pop("calibrated_on"), []
    if tail := settings.pop("tail"):
        impostors = tail.pop("strangers")
        tails.append(tail | {"source": "held out" if impostors else "score gap", "impostors": impostors})
    if spread := trained_on and settings["reject"]["stranger_spread"]:
        tails.append({"source": "prior", "center": 0, "deviation": max(spread, 0.125 * (trained_on == 1))})
    # Only `centroid` marked who was enrolled. Elsewhere, they are those past the people that it was calibrated on.
    marks = tensors.get("classifier.enrolled", torch.arange(len(settings["names"])) >= (trained_on or torch.inf))
    settings["calibration"] = {
        "tails": tails,
        "trained_on": trained_on,
        "allowances": {column: {} for column in marks.flatten().nonzero().flatten().tolist()},
    }


def _only(spec: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    ((kind, settings),) = spec.items()
    return kind, settings


def _walk(chain: list[Any], prefix: str, is_pixels: bool) -> Iterator[tuple[str, str, dict[str, Any], bool]]:
    """Each stage's prefix in the tensors, kind and settings, and whether its input was still uint8 pixels."""
    for index, (kind, settings) in enumerate(map(_only, chain)):
        if kind == "branches":
            for number, branch in enumerate(settings.values()):
                yield from _walk(branch, f"{prefix}.{index}.{number}", is_pixels)
        else:
            yield f"{prefix}.{index}", kind, settings, is_pixels
        is_pixels = is_pixels and kind == "mirror"
