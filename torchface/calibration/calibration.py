"""All that decides whether a face is named: the threshold for strangers, the margin, and the check for non-faces."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import Field
from torch import Tensor, nn

from torchface.calibration.decision import Reason
from torchface.calibration.estimation import held_out_tails, synthetic_pair_tails, synthetic_tails
from torchface.calibration.gate import COVERED_BAR, LENIENT_BAR, FaceGate
from torchface.calibration.policy import MIN_PEOPLE, Sources, Traits, choose_sources
from torchface.calibration.prior import Prior
from torchface.calibration.settings import RejectSettings
from torchface.calibration.tail import ROUNDING, SAMPLE, ImpostorTail
from torchface.detection.detector import Detector
from torchface.errors import counted, notify
from torchface.ops.streams import collect
from torchface.settings import NonNegative, Section, Whole
from torchface.stages import executor
from torchface.stages.chain import Chain
from torchface.stages.classifier import Classifier
from torchface.stages.feature_set import FeatureSet

# The user is told if a model refuses more than this share of its training photos. A few are just hard.
USUAL_REFUSALS = 0.1


class Allowance(Section):
    """What enrolling one person changed. It goes when they are forgotten."""

    tails: list[ImpostorTail] = Field(default_factory=list)
    gate_leniency: NonNegative = 0


class CalibrationState(Section):
    """What calibration has learned. Each tail gives a threshold, and the highest of them is used."""

    tails: list[ImpostorTail] = Field(default_factory=list)
    pair_tails: list[ImpostorTail] = Field(default_factory=list)  # for two faces, apart from the gallery
    trained_on: Whole = 0  # people
    lenient_gate: bool = False  # whether it was fitted under a recipe with a prior
    allowances: dict[int, Allowance] = Field(default_factory=dict)  # by column


class Calibration(nn.Module):
    """Decides whether a face's best score is high enough for a name.

    With `settings` None, every face is named. If the classes are groups and not `people`, nobody is a stranger.
    """

    def __init__(self, settings: RejectSettings | None, people: bool, detector: Detector | None) -> None:
        super().__init__()
        self.settings, self.people = settings, people
        self.gate = FaceGate(detector.face_share if detector else 1)
        self.needs_gate = not detector or detector.has_false_alarms
        self.after_detector = detector is not None
        self.state = CalibrationState()

    # Deciding

    def are_faces(self, pixels: Tensor) -> Tensor:
        """(N, C, H, W) -> (N,) booleans."""
        return executor.run(self.gate, pixels) > self.gate_bar

    @property
    def gate_bar(self) -> float:
        """The face-likeness that a picture must pass."""
        bars = [-allowance.gate_leniency for allowance in self.state.allowances.values()]
        return min([LENIENT_BAR if self.after_detector else COVERED_BAR if self.state.lenient_gate else 0, *bars])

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

    def threshold(self, people: int, column: int | None = None, rate: float | None = None) -> float:
        """The least score that earns a name, with this many `people` in the gallery. An enrolled one's may be more."""
        if not self.settings:
            return -math.inf
        rate = rate or self.settings.false_accept_rate
        newcomers_tails = self.state.allowances[column].tails if column in self.state.allowances else []
        bounds = [tail.threshold(rate, people) for tail in self.state.tails] + [
            tail.threshold(rate) for tail in newcomers_tails
        ]
        return max(bounds, default=-math.inf)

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
            "score gap": "the gap between genuine and impostor scores",
        }
        used = " and from ".join(dict.fromkeys(rules[tail.source] for tail in self.state.tails))
        return (
            f"{counted(self.state.trained_on, 'person', 'people')} cannot support a measured false-accept rate; "
            f"that takes {MIN_PEOPLE} or more. The threshold for {asked} comes from {used}."
        )

    # Learning

    def sources(self, features: Chain, classifier: Classifier, people: int, prior: Prior) -> Sources:
        """Where the impostors come from, for these stages trained on so many `people`."""
        return choose_sources(Traits.of(features, classifier), people, prior, (self.settings or RejectSettings()).folds)

    def fit(
        self, features: Chain, classifier: Classifier, data: FeatureSet, names: Sequence[Any], prior: Prior
    ) -> None:
        """The stages are fitted to the pixels in `data`, and stay as they are."""
        self.state = CalibrationState()
        if not self.settings:
            return
        sample, people = data.thinned(SAMPLE), len(names)
        faces = collect(sample.x)
        if self.needs_gate:
            # The check needs to know how many people it has seen. Where the classes are groups, each face counts as a
            # different person.
            self.gate.fit(faces, data.labels if self.people else range(len(data)))
        if not self.people:
            return

        genuine = collect(executor.transform(Chain([*features, classifier]), sample).x).amax(1).cpu().numpy()
        typical = float(np.median(genuine))
        sources = self.sources(features, classifier, people, prior)
        tails, pair_tails = held_out_tails(features, classifier, data, names, typical, sources, prior.beyond_doubt)
        tails += synthetic_tails(features, classifier, faces, typical, sources.made_up)
        if sources.made_up_pairs:
            pair_tails += synthetic_pair_tails(features, classifier, faces)
        self.state = CalibrationState(
            tails=[*tails, *prior.tails_for(people), *_given_tails(self.settings, people, typical)],
            pair_tails=[*pair_tails, *prior.pair_tails],
            trained_on=people,
            lenient_gate=bool(prior.tails),
        )

        if (refused := float(np.mean(genuine < self.threshold(people)))) > USUAL_REFUSALS:
            notify(
                f"This recipe cannot tell these people from strangers well: to keep strangers out, identify refuses "
                f"{refused:.0%} of the training photos themselves. Use a stronger config or more people, or name "
                "every face with --false-accept-rate 1"
            )

    def admit(
        self, features: Chain, classifier: Classifier, pixels: Tensor, scores: Tensor, column: int, prior: Prior
    ) -> None:
        """Keeps the rate for a person whose `pixels` have just been enrolled, and lets faces like theirs pass.

        `scores` are those that the faces now get.
        """
        allowance = self.state.allowances.setdefault(column, Allowance())
        if self.gate.weight.numel() and not self.after_detector:
            allowance.gate_leniency = max(allowance.gate_leniency, self.gate.shortfall(pixels))
        if self.state.tails:
            kinds = self.sources(features, classifier, self.state.trained_on, prior).made_up_for_newcomers
            typical = float(scores[:, column].median())
            allowance.tails += synthetic_tails(features, classifier, pixels, typical, kinds, column)

    def remove(self, column: int) -> None:
        """Undoes `admit`. Later columns move up."""
        kept = self.state.allowances.items()
        self.state.allowances = {other - (other > column): allowance for other, allowance in kept if other != column}


def _given_tails(settings: RejectSettings, people: int, typical: float) -> list[ImpostorTail]:
    """From the user's own `stranger_spread`, unless the training images' `typical` score contradicts it."""
    if not settings.stranger_spread:
        return []
    given = ImpostorTail(source="prior", center=0, deviation=settings.stranger_spread)
    if given.threshold(settings.false_accept_rate, people) < typical <= 1 + ROUNDING:
        return [given]
    notify("reject.stranger_spread is ignored: it is for cosines, and does not fit this recipe's scores")
    return []
