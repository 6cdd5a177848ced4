"""Knowing a face again in a copy of its photo that was resized, saved anew or edited, so that it counts once.

Embeddings alone cannot tell that, as two photos of one person have near embeddings too. So each face also keeps two
grey miniatures, of its whole photo and of itself. A copy must match in both.
"""

import os
from collections.abc import Iterable, Sequence

import numpy as np
import torch.nn.functional as F
from PIL import Image

from torchface.library.grouping import FALSE_MERGE_RATE, as_embeddings
from torchface.library.index import Index
from torchface.recognizer.pipeline import Pipeline

KnownFace = tuple[int, bytes, bytes]  # its number, embedding and miniatures

SIDE = 16
# In grey levels of 0-255: how far any pixel of a copy's miniature may be off, and the mean of a quarter of it.
PIXEL_TOLERANCE, QUARTER_TOLERANCE = 5, 1.0
# Two miniatures of a face with the first correlation are of one picture. In a copy, the detector often aligns the face
# a little differently, so the second is enough if the embeddings have this cosine too.
SURELY_THE_SAME, NEARLY_THE_SAME, COPY_COSINE = 0.98, 0.85, 0.75


def miniature(image: Image.Image) -> np.ndarray:
    return np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BILINEAR, reducing_gap=8).convert("L"))


def correlation(a: np.ndarray, b: np.ndarray) -> float:
    a, b = (pixels.ravel() - pixels.mean() for pixels in (a, b))
    return float(a @ b / max(1e-9, np.linalg.norm(a) * np.linalg.norm(b)))


def quarters(miniatures: np.ndarray) -> list[float]:
    """The mean brightness of each quarter of the photo. The index looks up possible copies by these four numbers."""
    return miniatures[0].reshape(2, SIDE // 2, 2, SIDE // 2).mean((1, 3)).ravel().tolist()


def _unpacked(stored: bytes) -> np.ndarray:
    return np.frombuffer(stored, np.uint8).reshape(2, SIDE, SIDE)


def faces_in_copies(index: Index, miniatures: np.ndarray) -> list[KnownFace]:
    """The faces of the photos that look the same as this one, as a whole."""
    rows = index.execute(
        "SELECT face, embedding, miniatures FROM embeddings WHERE top_left BETWEEN ? AND ? AND top_right BETWEEN ? "
        "AND ? AND bottom_left BETWEEN ? AND ? AND bottom_right BETWEEN ? AND ?",
        [level + side * QUARTER_TOLERANCE for level in quarters(miniatures) for side in (-1, 1)],
    )
    photo = miniatures[0].astype(int)
    return [row for row in rows if np.abs(_unpacked(row[2])[0] - photo).max() <= PIXEL_TOLERANCE]


def faces_before_the_edit(index: Index, path: str) -> list[KnownFace]:
    """The faces that a file held when it was last read. It may have been cropped, turned or brightened since."""
    return index.execute(
        "SELECT face, embedding, miniatures FROM files JOIN sightings USING (digest) JOIN embeddings USING (face) "
        "WHERE path = ?",
        [os.fsencode(path)],
    ).fetchall()


def same_face(model: Pipeline, embedding: bytes, miniatures: np.ndarray, known: Iterable[KnownFace]) -> int | None:
    """Which of the known faces is this very picture of a face, if any is."""
    by_likeness = [(correlation(_unpacked(theirs)[1], miniatures[1]), number, other) for number, other, theirs in known]
    for likeness, number, other in sorted(by_likeness, reverse=True):
        if likeness < NEARLY_THE_SAME:
            break
        pair = as_embeddings([embedding, other], model.device).split(1)
        is_one_person = model.classifier.pair_scores(*pair) >= model.pair_threshold(FALSE_MERGE_RATE)
        if likeness >= SURELY_THE_SAME or (is_one_person and F.cosine_similarity(*pair) >= COPY_COSINE):
            return number
    return None


def overlap(a: Sequence[float] | None, b: Sequence[float] | None) -> float:
    """The intersection over the union of two boxes, each an x, y, width and height. None is the whole picture."""
    if a is None or b is None:
        return float(a is b)
    width, height = (max(0, min(a[i] + a[i + 2], b[i] + b[i + 2]) - max(a[i], b[i])) for i in (0, 1))
    return width * height / max(1e-12, a[2] * a[3] + b[2] * b[3] - width * height)
