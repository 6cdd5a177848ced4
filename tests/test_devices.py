"""Whole runs on other devices, under a caller's switches, and without the private kernels."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
import torch

from tests.pretend_device import PRETEND, PretendDevice
from tests.test_stage_contract import needs_gpu
from torchface import KNN, PCA, BPNetwork, Gabor, NearestCentroid, Recognizer, run_experiment, write_run
from torchface.experiment import run
from torchface.ops import products
from torchface.ops.precision import full_precision

QUICK = {
    "data.path": "demo",
    "data.people": 10,
    "image.size": [28, 23],
    "reject.folds": 2,
    "split": {"test": [1, 2, 3]},
}
RUNS = {
    "ar_pca_knn": {"pca.components": 30, "grid.pca.components": [10, 30]},
    "orl_pca_bp": {"bp.epochs": 20, "grid.pca.components": [20, 40]},
    "ar_pca_vogl": {"pca.components": 20, "bp.epochs": 40, "bp.tolerance": 0.5},
    "ar_pca_lda": {"pca.components": 30, "grid": None},
    "robust": {},
}


def assert_same_run(result, name):
    """Within one test image in any cell, and with scores within 1e-2."""
    expected = run_experiment(name, device="cpu", overrides=QUICK | RUNS[name])
    assert result.accuracy == pytest.approx(expected.accuracy, abs=1.01 / 30)
    np.testing.assert_allclose(result.predictions.score, expected.predictions.score, rtol=1e-2, atol=1e-2)
    if expected.grid:
        np.testing.assert_allclose(result.grid.accuracy, expected.grid.accuracy, atol=1.01 / 30)


@pytest.mark.parametrize("name", RUNS)
def test_a_run_on_the_pretend_device(name, monkeypatch, tmp_path, small):
    with PretendDevice(), monkeypatch.context() as patch:
        patch.setattr(run, "resolve_device", lambda _: PRETEND)
        result = run_experiment(name, overrides=QUICK | RUNS[name])
        assert result.model.device == PRETEND
        result.model.forget("s2")
        if name in ("robust", "ar_pca_knn"):
            result.model.enroll("new", small.train[-3:])
        names = [match.name for match in result.model.identify(small.test)]
        result.model.save(tmp_path / "model.safetensors")
    assert [match.name for match in Recognizer.load(tmp_path, "cpu").identify(small.test)] == names
    assert_same_run(result, name)


@needs_gpu
@pytest.mark.parametrize("name", RUNS)
def test_a_run_on_cuda(name, tmp_path, small):
    result = run_experiment(name, device="cuda", overrides=QUICK | RUNS[name])
    assert_same_run(result, name)
    write_run(result, tmp_path / "run")
    assert Recognizer.load(tmp_path / "run", "cpu").predict(small.test) == Recognizer.load(
        tmp_path / "run", "cuda"
    ).predict(small.test)


def test_the_pretend_device_catches_device_bugs():
    with PretendDevice():
        away = torch.ones(3).to(PRETEND)
        for bug in (
            lambda: away + torch.ones(3),
            away.numpy,
            lambda: torch.ones(3)[away.long()],
            lambda: torch.cat([away, torch.ones(1)]),
            lambda: away[[2, 0]],  # no bug, but it cannot be imitated
        ):
            with pytest.raises((RuntimeError, TypeError)):
                bug()


@pytest.mark.parametrize("broken", ["no oneDNN", "missing calls", "saturating int8"])
def test_right_answers_without_the_fast_kernels(broken, orl, monkeypatch):
    x = orl.reshape(400, -1)
    gallery = torch.randn(9000, 16, generator=torch.Generator().manual_seed(0))

    def answers():
        return PCA(50).fit(x).eigenvalues, KNN(3).fit(gallery, torch.arange(9000)).neighbors(gallery[:200] + 0.1)[1]

    def missing(a, b):
        raise AttributeError

    expected = answers()
    if broken == "no oneDNN":
        monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    elif broken == "missing calls":
        monkeypatch.setattr(products, "_int8_inner", missing)
        monkeypatch.setattr(products, "_onednn_inner", missing)
    else:
        monkeypatch.setattr(products, "_int8_inner", lambda a, b: (a.int() @ b.int().T).clamp(-32768, 32767))
    assert not products.has_fast_int8(gallery)
    actual = answers()
    torch.testing.assert_close(actual[0], expected[0], rtol=1e-4, atol=0)
    assert torch.equal(actual[1], expected[1])


@pytest.fixture(params=["autocast", "older switch", "newer switch"])
def low_precision(request):
    """Turns on what a caller may have, for a block, and checks that it is still on at the end."""

    def switches():
        backends = torch.backends
        return [own.fp32_precision for own in (backends, backends.cuda.matmul, backends.mkldnn.matmul)]

    @contextmanager
    def block():
        if request.param == "older switch":
            torch.set_float32_matmul_precision("medium")
        elif request.param == "newer switch":
            torch.backends.fp32_precision = "tf32"
        before = switches()
        with torch.autocast("cpu", enabled=request.param == "autocast"):
            yield
            assert switches() == before and torch.is_autocast_enabled("cpu") == (request.param == "autocast")
        if request.param == "older switch":
            assert torch.get_float32_matmul_precision() == "medium"
        elif request.param == "newer switch":
            torch.backends.fp32_precision = "none"
            assert switches() == ["none"] * 3

    yield block
    torch.set_float32_matmul_precision("highest")
    for switch in (torch.backends, torch.backends.cuda.matmul, torch.backends.mkldnn.matmul):
        switch.fp32_precision = "none"


@pytest.mark.filterwarnings("ignore::UserWarning")  # three people make a weak model
def test_a_callers_autocast_or_tf32_changes_no_answer(low_precision, small):
    gallery, seen = torch.randn(3000, 16, generator=torch.Generator().manual_seed(0)), set()

    class Witness(torch.nn.Module):
        def forward(self, x):
            seen.add(torch.backends.cuda.matmul.fp32_precision)
            return x

    def answers():
        knn = KNN(3).fit(gallery, torch.arange(3000) // 5)
        pca = PCA(20).fit(small.train / np.float32(255))
        model = Recognizer([Witness(), Gabor(), PCA(10)], NearestCentroid("cosine"))
        model.fit(small.train[:18], small.labels[:18]).enroll("new", small.train[-3:])
        network = BPNetwork(epochs=20).fit(pca(small.train), small.labels)
        return (
            knn.neighbors(gallery[:40] + 0.1),
            knn(gallery[:40]),
            pca.reconstruct(pca(small.test)),
            network.state_dict(),
            [match.score or 0 for match in model.identify(small.test)],
            [model.threshold, Recognizer([Gabor()]).fit(small.train, small.labels).verify(*small.test[:2]).score],
        )

    expected = answers()
    with low_precision():
        torch.testing.assert_close(answers(), expected, rtol=0, atol=0)
    assert "tf32" not in seen


def test_the_switches_stay_off_until_the_last_thread_is_done(low_precision):
    inside, first_is_done = threading.Event(), threading.Event()

    @full_precision
    def second():
        inside.set()
        first_is_done.wait(10)
        return torch.backends.cuda.matmul.fp32_precision

    @full_precision
    def first(pool):
        later = pool.submit(second)
        inside.wait(10)
        return later

    with low_precision(), ThreadPoolExecutor(1) as pool:
        later = first(pool)
        first_is_done.set()
        assert later.result() != "tf32"
