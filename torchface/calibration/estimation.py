"""Estimating how impostors score, from a model and its training set alone."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchface.calibration.doubles import Pair, best_impostor_scores, find_doubles, pairs_above
from torchface.calibration.held_out import ImpostorPairs, Ranking, image_folds, person_folds, rank_held_out
from torchface.calibration.synthetic import synthetic_impostors
from torchface.calibration.tail import ENOUGH_IMPOSTORS, SAMPLE, ImpostorTail
from torchface.errors import UserError, notify
from torchface.ops.streams import collect
from torchface.pretrained.network import PretrainedNetwork
from torchface.stages import executor
from torchface.stages.chain import Chain, Frozen
from torchface.stages.classifier import Classifier
from torchface.stages.feature_set import FeatureSet

# With fewer people than this, they say too little about how high a stranger can score.
MIN_PEOPLE = 10
# With fewer than this, one mix of stages and people in ten still let in over three times the asked rate.
AMPLE_PEOPLE = 30


def held_out_tails(
    features: Chain,
    classifier: Classifier,
    data: FeatureSet,
    names: Sequence[Any],
    typical: float,
    folds: int,
    beyond_doubt: float,
) -> tuple[list[ImpostorTail], list[ImpostorTail]]:
    """What the training set's people show as each other's impostors: against the gallery, and in pairs.

    `typical` is a training image's usual score for its own class. No stranger scores `beyond_doubt`.
    """
    people, is_many = len(names), len(names) >= MIN_PEOPLE
    # Features that learn from people change too much without one of only a few. Others score just as they will in use.
    is_general = not executor.depends_on_people(features)
    is_telling = is_many or (is_general and people > 1)
    by_person = person_folds(data.columns, folds if is_many else people) if is_telling or people > 3 else []
    by_image = image_folds(data.columns) if people > 2 else []
    found = rank_held_out(features, classifier, data, by_person, by_image)
    if is_many and isinstance(found[0], UserError):
        raise found[0]
    (strangers, pairs), (members, _) = ((None, None) if isinstance(own, UserError) else own for own in found)

    doubles = find_doubles(strangers, members, typical) if people > 2 else set()
    if doubles := doubles | (pairs_above(strangers, beyond_doubt) if strangers else set()):
        notify(
            "These names may be one person, or hold each other's photos, so the threshold ignores their likeness",
            (f"{names[a]} and {names[b]}" for a, b in sorted(doubles)),
        )
    if not (strangers and is_telling):
        return [], []
    if is_general:
        sample = data.thinned(SAMPLE)
        pairs = ImpostorPairs.among(classifier, collect(executor.transform(features, sample).floats()), sample.columns)
    gallery = people - people // min(folds, people) if is_many else people - 1
    return _gallery_tails(strangers, doubles, typical, gallery), _pair_tails(pairs, doubles, classifier)


def _gallery_tails(strangers: Ranking, doubles: set[Pair], typical: float, gallery: int) -> list[ImpostorTail]:
    return _tails(best_impostor_scores(strangers, doubles), typical, gallery, len(np.unique(strangers.owners)))


def _pair_tails(pairs: ImpostorPairs | None, doubles: set[Pair], classifier: Classifier) -> list[ImpostorTail]:
    if pairs is None:
        return []
    scores = pairs.scores[np.array([(a, b) not in doubles for a, b in pairs.people.tolist()], dtype=bool)]
    return _tails(scores, _identical(classifier), 1, len(np.unique(pairs.people)))


def _tails(scores: np.ndarray, typical: float, gallery: int, impostors: int) -> list[ImpostorTail]:
    if len(scores) < 2:
        return []
    if impostors < MIN_PEOPLE:
        return [ImpostorTail.of_a_few(scores, typical, gallery)]
    return [ImpostorTail.fitted("held out", scores, typical, gallery, impostors)]


def are_too_few(tails: Sequence[ImpostorTail], features: Chain) -> bool:
    """Whether the real people behind these tails need made-up ones beside them."""
    # A pretrained network sees through a bent face, and would hold real people to the score of their own photos.
    enough = MIN_PEOPLE if is_pretrained(features) else AMPLE_PEOPLE
    return max((tail.impostors or 0 for tail in tails), default=0) < enough


def blur_strangers(features: Chain, people: int) -> bool:
    """Whether they learned from so few `people` that all others look alike to them, and no pair can be judged."""
    return 0 < people < MIN_PEOPLE and executor.depends_on_people(features)


def is_pretrained(features: Chain) -> bool:
    return any(isinstance(part, Frozen | PretrainedNetwork) for part in features.modules())


@torch.no_grad()
def synthetic_tails(
    features: Chain, classifier: Classifier, faces: Tensor, typical: float, column: int | None = None
) -> list[ImpostorTail]:
    """What impostors that are made up from `faces` show against the whole gallery, or one `column` of it."""
    tails = []
    for blended in (True,) if classifier.matches_templates else (True, False):
        scores = executor.run(classifier, features(synthetic_impostors(faces, ENOUGH_IMPOSTORS, blended)))
        best, gallery = (scores.amax(1), scores.shape[1]) if column is None else (scores[:, column], 1)
        tails.append(ImpostorTail.fitted("synthetic", best.cpu().numpy(), typical, gallery))
    return tails


@torch.no_grad()
def synthetic_pair_tails(features: Chain, classifier: Classifier, faces: Tensor) -> list[ImpostorTail]:
    """What they show in pairs, each with the likest other face, made up or real.

    That errs on the strict side, since features that were fitted to a few people make all others alike.
    """
    count = math.ceil(math.sqrt(2 * ENOUGH_IMPOSTORS))  # which make that many pairs
    tails, real = [], features(faces[:: -(-len(faces) // count)]).flatten(1)
    for blended in (True, False):
        made_up = features(synthetic_impostors(faces, count, blended)).flatten(1)
        scores = classifier.similarities(made_up, torch.cat([made_up, real])).cpu().numpy()
        np.fill_diagonal(scores, -np.inf)
        tails.append(ImpostorTail.fitted("synthetic", scores.max(1), _identical(classifier), 1))
    return tails


def _identical(classifier: Classifier) -> float:
    """The score of a face with itself."""
    return float(classifier.metric == "cosine")
