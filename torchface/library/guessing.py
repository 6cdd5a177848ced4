"""Guessing which named person a face shows, with the usual threshold for strangers."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from torchface.calibration.decision import top_two
from torchface.calibration.estimation import held_out_tails
from torchface.calibration.policy import Traits, choose_sources
from torchface.calibration.settings import RejectSettings
from torchface.calibration.shipped_priors import PRIORS
from torchface.classifiers.knn import KNN
from torchface.classifiers.looks import NearestLook
from torchface.recognizer.pipeline import SECOND_FACE_STRICTNESS, Pipeline
from torchface.stages import executor
from torchface.stages.chain import Chain
from torchface.stages.feature_set import FeatureSet

# An even sample of this many of a person's faces makes their templates.
MAX_FACES_A_PERSON = 500


class Guess(NamedTuple):
    name: str
    score: float
    is_sure: bool  # whether the score is high enough even for a second face with this name in one photo


def stranger_rate(model: Pipeline) -> float:
    """The usual rate, or the model's own if that is stricter."""
    usual = RejectSettings()
    return min(usual.false_accept_rate, (model.calibration.settings or usual).false_accept_rate)


def guesses_from_templates(
    model: Pipeline, embeddings: Tensor, confirmed: Mapping[str, Sequence[int]], rows: Sequence[int], is_sface: bool
) -> dict[int, Guess]:
    """The names of some `rows` of the embeddings, from the rows that the user has `confirmed` for each name.

    With SFace's balanced embeddings, this is the `deep` recipe trained on the confirmed faces.
    """
    if not (confirmed and rows):
        return {}
    names, samples = list(confirmed), [faces[:: -(-len(faces) // MAX_FACES_A_PERSON)] for faces in confirmed.values()]
    gallery = embeddings[torch.from_numpy(np.concatenate(samples))]
    labels = np.arange(len(names)).repeat(list(map(len, samples)))
    rates = stranger_rate(model), stranger_rate(model) / SECOND_FACE_STRICTNESS
    classifier: NearestLook | KNN
    if is_sface:
        classifier, prior = NearestLook().fit(gallery, labels), PRIORS["deep"]
        traits = Traits(learns_from_people=False, is_pretrained=True, matches_templates=True)
        sources = choose_sources(traits, len(names), prior, RejectSettings().folds)
        data, typical = (
            FeatureSet.of(gallery, labels, gallery.device),
            executor.run(classifier, gallery).amax(1).median(),
        )
        tails, _ = held_out_tails(Chain([]), classifier, data, names, float(typical), sources, prior.beyond_doubt)
        least, sure = (
            max(tail.threshold(r, classifier.gallery_size) for tail in (*tails, *prior.tails)) for r in rates
        )
    else:  # each confirmed face is one more chance for a stranger to match, so they share the rate between them
        classifier = KNN(metric="euclidean" if model.classifier.metric == "euclidean" else "cosine").fit(
            gallery, labels
        )
        least, sure = (model.pair_threshold(rate / len(gallery)) for rate in rates)
    scores, columns = executor.run(classifier, embeddings[torch.tensor(rows)]).max(1)
    return {
        row: Guess(names[column], score, score >= sure)
        for row, column, score in zip(rows, columns.tolist(), scores.tolist(), strict=True)
        if score >= least
    }


def guesses_from_model(model: Pipeline, embeddings: Tensor, named: Mapping[str, Sequence[int]]) -> dict[int, Guess]:
    """The names that a trained model gives to the rows. `named` has the rows of each person in the library.

    A person whom the user has renamed in the library keeps the new name.
    """
    if not (model.names and model.people and math.isfinite(model.threshold)):
        return {}
    columns, scores, leads = (part.tolist() for part in top_two(executor.run(model.classifier, embeddings)))
    reasons = model.calibration.reasons(model.gallery_size, columns, scores, leads)
    names = list(map(str, model.names))
    # If two people match one name, the one with more faces wins.
    for person, rows in sorted(named.items(), key=lambda item: len(item[1])):
        ((column, count),) = Counter(None if reasons[row] else columns[row] for row in rows).most_common(1)
        if column is not None and 2 * count > len(rows) and str(model.names[column]) not in named:
            names[column] = person
    sure = model.calibration.threshold(model.gallery_size, rate=stranger_rate(model) / SECOND_FACE_STRICTNESS)
    return {
        row: Guess(names[column], score, score >= sure)
        for row, (column, score, reason) in enumerate(zip(columns, scores, reasons, strict=True))
        if not reason
    }
