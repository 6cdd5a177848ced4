"""What a recognizer answered for some probes."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
import torch
from torch import Tensor

from torchface.calibration.decision import top_two
from torchface.metrics.verification import SCORES_AT_ONCE, Verification
from torchface.ops.streams import collect, map_batches
from torchface.recognizer.pipeline import Pipeline
from torchface.stages import executor
from torchface.stages.feature_set import FeatureSet

NOBODY = -1
MAX_RANK = 20


@dataclass
class Predictions:
    """The answers for N probes, as arrays with one entry for each. A class is given by its index in a list of names."""

    sample: np.ndarray
    split: np.ndarray
    truth: np.ndarray
    predicted: np.ndarray  # NOBODY where no face was found
    score: np.ndarray
    lead: np.ndarray  # how far the best score is above the second best
    rank: np.ndarray  # of the true class, from 1; infinite if the model does not know it
    reason: np.ndarray  # why `identify` would reject it, or ""

    @classmethod
    def join(cls, parts: Sequence["Predictions"]) -> "Predictions":
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def __getitem__(self, which: np.ndarray) -> "Predictions":
        return Predictions(*(getattr(self, field.name)[which] for field in fields(self)))

    def __len__(self) -> int:
        return len(self.sample)

    def judged_by(self, model: Pipeline, columns: Sequence[int] | None = None) -> "Predictions":
        """A copy with the reasons for refusal that this model's threshold and margin give.

        `columns` has the model's best column for each probe, since an enrolled person may have a threshold of their
        own.
        """
        columns = [NOBODY] * len(self) if columns is None else columns
        reasons = model.calibration.reasons(model.gallery_size, columns, self.score.tolist(), self.lead.tolist())
        return replace(self, reason=np.where(self.reason == "no_face", "no_face", [reason or "" for reason in reasons]))

    @property
    def correct(self) -> np.ndarray:
        """Whether the best class is the true one: rank 1."""
        return self.predicted == self.truth

    @property
    def identified(self) -> np.ndarray:
        """Whether each probe is both accepted and named rightly."""
        return self.correct & (self.reason == "")

    def outcomes(self, strangers: bool) -> dict[str, np.ndarray]:
        """For each outcome of `identify`, a mask of its probes. A known face is named, refused or misnamed."""
        accepted = self.reason == ""
        if strangers:
            return {"let_in": accepted}
        return {"named": self.identified, "refused": ~accepted, "misnamed": accepted & ~self.correct}

    def accuracy_by(self, group: np.ndarray) -> dict[int, float]:
        counts, right = np.bincount(group), np.bincount(group, self.correct)
        return {int(index): float(right[index] / counts[index]) for index in np.flatnonzero(counts)}

    def cumulative_match(self, classes: int) -> np.ndarray:
        """The cumulative match curve (CMC): the share of probes whose true class is among the best 1, 2, 3, ...

        matches.
        """
        ranks = min(classes, MAX_RANK)
        return np.searchsorted(np.sort(self.rank), np.arange(1, ranks + 1), side="right") / len(self)

    def cumulative_match_spread(self, classes: int) -> np.ndarray | None:
        """The standard deviation of that curve over the splits, if there are several."""
        ranks = range(1, min(classes, MAX_RANK) + 1)
        if len(splits := np.unique(self.split)) < 2:
            return None
        within = np.array([np.bincount(self.split, self.rank <= rank)[splits] for rank in ranks])
        return (within / np.bincount(self.split)[splits]).std(axis=1, ddof=1)


@torch.no_grad()
def predict(
    model: Pipeline,
    probes: FeatureSet,
    classes: np.ndarray,
    samples: np.ndarray,
    has_face: np.ndarray,
    verification: Verification,
    split: int = 0,
    check_faces: bool = True,
) -> Predictions:
    """Scores the probes with a model, and records its answers.

    `classes` gives the label of each of the model's columns, in rising order, and `samples` gives each probe's index.
    Every score is also added to `verification`. The score for the probe's true class counts as genuine, and the others
    as impostor scores. Where only ranks and scores matter, `check_faces=False` skips the check for non-faces.
    """
    truth = probes.labels
    true_column = np.searchsorted(classes, truth).clip(max=len(classes) - 1)
    features = collect(executor.transform(model.features, probes).floats())
    is_face = has_face
    if check_faces:
        is_face = has_face & collect(map_batches(model.calibration.are_faces, probes.x)).cpu().numpy()
    parts = []
    step = min(model.classifier.rows_at_once(features), max(64, SCORES_AT_ONCE // len(classes)))
    for batch in (slice(start, start + step) for start in range(0, len(features), step)):
        scores = model.classifier.checked_forward(features[batch])
        ranks = _ranks(scores, torch.from_numpy(true_column[batch]).to(scores.device))
        parts.append([part.cpu() for part in (*top_two(scores), ranks)])
        claims = np.where(has_face[batch, None], scores.float().cpu().numpy(), -np.inf)
        verification.add(claims, truth[batch, None] == classes)
    column, score, lead, rank = (torch.cat(part).numpy() for part in zip(*parts, strict=True))
    return Predictions(
        samples,
        np.full(len(samples), split),
        truth,
        np.where(has_face, classes[column], NOBODY),
        np.where(has_face, score, -np.inf),
        lead,
        np.where(has_face & (classes[true_column] == truth), rank, np.inf),
        np.where(is_face, "", "no_face"),
    ).judged_by(model, column.tolist())


def _ranks(scores: Tensor, true_column: Tensor) -> Tensor:
    """The rank of each probe's true class, from 1. Of equal scores, the one in the earlier column ranks higher."""
    true_column = true_column[:, None]
    genuine_score, earlier = (
        scores.gather(1, true_column),
        torch.arange(scores.shape[1], device=scores.device) < true_column,
    )
    return 1 + ((scores > genuine_score) | ((scores == genuine_score) & earlier)).sum(1)
