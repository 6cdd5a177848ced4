"""How strangers were measured to score under the shipped recipes, and exactly what they were measured with.

The settings are written out here, and not read from the configs or the stages' defaults. If one of those is edited,
it no longer matches its prior, which must then be measured again.
"""

from typing import Any

from torchface.calibration.prior import Prior, Recipe
from torchface.calibration.tail import ImpostorTail


def _normal(center: float, deviation: float, gallery: int = 1) -> ImpostorTail:
    return ImpostorTail(source="prior", center=center, deviation=deviation, gallery=gallery)


def _wccn(bands: int, rank: int, ridge: float = 0.05, between: float = 0.2) -> dict[str, Any]:
    return {"wccn": {"bands": bands, "rank": rank, "ridge": ridge, "between": between}}


_MIRROR = {"mirror": {"weight": 0.2, "up_to": 3000}}
_GABOR = [
    _MIRROR,
    {"light": {"gamma": 0.2, "contrast": 2}},
    {"gabor": {"wavelengths": [3, 4.2, 6, 8.5, 12], "directions": 8, "cells": [12, 10]}},
    _wccn(3, 256),
]
_CODES = [
    _MIRROR,
    {"light": {"gamma": 0.2, "contrast": None}},
    {"codes": {"maps": 8, "bits": 6, "cells": [8, 3]}},
    _wccn(4, 128),
]
_TONES = [
    _MIRROR,
    {"tones": {"bins": 12, "cells": [12, 1]}},
    _wccn(1, 128, between=0),
    {"unit_length": {"weight": 0.1}},
]
_CLASSICAL = {"branches": {"gabor": _GABOR, "codes": _CODES, "tones": _TONES}}
_SFACE_STAGE = {"sface": {"balanced": True}}
_DEEP_BRANCH = [{"landmarks": {}}, _SFACE_STAGE, _wccn(1, 64, 0.01, 0.01), {"unit_length": {"weight": 0.4}}]
_CENTROID = {"centroid": {"metric": "cosine", "newcomer_weight": 0.5}}

_ROBUST = Recipe(None, 1, 50, [_CLASSICAL, _CENTROID])
_PHOTOS = Recipe(
    "cascade",
    1,
    96,
    [{"align": {"size": [66, 47], "span": 0.68}}, {"branches": {"gabor": _GABOR, "codes": _CODES}}, _CENTROID],
)
_FUSED = Recipe(
    None,
    1,
    100,
    [{"branches": {"classical": [{"resize": {"pixels": 2500}}, _CLASSICAL], "deep": _DEEP_BRANCH}}, _CENTROID],
)
_DEEP = Recipe("yunet", 3, 112, [_SFACE_STAGE, {"looks": {"looks": 5}}])

# Features that are fitted to one person have nobody to contrast them with, so every face is somewhat like them.
# Over the strangers of 60 such models, on five face sets.
_LONE = _normal(0.102, 0.087)
# Over 950,000 pairs of the LFW people whose names start with A to F, by `python -m benchmarks balance`.
_SFACE = _normal(0.035, 0.095)
# A household shares a camera, and often genes, as those strangers do not. This holds however few its people are.
_SFACE_HOUSEHOLD = _normal(0.163, 0.095, gallery=1_000_000)

PRIORS = {
    "robust": Prior(_ROBUST, [_normal(0, 0.044)], lone_tails=[_LONE], settled_at=50),
    "photos": Prior(_PHOTOS, [_normal(0, 0.032)], lone_tails=[_LONE]),
    "fused": Prior(_FUSED, [_normal(0, 0.044)], lone_tails=[_LONE]),
    "deep": Prior(_DEEP, [_SFACE, _SFACE_HOUSEHOLD], pair_tails=[_SFACE]),
}
