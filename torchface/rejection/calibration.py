"""Measuring how strangers score, on folds of the training set that each leave some people out."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from torchface.errors import UserError
from torchface.ops.streams import collect
from torchface.progress import track
from torchface.rejection.settings import RejectSettings
from torchface.rejection.threshold import MIN_PEOPLE, StrangerTail
from torchface.stages.chain import Chain
from torchface.stages.classifier import Classifier
from torchface.stages.stage import FeatureSet

# Further folds are skipped once this many people have been strangers, and a fold scores at most this many images.
ENOUGH_STRANGERS = 100
MAX_QUERIES = 4000
IMAGE_FOLDS = 4


def calibrate(
    features: Chain, classifier: Classifier, data: FeatureSet, settings: RejectSettings
) -> StrangerTail | None:
    """`features` and `classifier` are already fitted to `data`, and stay as they are."""
    y = data.y.cpu()
    people = int(y.max()) + 1
    if people < MIN_PEOPLE:
        is_known = settings.stranger_spread and (people > 1 or len(y) == 1)
        return None if is_known else _with_few_people(features, classifier, data, people)

    # People are dealt in order of appearance, so that their names play no part.
    first_seen = torch.full((people,), len(y)).scatter_reduce_(0, y, torch.arange(len(y)), "amin")
    count = min(settings.folds, people)
    fold_of = first_seen.argsort().argsort() % count
    used = min(count, -(-ENOUGH_STRANGERS * count // people))
    scores = torch.cat(list(_held_out_scores(features, classifier, data, [fold_of[y] != fold for fold in range(used)])))
    return StrangerTail.of(scores, gallery=people - people // count, strangers=int((fold_of < used).sum()))


def _held_out_scores(
    features: Chain, classifier: Classifier, data: FeatureSet, folds: list[Tensor]
) -> Iterator[Tensor]:
    """For each fold, the best score of the images that it leaves out."""
    outputs = features.train_on(data, folds)
    for fold in track(folds, "Calibrating"):
        output = next(outputs)
        output = replace(output, x=collect(output.x))
        twin = classifier.clone(clamp_to_data=True)
        twin.learn(output.among(fold))
        held = (~fold).nonzero()[:, 0]
        yield collect(twin.transform(collect(output.x)[held[:: -(-len(held) // MAX_QUERIES)]])).amax(1)
        del output  # or two folds' features would be held at once


def _with_few_people(features: Chain, classifier: Classifier, data: FeatureSet, people: int) -> StrangerTail:
    y, images = data.y.cpu(), collect(data.x)

    def typical(folds: list[Tensor], stand_ins: Tensor) -> float:
        """The median held-out score. Where no fold can be fitted, that of `stand_ins` under the whole model."""
        try:
            scores = list(_held_out_scores(features, classifier, data, folds)) if folds else []
        except UserError:
            scores = []
        return float(torch.cat(scores or [collect(classifier.transform(features(stand_ins))).amax(1)]).median())

    turn = torch.cat([torch.arange(count) for count in y.bincount().tolist()])[y.argsort(stable=True).argsort()]
    image_folds = [(turn % IMAGE_FOLDS != fold) | (y.bincount()[y] == 1) for fold in range(IMAGE_FOLDS)]
    sample = images[:: -(-len(y) // MAX_QUERIES)]
    own = typical([fold for fold in image_folds if not fold.all()], sample)
    # Upside-down faces are nobody's, and have the same grey levels.
    others = typical([y != person for person in range(people) if people > 1], sample.flip(2))
    return StrangerTail.between(own, others, people)
