"""The `reject` section of a config."""

from pydantic import Field, field_validator

from torchface.calibration.shipped_priors import PRIORS
from torchface.errors import suggest
from torchface.settings import Count, NonNegative, Positive, Section, Share


class RejectSettings(Section):
    """The `reject` section of a config: when a face is refused instead of being given its best name.

    Setting the threshold for strangers fits the model up to eleven more times. `reject: null` skips that, and every
    face then gets a name.

    Parameters
    ----------
    false_accept_rate : float, default 0.01
        The share of strangers' faces that may be given a name: the false-positive identification rate, or FPIR.
    margin : float, default 0
        How far the best score must lead the second best.
    folds : int, default 10
        The training people are divided into at most this many parts. Each is left out in turn, to see how strangers
        score.
    stranger_spread : float or None, default None
        The standard deviation of a stranger's cosine with one person, if you know it. It can only raise the threshold.
    prior : str or None, default "auto"
        A prior records how strangers were measured to score with a shipped recipe, and has that recipe's name. "auto"
        takes whichever was measured with these very stages, and None takes none.
    """

    false_accept_rate: Share = 0.01
    margin: NonNegative = 0
    folds: Count = Field(10, ge=2, le=100)
    stranger_spread: Positive | None = None
    prior: str | None = "auto"

    @field_validator("prior")
    @classmethod
    def _is_shipped(cls, prior: str | None) -> str | None:
        if prior not in (None, "auto", *PRIORS):
            raise ValueError(f"should be a shipped prior, auto or null. {suggest(prior, [*PRIORS, 'auto'])}")
        return prior
