"""Whole runs on other devices, under a caller's switches, and without the private kernels."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest.mock import Mock

import numpy as np
import pytest
import sklearn.decomposition
import torch

from tests.pretend_device import PRETEND, PretendDevice
from tests.released_stages import TwoDPCA
from torchface import KNN, LDA, PCA, BPNetwork, Gabor, Mirror, NearestCentroid, Recognizer, run_experiment, write_run
from torchface.ops import convolution, products
from torchface.ops.precision import full_precision
from torchface.ops.threads import in_threads
from torchface.stages.chain import Chain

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
def test_a_run_on_a_gpu(name, tmp_path, small, gpu, no_figures):
    result = run_experiment(name, device=gpu, overrides=QUICK | RUNS[name])
    assert result.model.device.type == "cuda"
    assert_same_run(result, name)
    write_run(result, tmp_path / "run")
    model = Recognizer.load(tmp_path / "run", gpu)
    model.forget("s2")
    if name in ("robust", "ar_pca_knn"):
        model.enroll("new", small.train[-3:])
    model.save(tmp_path)
    on_card, on_cpu = (loaded.identify(small.test) for loaded in (model, Recognizer.load(tmp_path, "cpu")))
    assert [match.name for match in on_card] == [match.name for match in on_cpu]


def test_the_command_line_on_a_gpu(cli, people, gpu):
    cli("train", "--config", "fisherfaces", "--data", people, "--device", gpu, "--out", "run")
    assert cli("identify", "--model", "run", people / "Bo/1.png", "--json").lines[0]["candidate"] == "Bo"


@pytest.mark.parametrize("last", [PCA(12), PCA(12, solver="svd"), LDA()], ids=repr)
def test_axes_whose_largest_entries_tie_have_the_same_sign_on_a_gpu(last, small, gpu):
    """With mirrored copies, half of the axes are antisymmetric, so their two largest entries differ only in sign."""
    x = torch.from_numpy(small.train)[:, None]
    expected = Chain([Mirror(), last.clone()]).fit(x, small.labels)(x)
    on_card = Chain([Mirror(), last.clone()]).to(gpu).fit(x, small.labels)(x.to(gpu)).cpu()
    torch.testing.assert_close(on_card, expected, atol=1e-3 * float(expected.abs().max()), rtol=0)


def test_a_users_convolution_is_in_full_precision_on_a_gpu(small, gpu):
    layer = torch.nn.Conv2d(1, 64, 9)
    layer.weight.data = torch.rand(layer.weight.shape, generator=torch.Generator().manual_seed(0))
    model = Recognizer([layer], image={"size": (28, 23)})
    expected = model.embed(small.test)
    torch.testing.assert_close(model.to(gpu).embed(small.test).cpu(), expected, rtol=1e-5, atol=0)
    assert torch.backends.cudnn.allow_tf32  # as it was


def test_a_users_stage_on_a_gpu(small, gpu, tmp_path):
    model = Recognizer([TwoDPCA(), sklearn.decomposition.PCA(9, svd_solver="full")], reject={"folds": 2})
    expected = model.fit(small.train, small.labels).predict(small.test)
    assert model.to(gpu).fit(small.train, small.labels).predict(small.test) == expected
    model.save(tmp_path)
    for device in ("cpu", gpu):
        again = Recognizer.load(tmp_path, device, [TwoDPCA(), sklearn.decomposition.PCA()])
        assert again.predict(small.test) == expected


def test_the_pretend_device_computes_differently_from_the_cpu():
    x = torch.rand((30, 300), generator=torch.Generator().manual_seed(0))

    def answers(x):
        images = x.view(30, 1, 20, 15)
        axes, ties = torch.linalg.eigh(x @ x.T).eigenvectors, torch.ones_like(x).topk(3).indices
        return [part.cpu() for part in (x @ x.T, axes, ties, torch.nn.functional.conv2d(images, images[:2]))]

    with PretendDevice():
        (product, axes, ties, convolved), on_cpu = answers(x.cuda()), answers(x)
    assert not torch.equal(product, on_cpu[0]) and torch.allclose(product, on_cpu[0])
    assert ((axes * on_cpu[1]).sum(0) < -0.99).any() and not torch.equal(ties, on_cpu[2])
    assert not torch.allclose(convolved, on_cpu[3], rtol=1e-4)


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
        return [switch.fp32_precision for switch in (backends, backends.cuda.matmul, backends.mkldnn.matmul)]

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


def test_convolutions_without_the_private_kernel_and_after_new_weights(monkeypatch):
    x, weight = torch.rand((2, 8, 6, 6), generator=torch.Generator().manual_seed(0)), torch.ones(8, 1, 3, 3)
    for _ in range(2):
        expected = torch.nn.functional.conv2d(x, weight.sub_(2), torch.ones(8), 2, 1, groups=8)
        torch.testing.assert_close(convolution.convolve(x, weight, torch.ones(8), stride=2), expected)
    monkeypatch.setattr(convolution, "_by_onednn", Mock(side_effect=AttributeError))
    monkeypatch.setattr(convolution, "_onednn_works", convolution._onednn_works.__wrapped__)
    torch.testing.assert_close(convolution.convolve(x, weight, torch.ones(8), 2, relu=True), expected.relu())


def test_workers_leave_the_callers_threads_as_they_were():
    before = torch.get_num_threads()
    assert in_threads(lambda _: torch.get_num_threads(), range(8)) == [1] * 8
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(torch.get_num_threads).result() == torch.get_num_threads() == before
