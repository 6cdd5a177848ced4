import json
import os
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, settings

from tests.helpers import write_people
from tests.pretend_device import PretendDevice
from torchface import FaceDataset
from torchface.cli import main
from torchface.pretrained.weights import WeightsUnavailableError, require_weights
from torchface.report import run_folder

settings.register_profile(
    "quick", max_examples=40, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("quick"), max_examples=5000, derandomize=False)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # no test touches the network
# Answers are then the same on every processor. bfloat16 has a test of its own.
os.environ.setdefault("TORCHFACE_PRECISION", "float32")


def pytest_xdist_setupnodes():
    """Workers share the cores, so their idle threads must sleep rather than spin."""
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCHFACE_CACHE", str(tmp_path_factory.mktemp("cache")))
        if not os.environ.get("TORCHFACE_WEIGHTS"):  # an empty folder, so that nothing is downloaded
            patch.setenv("TORCHFACE_WEIGHTS", str(tmp_path_factory.mktemp("no_weights")))
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of research face sets, which cannot be shipped."""
    if not os.environ.get("TORCHFACE_DATA"):
        pytest.skip("needs the research face sets: set TORCHFACE_DATA")
    return Path(os.environ["TORCHFACE_DATA"]).resolve()


@pytest.fixture(scope="session")
def weights(private_cache):
    """The folder of pretrained weights. Tests never download them."""
    try:
        require_weights()
    except WeightsUnavailableError:
        pytest.skip("needs the pretrained weights: set TORCHFACE_WEIGHTS to their folder")
    return Path(os.environ["TORCHFACE_WEIGHTS"]).expanduser().resolve()


@pytest.fixture(scope="session")
def orl():
    """The demo faces as (40 people, 10 images, 112, 92) uint8."""
    return FaceDataset("demo").load().view(40, 10, 112, 92).numpy()


class Sides(NamedTuple):
    train: np.ndarray
    labels: np.ndarray
    test: np.ndarray
    truth: np.ndarray


@pytest.fixture(scope="session")
def small():
    """Twelve people at 28x23, with six images each to train on and four to test."""
    faces = FaceDataset("demo", size=(28, 23), people=12).load().view(12, 10, 28, 23).numpy()
    people = np.arange(12)
    return Sides(faces[:, :6].reshape(-1, 28, 23), people.repeat(6), faces[:, 6:].reshape(-1, 28, 23), people.repeat(4))


@pytest.fixture
def people(tmp_path, orl):
    """A folder for each of four people, with six images each."""
    return write_people(tmp_path / "people", dict(zip(["Ada", "Bo", "Cy", "Di"], orl[:4, :6, ::2, ::2], strict=True)))


@pytest.fixture
def no_figures(monkeypatch):
    """Figures take most of a small run's time, and have their own tests."""
    monkeypatch.setattr(run_folder, "draw", lambda result: [])


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs `torchface` in this process, in a scratch folder, and checks its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        monkeypatch.setattr(sys, "argv", ["torchface", *map(str, words)])
        with pytest.raises(SystemExit) as ending:
            main()
        outcome = Outcome(ending.value.code or 0, *capsys.readouterr())
        assert outcome.status == status, outcome
        return outcome

    return run


@pytest.fixture(params=["pretend", "cuda"])
def gpu(request):
    """Runs a test of `device="cuda"` on the pretend device, and again on a real card if there is one."""
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")
    with PretendDevice() if request.param == "pretend" else nullcontext():
        yield "cuda"
