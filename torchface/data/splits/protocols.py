"""Dividing samples into training and test sets."""

import random
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from pydantic import Field, model_validator

from torchface.data.sets.dataset import FaceDataset
from torchface.data.sets.samples import Sample
from torchface.data.sets.selection import owner, with_numbers
from torchface.data.sets.settings import absolute_path, typed_path
from torchface.data.sets.sides import held_out
from torchface.data.splits.files import listed_split, read_split_files
from torchface.data.splits.pairs import Pairs, read_pairs
from torchface.errors import UserError, some
from torchface.settings import Count, ImageNumbers, Section, Share

MAX_SPLITS = 10_000

_WAYS_TO_SPLIT = (
    ["train", "test"],
    ["train_per_person"],
    ["test_share"],
    ["folds"],
    ["leave_one_out"],
    ["files"],
    ["train_list", "test_list"],
    ["pairs"],
)


class SplitSettings(Section):
    """The `split` section of a config: which images are trained on, and which are tested.

    Choose one way to split: by image number, at random, in folds, from files, or in pairs.

    Parameters
    ----------
    train : list of int, str or None, default None
        The numbers of each person's training images, such as `1-7`. If only `test` is given, they are all the others.
    test : list of int, str or None, default None
        The numbers of each person's test images. If only `train` is given, they are all the others.
    train_per_person : int or None, default None
        Trains on this many random images of each person, and tests on the rest.
    test_share : float or None, default None
        Tests on this random share of each class, and trains on the rest.
    repeats : int, default 1
        How many times a random split, or a set of folds, is drawn.
    folds : int or None, default None
        Cross-validation: each of this many parts is tested in turn, after training on the others.
    leave_one_out : bool, default False
        Tests each image in turn, after training on all the others.
    files : str, list of str or None, default None
        MATLAB files that each hold one split, as `trainIdx` and `testIdx` counted from 1. Give a file, a folder, a
        pattern or a list of those.
    train_list : str or None, default None
        A UTF-8 text file with the name of one training image on each line.
    test_list : str or None, default None
        The same for the test images. A side without a list gets all the other images.
    pairs : str or None, default None
        A file of pairs in LFW's form. The task is then to judge whether each pair shows one person.
    skip_missing : bool, default False
        Whether to leave out the pairs whose photos are missing, which are otherwise an error.
    unseen : float or None, default None
        Enrols and tests only this share of the people. The features learn from the other people.
    strangers : float or None, default None
        Leaves this share of the people out of training, and tests them as strangers who should get no name.
    stranger_folds : int or None, default None
        Divides the people into this many parts, and treats each part in turn as the strangers.
    """

    train: ImageNumbers | None = None
    test: ImageNumbers | None = None
    train_per_person: Count | None = None
    test_share: Share | None = None
    repeats: Count = Field(1, le=MAX_SPLITS)
    folds: Count | None = Field(None, ge=2, le=MAX_SPLITS)
    leave_one_out: bool = False
    files: str | list[str] | None = None
    train_list: str | None = None
    test_list: str | None = None
    pairs: str | None = None
    skip_missing: bool = False
    unseen: Share | None = Field(None, lt=1)
    strangers: Share | None = None
    stranger_folds: Count | None = Field(None, ge=2, le=MAX_SPLITS)

    @model_validator(mode="after")
    def _one_protocol(self) -> "SplitSettings":
        given = ([name for name in names if getattr(self, name)] for names in _WAYS_TO_SPLIT)
        used = [names[0] for names in given if names]
        if not used:
            raise ValueError(
                "test is missing, and no other way to split is set, such as split.folds or split.test_share."
            )
        if len(used) > 1:
            raise ValueError(
                f"{used[0]} and split.{used[1]} are two ways to split. Keep one; "
                '--set "split={folds: 5}" replaces the whole section.'
            )
        if self.repeats > 1 and used[0] not in ("train_per_person", "test_share", "folds"):
            raise ValueError("repeats needs a random split: train_per_person, test_share or folds.")
        if self.strangers and self.stranger_folds:
            raise ValueError("strangers and split.stranger_folds are two ways to hold people out. Keep one.")
        if self.leave_one_out and (self.strangers or self.stranger_folds):
            raise ValueError("leave_one_out cannot be used with strangers. Use split.folds instead.")
        if self.pairs and (self.unseen or self.strangers or self.stranger_folds):
            raise ValueError("pairs holds people out by itself. Remove split.unseen and the settings for strangers.")
        if self.skip_missing and not self.pairs:
            raise ValueError("skip_missing is for split.pairs. Remove it.")
        if both := set(self.train or ()) & set(self.test or ()):
            raise ValueError(f"train and split.test both hold image {min(both)}. Take it out of one.")
        return self

    def absolute(self) -> "SplitSettings":
        """The same settings, with paths that hold from any folder."""
        files = [self.files] if isinstance(self.files, str) else self.files
        lists = ("train_list", "test_list", "pairs")
        paths = {name: absolute_path(place) for name in lists if (place := getattr(self, name))}
        return self.model_copy(update=paths | {"files": files and list(map(absolute_path, files))})


@dataclass(frozen=True)
class Split:
    """Indices into a dataset's samples."""

    train: np.ndarray
    test: np.ndarray
    # Images of people who are not in the training set at all.
    strangers: np.ndarray = field(default_factory=lambda: np.empty(0, dtype=int))
    # Images of yet other people. If there are any, the features learn from them alone, and `train` is only the gallery.
    background: np.ndarray = field(default_factory=lambda: np.empty(0, dtype=int))
    # With a pairs file: this fold's pairs, whose images are `test`, and those of all the other folds.
    pairs: Pairs | None = None
    other_pairs: Pairs | None = None

    @property
    def sides(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        return self.train, self.test, self.strangers, self.background

    @property
    def has_one_training_set(self) -> bool:
        """Whether all stages learn from `train`. Only then can the cells of a grid or a sweep share their fits."""
        return not (self.pairs or len(self.background))

    @property
    def needs_threshold(self) -> bool:
        """Whether its model must be calibrated: a model that was fitted to everyone cannot lend its threshold."""
        return bool(len(self.strangers) or len(self.background))

    def among(self, images: np.ndarray) -> "Split":
        """The same split with only these images. A pair is dropped if one of its images is."""
        tested, others = (pairs and pairs.among(images) for pairs in (self.pairs, self.other_pairs))
        train, test, strangers, background = (np.intersect1d(side, images) for side in self.sides)
        return Split(train, test, strangers, background, tested, others)


def make_splits(dataset: FaceDataset, settings: SplitSettings | None, seed: int) -> list[Split]:
    """The splits that the settings ask for. Without settings: the one that the data comes with, or none."""
    if settings is None:
        return _ready_made(dataset.samples)
    samples, rng = dataset.samples, random.Random(seed)

    def within_limit(count: int) -> None:
        """Refuses too many splits before they are made, since each one holds an index for every image."""
        if (count := count * (settings.stranger_folds or 1)) > MAX_SPLITS:
            raise UserError(
                f"split gives {count:,} splits, over the limit of {MAX_SPLITS:,}. "
                'Ask for fewer, as with --set "split={folds: 10}"'
            )

    if settings.pairs:
        return _pair_folds(dataset, read_pairs(typed_path(settings.pairs), samples, settings.skip_missing))
    if settings.train or settings.test:
        splits = [_by_number(samples, settings)]
    elif settings.files or settings.train_list or settings.test_list:
        if selection := dataset.settings.selection:
            raise UserError(
                f"Split files index the whole data set, so data.{selection[0]} cannot be set too. Set it to null."
            )
        stored = (
            read_split_files(settings.files, samples)
            if settings.files
            else [listed_split(settings.train_list, settings.test_list, samples)]
        )
        within_limit(len(stored))
        splits = [Split(*sides) for sides in stored]
    elif settings.leave_one_out:
        left_out = [unit for units in _units_by_class(dataset) if len(units) > 1 for unit in units]
        within_limit(len(left_out))
        splits = [_holding_out(unit, len(samples)) for unit in left_out]
    elif settings.folds:
        within_limit(settings.repeats * min(settings.folds, len(samples)))
        splits = [split for _ in range(settings.repeats) for split in k_folds(dataset, settings.folds, rng)]
    else:
        within_limit(settings.repeats)
        splits = [_random(dataset, settings, rng) for _ in range(settings.repeats)]

    if settings.unseen:
        unseen_rng = random.Random(
            f"unseen {seed}"
        )  # so that asking for more repeats leaves the first ones as they were
        splits = [_with_unseen(split, dataset, settings.unseen, unseen_rng) for split in splits]
    if settings.strangers or settings.stranger_folds:
        splits = [part for split in splits for part in _with_strangers(split, dataset, settings, rng)]
    if not splits or not all(len(split.test) for split in splits):
        raise UserError("split leaves no images to test on. Give each person more images, or change it.")
    if not all(len(split.train) for split in splits):
        raise UserError("split leaves no images to train on. Give each person more images, or change it.")
    return splits


def _ready_made(samples: list[Sample]) -> list[Split]:
    sides = np.array([sample.side for sample in samples])
    if not (tested := held_out(sides.tolist())):
        return []
    return [Split(np.flatnonzero(sides == "train"), np.flatnonzero(sides == tested))]


def _holding_out(test: Sequence[int], count: int) -> Split:
    held = np.zeros(count, dtype=bool)
    held[list(test)] = True
    return Split(np.flatnonzero(~held), np.flatnonzero(held))


def _by_number(samples: list[Sample], settings: SplitSettings) -> Split:
    train = with_numbers(samples, set(settings.train), "split.train") if settings.train else None
    test = with_numbers(samples, set(settings.test), "split.test") if settings.test else None
    if train is not None and test is not None:
        return Split(np.array(train), np.array(test))
    split = _holding_out(test or train or [], len(samples))
    return split if train is None else Split(split.test, split.train)


def _units_by_class(dataset: FaceDataset, among: np.ndarray | None = None) -> list[list[list[int]]]:
    """For each class, the runs of samples that stay on one side: single images, or whole people within a group."""
    whole_people = dataset.settings.classes == "groups"
    units: dict[Hashable, list[int]] = defaultdict(list)
    for index in range(len(dataset)) if among is None else among.tolist():
        units[(whole_people and dataset.samples[index].person) or index].append(index)
    by_class: dict[int, list[list[int]]] = defaultdict(list)
    for unit in units.values():
        by_class[dataset.targets[unit[0]]].append(unit)
    return list(by_class.values())


def k_folds(dataset: FaceDataset, folds: int, rng: random.Random, among: np.ndarray | None = None) -> list[Split]:
    """Shares each class's images out among the folds.

    A class with one image is never tested, as it could not be learned.
    """
    tests: list[list[int]] = [[] for _ in range(folds)]
    classes = [units for units in _units_by_class(dataset, among) if len(units) > 1]
    for turn, unit in enumerate(unit for units in classes for unit in rng.sample(units, len(units))):
        tests[turn % folds] += unit
    everything = np.arange(len(dataset)) if among is None else among
    return [Split(np.setdiff1d(everything, test), np.sort(test)) for test in tests if test]


def _share_of(count: int, share: float, least: int = 1) -> int:
    """How many of `count` things make this share. It is at least `least`, but never all of them."""
    return min(count - 1, max(least, round(count * share)))


def _random(dataset: FaceDataset, settings: SplitSettings, rng: random.Random) -> Split:
    classes = _units_by_class(dataset)
    if keep := settings.train_per_person:
        if dataset.settings.classes == "groups":
            raise UserError("split.train_per_person would put people on both sides. With groups, use split.test_share.")
        if short := [owner(dataset.samples[units[0][0]]) for units in classes if len(units) < keep]:
            raise UserError(
                f"split.train_per_person is {keep}, but {some(short)} have fewer. Lower it, or set data.min_images."
            )
    test = []
    for units in classes:
        held = len(units) - keep if keep else _share_of(len(units), settings.test_share or 0)
        test += [index for unit in rng.sample(units, held) for index in unit]
    return _holding_out(test, len(dataset))


def _pair_folds(dataset: FaceDataset, pairs: Pairs) -> list[Split]:
    """Makes a split for each fold of pairs. It trains on the people who are in none of that fold's pairs."""
    targets = np.array(dataset.targets)
    if dataset.settings.classes == "groups" or len(np.unique(pairs.folds)) < 2:
        raise UserError(
            f"split.pairs needs photos for two folds or more, and classes that are the file's people. These are "
            f"{some(dataset.classes, 3)}: see `torchface check`."
        )
    splits = []
    for fold in np.unique(pairs.folds):
        tested, others = pairs.where(pairs.folds == fold), pairs.where(pairs.folds != fold)
        train = np.flatnonzero(~np.isin(targets, targets[tested.samples]))
        splits.append(Split(train, np.unique(tested.samples), pairs=tested, other_pairs=others))
    return splits


def _with_unseen(split: Split, dataset: FaceDataset, share: float, rng: random.Random) -> Split:
    people, targets = len(dataset.classes), np.array(dataset.targets)
    if dataset.settings.classes == "groups" or people < 3:
        raise UserError("split.unseen needs classes that are people, and three or more of them. Remove it.")
    # Someone who is tested is always among them: with leave_one_out, only one person is.
    tested = np.unique(targets[split.test]).tolist()
    order = rng.sample(tested, len(tested)) + rng.sample(sorted({*range(people)} - {*tested}), people - len(tested))
    unseen = np.isin(targets, order[: _share_of(people, share, least=2)])
    images = np.union1d(split.train, split.test)
    return Split(split.train[unseen[split.train]], split.test[unseen[split.test]], background=images[~unseen[images]])


def _with_strangers(split: Split, dataset: FaceDataset, settings: SplitSettings, rng: random.Random) -> list[Split]:
    targets = np.array(dataset.targets)
    people = np.setdiff1d(targets, targets[split.background]).tolist()
    if dataset.settings.classes == "groups" or len(people) < (settings.stranger_folds or 2):
        raise UserError(
            "Holding strangers out needs classes that are people, and more of them. Remove that split setting."
        )
    if folds := settings.stranger_folds:
        groups = [people[first::folds] for first in range(folds)]
    else:
        groups = [rng.sample(people, _share_of(len(people), settings.strangers or 0))]
    train, test = split.train, split.test
    masks = [np.isin(targets, group) for group in groups]
    return [replace(split, train=train[~out[train]], test=test[~out[test]], strangers=test[out[test]]) for out in masks]
