"""Grouping the faces in unlabelled photos by person."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.data.images.decoding import DamagedImageError
from torchface.detection.detector import Box
from torchface.errors import UserError
from torchface.ops.linkage import average_linkage
from torchface.progress import track
from torchface.recognizer.pipeline import Pipeline

PHOTOS_AT_ONCE = 32
# The share of strangers' pairs that are close enough to merge. Two groups of one person are easier to put together by
# hand than two people are to take apart, so it is far stricter than for `verify`.
FALSE_MERGE_RATE = 2e-5


class LibraryFace(NamedTuple):
    file: Path
    box: Box | None
    group: int | None = None  # from 1, the largest first; None for a face on its own


@dataclass
class Clustering:
    faces: list[LibraryFace] = field(default_factory=list)
    unreadable: dict[Path, str] = field(default_factory=dict)
    faceless: list[Path] = field(default_factory=list)

    @property
    def group_count(self) -> int:
        return max((face.group or 0 for face in self.faces), default=0)


def cluster_photos(model: Pipeline, files: Sequence[Path]) -> Clustering:
    """Reads the files, and changes none. One that cannot be read is listed, and does not stop the others."""
    threshold = model.pair_threshold(FALSE_MERGE_RATE)
    if model.classifier.metric == "manhattan":
        raise UserError("Faces cannot be grouped by Manhattan distance. Use another model, or leave --model out.")
    found, embeddings = Clustering(), []
    for start in track(range(0, len(files), PHOTOS_AT_ONCE), f"Finding faces, {PHOTOS_AT_ONCE} photos at a time"):
        batch, crops = files[start : start + PHOTOS_AT_ONCE], []
        for file, faces in zip(batch, model.preprocessor(batch), strict=True):
            if isinstance(faces, DamagedImageError):
                found.unreadable[file] = str(faces)
            else:
                crops += [(file, face) for face in faces]
        if crops:
            embedded, are_faces = model.embed_faces([face for _, face in crops])
            embeddings.append(embedded[are_faces])
            kept = zip(crops, are_faces.tolist(), strict=True)
            found.faces += [LibraryFace(file, face.box) for (file, face), is_face in kept if is_face]
    accounted = {face.file for face in found.faces} | set(found.unreadable)
    found.faceless = [file for file in files if file not in accounted]
    if found.faces:
        groups = group_embeddings(torch.cat(embeddings), threshold, model.classifier.metric)
        found.faces = [face._replace(group=group or None) for face, group in zip(found.faces, groups, strict=True)]
    return found


def group_embeddings(embeddings: Tensor, threshold: float, metric: str = "cosine") -> list[int]:
    """Each (N, D) embedding's group, from 1 and the largest first, or 0 if it is on its own."""
    if metric == "cosine":  # between unit vectors, the squared distance is 2 - 2 cos
        clusters = average_linkage(F.normalize(embeddings), 2 - 2 * threshold)
    else:
        clusters = average_linkage(embeddings, min(threshold, 0) ** 2)
    _, cluster_of, sizes = np.unique(clusters.cpu().numpy(), return_inverse=True, return_counts=True)
    numbers = np.argsort(-sizes, stable=True).argsort() + 1
    return np.where(sizes > 1, numbers, 0)[cluster_of].tolist()
