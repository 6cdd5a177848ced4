"""The names of a config's sections, which no stage may take."""

SECTIONS = (
    "data",
    "image",
    "split",
    "features",
    "classifier",
    "reject",
    "distort",
    "grid",
    "choose_on_folds",
    "report",
    "seed",
)


def is_stage_key(key: str) -> bool:
    """Whether a dotted name, such as `pca.components`, belongs to the features or the classifier."""
    section = key.partition(".")[0]
    return section in ("features", "classifier") or section not in SECTIONS
