"""The `reject` section of a config."""

from pydantic import Field

from torchface.settings import Count, NonNegative, Positive, Section, Share


class RejectSettings(Section):
    # The share of strangers' faces that may be given a name: the false-positive identification rate, FPIR.
    false_accept_rate: Share = 0.01
    # The least lead of the best score over the second.
    margin: NonNegative = 0
    folds: Count = Field(10, ge=2, le=100)
    # The deviation of a stranger's cosine with one person, if the user knows it. It can only raise the threshold.
    stranger_spread: Positive | None = None
