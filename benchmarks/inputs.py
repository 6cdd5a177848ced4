"""Inputs for the benchmarks: real face sets where they are at hand, and altered copies of the demo faces otherwise."""

import os
import sys
from functools import cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from torchface import FaceDataset
from torchface.ops.filters import similarity, warp


def data_path(name):
    path = Path(os.environ.get("TORCHFACE_DATA", "data"), name).resolve()
    return path if path.exists() else None


def required(name):
    return data_path(name) or sys.exit(f"This benchmark needs {name} under the folder in TORCHFACE_DATA.")


@cache
def _load(name, size):
    path = data_path(name)
    if path is None:
        print(f"{name} is not at hand, so the demo faces stand in for it.", file=sys.stderr)
    dataset = FaceDataset(path or "demo", size=size, classes="groups" if path and name == "lfw" else "people")
    return dataset.load(), torch.tensor(dataset.targets)


def altered(images, seed):
    """Moved, relit and noisy copies of (N, 1, H, W) uint8 images."""
    random = torch.Generator().manual_seed(seed)
    stretch, turn, across, down, gain = torch.rand((5, len(images)), generator=random) - 0.5
    size = images.shape[2:]
    x = warp(
        images.float(), similarity(1 + 0.15 * stretch, 0.2 * turn, 0.1 * size[1] * across, 0.1 * size[0] * down), size
    )
    x = x * (1 + 0.4 * gain).view(-1, 1, 1, 1) + 3 * torch.randn(x.shape, generator=random)
    return x.clamp_(0, 255).round_().to(torch.uint8)


def faces(name, count, size):
    """(count, H, W) uint8 and their labels. A set that is too small is filled up with altered copies."""
    images, labels = _load(name, size)
    rounds = -(-count // len(images))
    images = torch.cat([images, *(altered(images, seed) for seed in range(1, rounds))])
    return images[:count, 0].numpy(), labels.repeat(rounds)[:count].numpy()


def people(count, each, size, name="ar"):
    """`each` images of `count` people. More people than the set has are made by joining halves of two faces."""
    images, labels = _load(name, size)
    by_person = [images[labels == label] for label in labels.unique()]
    everyone = []
    for person in range(count):
        top, bottom = (
            by_person[person % len(by_person)],
            by_person[(person + person // len(by_person)) % len(by_person)],
        )
        shots = torch.arange(each) % min(len(top), len(bottom))
        joined = torch.cat([top[shots, :, : size[0] // 2], bottom[shots, :, size[0] // 2 :]], dim=2)
        everyone.append(joined if count <= len(by_person) and each <= len(top) else altered(joined, person))
    return torch.cat(everyone)[:, 0].numpy(), np.repeat(np.arange(count), each)


def write_folders(folder, images, labels, suffix="png", first=0):
    for index, (image, label) in enumerate(zip(images, labels, strict=True), first):
        (folder / f"p{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"p{label}" / f"photo{index}.{suffix}")
    return folder


def photo_folder(scratch, count=2766):
    """JPEGs of 250x250, in a folder for each class."""
    return data_path("lfw") or write_folders(scratch / "photos", *faces("lfw", count, (250, 250)), "jpg")
