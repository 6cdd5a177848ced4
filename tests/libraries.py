"""Photos and libraries for tests, and the user's hands in a file manager."""

import shutil
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from tests.helpers import read_csv
from torchface import KNN, Recognizer
from torchface.calibration.tail import ImpostorTail
from torchface.library.crops import number_in_comment

SIDE = 16


def pattern_model(*features):
    """It takes each small picture for a face, and tells `pattern` people apart without fail. It needs no weights."""
    model = Recognizer(features, KNN(), image={"size": (SIDE, SIDE)}, reject=None)
    model.fit([pattern(900, 0)], ["nobody"])
    # Pictures of one person are about 1.4 apart, and those of two people over 5.
    model.calibration.state.pair_tails = [ImpostorTail(source="prior", center=-3.5, deviation=0.1)]
    return model.to(torch.device("cpu"))


def pattern(person, shot):
    """A person is a pattern of noise, and each shot of them adds noise of its own."""
    base = np.random.default_rng([person]).integers(40, 216, (SIDE, SIDE))
    return (base + np.random.default_rng([person, shot + 1]).integers(-28, 29, base.shape)).astype(np.uint8)


def write_pattern(path, person, shot):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pattern(person, shot)).save(path)
    return Path(path)


def crops(library, photo=None):
    """The crops in a library's folders: all, or those of the photo with this stem."""
    found = (path for top in ("people", "unsorted") for path in sorted(Path(library, top).rglob("*.jpg")))
    return [path for path in found if photo is None or path.name.startswith(f"{photo}.")]


def crop(library, photo):
    (only,) = crops(library, photo)
    return only


def move(path, folder):
    Path(folder).mkdir(parents=True, exist_ok=True)
    return Path(shutil.move(path, folder))


def merge(folder, into):
    for path in list(Path(folder).iterdir()):
        move(path, into)
    Path(folder).rmdir()


def groups(library):
    """The group in faces.csv of each photo of one face, by the photo's stem."""
    return {Path(row["file"]).stem: row["group"] for row in read_csv(Path(library, "faces.csv"))}


def has_each_face_once(library):
    numbers = list(map(number_in_comment, crops(library)))
    return len(numbers) == len(set(numbers))
