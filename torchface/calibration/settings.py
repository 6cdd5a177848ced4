"""The `reject` section of a config."""

from pydantic import Field, field_validator

from torchface.calibration.shipped_priors import PRIORS
from torchface.errors import suggest
from torchface.settings import Count, NonNegative, Positive, Section, Share


class RejectSettings(Section):
    # The share of strangers' faces that may be given a name: the false-positive identification rate, FPIR.
    false_accept_rate: Share = 0.01
    # The least lead of the best score over the second.
    margin: NonNegative = 0
    folds: Count = Field(10, ge=2, le=100)
    # The deviation of a stranger's cosine with one person, if the user knows it. It can only raise the threshold.
    stranger_spread: Positive | None = None
    # The name of a shipped prior; "auto" for whichever was measured with these very stages; or None for no prior.
    prior: str | None = "auto"

    @field_validator("prior")
    @classmethod
    def _is_shipped(cls, prior: str | None) -> str | None:
        if prior not in (None, "auto", *PRIORS):
            raise ValueError(f"should be a shipped prior, auto or null. {suggest(prior, [*PRIORS, 'auto'])}")
        return prior
