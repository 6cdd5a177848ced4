"""Bringing the tensors and settings of an older format up to date, one format at a time."""

from collections.abc import Iterator
from itertools import count
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.pretrained import balance

# The centre and the standard deviation of the scores of strangers' pairs under `deep`, before and after balancing.
UNBALANCED_STRANGERS, BALANCED_STRANGERS = (0.089, 0.09), (0.035, 0.095)


def from_format_1(tensors: dict[str, Tensor], settings: dict[str, Any]) -> None:
    """Changes format 1 into format 2, in place.

    In format 2, every stage takes floats in 0-1, and the thresholds and the check for non-faces are kept under
    `calibration`.
    """
    module_indices = count()
    stages = [*_walk(settings["features"], "features", True), ("classifier", *_only(settings["classifier"]), False)]
    for prefix, kind, stage_settings, took_grey_levels in stages:
        if kind == "module":
            stage_settings["index"] = next(module_indices)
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
    # Only `centroid` recorded who was enrolled after training. With other classifiers, those are the names that come
    # after the people whom the model was calibrated on.
    marks = tensors.get("classifier.enrolled", torch.arange(len(settings["names"])) >= (trained_on or torch.inf))
    settings["calibration"] = {
        "tails": tails,
        "trained_on": trained_on,
        "allowances": {column: {} for column in marks.flatten().nonzero().flatten().tolist()},
    }


def from_format_2(tensors: dict[str, Tensor], settings: dict[str, Any]) -> None:
    """Changes format 2 into format 3, in place. That balances `deep` and `fused`, and leaves other models unchanged."""
    features, classifier = settings["features"], settings["classifier"]
    if classifier.get("centroid", {}).get("metric") != "cosine":
        return
    if features == [{"sface": {}}]:
        _balance_deep(tensors, settings)
        return
    branches = list(features[0].get("branches", {}).values()) if len(features) == 1 else []
    if branches and [_only(spec)[0] for spec in branches[-1]] == ["landmarks", "sface", "wccn", "unit_length"]:
        branches[-1][1]["sface"]["balanced"] = True
        _balance_fused(tensors, f"features.0.{len(branches) - 1}")


def _balance_deep(tensors: dict[str, Tensor], settings: dict[str, Any]) -> None:
    """Turns each person's mean embedding into their only template, with the weight of all the photos that made it."""
    axes = tensors["features.0.axes"] = balance.shipped_axes().clone()
    means, counts, *_ = (
        tensors.pop(f"classifier.{name}") for name in ("centroids", "counts", "enrolled", "fitted_classes")
    )
    templates = balance.balanced(F.normalize(means) * balance.CLEAR_LENGTH, axes)
    learned = {
        "gallery": templates,
        "columns": torch.arange(len(means)),
        "counts": counts.flatten(),
        "vouched": torch.ones(len(means)),
        "templates": templates[None].clone(),
        "look_count": torch.tensor(len(means)),
    }
    tensors |= {f"classifier.{name}": tensor for name, tensor in learned.items()}
    settings["features"], settings["classifier"] = [{"sface": {"balanced": True}}], {"torchface-looks": {"looks": 5}}

    # The thresholds cannot be measured again without the photos. Each is moved to the new scale instead, where it lies
    # as many standard deviations above strangers' scores as it did before.
    (old_center, old_deviation), (center, deviation) = UNBALANCED_STRANGERS, BALANCED_STRANGERS
    state, stretch = settings["calibration"], deviation / old_deviation
    allowances = (tail for allowance in state["allowances"].values() for tail in allowance.get("tails", ()))
    for tail in (*state["tails"], *state.get("pair_tails", ()), *allowances):
        tail["deviation"] *= stretch
        for name in ("center", "ceiling"):
            if tail.get(name) is not None:
                tail[name] = center + (tail[name] - old_center) * stretch


def _balance_fused(tensors: dict[str, Tensor], branch: str) -> None:
    """Takes the balancing axes out of all that was learned from SFace, whose part is at the end of each centroid."""
    axes = tensors[f"{branch}.1.axes"] = balance.shipped_axes().clone()
    tensors[f"{branch}.2.mean"] = balance.without_axes(tensors[f"{branch}.2.mean"], axes)
    tensors[f"{branch}.2.axes"] = balance.without_axes(tensors[f"{branch}.2.axes"].T, axes).T
    deep_part = tensors["classifier.centroids"][:, -axes.shape[1] :]
    deep_part.copy_(F.normalize(balance.without_axes(deep_part, axes)) * deep_part.norm(dim=1, keepdim=True))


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
