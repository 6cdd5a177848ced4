"""The `reject` section of a config."""

from pydantic import Field

from torchface.settings import Count, NonNegative, Positive, Section, Share


class RejectSettings(Section):
    false_accept_rate: Share = 0.01
    # The least lead of the best score over the second.
    margin: NonNegative = 0
    folds: Count = Field(10, ge=2, le=100)
    # The deviation of a stranger's cosine with one person, for a recipe in which it is known beforehand.
    stranger_spread: Positive | None = None
