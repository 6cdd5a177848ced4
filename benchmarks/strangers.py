"""Rejection: strangers, small households and things that are not faces; and enrolment."""

import re
import warnings
from functools import partial

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_images

from benchmarks.harness import header, row
from benchmarks.inputs import required
from benchmarks.protocols import BENCHMARK, households, trials
from torchface import FaceDataset, Recognizer

EIGENFACES = {"features": [{"pca": {"components": 20}}], "classifier": {"knn": {"metric": "cosine"}}}
FISHERFACES = EIGENFACES | {"features": [*EIGENFACES["features"], "lda"]}


def tally(model, images, truth):
    """For the known faces, whether each is named rightly; for the strangers, whether each is let in."""
    names = np.array([-1 if match.name is None else match.name for match in model.identify(images)])
    known = np.isin(truth, model.names)
    return (names == truth)[known], (names >= 0)[~known]


def report(tallies):
    named, let_in = (np.concatenate(part).mean() for part in zip(*tallies, strict=True))
    return f"{named:.1%} named, {let_in:.1%} let in"


def at_both_rates(name, cases):
    """`cases` gives a fitted model with its test images and their labels."""
    tallies = {0.05: [], 0.01: []}
    for model, images, truth in cases:
        for rate, results in tallies.items():
            model.set_rejection(rate)
            results.append(tally(model, images, truth))
    row(name, *(report(results) for results in tallies.values()))


def fifths(config, device, trial, enrol_a_fifth=False):
    for fifth in range(5):
        late = (trial.labels % 5 == (fifth + 1) % 5) & enrol_a_fifth
        known = (trial.labels % 5 != fifth) & ~late
        model = Recognizer.from_config(config, device).fit(trial.train[known], trial.labels[known])
        for person in np.unique(trial.labels[late]):
            model.enroll(person, trial.train[trial.labels == person])
        yield model, trial.test, trial.truth


def homes(config, device, size, enrolled=0, protocol=None):
    (trial,) = [protocol] if protocol else trials("orl", {"train": "1-8"})
    for home in households(size=size + enrolled):
        inside = np.isin(trial.labels, home)
        images, truth = (
            np.concatenate([trial.test, trial.train[~inside]]),
            np.concatenate([trial.truth, trial.labels[~inside]]),
        )
        if protocol:  # AR is large
            kept = np.isin(truth, home) | (np.arange(len(truth)) % 3 == 0)
            images, truth = images[kept], truth[kept]
        first = np.isin(trial.labels, home[:size])
        model = Recognizer.from_config(config, device).fit(trial.train[first], trial.labels[first])
        for person in home[size:]:
            model.enroll(person, trial.train[trial.labels == person])
        yield model, images, truth


def non_faces():
    """Blanks, noise of many grains, and patches of two landscape photos."""
    rng = np.random.default_rng(0)
    pictures = [np.full((112, 92), level, np.uint8) for level in range(0, 256, 15)]
    for grain in [3, 5, 10, 25, 100] * 40:
        noise = Image.fromarray(rng.integers(0, 256, (grain, grain), dtype=np.uint8))
        pictures.append(np.asarray(noise.resize((92, 112), Image.Resampling.BICUBIC)))
    for scene in load_sample_images().images * 200:
        side = rng.integers(40, 400)
        top, left = rng.integers(0, 427 - side), rng.integers(0, 640 - side)
        pictures.append(scene[top : top + side, left : left + side])
    return pictures


def real_crops(device):
    header("`robust`, on", "Test faces refused as `no_face`")
    for name in ("ORL", "AR, occluded", "Cai Yale B, 5 a person", "LFW, 35 people", "UMIST, unseen poses"):
        trial = BENCHMARK[name]()[0]
        model = Recognizer.from_config("robust", device, {"reject.folds": 2}).fit(trial.train, trial.labels)
        refused = [match.reason == "no_face" for match in model.identify(trial.test)]
        row(name, f"{sum(refused)} of {len(refused):,}")


def enrolment(device):
    (trial,) = BENCHMARK["AR, another day"]()
    full = np.equal(
        Recognizer.from_config("robust", device, {"reject": None}).fit(trial.train, trial.labels).predict(trial.test),
        trial.truth,
    )
    header("Fifth of AR enrolled", "After `enroll`", "After retraining")
    for fifth in range(5):
        known, late = trial.labels % 5 != fifth, trial.truth % 5 == fifth
        model = Recognizer.from_config("robust", device).fit(trial.train[known], trial.labels[known])
        for person in np.unique(trial.labels[~known]):
            model.enroll(person, trial.train[trial.labels == person])
        row(
            fifth + 1,
            f"{np.equal(model.predict(trial.test[late]), trial.truth[late]).mean():.1%}",
            f"{full[late].mean():.1%}",
        )


def main(device, only):
    warnings.simplefilter("ignore")
    orl, ar = (BENCHMARK[name]()[0] for name in ("ORL", "AR, another day"))
    cases = {
        "`robust`, ORL": lambda: fifths("robust", device, orl),
        "`robust`, AR, another day": lambda: fifths("robust", device, ar),
        "`robust`, AR, another day, with a fifth enrolled later": lambda: fifths("robust", device, ar, True),
        **{f"`robust`, 20 households of {size}": lambda size=size: homes("robust", device, size) for size in (3, 2, 1)},
        **{
            f"`{name}`, ORL": lambda name=name: fifths(name, device, orl)
            for name in ("ar_pca_knn", "ar_pca_lda", "orl_pca_bp", "ar_pca_rbf")
        },
        **{
            f"`robust`, 20 households of {size}, with {more} more enrolled": partial(
                homes, "robust", device, size, more
            )
            for size, more in ((3, 1), (3, 3), (1, 2))
        },
        "`robust`, 20 AR households of 1": lambda: homes("robust", device, 1, protocol=ar),
        "PCA, LDA and cosine 1-NN, 20 households of 4": lambda: homes(FISHERFACES, device, 4),
        "PCA and cosine 1-NN, 20 households of 4, with 4 more enrolled": lambda: homes(EIGENFACES, device, 4, 4),
        "`unit_length`, `knn`, 20 households of 3": lambda: homes({"features": ["unit_length"]}, device, 3),
    }
    header("Model and data", "Asked for 5%", "Asked for 1%")
    for name, prepare in cases.items():
        if re.search(only, name):
            at_both_rates(name, prepare())

    if re.search(only, "non-faces"):
        pictures, dataset = non_faces(), FaceDataset(required("orl"))
        print()
        header("Model, on ORL", f"Non-faces named, of {len(pictures)}")
        for config, people in [
            ("robust", 40),
            ("robust", 3),
            ("robust", 1),
            ("photos", 40),
            ("photos", 3),
            ("ar_pca_knn", 40),
            ("ar_pca_lda", 40),
            ("orl_pca_bp", 40),
            ("ar_pca_rbf", 40),
        ]:
            model = Recognizer.from_config(config, device).fit(
                dataset.load(range(10 * people)), dataset.targets[: 10 * people]
            )
            row(f"`{config}`, {people} people", sum(match.name is not None for match in model.identify(pictures)))
    if re.search(only, "real crops"):
        print()
        real_crops(device)
    if re.search(only, "enrolment"):
        print()
        enrolment(device)
