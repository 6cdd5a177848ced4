"""What a data set holds, and what is wrong with it."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from torchface.data.images.decoding import as_image, upright_size
from torchface.data.images.preprocessor import ImageSettings, Preprocessor
from torchface.data.sets.dataset import FaceDataset
from torchface.data.sets.loaded import LoadedSet
from torchface.errors import Notes, UserError
from torchface.progress import track

SHEET_PEOPLE, SHEET_IMAGES = 60, 12


@dataclass
class Inventory:
    counts: dict[str, int]  # readable images of each class
    sizes: Counter[tuple[int, int]]  # height and width
    damaged: list[str]
    ignored: list[str]
    notes: Notes  # how the set was understood
    duplicates: list[list[str]]  # the same image, under one name
    conflicts: list[list[str]]  # the same image, under two
    sheet: dict[str, np.ndarray]  # the first images of the first classes


def take_inventory(dataset: FaceDataset) -> Inventory:
    try:
        preprocessor = dataset.preprocessor
    except UserError:  # nothing is readable, which the list below will show
        preprocessor = Preprocessor(ImageSettings(size=(1, 1)))
    faces = LoadedSet.scan(dataset, preprocessor)
    sizes: Counter[tuple[int, int]] = Counter()
    by_class, by_content = defaultdict(list), defaultdict(list)
    hashes = faces.hashes.tolist()
    for index in track(faces.readable.tolist(), "Checking"):
        sample = dataset.samples[index]
        sizes[upright_size(as_image(dataset.source.content(sample)))] += 1
        by_class[sample.label].append(index)
        by_content[hashes[index]].append(sample)

    duplicates: list[list[str]] = []
    conflicts: list[list[str]] = []
    for same in by_content.values():
        if len(same) > 1:
            kind = conflicts if len({sample.label for sample in same}) > 1 else duplicates
            kind.append([sample.source for sample in same])
    sheet = {
        name: faces.load(np.array(indices[:SHEET_IMAGES])).numpy()
        for name, indices in list(by_class.items())[:SHEET_PEOPLE]
    }
    counts = {name: len(by_class.get(name, ())) for name in dataset.classes}
    source = dataset.source
    return Inventory(counts, sizes, faces.damage_list(), source.ignored, source.notes, duplicates, conflicts, sheet)
