"""One fold of a pairs file: who is learnt from, which pairs choose the threshold, and the decisions."""

import numpy as np
import torch

from torchface.data.images.distortion import Distortion
from torchface.data.splits.pairs import Pairs
from torchface.data.splits.protocols import Split
from torchface.errors import UserError
from torchface.experiment.protocol import Protocol
from torchface.metrics.pairs import PairDecisions, best_threshold
from torchface.ops.devices import rows_per_tile
from torchface.ops.streams import collect
from torchface.stages import executor
from torchface.stages.chain import Chain
from torchface.stages.classifier import Classifier


def pair_sides(protocol: Protocol, split: Split, features_learn: bool) -> tuple[np.ndarray, Pairs]:
    """Chooses the images for the features to learn from, and the pairs on which to choose the threshold.

    Features score the people whom they learned from far too well, so those people's pairs would give a wrong threshold.
    The next third of the other folds is therefore kept out of the training too, and chooses the threshold. If that
    would leave fewer than two people to learn from, all the other folds choose it.
    """
    assert split.pairs and split.other_pairs
    others, targets, train = split.other_pairs, protocol.faces.targets, protocol.with_faces(split.train)
    if not features_learn:
        return train[:0], others
    if not len(train):
        raise UserError(
            f"Everyone is in fold {split.pairs.folds[0] + 1} of split.pairs, so its features have nobody else to "
            "learn from. Give each fold its own people, as LFW does, or use features that learn nothing."
        )
    folds = np.unique(others.folds)
    following = np.roll(folds, -np.searchsorted(folds, split.pairs.folds[0]))[: max(1, len(folds) // 3)]
    tuning = others.where(np.isin(others.folds, following))
    rest = train[~np.isin(targets[train], targets[tuning.samples])]
    return (rest, tuning) if len(np.unique(targets[rest])) > 1 else (train, others)


@torch.no_grad()
def judge_pairs(
    protocol: Protocol, test: Pairs, tuning: Pairs, features: Chain, classifier: Classifier, distortion: Distortion
) -> PairDecisions:
    """Judges the `test` pairs with the threshold that does best on the `tuning` pairs, which are never distorted."""

    def scored(pairs: Pairs, distortion: Distortion | None = None) -> tuple[np.ndarray, np.ndarray]:
        images, places = np.unique(pairs.samples, return_inverse=True)
        embedded = collect(executor.transform(features, protocol.images(images, distortion)).floats()).flatten(1)
        batches = torch.from_numpy(places.reshape(-1, 2)).split(rows_per_tile(embedded.shape[1], embedded.device))
        scores = torch.cat([classifier.pair_scores(embedded[rows[:, 0]], embedded[rows[:, 1]]) for rows in batches])
        has_faces = protocol.faces.has_face[pairs.samples].all(1)
        return np.where(has_faces, scores.cpu().numpy(), -np.inf), np.equal(*protocol.faces.targets[pairs.samples.T])

    scores, same = scored(test, distortion)
    return PairDecisions(test.samples, same, scores.astype(float), best_threshold(*scored(tuning)))
