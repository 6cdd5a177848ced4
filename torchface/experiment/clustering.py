"""Grouping the faces in unlabelled photos by person."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations, compress, zip_longest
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
from torchface.recognizer.second_opinion import confirming_stages, confirming_threshold
from torchface.stages.quality import collecting_quality

PHOTOS_AT_ONCE = 64
# The share of strangers' pairs that are close enough to merge. Two groups of one person are easier to put together by
# hand than two people are to take apart, so it is far stricter than for `verify`.
FALSE_MERGE_RATE = 2e-5
# Two faces in one photo are nearly always two people, so their sides of a group must match at this far lower rate.
SAME_PHOTO_RATE = 1e-11


class LibraryFace(NamedTuple):
    file: Path
    box: Box | None
    quality: float | None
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
    model.pair_threshold(FALSE_MERGE_RATE)  # a model that has none is refused before the work
    if model.classifier.metric in ("manhattan", "chi_square"):
        raise UserError(
            "Faces cannot be grouped by Manhattan or chi-square distance. Use another model, or leave --model out."
        )
    found, embeddings, confirmations = Clustering(), [], []
    confirming = confirming_stages(model.features)
    for start in track(range(0, len(files), PHOTOS_AT_ONCE), f"Finding faces, {PHOTOS_AT_ONCE} photos at a time"):
        batch, crops = files[start : start + PHOTOS_AT_ONCE], []
        for file, faces in zip(batch, model.preprocessor(batch), strict=True):
            if isinstance(faces, DamagedImageError):
                found.unreadable[file] = str(faces)
            else:
                crops += [(file, face) for face in faces]
        if crops:
            with collecting_quality() as qualities:
                embedded, are_faces = model.embed_faces([face for _, face in crops])
            embeddings.append(embedded[are_faces])
            if confirming:
                confirmations.append(confirming(model.stacked([face for _, face in crops]))[are_faces])
            kept = compress(zip_longest(crops, qualities), are_faces.tolist())
            found.faces += [LibraryFace(file, face.box, quality) for (file, face), quality in kept]
    accounted = {face.file for face in found.faces} | set(found.unreadable)
    found.faceless = [file for file in files if file not in accounted]
    if found.faces:
        photos = np.unique([str(face.file) for face in found.faces], return_inverse=True)[1]
        groups = group_faces(model, torch.cat(embeddings), photos, torch.cat(confirmations) if confirming else None)
        found.faces = [face._replace(group=group or None) for face, group in zip(found.faces, groups, strict=True)]
    return found


def group_faces(
    model: Pipeline, embeddings: Tensor, photos: np.ndarray, confirmations: Tensor | None = None
) -> list[int]:
    """Each face's group, from 1 and the largest first, or 0 if it is on its own.

    `photos` numbers each face's photo. `confirmations` are the faces' embeddings by any `confirming_stages`.
    """
    clusters = link(embeddings, model.pair_threshold(FALSE_MERGE_RATE), model.classifier.metric)
    if confirmations is not None:  # two faces stay together only if both kinds of embedding put them together
        clusters = clusters * len(clusters) + link(confirmations, confirming_threshold(FALSE_MERGE_RATE), "dot")
    _part_look_alikes(model, embeddings, photos, clusters)
    _, cluster_of, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    numbers = np.argsort(-sizes, stable=True).argsort() + 1
    return np.where(sizes > 1, numbers, 0)[cluster_of].tolist()


def link(embeddings: Tensor, threshold: float, metric: str) -> np.ndarray:
    """Each (N, D) embedding's cluster. Two clusters merge while their faces' mean score reaches the threshold."""
    if metric == "euclidean":
        return average_linkage(embeddings, min(threshold, 0) ** 2).cpu().numpy()
    rows = F.normalize(embeddings) if metric == "cosine" else embeddings
    return average_linkage(rows, 2 - 2 * threshold, by_dot_product=True).cpu().numpy()


def _part_look_alikes(model: Pipeline, embeddings: Tensor, photos: np.ndarray, clusters: np.ndarray) -> None:
    """Splits, in place, each cluster that holds two people who were photographed together, such as two sisters."""
    pairs, counts = np.unique(np.stack([clusters, photos], axis=1), axis=0, return_counts=True)
    sure = model.pair_threshold(SAME_PHOTO_RATE)
    for photo in pairs[counts > 1, 1]:
        in_photo = np.flatnonzero(photos == photo)
        for first, second in combinations(in_photo, 2):
            if clusters[first] != clusters[second]:
                continue
            members = np.flatnonzero(clusters == clusters[first])
            faces, sides = embeddings[members], embeddings[np.array([first, second])]
            for _ in range(3):  # each face goes to the likelier side, and the sides move to their faces' means
                is_second = model.classifier.similarities(faces, sides).argmax(1).cpu().numpy() == 1
                is_second = (is_second | (members == second)) & (members != first)
                sides = torch.stack([_mean_face(faces[np.flatnonzero(side)]) for side in (~is_second, is_second)])
            if model.classifier.pair_scores(*sides.split(1)) < sure:
                clusters[members[is_second]] = clusters.max() + 1


def _mean_face(embeddings: Tensor) -> Tensor:
    """Averaging shortens embeddings, which would lower their dot products, so the mean is given their usual length."""
    return F.normalize(embeddings.mean(0), dim=0) * torch.linalg.vector_norm(embeddings, dim=1).mean()
