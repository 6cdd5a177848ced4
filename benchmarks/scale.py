"""Data larger than memory. Peaks are above the interpreter and the inputs that are held anyway."""

import multiprocessing
import os
import re
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset

from benchmarks import inputs
from benchmarks.harness import duration, header, megabytes, row, watched
from torchface import KNN, PCA, Recognizer, run_experiment
from torchface.ops.neighbors import nearest_by_cdist

CHUNK = 10_000


def chunks(count):
    images, _ = inputs.faces("lfw", CHUNK, (32, 32))
    return (inputs.altered(torch.from_numpy(images)[:, None], seed).flatten(1) for seed in range(count // CHUNK))


class RowsOnDisk(IterableDataset):
    def __init__(self, path):
        self.path = path

    def __iter__(self):
        with self.path.open("rb") as file:
            while len(rows := np.fromfile(file, np.uint8, 2048 * 1024)):
                yield torch.from_numpy(rows).view(-1, 1024)


def streamed_pca(scratch, device):
    with (scratch / "rows").open("wb") as file:
        for chunk in chunks(500_000):
            chunk.numpy().tofile(file)
    return lambda: PCA(150).to(device).fit(DataLoader(RowsOnDisk(scratch / "rows"), batch_size=None)), None


def streamed_training(scratch, device):
    for number, chunk in enumerate(chunks(500_000)):
        inputs.write_folders(
            scratch / "faces", chunk.view(-1, 32, 32).numpy(), np.arange(CHUNK) % 500, "pgm", number * CHUNK
        )
    config = {
        "data": {"path": scratch / "faces"},
        "split": {"test_share": 0.02},
        "features": [{"pca": {"components": 100}}, "lda"],
        "classifier": "centroid",
    }
    return lambda: run_experiment(config, device=device), None


def large_gallery(scratch, device):
    pca, rows = PCA(128).fit(next(chunks(CHUNK))), torch.empty((1_010_000, 128), device=device)
    for part, chunk in zip(rows.split(CHUNK), chunks(len(rows)), strict=True):
        part.copy_(pca(chunk))
    gallery, queries = rows.split(1_000_000)

    def check(answer):
        assert torch.equal(answer[1][::100], nearest_by_cdist(queries[::100], gallery, 5)[1])

    return lambda: KNN(5).fit(gallery, torch.arange(len(gallery)) // 10).neighbors(queries), check


def many_people(scratch, device):
    images, labels = inputs.people(1000, 10, (50, 50))
    return lambda: Recognizer.from_config("robust", device).fit(images, labels), None


ROWS = {
    "PCA of 500,000 images of 32x32, from a DataLoader over one file": streamed_pca,
    "A PCA + LDA experiment on 500,000 image files of 32x32, which streams by itself": streamed_training,
    "5 neighbours of 10,000 queries among 1,000,000 x 128": large_gallery,
    "`robust` on 10,000 images of 1,000 people, with calibration": many_people,
}


def measure(name, device):
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TORCHFACE_CACHE"] = scratch
        work, check = ROWS[name](Path(scratch), device)
        seconds, peak, answer = watched(work)
        if check:
            check(answer)
    return duration(seconds), megabytes(peak)


def main(device, only):
    header("Work", "Time", "Peak memory")
    for name in filter(lambda name: re.search(only, name), ROWS):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            row(name, *process.submit(measure, name, device).result())
