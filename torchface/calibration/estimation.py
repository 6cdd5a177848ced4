"""Estimating how impostors score, from a model and its training set alone."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchface.calibration.doubles import Pair, best_impostor_scores, find_doubles, pairs_above
from torchface.calibration.held_out import ImpostorPairs, Ranking, image_folds, person_folds, rank_held_out
from torchface.calibration.policy import MIN_PEOPLE, MadeUp, Sources
from torchface.calibration.synthetic import synthetic_impostors
from torchface.calibration.tail import ENOUGH_IMPOSTORS, SAMPLE, ImpostorTail
from torchface.errors import UserError, notify
from torchface.ops.streams import collect
from torchface.stages import executor
from torchface.stages.chain import Chain
from torchface.stages.classifier import Classifier
from torchface.stages.feature_set import FeatureSet

# So many faces are enough to see what a face scores with itself.
FEW_FACES = 4


def held_out_tails(
    features: Chain,
    classifier: Classifier,
    data: FeatureSet,
    names: Sequence[Any],
    typical: float,
    sources: Sources,
    beyond_doubt: float,
) -> tuple[list[ImpostorTail], list[ImpostorTail]]:
    """How strangers score, judged by leaving some of the training people out and treating them as strangers.

    It gives the tails of their scores against the gallery, and those of pairs of faces. `typical` is the usual score of
    a training image for its own class. Two faces that score above `beyond_doubt` are taken to be one person.
    """
    people = len(names)
    by_person = person_folds(data.columns, sources.person_folds) if sources.person_folds else []
    by_image = image_folds(data.columns) if people > 2 else []
    found = rank_held_out(features, classifier, data, by_person, by_image)
    if people >= MIN_PEOPLE and isinstance(found[0], UserError):
        raise found[0]
    (strangers, pairs), (members, _) = (
        (None, None) if isinstance(findings, UserError) else findings for findings in found
    )

    doubles = find_doubles(strangers, members, typical) if people > 2 else set()
    if doubles := doubles | (pairs_above(strangers, beyond_doubt) if strangers else set()):
        notify(
            "These names may be one person, or hold each other's photos, so the threshold ignores their likeness",
            (f"{names[a]} and {names[b]}" for a, b in sorted(doubles)),
        )
    if not (strangers and sources.uses_held_out):
        return [], []
    sample = data.thinned(SAMPLE)
    if executor.depends_on_people(features):
        sample = sample.thinned(FEW_FACES)
    embeddings = collect(executor.transform(features, sample).floats())
    if not executor.depends_on_people(features):  # then any two people make a fair pair, whichever folds they are in
        pairs = ImpostorPairs.among(classifier, embeddings, sample.columns)
    gallery = people - people // sources.person_folds
    pair_tails = _pair_tails(pairs, doubles, _score_with_itself(classifier, embeddings))
    return _gallery_tails(strangers, doubles, typical, gallery), pair_tails


def _gallery_tails(strangers: Ranking, doubles: set[Pair], typical: float, gallery: int) -> list[ImpostorTail]:
    return _tails(best_impostor_scores(strangers, doubles), typical, gallery, len(np.unique(strangers.owners)))


def _pair_tails(pairs: ImpostorPairs | None, doubles: set[Pair], highest: float) -> list[ImpostorTail]:
    if pairs is None:
        return []
    scores = pairs.scores[np.array([(a, b) not in doubles for a, b in pairs.people.tolist()], dtype=bool)]
    return _tails(scores, highest, 1, len(np.unique(pairs.people)))


def _tails(scores: np.ndarray, typical: float, gallery: int, impostors: int) -> list[ImpostorTail]:
    if len(scores) < 2:
        return []
    if impostors < MIN_PEOPLE:
        return [ImpostorTail.of_a_few(scores, typical, gallery)]
    return [ImpostorTail.fitted("held out", scores, typical, gallery, impostors)]


@torch.no_grad()
def synthetic_tails(
    features: Chain,
    classifier: Classifier,
    faces: Tensor,
    typical: float,
    kinds: Sequence[MadeUp],
    column: int | None = None,
) -> list[ImpostorTail]:
    """How made-up strangers score against the whole gallery, or against one `column` of it."""
    tails = []
    for kind in kinds:
        scores = executor.run(classifier, features(synthetic_impostors(faces, ENOUGH_IMPOSTORS, kind == "blended")))
        best, gallery = (scores.amax(1), scores.shape[1]) if column is None else (scores[:, column], 1)
        tails.append(ImpostorTail.fitted("synthetic", best.cpu().numpy(), typical, gallery))
    return tails


@torch.no_grad()
def synthetic_pair_tails(features: Chain, classifier: Classifier, faces: Tensor) -> list[ImpostorTail]:
    """How made-up strangers score in pairs, each with the most similar other face, made up or real.

    That errs on the strict side, which is needed because features that were fitted to a few people make all others look
    alike.
    """
    count = math.ceil(math.sqrt(2 * ENOUGH_IMPOSTORS))  # which make that many pairs
    tails, real = [], features(faces[:: -(-len(faces) // count)]).flatten(1)
    for blended in (True, False):
        made_up = features(synthetic_impostors(faces, count, blended)).flatten(1)
        scores = classifier.similarities(made_up, torch.cat([made_up, real])).cpu().numpy()
        np.fill_diagonal(scores, -np.inf)
        tails.append(ImpostorTail.fitted("synthetic", scores.max(1), _score_with_itself(classifier, real), 1))
    return tails


def _score_with_itself(classifier: Classifier, embeddings: Tensor) -> float:
    """The most that a pair of faces can score, such as 1 for a cosine and 0 for minus a distance."""
    return float(classifier.pair_scores(embeddings.flatten(1), embeddings.flatten(1)).max())
