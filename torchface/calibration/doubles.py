"""Finding a person who is filed under two names, or an image under the wrong one. Neither is an impostor."""

import numpy as np

from torchface.calibration.held_out import Ranking
from torchface.calibration.tail import robust_spread

Pair = tuple[int, int]  # two columns, the lower first

# In clean sets, no image's score for another person was more than six deviations above the usual one.
OUTLIER = 7
# With weak features, even a person under two names gives no such outlier. Two names then count as one person if each
# one's images match the other name with this share of the score and the lead that a true match has. The closest
# look-alikes reached about a half.
AS_IF_GENUINE = 0.7


def find_doubles(strangers: Ranking | None, members: Ranking | None, training_score: float) -> set[Pair]:
    """The pairs of names that seem to be one person.

    `strangers` ranks the images of people who were left out of training altogether. `members` ranks images that were
    left out while their person's other images stayed in.
    """
    genuine = float(np.median(members.genuine_scores)) if members else training_score
    impostors = [ranking.without(ranking.is_genuine) for ranking in (strangers, members) if ranking]
    pairs = {pair for ranking in impostors for pair in _outliers(ranking, genuine)}
    if strangers and members:
        genuine_lead = float(np.median(members.genuine_scores - impostors[1].scores[:, 0]))
        pairs |= _mutual(strangers, genuine, genuine_lead)
    return pairs


def best_impostor_scores(strangers: Ranking, doubles: set[Pair]) -> np.ndarray:
    """Each image's best score for someone who is not its double."""
    struck = np.zeros(strangers.scores.shape, dtype=bool)
    for pair in doubles:
        struck |= np.isin(strangers.owners, pair)[:, None] & np.isin(strangers.columns, pair)
    best = strangers.without(struck).scores[:, 0]
    return best[np.isfinite(best)]


def _outliers(impostors: Ranking, genuine: float) -> set[Pair]:
    # The runners-up count too, since among a few people most of the best scores may be a double's.
    usual = impostors.scores[np.isfinite(impostors.scores)]
    if not len(usual):
        return set()
    center = float(np.median(usual))
    # A double also scores more like the person than like a stranger.
    return pairs_above(impostors, max(center + OUTLIER * robust_spread(usual), (center + genuine) / 2))


def pairs_above(impostors: Ranking, bar: float) -> set[Pair]:
    """The people of whom one has an image that scores this well for the other."""
    rows, places = np.nonzero(impostors.scores > bar)
    found = zip(impostors.owners[rows].tolist(), impostors.columns[rows, places].tolist(), strict=True)
    return {(min(pair), max(pair)) for pair in found}


def _mutual(strangers: Ranking, genuine: float, genuine_lead: float) -> set[Pair]:
    best, usual = strangers.scores[:, 0], float(np.median(strangers.scores[:, 0]))
    if not (genuine - usual > robust_spread(best) and 0 < genuine_lead < np.inf):  # these features cannot tell
        return set()
    likeness = np.minimum((best - usual) / (genuine - usual), (best - strangers.scores[:, 1]) / genuine_lead)
    owners, favourites = strangers.owners, strangers.columns[:, 0]

    def drawn(person: int, other: int) -> np.ndarray:
        return np.where(favourites[owners == person] == other, likeness[owners == person], 0)

    # A pair counts if at least one image of the first person matches the second, and most images of the second match
    # the first.
    suspects = {(int(owners[row]), int(favourites[row])) for row in np.flatnonzero(likeness > AS_IF_GENUINE)}
    return {(min(a, b), max(a, b)) for a, b in suspects if b in owners and np.median(drawn(b, a)) > AS_IF_GENUINE}
