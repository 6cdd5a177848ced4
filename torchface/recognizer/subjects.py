"""Choosing the subject of a labelled photo: the face that best fits the person's other photos.

A face's fit is measured on a scale where 0 is a typical stranger and 1 is a typical photo of the person.
"""

from collections.abc import Callable
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.calibration.tail import robust_spread
from torchface.data.images.loading import DetectionStatus, FaceBatch, load_faces
from torchface.data.images.preprocessor import Preprocessor
from torchface.errors import notify
from torchface.ops.devices import upload
from torchface.ops.streams import collect
from torchface.recognizer.inputs import picture_name, require_readable
from torchface.stages import executor
from torchface.stages.chain import Chain
from torchface.stages.feature_set import FeatureSet

# A person's photos are compared with this many of their others, and with this many faces of other people.
MAX_COMPARED = 200
# Near-copies are looked for among this many of a person's faces.
MAX_SEARCHED = 2000
# A photo is left out for not fitting its person only if the features separate that person from strangers by this many
# standard deviations.
CLEAR_SEPARATION = 4
# One face in a photo is clearly the person's if its fit exceeds that of every other face by this much.
PLAIN_LEAD = 0.5
# Embeddings are compared at unit length. Within this squared distance, a cosine of 0.9, two are copies of one shot.
NEAR_COPY = 0.2


def subjects_in(
    pictures: Any,
    labels: np.ndarray,
    preprocessor: Preprocessor,
    features: Chain,
    device: torch.device,
    fitted: bool = False,
    seed: int = 0,
) -> tuple[FeatureSet, Tensor]:
    """Finds the subject of each picture, and returns those faces as a FeatureSet and as pixels.

    A picture with no clear subject is left out.
    """
    if (pixels := preprocessor.ready(pictures)) is not None:
        return FeatureSet.of(upload(pixels, device), labels, device, seed), pixels
    batch = load_faces(pictures, preprocessor)
    require_readable(pictures, batch.damage)
    if faceless := np.flatnonzero(batch.status == DetectionStatus.NONE).tolist():
        notify("These photos are left out, as no face was found in them", (picture_name(pictures, i) for i in faceless))
    pixels, photos = _all_faces(batch)
    data = FeatureSet.of(upload(pixels, device), labels[photos], device, seed)
    if not preprocessor.detector or not len(data):
        return data, pixels
    chosen = choose_subjects(data, photos, batch.status, features, lambda photo: picture_name(pictures, photo), fitted)
    return data.subset(chosen), pixels[chosen]


def _all_faces(batch: FaceBatch) -> tuple[Tensor, np.ndarray]:
    found = np.flatnonzero(batch.status < DetectionStatus.NONE)
    photos = [found, *(np.full(len(faces), photo) for photo, faces in batch.smaller_faces.items())]
    return torch.cat([batch.pixels[torch.from_numpy(found)], *batch.smaller_faces.values()]), np.concatenate(photos)


def choose_subjects(
    faces: FeatureSet,
    photos: np.ndarray,
    status: np.ndarray,
    features: Chain,
    name_of: Callable[[int], str],
    fitted: bool = False,
) -> np.ndarray:
    """The sorted indices of the `faces` to learn from, at most one from each photo. A note lists the photos left out.

    `photos` gives the photo that each face is in, and a photo's largest face comes first. `status` gives each photo's
    DetectionStatus.
    """
    # Features that learn from people would first have to be fitted to these very faces, and can then tell them apart
    # only roughly.
    is_rough = executor.depends_on_people(features) and not fitted
    if is_rough and len(np.unique(photos)) == len(photos):
        return np.arange(len(photos))
    embeddings = _embeddings(faces, features, fitted)
    chosen, smaller, unclear, misfits = [], [], [], []
    for label in faces.classes:
        persons_faces = np.flatnonzero(faces.labels == label)
        others, odd = np.flatnonzero(faces.labels != label), []
        fit, is_clear, halfway = _fits(embeddings, persons_faces, photos[persons_faces], others)
        for photo in np.unique(photos[persons_faces]).tolist():
            candidates = np.flatnonzero(photos[persons_faces] == photo)
            place = _subject(fit[candidates], status[photo])
            if place is None:
                unclear.append(photo)
            elif is_clear and fit[candidates[place]] < PLAIN_LEAD / 2 and not is_rough:
                odd.append(persons_faces[candidates[place]])
            else:
                chosen.append(persons_faces[candidates[place]])
                smaller += [photo] * (place > 0)
        if odd:
            is_a_look = _form_a_look(embeddings, np.array(odd), others, halfway)
            chosen += list(compress(odd, is_a_look))
            misfits += photos[odd][~is_a_look].tolist()
    for sentence, listed in [
        ("In these photos a smaller face was learned from, as it fits the person's other photos", smaller),
        ("These photos are left out, as they have several faces and none is plainly the person's", unclear),
        ("These photos are left out, as no face in them fits the person's other photos", misfits),
    ]:
        if listed:
            notify(sentence, map(name_of, listed))
    return np.sort(np.array(chosen, dtype=int))


def _form_a_look(embeddings: Tensor, odd: np.ndarray, others: np.ndarray, halfway: float) -> np.ndarray:
    """Says which of the `odd` faces, which fit none of a person's usual photos, are still that person's.

    Photos from childhood are an example. Such a face lies within the squared distance `halfway` of another odd face
    that is not a copy of it. If it lies just as near to someone else's face, it was filed under the wrong name.
    """
    among_odd = torch.cdist(embeddings[odd], embeddings[odd]).square().cpu().numpy()
    nearest = np.where(among_odd < NEAR_COPY, np.inf, among_odd).min(1)
    to_others = torch.cdist(embeddings[odd], embeddings[others]).square().cpu().numpy().min(1, initial=np.inf)
    return nearest < np.minimum(halfway, to_others)


def _subject(fits: np.ndarray, status: DetectionStatus) -> int | None:
    """Which of a photo's faces is the person's, judged by their `fits`. It is None if that is unclear."""
    if len(fits) == 1:
        return 0
    second, best = np.argsort(fits, stable=True)[-2:].tolist()
    if fits[best] - fits[second] >= PLAIN_LEAD:
        return best
    return 0 if status == DetectionStatus.ONE_LARGEST and fits[0] >= PLAIN_LEAD else None


def _embeddings(faces: FeatureSet, features: Chain, fitted: bool) -> Tensor:
    if not fitted:
        # The labels are the very thing in doubt, so for this fit each face counts as a different person.
        features = executor.unfitted(features, clamp_to_data=True)
        executor.fit(features, faces.relabelled(np.arange(len(faces))))
    return F.normalize(collect(executor.transform(features, faces).floats()).flatten(1))


class _Fits(NamedTuple):
    """How well each of a person's faces fits their other photos."""

    values: np.ndarray  # 1 for a typical photo of the person, and 0 for a typical stranger
    is_clear: bool = False  # whether the features clearly separate the person from strangers
    halfway: float = 0  # the squared distance that lies midway between a fit of 0 and a fit of 1


def _fits(embeddings: Tensor, persons_faces: np.ndarray, photos: np.ndarray, others: np.ndarray) -> _Fits:
    """How well each of a person's faces fits their other photos.

    Beside a burst of near-copies, all their other photos would seem odd. So the faces are compared a second time with
    the copies left out, and the better fit counts.
    """
    with_all = _fits_with(embeddings, persons_faces, photos, others, np.unique(photos))
    is_copy = (
        (torch.cdist(embeddings[persons_faces], embeddings[persons_faces[:MAX_SEARCHED]]).square() < NEAR_COPY)
        .tril(-1)
        .any(1)
    )
    originals = np.unique(photos[~is_copy.cpu().numpy()])
    if len(originals) == len(np.unique(photos)):
        return with_all
    with_originals = _fits_with(embeddings, persons_faces, photos, others, originals)
    if not with_originals.is_clear:
        return with_all
    return with_originals._replace(values=np.maximum(with_all.values, with_originals.values))


def _fits_with(
    embeddings: Tensor, persons_faces: np.ndarray, photos: np.ndarray, others: np.ndarray, compared: np.ndarray
) -> _Fits:
    """How well the `persons_faces`, which are in these `photos`, fit the person's faces in the `compared` photos."""

    def distances(indices: np.ndarray) -> np.ndarray:
        return torch.cdist(embeddings[persons_faces], embeddings[indices]).square().cpu().numpy()

    compared = compared[:MAX_COMPARED]
    apart = distances(persons_faces[in_use := np.isin(photos, compared)])
    # Two faces in one photo are surely two people.
    together = (photos[:, None] == photos[in_use]) & (persons_faces[:, None] != persons_faces[in_use])
    strangers = np.concatenate([apart[together], distances(others[:: len(others) // MAX_COMPARED + 1]).ravel()])
    if len(compared) < 2 or not len(strangers):
        return _Fits(np.ones(len(persons_faces)))
    by_photo = np.stack([apart[:, photos[in_use] == photo].min(1) for photo in compared], axis=1)
    costs = np.nanmedian(np.where(photos[:, None] == compared, np.nan, by_photo), axis=1)
    usual_stranger = float(np.median(strangers))
    gap = usual_stranger - float(np.median([costs[photos == photo].min() for photo in compared]))
    is_apart = len(strangers) > 2 and gap > CLEAR_SEPARATION * robust_spread(strangers)
    # With only two photos, the typical fit is that of their most similar faces, which may be similar by chance.
    if gap <= 0 or (len(compared) == 2 and not is_apart):
        return _Fits(np.ones(len(persons_faces)))
    return _Fits((usual_stranger - costs) / gap, is_apart and len(compared) > 2, usual_stranger - gap / 2)
