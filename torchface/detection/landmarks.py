"""Finding five landmarks in batches of tight crops, and aligning the faces on them, on any device.

Landmarks are (N, 5, 2): x and y in pixels from the top left corner, of the eyes, the nose and the mouth's corners.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.ops.filters import resize, similarity, warp
from torchface.pretrained.sface import FACE_SIDE
from torchface.pretrained.yunet import YuNet

# Where SFace expects the landmarks, counted from the middle of the first pixel.
TEMPLATE = ((38.2946, 51.6963), (73.5318, 51.5014), (56.0252, 71.7366), (41.5493, 92.3655), (70.7299, 92.2041))
# YuNet needs to see around a face, so a crop is scaled to this longer side, and padded to a square of the next.
CROP_SIDE, PADDED_SIDE = 120, 224
# A crop is known to hold a face, so less evidence is enough than in a photo.
CROP_SCORE = 0.5


def find_landmarks(network: YuNet, crops: Tensor) -> tuple[Tensor, Tensor]:
    """The landmarks of the face that fills each (N, C, H, W) crop in 0-1, and an (N,) mask of where one was found."""
    height, width = crops.shape[2:]
    zoom = CROP_SIDE / max(height, width)
    rows, columns = max(1, round(height * zoom)), max(1, round(width * zoom))
    top, left = (PADDED_SIDE - rows) // 2, (PADDED_SIDE - columns) // 2
    margins = left, PADDED_SIDE - columns - left, top, PADDED_SIDE - rows - top
    padded = F.pad(resize(crops, (rows, columns)), margins, mode="replicate")
    best = network(padded.expand(-1, 3, -1, -1)).best()
    x, y = best.landmarks.unbind(2)
    return torch.stack([(x - left) * (width / columns), (y - top) * (height / rows)], dim=2), best.scores > CROP_SCORE


def align(crops: Tensor, landmarks: Tensor) -> Tensor:
    """(N, C, H, W) crops, grey or RGB -> (N, 3, 112, 112) faces for SFace. Edge pixels fill what a crop lacks."""
    height, width = crops.shape[2:]
    # Large crops are shrunk first, as a warp alone would skip pixels.
    zoom = min(1, 1.5 * FACE_SIDE / max(height, width))
    rows, columns = max(1, round(height * zoom)), max(1, round(width * zoom))
    x, y = landmarks.unbind(2)
    from_centre = torch.stack([(x / width - 0.5) * columns, (y / height - 0.5) * rows], dim=2)
    faces = warp(resize(crops, (rows, columns)), fit_template(from_centre), (FACE_SIDE, FACE_SIDE))
    return faces.expand(-1, 3, -1, -1)


def fit_template(landmarks: Tensor) -> Tensor:
    """(N, 2, 3) similarities from an aligned face, in pixels from its centre, to the landmarks' own coordinates.

    Each undoes the least-squares fit of the landmarks to `TEMPLATE`, as OpenCV's `alignCrop` does.
    """
    # The template stays in Python numbers, which need no upload to a GPU.
    us, vs = ([value - (FACE_SIDE - 1) / 2 for value in axis] for axis in zip(*TEMPLATE, strict=True))
    mean = landmarks.mean(1)
    centred = landmarks - mean[:, None]
    (xu, yu), (xv, yv) = (
        torch.stack([centred[:, point] * value for point, value in enumerate(axis)]).sum(0).unbind(1)
        for axis in (us, vs)
    )
    dot, cross = xu + yv, yu - xv
    scale = centred.square().sum((1, 2)) / (dot.square() + cross.square()).clamp(min=1e-12)
    a, b, u, v = dot * scale, cross * scale, sum(us) / len(us), sum(vs) / len(vs)
    return similarity(a, b, mean[:, 0] - (a * u - b * v), mean[:, 1] - (b * u + a * v))
