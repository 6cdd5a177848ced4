"""Evening out SFace's errors, so that one threshold keeps its rate for every kind of face.

SFace puts the faces that were rare in its training set close together. All babies share one direction of the embedding
and, less strongly, so do old people and some ethnic groups. Blurred faces share other directions. Two strangers who
share such a direction are already part of the way to the threshold.

Balancing takes those directions out. It also shortens the embedding of a face that lay mostly along them, because
what is left of it says less. Two faces are then scored by the dot product, so a short embedding needs more evidence.
Nothing here knows or estimates anyone's age, sex or race: the directions were found without labels.
"""

import json
from functools import cache
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

AXES_FILE = Path(__file__).with_name("sface_axes.json")
# The first axes are directions that sharp faces have in common. The others are common to degraded faces, which are
# blurred or upside down.
SHARED_AXES, DEGRADED_AXES = 4, 4
# A usual face has this share of its squared length along each set of axes, and is not shortened for that.
USUAL_SHARED, USUAL_DEGRADED = 0.1, 0.08
# How quickly a face is shortened as its share grows beyond the usual one.
SHARED_PENALTY, DEGRADED_PENALTY = 1.5, 8.0
# SFace's raw output is shorter for a face that it cannot make out. Nearly all sharp faces reach this length.
CLEAR_LENGTH = 10.0


@cache
def shipped_axes() -> Tensor:
    """(8, 128) orthonormal rows. `python -m benchmarks balance` fits them."""
    with torch.inference_mode(False):
        return torch.tensor(json.loads(AXES_FILE.read_bytes())["axes"], dtype=torch.float32, device="cpu")


def face_quality(raw: Tensor, axes: Tensor) -> Tensor:
    """How well SFace can make each face out, from 0 to 1: (N, 128) raw outputs -> (N,)."""
    degraded = (F.normalize(raw) @ axes[SHARED_AXES:].T).square().sum(1)
    clearness = (torch.linalg.vector_norm(raw, dim=1) / CLEAR_LENGTH).clamp(max=1)
    return clearness * _shortening(degraded, USUAL_DEGRADED, DEGRADED_PENALTY)


def balanced(raw: Tensor, axes: Tensor) -> Tensor:
    """(N, 128) raw outputs -> (N, 128) embeddings of length 1 or less, to be compared by their dot product."""
    unit = F.normalize(raw)
    shared = (unit @ axes[:SHARED_AXES].T).square().sum(1)
    length = face_quality(raw, axes) * _shortening(shared, USUAL_SHARED, SHARED_PENALTY)
    return F.normalize(without_axes(unit, axes)) * length[:, None]


def without_axes(rows: Tensor, axes: Tensor) -> Tensor:
    return rows - (rows @ axes.T) @ axes


def _shortening(share: Tensor, usual: float, penalty: float) -> Tensor:
    return (1 + penalty * (share - usual).clamp(min=0)).rsqrt()


def fit_axes(sharp: Tensor, degraded: Tensor) -> Tensor:
    """Finds the axes, from SFace's raw outputs for a broad sample of people and for degraded copies of their faces.

    The rows are not centred, since their mean is the strongest of the shared directions.
    """
    shared = torch.linalg.svd(F.normalize(sharp), full_matrices=False).Vh[:SHARED_AXES]
    rest = without_axes(F.normalize(degraded), shared)
    return torch.cat([shared, torch.linalg.svd(rest, full_matrices=False).Vh[:DEGRADED_AXES]])
