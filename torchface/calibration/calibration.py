"""All that decides whether a face is named: the threshold for strangers, the margin, and the check for non-faces."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from torchface.calibration.decision import Reason
from torchface.calibration.doubles import best_impostor_scores, find_doubles
from torchface.calibration.gate import LENIENT_BAR, SAMPLE, FaceGate
from torchface.calibration.held_out import image_folds, person_folds, rank_held_out
from torchface.calibration.settings import RejectSettings
from torchface.calibration.synthetic import synthetic_impostors
from torchface.calibration.tail import ImpostorTail
from torchface.detection.detector import Detector
from torchface.errors import UserError, attempt, counted, notify
from torchface.ops.streams import collect
from torchface.settings import NonNegative, Section, Whole
from torchface.stages import executor
from torchface.stages.chain import Chain
from torchface.stages.feature_set import FeatureSet

# With fewer people than this, they say too little about how high a stranger can score.
MIN_PEOPLE = 10


class Prior(NamedTuple):
    """How a stranger's score with one person varies, as it was measured for one recipe."""

    center: float
    deviation: float
    lone_deviation: float  # in a model of one person, whose features had nobody to contrast them with


class Allowance(Section):
    """What enrolling one person changed. It goes when they are forgotten."""

    tails: list[ImpostorTail] = Field(default_factory=list)
    gate_leniency: NonNegative = 0


class CalibrationState(Section):
    """Each tail gives a threshold, and the highest holds."""

    tails: list[ImpostorTail] = Field(default_factory=list)
    trained_on: Whole = 0  # people
    has_prior: bool = False  # whether its very recipe has been measured beforehand
    allowances: dict[int, Allowance] = Field(default_factory=dict)  # by column


class Calibration(nn.Module):
    """With `settings` None, every face is named. Where the classes are not `people`, nobody is a stranger."""

    def __init__(self, settings: RejectSettings | None, people: bool, detector: Detector | None) -> None:
        super().__init__()
        self.settings, self.people = settings, people
        self.gate = FaceGate(detector.face_share if detector else 1)
        self.needs_gate = not detector or detector.has_false_alarms
        self.after_detector = detector is not None
        self.state = CalibrationState()

    # Deciding

    def threshold(self, people: int, column: int | None = None, rate: float | None = None) -> float:
        """The least score that earns a name, with this many `people` in the gallery. An enrolled one's may be more."""
        if not self.settings:
            return -math.inf
        rate = rate or self.settings.false_accept_rate
        own = self.state.allowances[column].tails if column in self.state.allowances else []
        bounds = [tail.threshold(rate, people) for tail in self.state.tails] + [tail.threshold(rate) for tail in own]
        return max(bounds, default=-math.inf)

    @property
    def gate_bar(self) -> float:
        if self.after_detector:
            return LENIENT_BAR
        return -max((allowance.gate_leniency for allowance in self.state.allowances.values()), default=0)

    def are_faces(self, pixels: Tensor) -> Tensor:
        """(N, C, H, W) -> (N,) booleans."""
        return executor.run(self.gate, pixels) > self.gate_bar

    def reasons(
        self, people: int, columns: Sequence[int], scores: Sequence[float], leads: Sequence[float]
    ) -> list[Reason | None]:
        """Why each face is not named, from its best column and score, and that score's lead over the second."""
        usual, margin = self.threshold(people), self.settings.margin if self.settings else 0
        special = {column: self.threshold(people, column) for column in self.state.allowances}
        return [
            "unknown" if score < special.get(column, usual) else "ambiguous" if lead < margin else None
            for column, score, lead in zip(columns, scores, leads, strict=True)
        ]

    @property
    def note(self) -> str | None:
        """What the threshold rests on."""
        if not (self.settings and self.state.tails) or self.settings.false_accept_rate == 1:
            return None
        rate = self.settings.false_accept_rate
        asked = f"{100 * rate:g}%"
        if impostors := max(tail.impostors or 0 for tail in self.state.tails):
            said = f"The threshold aims to let in at most {asked} of strangers, from {impostors:,} held-out people."
            return said if rate >= 1 / impostors else f"{said} Below {1 / impostors:.1%}, that is extrapolated."
        rules = {
            "prior": "how strangers usually score with this recipe",
            "synthetic": "made-up strangers, blended from the training faces",
            "held out": "these people's scores for each other",
            "score gap": "the gap between own and others' scores",
        }
        used = " and from ".join(dict.fromkeys(rules[tail.source] for tail in self.state.tails))
        return (
            f"{counted(self.state.trained_on, 'person', 'people')} cannot support a measured false-accept rate; "
            f"that takes {MIN_PEOPLE} or more. The threshold for {asked} comes from {used}."
        )

    # Learning

    def fit(self, model: Chain, data: FeatureSet, names: Sequence[Any], prior: Prior | None) -> None:
        """`model` is the features and the classifier, fitted to the pixels in `data`. It stays as it is."""
        self.state = CalibrationState()
        if not self.settings:
            return
        sample = data.subset(np.arange(0, len(data), -(-len(data) // SAMPLE)))
        if self.needs_gate:
            self.gate.fit(collect(sample.x), data.labels)
        if not self.people:
            return

        people = len(names)
        own = collect(executor.transform(model, sample).x).amax(1).cpu().numpy()
        typical = float(np.median(own))
        tails = _held_out_tails(model, data, names, typical, self.settings.folds)
        if (people < MIN_PEOPLE or not tails) and (not prior or people == 1):
            tails += _synthetic_tails(model, collect(sample.x), typical, people)
        if prior:
            deviation = prior.lone_deviation if people == 1 else prior.deviation
            tails.append(ImpostorTail(source="prior", center=prior.center, deviation=deviation))
        elif spread := self.settings.stranger_spread:
            given = ImpostorTail(source="prior", center=0, deviation=spread)
            if given.threshold(self.settings.false_accept_rate, people) < typical <= 1 + 1e-5:
                tails.append(given)
            else:
                notify("reject.stranger_spread is ignored: it is for cosines, and does not fit this recipe's scores")
        self.state = CalibrationState(tails=tails, trained_on=people, has_prior=prior is not None)

        if (refused := float(np.mean(own < self.threshold(people)))) > 0.1:
            notify(
                f"This recipe cannot tell these people from strangers well: to keep strangers out, identify refuses "
                f"{refused:.0%} of the training photos themselves. Use --config robust or more people, or name every "
                "face with --false-accept-rate 1"
            )

    def admit(self, model: Chain, pixels: Tensor, column: int) -> None:
        """Keeps the rate for a person whose `pixels` have just been enrolled, and lets faces like theirs pass."""
        allowance = self.state.allowances.setdefault(column, Allowance())
        if self.gate.weight.numel():
            allowance.gate_leniency = max(allowance.gate_leniency, self.gate.shortfall(pixels))
        # Features that were fitted to some people make all others look alike, so a newcomer draws strangers.
        # A recipe with a prior was measured with enrolment too.
        if self.state.tails and not self.state.has_prior:
            typical = float(model(pixels)[:, column].median())
            allowance.tails += _synthetic_tails(model, pixels, typical, 1, column)

    def remove(self, column: int) -> None:
        """Undoes `admit`. Later columns move up."""
        kept = self.state.allowances.items()
        self.state.allowances = {other - (other > column): own for other, own in kept if other != column}


def _held_out_tails(
    model: Chain, data: FeatureSet, names: Sequence[Any], typical: float, folds: int
) -> list[ImpostorTail]:
    people = len(names)
    is_many = people >= MIN_PEOPLE
    # Features that learn from people change too much without one of only a few. Others score just as they will in use.
    is_telling = is_many or (people > 1 and not any(map(executor.depends_on_people, list(model)[:-1])))
    by_person = person_folds(data.columns, folds if is_many else people) if is_telling or people > 3 else []
    strangers = attempt(rank_held_out, model, data, by_person)
    members = attempt(rank_held_out, model, data, image_folds(data.columns) if people > 2 else [])
    if isinstance(strangers, UserError) and is_many:
        raise strangers
    strangers, members = (None if isinstance(found, UserError) else found for found in (strangers, members))

    if doubles := find_doubles(strangers, members, typical) if people > 2 else set():
        notify(
            "These names may be one person, or hold each other's photos, so the threshold ignores their likeness",
            (f"{names[a]} and {names[b]}" for a, b in sorted(doubles)),
        )
    if not (strangers and is_telling) or len(scores := best_impostor_scores(strangers, doubles)) < 2:
        return []
    if not is_many:
        return [ImpostorTail.of_a_few(scores, typical, people - 1)]
    gallery, impostors = people - people // min(folds, people), len(np.unique(strangers.owners))
    return [ImpostorTail.fitted("held out", scores, typical, gallery, impostors)]


@torch.no_grad()
def _synthetic_tails(
    model: Chain, faces: Tensor, typical: float, gallery: int, column: int | None = None
) -> list[ImpostorTail]:
    by_cohort = (model(cohort) for cohort in synthetic_impostors(faces))
    best = (scores.amax(1) if column is None else scores[:, column] for scores in by_cohort)
    return [ImpostorTail.fitted("synthetic", scores.cpu().numpy(), typical, gallery) for scores in best]
