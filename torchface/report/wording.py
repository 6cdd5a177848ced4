"""A config's method, split and distortion in words."""

from torchface.config import building, specs
from torchface.config.paths import without_folders
from torchface.data.images.distortion import Distortion
from torchface.data.splits.protocols import SplitSettings
from torchface.errors import counted, some
from torchface.stages.chain import Chain
from torchface.text import exact_percent

# How the report describes each built-in stage. A user's stage is called by its name in the config.
STAGE_WORDS = {
    "align": "alignment",
    "bp": "a back-propagation (BP) network",
    "centroid": "the nearest class mean",
    "codes": "DCTNet codes",
    "crc": "collaborative representation (CRC)",
    "equalize": "histogram equalisation",
    "farthest": "the opposite of the farthest neighbour",
    "gabor": "Gabor filters",
    "ica": "independent component analysis (ICA)",
    "kernel_pca": "kernel PCA",
    "knn": "the nearest neighbours (k-NN)",
    "landmarks": "alignment by landmarks (YuNet)",
    "lbp": "local binary patterns (LBP)",
    "lda": "linear discriminant analysis (LDA)",
    "light": "lighting normalisation",
    "looks": "the nearest of each person's looks",
    "lpp": "locality preserving projections (LPP)",
    "lrc": "linear regression (LRC)",
    "mirror": "mirrored training copies",
    "nmf": "non-negative matrix factorisation (NMF)",
    "npe": "neighbourhood preserving embedding (NPE)",
    "pca": "principal component analysis (PCA)",
    "pca2d": "two-dimensional PCA (2DPCA)",
    "rbf": "a radial basis function (RBF) network",
    "resize": "resizing",
    "sface": "the pretrained SFace embedder",
    "src": "sparse representation (SRC)",
    "svm": "a linear support vector machine (SVM)",
    "tones": "intensity histograms",
    "unit_length": "scaling to unit length",
    "wccn": "within-class covariance normalisation (WCCN)",
}


def method_words(stages: Chain) -> str:
    """Describes a method, as in "the raw pixels, classified by the nearest neighbours (k-NN) with k=3"."""

    def words(spec: specs.Spec) -> str:
        ((kind, settings),) = spec.items()
        if kind == "branches":
            return f"{counted(len(settings), 'branch', 'branches')} of features ({', '.join(settings)})"
        if kind == specs.UNREGISTERED:
            return settings["type"]
        return STAGE_WORDS.get(kind, kind) + (f" with {specs.summary(settings)}" if settings else "")

    *features, classifier = map(words, without_folders("", building.describe_chain(stages, defaults=False)[0]))
    return f"{', then '.join(features) or 'the raw pixels'}, classified by {classifier}"


def split_words(split: SplitSettings | None, count: int) -> str:
    """Describes a split, of which `count` were made. If `split` is None, the data came with its own."""
    if split is None:
        return "the data's own training and test parts"
    if split.train or split.test:
        train, test = map(_images, (split.train, split.test))
        words = f"for each person, {train} to train on (the gallery) and {test} to test (the probes)"
    elif split.train_per_person:
        chosen = counted(split.train_per_person, "random image")
        words = f"{chosen} of each person to train on (the gallery), and the others to test (the probes)"
    elif split.test_share:
        words = (
            f"a random {exact_percent(split.test_share)} to test (the probes), and the rest to train on (the gallery)"
        )
    elif split.folds:
        words = f"{split.folds}-fold cross-validation"
    elif split.leave_one_out:
        words = "each image in turn is tested after training on all the others"
    elif split.pairs:
        words = f"{count} folds of pairs, each with a threshold that was chosen on other folds"
    else:
        words = f"{counted(count, 'split')} from files"
    words += f", {split.repeats:,} times over" if split.repeats > 1 else ""
    if split.unseen:
        words += (
            f"; this is for {exact_percent(split.unseen)} of the people, and the features learn from the others alone"
        )
    if split.strangers or split.stranger_folds:
        share = exact_percent(split.strangers) if split.strangers else f"in turn, one in {split.stranger_folds}"
        words += f"; {share} of the people are left out of training, and tested as strangers"
    return words


def distortion_words(distortion: Distortion) -> str:
    """Describes how the test images were distorted. The text is empty if they were not."""
    parts = {
        "noise": f"Gaussian noise of deviation {distortion.noise:g}",
        "salt_pepper": f"{exact_percent(distortion.salt_pepper)} of the pixels turned black or white",
        "shift": f"a shift of {distortion.shift:g} pixels",
        "rotation": f"a rotation of {distortion.rotation:g} degrees",
        "block": f"a black block over {exact_percent(distortion.block)} of the area",
        "texture": f"a patch of unrelated texture over {exact_percent(distortion.texture)} of the area",
    }
    return ", ".join(words for setting, words in parts.items() if getattr(distortion, setting))


def _images(numbers: list[int] | None) -> str:
    if not numbers:
        return "the other images"
    return f"image {numbers[0]}" if len(numbers) == 1 else f"images {_ranges(numbers)}"


def _ranges(numbers: list[int]) -> str:
    """Writes numbers as ranges, so that [1, 2, 3, 7] becomes "1-3, 7"."""
    given = set(numbers)
    firsts, lasts = ([number for number in numbers if number + step not in given] for step in (-1, 1))
    return some((f"{a}-{b}" if a < b else a for a, b in zip(firsts, lasts, strict=True)), 10)
