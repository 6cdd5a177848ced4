"""What would cost time or memory on a GPU, counted on the pretend device."""

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_map

from tests.pretend_device import PRETEND, PretendDevice
from torchface import KNN, BPNetwork, Codes, Gabor, Recognizer, run_experiment
from torchface.classifiers import bp
from torchface.ops import devices
from torchface.stages import executor


def random_rows(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


def test_the_pretend_device_counts():
    with PretendDevice() as device:
        x = torch.ones(100).to(PRETEND)
        float((x.view(10, 10).T + 1).sum())
    assert (device.uploads, device.launches, device.reads, device.peak) == (1, 3, 1, 804)


def test_the_launches_of_ar_pca_bp(monkeypatch):
    """On the demo faces, which are as many, and for a sixth of the 150 epochs, with the rest at the same pace."""
    epochs, in_training, train_networks = 25, [], bp.train_networks

    def counted(*arguments):
        before = device.launches
        histories = train_networks(*arguments)
        in_training.append(device.launches - before)
        return histories

    monkeypatch.setattr(bp, "train_networks", counted)
    with PretendDevice() as device:
        run_experiment("ar_pca_bp", overrides={"data.path": "demo", "image.size": [16, 13], "bp.epochs": epochs})
    assert len(in_training) == 3  # the model, all its folds, and the grid
    # Setting a stack up is counted six times here, and happens once.
    assert device.launches + (150 // epochs - 1) * sum(in_training) < 41_000


def test_the_host_does_not_wait_on_each_step():
    with PretendDevice() as device:
        x = random_rows(300, 8).to(PRETEND)
        BPNetwork(4, epochs=3, batch_size=5).fit(x, x[:, 0] > 0.5)
    assert device.reads <= 12  # over 180 steps


@pytest.mark.parametrize(
    ("config", "uploads", "reads", "launches"), [("robust", 1, 6, 250), ("photos", 1, 6, 800), ("deep", 4, 20, 460)]
)
def test_identifying_a_face_uploads_only_pixels(config, uploads, reads, launches, orl, request):
    """`deep` sends the picture to be scanned, its candidates for a look and for a retry, and the face."""
    if config == "deep":
        request.getfixturevalue("weights")
    pictures = np.pad(orl[:2, :2].reshape(4, 112, 92), ((0, 0), (40, 40), (40, 40)), "edge")
    model = Recognizer.from_config(config, "cpu").fit(pictures[[0, 2]], ["a", "b"])
    (expected,) = model.identify(pictures[1])
    with PretendDevice() as device:
        model.to(PRETEND).identify(pictures[0])
        device.reset()
        (match,) = model.identify(pictures[1])
    assert match.score == pytest.approx(expected.score, abs=1e-3)
    assert device.uploads <= uploads and device.reads <= reads and device.launches <= launches


@pytest.mark.parametrize(("method", "reads"), [("neighbors", 2), ("predict", 2), ("__call__", 8)])
def test_neighbours_take_only_float32_products(method, reads):
    gallery, queries = random_rows(3100, 12).split(3000)
    knn = KNN(3).fit(gallery, torch.arange(3000) // 7)
    expected = getattr(knn, method)(queries)
    with PretendDevice() as device:
        knn, queries = knn.to(PRETEND), queries.to(PRETEND)
        device.reset()
        answer = getattr(knn, method)(queries)
        assert device.product_types == {torch.float32} and device.reads <= reads
        answer = tree_map(torch.Tensor.cpu, answer)
    torch.testing.assert_close(answer, expected)


@pytest.mark.parametrize("stage", [Codes(), Gabor(), Gabor((8, 16, 32))], ids=repr)
def test_filtering_stays_within_twice_the_tile(stage, monkeypatch):
    tile = 1 << 21
    monkeypatch.setattr(devices, "tile_elements", lambda _: tile)
    images = random_rows(70, 1, 50, 40)
    with PretendDevice() as device:
        away = images.to(PRETEND)
        stage(away[:1])
        device.reset()
        features = executor.run(stage, away)
        assert device.peak - features.nbytes <= 2 * 4 * tile
        features = features.cpu()
    torch.testing.assert_close(features[-2:], stage(images[-2:]), rtol=0, atol=1e-3)
