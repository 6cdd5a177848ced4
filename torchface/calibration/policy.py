"""Which impostors a threshold rests on. All of that is chosen here, from declared traits and the number of people."""

from typing import Literal, NamedTuple, Self

from torchface.calibration.prior import Prior
from torchface.stages import executor
from torchface.stages.classifier import Classifier
from torchface.stages.stage import Stage

# With fewer people than this, they say too little about how high a stranger can score.
MIN_PEOPLE = 10
# With fewer people than this, held-out people alone were not enough: one trial in ten let in over three times the rate
# that was asked for.
AMPLE_PEOPLE = 30

# A made-up face is a blend of two warped training faces, or a single face that is warped further.
MadeUp = Literal["blended", "warped"]


class Traits(NamedTuple):
    """What a model's stages declare about themselves."""

    learns_from_people: bool  # some feature learns who is in the training set
    is_pretrained: bool  # some feature was trained beforehand on other people
    matches_templates: bool  # the classifier's score is a likeness to stored faces

    @classmethod
    def of(cls, features: Stage, classifier: Classifier) -> Self:
        is_pretrained = any(part.is_pretrained for part in executor.parts(features))
        return cls(executor.depends_on_people(features), is_pretrained, classifier.matches_templates)


class Sources(NamedTuple):
    """Where a model's impostors come from, besides its prior. Each gives a threshold, and the highest holds."""

    person_folds: int  # how many groups of people are held out in turn; 0 for none
    uses_held_out: bool  # whether their scores set a threshold, or only reveal a person who has two names
    made_up: tuple[MadeUp, ...]  # scored against the gallery
    judges_pairs: bool  # whether `verify` and `cluster` can keep a rate at all
    made_up_pairs: bool  # whether made-up faces are also scored against each other
    made_up_for_newcomers: tuple[MadeUp, ...]  # scored against each person who is enrolled later


def choose_sources(traits: Traits, people: int, prior: Prior, most_folds: int) -> Sources:
    """The sources for a model that is trained on so many `people`. `most_folds` is the setting `reject.folds`."""
    are_many = people >= MIN_PEOPLE
    # Features that learn from a few people change too much when one is left out. Others score as they will in use.
    uses_held_out = are_many or (people > 1 and not traits.learns_from_people)
    if are_many:
        folds = min(people, prior.folds(people, most_folds))
    elif uses_held_out or people > 3:
        folds = people
    else:
        folds = 0

    # A pretrained network still recognises a warped copy of a face. Such copies would score as genuine and push the
    # threshold too high, so beside such a network they are used only below ten people.
    enough = MIN_PEOPLE if traits.is_pretrained else AMPLE_PEOPLE
    kinds: tuple[MadeUp, ...] = ("blended",) if traits.matches_templates else ("blended", "warped")

    # Features that were fitted to a few people make all other people look alike.
    judges_pairs = are_many or not traits.learns_from_people
    # Two people make a fair pair only if the features saw neither, so they must be held out in the same fold.
    people_in_pairs = min(people, 2 * (people - folds)) if traits.learns_from_people else people
    # For the same reason, strangers resemble a newcomer more than they do the people whom the features learned from.
    # A prior allows for that once there are many people, or where a pretrained network tells people apart.
    prior_covers_newcomers = bool(prior.tails) and (are_many or traits.is_pretrained)
    return Sources(
        person_folds=folds,
        uses_held_out=uses_held_out,
        made_up=() if prior.tails or people >= enough else kinds,
        judges_pairs=judges_pairs,
        made_up_pairs=judges_pairs and not prior.pair_tails and people_in_pairs < enough,
        made_up_for_newcomers=() if prior_covers_newcomers else kinds,
    )
