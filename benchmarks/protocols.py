"""The accuracy protocols, each as the `data`, `image` and `split` sections of a config."""

import random
from typing import NamedTuple

import numpy as np

from benchmarks.inputs import required
from torchface import FaceDataset
from torchface.data.sets.selection import owner
from torchface.data.splits.protocols import SplitSettings, make_splits

LFW_FACE = {"box": (75, 65, 100, 125), "size": (60, 48)}
LFW_HEAD = {"box": (55, 45, 140, 160), "size": (64, 56)}


class Trial(NamedTuple):
    train: np.ndarray
    labels: np.ndarray
    test: np.ndarray
    truth: np.ndarray


def trials(name, split, keep=lambda dataset, sample: True, **settings):
    """`split` is a config's section, or a function from a dataset to masks of the training and the test images."""
    dataset = FaceDataset(required(name), **settings)
    images, labels = dataset.load()[:, 0].numpy(), np.array(dataset.targets)
    kept = np.array([keep(dataset, sample) for sample in dataset.samples])
    if callable(split):
        sides = [tuple(map(np.flatnonzero, split(dataset)))]
    else:
        sides = [(each.train, each.test) for each in make_splits(dataset, SplitSettings(**split), 0)]
    sides = [(train[kept[train]], test[kept[test]]) for train, test in sides]
    return [Trial(images[train], labels[train], images[test], labels[test]) for train, test in sides]


def cai(name, size, numbers):
    files = [str(required(f"cai/splits/{name}/{size}Train/{number}.mat")) for number in numbers]
    return trials(f"cai/{name}_32x32.mat", {"files": files})


def first(count):
    """Each person's first images, in natural order, whatever their numbers."""

    def split(dataset):
        labels = np.array(dataset.targets)
        train = np.array([(labels[:index] == label).sum() < count for index, label in enumerate(labels)])
        return train, ~train

    return split


def lfw(split, low=10, high=10**6):
    def keep(dataset, sample):
        return sum(other.label == sample.label for other in dataset.samples) <= high

    return trials("lfw", split, keep, labels="names", min_images=low, **LFW_FACE)


def sex(fifth):
    def split(dataset):
        held = set(sorted(set(map(owner, dataset.samples)))[fifth::5])
        test = np.array([owner(sample) in held for sample in dataset.samples])
        return ~test, test

    return trials("lfw", split, classes="groups", **LFW_HEAD)


def odd_people(name, split):
    return trials(name, split, lambda dataset, sample: dataset.classes.index(sample.label) % 2 == 0)


OCCLUDED = {"train": "1-4, 14-17", "test": [8, 11, 21, 24]}

BENCHMARK = {
    "ORL": lambda: trials("orl", {"train": "1-5"}),
    "AR, another day": lambda: trials("ar", {"train": "1-7", "test": "14-20"}),
    "AR, occluded": lambda: trials("ar", OCCLUDED),
    "AR, one photo": lambda: trials("ar", {"train": 1, "test": "2-13"}),
    "Cai ORL, 2 a person": lambda: cai("ORL", 2, range(1, 6)),
    "Cai Yale, 2 a person": lambda: cai("Yale", 2, range(1, 6)),
    "Cai Yale B, 5 a person": lambda: cai("YaleB", 5, range(1, 6)),
    "LFW, 35 people": lambda: lfw(first(5)),
    "UMIST, unseen poses": lambda: trials("umist.mat", {"train": "1-5"}),
    "Sex, LFW": lambda: sex(0),
}

# No setting was chosen with these in view.
KEPT_ASIDE = {
    "Aside: AR at 60x43, another day": lambda: trials("ar_60x43.mat", {"train": "1-7"}),
    "Aside: Cai ORL, splits 41-50": lambda: cai("ORL", 2, range(41, 51)),
    "Aside: Cai Yale, splits 41-50": lambda: cai("Yale", 2, range(41, 51)),
    "Aside: Cai Yale B, splits 41-43": lambda: cai("YaleB", 5, range(41, 44)),
    "Aside: LFW, people with 5-9 photos, 3 each": lambda: lfw(first(3), 5, 9),
    "Aside: UMIST, from frontal to profile": lambda: trials("umist.mat", {"train": "15-19"}),
}

# Where settings are chosen.
DEVELOPMENT = {
    "ORL": lambda: trials("orl", {"train": "6-7"}),
    "AR day": lambda: odd_people("ar", {"train": "14-20", "test": "1-7"}),
    "AR occluded": lambda: odd_people("ar", OCCLUDED | {"test": "8-13, 21-26"}),
    "AR one": lambda: odd_people("ar", {"train": 14, "test": "15-26"}),
    "Yale": lambda: cai("Yale", 2, range(6, 11)),
    "Yale B": lambda: cai("YaleB", 5, [6]),
    "LFW": lambda: trials("lfw", {"train_per_person": 5}, labels="names", min_images=10, **LFW_FACE),
    "UMIST": lambda: trials("umist.mat", {"train": "2-6", "test": "7-19"}),
    "Sex": lambda: sex(1),
}


def households(count=20, size=3):
    """Seeded choices of ORL people."""
    rng = random.Random(0)
    return [rng.sample(range(40), size) for _ in range(count)]
