"""The parity tests, then the CPU, a GPU and plain PyTorch on that GPU, side by side, on demo and generated data.

With `--device cpu` it is a rehearsal: the same code at a small size, whose times mean nothing.
"""

import os
import re
import subprocess
import sys
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

from benchmarks.harness import ROOT, duration, header, row, timed
from torchface import KNN, PCA, BPNetwork, FaceDataset, Recognizer, run_experiment
from torchface.errors import TooLargeError
from torchface.features.deep import SFaceEmbedder
from torchface.ops.devices import generator
from torchface.ops.precision import PRECISION_VARIABLE
from torchface.pretrained.weights import WeightsUnavailableError
from torchface.stages import executor

CPU = torch.device("cpu")
PARITY_TESTS = ("tests/test_stage_contract.py", "tests/test_devices.py", "tests/test_pretrained.py", "-k", "cuda")


class Work(NamedTuple):
    ours: object  # gives numbers to compare between the devices
    tolerance: float  # as a share of the largest
    plain: dict | None = None  # the same job in plain PyTorch


def generated(count, width, device):
    """Rows whose variance falls from column to column, as that of faces does from component to component."""
    return torch.randn((count, width), generator=generator(0)).mul_(torch.arange(1, width + 1) ** -0.5).to(device)


def pca(device, count, width, components):
    x = generated(count, width, device)
    plain = {"pca_lowrank": lambda: torch.pca_lowrank(x, components)}
    if x.numel() < 1 << 25:  # beyond this it takes minutes on most cards
        plain["linalg.svd"] = lambda: torch.linalg.svd(x - x.mean(0), full_matrices=False)
    return Work(lambda: PCA(components).fit(x).eigenvalues, 1e-4, plain)


def neighbours(device, queries, count):
    gallery, asked = generated(count + queries, 128, device).split([count, queries])
    knn = KNN(5).fit(gallery, torch.arange(count, device=device) // 10)
    blocks = asked.split(max(1, (1 << 28) // count))
    plain = {"cdist + topk": lambda: [torch.cdist(block, gallery).topk(5, largest=False) for block in blocks]}
    return Work(lambda: knn.neighbors(asked)[1], 0, plain)


def network(device, count, epochs):
    x, y = generated(count, 150, device), torch.arange(count, device=device) % 100

    def autograd():
        layers = torch.nn.Sequential(torch.nn.Linear(150, 200), torch.nn.Sigmoid(), torch.nn.Linear(200, 100))
        optimizer = torch.optim.SGD(layers.to(device).parameters(), 0.05, momentum=0.9)
        for _ in range(epochs):
            for batch in torch.randperm(count, device=device).split(32):
                optimizer.zero_grad()
                F.cross_entropy(layers(x[batch]), y[batch]).backward()
                optimizer.step()

    return Work(lambda: BPNetwork(200, epochs).fit(x, y).history[:, 0], 1e-2, {"autograd + SGD": autograd})


def experiment(device, config, overrides):
    settings = {"data.path": "demo"} | overrides
    return Work(lambda: run_experiment(config, device=device, overrides=settings).predictions.score, 1e-2)


def robust(device, people):
    faces = FaceDataset("demo", people=people).load()
    labels, is_test = np.arange(len(faces)) // 10, np.arange(len(faces)) % 10 < 3

    def ours():
        model = Recognizer.from_config("robust", device).fit(faces[~is_test], labels[~is_test])
        return [match.score or 0 for match in model.identify(faces[is_test])]

    return Work(ours, 1e-2)


def embedding(device, count):
    faces, stage = FaceDataset("demo").load()[:count].to(device), SFaceEmbedder().to(device)
    return Work(lambda: executor.run(stage, faces), 1e-3)


def works(small):
    """Each row's name, and what prepares its Work on a device."""
    for count, width, components in [(60, 40, 10)] if small else [(2000, 2000, 150), (100_000, 4096, 150)]:
        yield f"PCA, {count:,} x {width:,}", partial(pca, count=count, width=width, components=components)
    for queries, count in [(10, 200)] if small else [(2000, 100_000), (10_000, 1_000_000)]:
        yield f"5 neighbours, {queries:,} in {count:,} x 128", partial(neighbours, queries=queries, count=count)
    count, epochs = (200, 5) if small else (700, 100)
    yield f"BP 150-200-100, {count} samples", partial(network, count=count, epochs=epochs)
    few = {"data.people": 3, "image.size": [14, 12], "pca.components": 10, "grid": None} if small else {}
    for config in ("ar_pca_knn", "ar_pca_bp"):
        yield f"`{config}` on the demo faces", partial(experiment, config=config, overrides=few)
    yield "`robust`: fit and identify the demo faces", partial(robust, people=2 if small else 40)
    for config in ("laplacianfaces", "kernel_fisherfaces", "lbph", "src", "crc", "lrc", "svm"):
        settings = {"split.train": "1-5"} | (
            {"data.people": 3, "image.size": [28, 23], "reject": None} if small else {}
        )
        yield f"`{config}` on the demo faces", partial(experiment, config=config, overrides=settings)
    count = 2 if small else 400
    yield f"SFace, {count} faces", partial(embedding, count=count)


def compared(prepare, device, time):
    """A row's cells, and whether the devices agree."""
    on_cpu, expected = time(prepare(CPU).ours)
    work = prepare(device)
    seconds, answer = time(work.ours)
    expected, answer = (torch.as_tensor(values).cpu().double() for values in (expected, answer))
    error = float((answer - expected).abs().max() / expected.abs().max())
    plain = {name: time(peer)[0] for name, peer in (work.plain or {}).items()}
    best = min(plain, key=plain.get, default=None)
    cells = [duration(on_cpu), duration(seconds), f"{on_cpu / seconds:.1f}x"]
    cells += [f"{best} {duration(plain[best])}", f"{plain[best] / seconds:.1f}x"] if best else ["", ""]
    agrees = error <= work.tolerance
    return [*cells, (f"within {error:.0e}" if error else "equal") if agrees else f"**off by {error:.0e}**"], agrees


def parity_tests_pass():
    command = [sys.executable, "-m", "pytest", "-q", "-rf", "--tb=short", *PARITY_TESTS]
    outcome = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if outcome.returncode:
        print(outcome.stdout, outcome.stderr, file=sys.stderr)
    print("Parity tests:", *outcome.stdout.splitlines()[-1:], end="\n\n", flush=True)
    return not outcome.returncode


def main(device, only):
    os.environ.setdefault(PRECISION_VARIABLE, "float32")  # as on a GPU, so that the answers can be held to 1e-3
    if small := device == CPU:
        print("A rehearsal on the CPU, at a small size. For the real thing, add --device cuda.\n")
    passed = parity_tests_pass() if re.search(only, "Parity tests") else True
    time = partial(timed, seconds=0, at_least=1) if small else timed
    header("Work", "CPU", f"`{device}`", "Over the CPU", "Plain PyTorch", "Over that", "Answer, against the CPU's")
    for name, prepare in works(small):
        if re.search(only, name):
            try:
                cells, agrees = compared(prepare, device, time)
            except (torch.OutOfMemoryError, TooLargeError):
                cells, agrees = [*[""] * 5, "skipped: too little memory"], True
            except WeightsUnavailableError:
                cells, agrees = [*[""] * 5, "skipped: no weights"], True
            row(name, *cells)
            passed &= agrees
    if not passed:
        sys.exit("A parity test failed, or the devices disagree. Please report this output.")
