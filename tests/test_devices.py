"""Whole runs on other devices, and without the private kernels."""

import numpy as np
import pytest
import torch

from tests.pretend_device import PRETEND, PretendDevice
from tests.test_stage_contract import needs_gpu
from torchface import KNN, PCA, BPNetwork, Recognizer, UserError, run_experiment, write_run
from torchface.experiment import run
from torchface.ops import products
from torchface.ops.devices import resolve_device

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
        ):
            with pytest.raises((RuntimeError, TypeError)):
                bug()


def test_the_host_does_not_wait_on_each_step_or_tile():
    def reads(work):
        with PretendDevice() as device:
            work(torch.randn(300, 8, generator=torch.Generator().manual_seed(0)).to(PRETEND))
        return device.reads

    def network(batch_size):
        return lambda x: BPNetwork(4, epochs=5, batch_size=batch_size).fit(x, x[:, 0] > 0)

    assert reads(network(5)) <= 12  # over 300 steps
    assert reads(lambda x: KNN(3).fit(x, x[:, 0] > 0).neighbors(x)) <= 2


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


@pytest.mark.parametrize("name", ["gpu", "cuda:x", "cuda:99", *["cuda"] * (not torch.cuda.is_available())])
def test_a_device_that_does_not_exist(name):
    with pytest.raises(UserError, match=r"--device .*cpu"):
        resolve_device(name)
