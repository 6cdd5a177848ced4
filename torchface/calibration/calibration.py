"""All that decides whether a face is named: the threshold for strangers, the margin, and the check for non-faces."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field
from torch import Tensor, nn

from torchface.calibration.decision import Reason
from torchface.calibration.estimation import (
    MIN_PEOPLE,
    are_too_few,
    held_out_tails,
    is_pretrained,
    synthetic_pair_tails,
    synthetic_tails,
)
from torchface.calibration.gate import LENIENT_BAR, SAMPLE, FaceGate
from torchface.calibration.settings import RejectSettings
from torchface.calibration.tail import ImpostorTail
from torchface.detection.detector import Detector
from torchface.errors import counted, notify
from torchface.ops.streams import collect
from torchface.settings import NonNegative, Section, Whole
from torchface.stages import executor
from torchface.stages.chain import Chain
from torchface.stages.classifier import Classifier
from torchface.stages.feature_set import FeatureSet

# A rate at which no two strangers of even a large library would match.
NEVER = 1e-8


class Prior(NamedTuple):
    """How strangers score under one recipe, as it was measured beforehand. It is a floor under what the data shows."""

    tails: Sequence[ImpostorTail]
    # What a model of one person needs besides, if its features learn by contrasting people.
    lone_tails: Sequence[ImpostorTail] = ()
    pair_tails: Sequence[ImpostorTail] = ()
    # Fitted to this many people, its features score strangers as they do with more. So two or three folds
    # do, if each keeps that many.
    settled_at: float = math.inf

    def folds(self, people: int, most: int) -> int:
        return min([most, *(count for count in (2, 3) if people - people / count >= self.settled_at)])

    @property
    def beyond_doubt(self) -> float:
        """A score that two faces reach only if they are one person's."""
        return max((tail.threshold(NEVER) for tail in self.pair_tails), default=math.inf)


class Allowance(Section):
    """What enrolling one person changed. It goes when they are forgotten."""

    tails: list[ImpostorTail] = Field(default_factory=list)
    gate_leniency: NonNegative = 0


class CalibrationState(Section):
    """Each tail gives a threshold, and the highest holds."""

    tails: list[ImpostorTail] = Field(default_factory=list)
    pair_tails: list[ImpostorTail] = Field(default_factory=list)  # for two faces, apart from the gallery
    trained_on: Whole = 0  # people
    has_prior: bool = False  # whether its very recipe has been measured beforehand
    # Under those recipes a wall that gets past the gate scores as a stranger, so a face in doubt may pass too.
    lenient_gate: bool = False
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
        """The face-likeness that a picture must pass."""
        bars = [-allowance.gate_leniency for allowance in self.state.allowances.values()]
        return min([LENIENT_BAR if self.after_detector or self.state.lenient_gate else 0, *bars])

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

    def fit(
        self, features: Chain, classifier: Classifier, data: FeatureSet, names: Sequence[Any], prior: Prior | None
    ) -> None:
        """The stages are fitted to the pixels in `data`, and stay as they are."""
        self.state = CalibrationState()
        if not self.settings:
            return
        sample, people = data.thinned(SAMPLE), len(names)
        if self.needs_gate:
            self.gate.fit(collect(sample.x), data.labels)
        if not self.people:
            return

        own = collect(executor.transform(Chain([*features, classifier]), sample).x).amax(1).cpu().numpy()
        typical = float(np.median(own))
        folds = prior.folds(people, self.settings.folds) if prior else self.settings.folds
        beyond_doubt = prior.beyond_doubt if prior else math.inf
        tails, pair_tails = held_out_tails(features, classifier, data, names, typical, folds, beyond_doubt)
        if (people == 1 and prior.lone_tails) if prior else are_too_few(tails, features):
            tails += synthetic_tails(features, classifier, collect(sample.x), typical)
        if not (prior and prior.pair_tails) and are_too_few(pair_tails, features):
            pair_tails += synthetic_pair_tails(features, classifier, collect(sample.x))
        if prior:
            tails += [*prior.tails, *(prior.lone_tails if people == 1 else ())]
            pair_tails += prior.pair_tails
        elif self.settings.stranger_spread:
            tails += _given_tails(self.settings, people, typical)
        self.state = CalibrationState(
            tails=tails, pair_tails=pair_tails, trained_on=people, has_prior=bool(prior), lenient_gate=bool(prior)
        )

        if (refused := float(np.mean(own < self.threshold(people)))) > 0.1:
            notify(
                f"This recipe cannot tell these people from strangers well: to keep strangers out, identify refuses "
                f"{refused:.0%} of the training photos themselves. Use a stronger config or more people, or name "
                "every face with --false-accept-rate 1"
            )

    def admit(self, features: Chain, classifier: Classifier, pixels: Tensor, column: int) -> None:
        """Keeps the rate for a person whose `pixels` have just been enrolled, and lets faces like theirs pass."""
        allowance = self.state.allowances.setdefault(column, Allowance())
        if self.gate.weight.numel() and not self.after_detector:
            allowance.gate_leniency = max(allowance.gate_leniency, self.gate.shortfall(pixels))
        # Features that were fitted to some people make all others look alike, so a newcomer draws strangers.
        # A prior allows for that once there are many people, or where a pretrained network does the telling.
        is_covered = self.state.has_prior and (self.state.trained_on >= MIN_PEOPLE or is_pretrained(features))
        if self.state.tails and not is_covered:
            typical = float(classifier(features(pixels))[:, column].median())
            allowance.tails += synthetic_tails(features, classifier, pixels, typical, column)

    def remove(self, column: int) -> None:
        """Undoes `admit`. Later columns move up."""
        kept = self.state.allowances.items()
        self.state.allowances = {other - (other > column): own for other, own in kept if other != column}


def _given_tails(settings: RejectSettings, people: int, typical: float) -> list[ImpostorTail]:
    """From the user's own `stranger_spread`, unless the training images' `typical` score contradicts it."""
    given = ImpostorTail(source="prior", center=0, deviation=settings.stranger_spread)
    if given.threshold(settings.false_accept_rate, people) < typical <= 1 + 1e-5:
        return [given]
    notify("reject.stranger_spread is ignored: it is for cosines, and does not fit this recipe's scores")
    return []
