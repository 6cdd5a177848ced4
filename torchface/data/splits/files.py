"""Splits that are stored in files: MATLAB index vectors, or lists of file names."""

import glob
from collections import defaultdict
from pathlib import Path

import numpy as np

from torchface.data.sets.samples import Sample
from torchface.data.sets.settings import typed_path
from torchface.data.tables.rows import read_lines
from torchface.data.variables import is_numeric, read_variables
from torchface.errors import UserError
from torchface.filenames import clean_name, natural_key

Sides = tuple[np.ndarray, np.ndarray]


def read_split_files(places: str | list[str], samples: list[Sample]) -> list[Sides]:
    """Reads the splits in some places, each of which is a .mat file, a folder of them, or a pattern."""
    files = []
    for place in [places] if isinstance(places, str) else places:
        path = typed_path(place)
        pattern = str(Path(glob.escape(str(path)), "[!.]*.[mM][aA][tT]")) if path.is_dir() else str(path)
        found = [str(path)] if path.is_file() else glob.glob(pattern)
        if not found:
            raise UserError(f"split.files: there are no .mat files at {place}. Give a split file, or a folder of them.")
        files += sorted(found, key=natural_key)
    return [_index_split(Path(file), len(samples)) for file in files]


def _index_split(path: Path, count: int) -> Sides:
    variables = {name.lower(): array.ravel() for name, array in read_variables(path).items() if is_numeric(array)}
    if not {"trainidx", "testidx"} <= variables.keys():
        raise UserError(f"split.files: {path} should hold the vectors trainIdx and testIdx.")
    train, test = variables["trainidx"], variables["testidx"]
    if len(both := np.intersect1d(train, test)):
        raise UserError(f"{path}: image {both[0]:g} is in both trainIdx and testIdx. Take it out of one.")
    if not np.array_equal(np.sort(np.concatenate([train, test])), np.arange(1, count + 1)):
        raise UserError(
            f"{path} does not match the data: its {len(train) + len(test):,} indices should be 1 to {count:,}, "
            "each once. Use the split files that were made for this data set."
        )
    return np.sort(train.astype(int)) - 1, np.sort(test.astype(int)) - 1


def listed_split(train_list: str | None, test_list: str | None, samples: list[Sample]) -> Sides:
    """Reads a split from lists of file names. A side that has no list gets all the other images."""
    by_ending: dict[str, list[int]] = defaultdict(list)
    for index, sample in enumerate(samples):
        for ending in _endings(sample.source):
            by_ending[ending].append(index)
    train, test = (
        _read_list(typed_path(place), by_ending, samples) if place else None for place in (train_list, test_list)
    )
    everything = np.arange(len(samples))
    train = np.setdiff1d(everything, test if test is not None else []) if train is None else train
    test = np.setdiff1d(everything, train) if test is None else test
    if len(both := np.intersect1d(train, test)):
        raise UserError(
            f"{samples[both[0]].source} is in both split.train_list and split.test_list. Take it out of one."
        )
    return train, test


def _endings(path: str) -> list[str]:
    """a/b/c gives a/b/c, b/c and c."""
    parts = clean_name(path).split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _read_list(path: Path, by_ending: dict[str, list[int]], samples: list[Sample]) -> np.ndarray:
    indices = set()
    for number, line in enumerate(read_lines(path), 1):
        name = line.strip().strip('"').replace("\\", "/")
        if not name or name.startswith("#"):
            continue
        # A line may hold less of the path than the data set does, or all of it and more.
        whole = [i for end in _endings(name) for i in by_ending.get(end, ()) if clean_name(samples[i].source) == end]
        matches = whole[:1] or by_ending.get(clean_name(name), [])
        if len(matches) != 1:
            problem = "fits several images; add its folder" if matches else "is not in the data set"
            raise UserError(f"{path}, line {number}: {name} {problem}.")
        indices.add(matches[0])
    return np.array(sorted(indices), dtype=int)
