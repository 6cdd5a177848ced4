"""FairFace's photos, one of each person, with the groups that their labels put them in."""

import csv
from functools import cached_property

import numpy as np
import torch

from benchmarks.inputs import required
from torchface import Recognizer
from torchface.ops.filters import blur
from torchface.pretrained.balance import fit_axes

AGES = {"0-2": "Age 0-2", "3-9": "Age 3-9", "10-19": "Age 10-19", "more than 70": "Over 70"}
MIDDLE = 168  # the labelled face covers this point, in both directions


def is_labelled(box):
    return box[0] < MIDDLE < box[0] + box[2] and box[1] < MIDDLE < box[1] + box[3]


class FairFace:
    """The labelled face of each photo in which the detector finds it."""

    def __init__(self, device):
        self.model = Recognizer.from_config("deep", device)
        self.network, preprocessor = self.model.features[0].network, self.model.preprocessor.sized_for(())
        with (required("fairface") / "labels.csv").open(encoding="utf-8") as file:
            rows = list(csv.DictReader(file))
        found = preprocessor([required("fairface") / row["file"] for row in rows])
        faces = [next((face for face in faces if is_labelled(face.box)), None) for faces in found]
        self.rows = [row for row, face in zip(rows, faces, strict=True) if face]
        self.files = [required("fairface") / row["file"] for row in self.rows]
        self.boxes = [face.box for face in faces if face]
        self.pixels = torch.from_numpy(np.stack([face.pixels for face in faces if face])).to(device)

    @cached_property
    def groups(self):
        """Each group's indices. The young are grouped by age, and adults by FairFace's label for race."""
        age, race = (np.array([row[key] for row in self.rows]) for key in ("age", "race"))
        is_adult = ~np.isin(age, ["0-2", "3-9", "10-19"])
        masks = {name: age == label for label, name in AGES.items()}
        masks |= {f"{name.replace('_', ' or ')} adults": is_adult & (race == name) for name in np.unique(race)}
        return {name: np.flatnonzero(mask) for name, mask in masks.items()}

    @cached_property
    def raw(self):
        return self.network.embed(self.pixels / 255)

    @cached_property
    def raw_of_spoiled(self):
        """(2, N, 128): each face blurred by 3 to 8 pixels, and upside down. Every other one is made grey first."""
        faces = self.pixels / 255
        faces[::2] = faces[::2].mean(1, keepdim=True)
        blurred = torch.stack([blur(face, 3.0 + index // 2 % 6) for index, face in enumerate(faces)])
        return torch.stack([self.network.embed(blurred), self.network.embed(faces.flip(2, 3))])

    def axes(self, people=slice(None)):
        """The balancing axes, fitted on these people alone."""
        return fit_axes(self.raw[people], self.raw_of_spoiled[:, people].flatten(0, 1))
