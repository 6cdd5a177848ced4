"""What every registered stage promises: shapes, types, devices, saving, and repeatability."""

import numpy as np
import pytest
import torch

from torchface import Classifier, UserError
from torchface.config import building
from torchface.config.registry import STAGES
from torchface.stages import executor
from torchface.stages.feature_set import FeatureSet

SETTINGS = {
    "align": {"size": [20, 16]},
    "bp": {"hidden": 12, "epochs": 12, "noise": 0.1},
    "branches": {"a": [{"mirror": {}}, {"pca": {"components": 5}}], "b": [{"tones": {}}]},
    "ica": {"components": 3},
    "knn": {"k": 3},
    "pca": {"components": 8, "whiten": True},
    "rbf": {"centers": 9},
    "wccn": {"bands": 2, "rank": 4},
}
# These need the weights, and always compute in float32.
PRETRAINED = ("landmarks", "sface")
# The largest difference allowed between devices or precisions, as a share of the largest output.
TOLERANCE = 1e-3


@pytest.fixture(params=sorted(STAGES))
def kind(request):
    if request.param in PRETRAINED:
        request.getfixturevalue("weights")
    return request.param


@pytest.fixture
def data(kind, small):
    people = 2 if kind == "farthest" else 5
    train, test = (torch.from_numpy(x)[:, None] / 255 for x in (small.train[: 6 * people], small.test[:7]))
    return train, torch.from_numpy(small.labels[: 6 * people]) * 3 + 1, test


def new(kind):
    return building.build({kind: SETTINGS.get(kind, {})})


def outputs(kind, data, **where):
    train, labels, test = data
    stage = new(kind).to(where.get("device", "cpu")).fit(train.to(**where), labels.to(where.get("device", "cpu")))
    return stage(test.to(**where)).detach()


def assert_alike(actual, expected):
    # A rounding error can flip one of the binary codes, so a thousandth of the values may be further off.
    off = (actual.cpu().double() - expected).abs() > TOLERANCE * expected.abs().max()
    assert off.double().mean() <= 1e-3


def test_one_output_a_row_whatever_the_batch(kind, data):
    train, labels, test = data
    before = train.clone(), test.clone()
    stage = new(kind).fit(train, labels)
    whole = stage(test)
    assert len(whole) == len(test) and whole.dtype == torch.float32 and whole.isfinite().all()
    assert_alike(torch.cat([stage(row) for row in test.split(1)]), whole)
    assert torch.equal(train, before[0]) and torch.equal(test, before[1])


def test_fitting_repeats_and_leaves_global_state_alone(kind, data):
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    assert torch.equal(outputs(kind, data), outputs(kind, data))
    assert torch.equal(torch.get_rng_state(), state) and torch.get_num_threads() == threads


def test_settings_and_state_restore_it(kind, data):
    stage = new(kind).fit(*data[:2])
    twin = building.build(building.describe_chain([stage])[0][0])
    twin.load_state_dict(stage.state_dict())
    assert torch.equal(twin(data[2]), stage(data[2]))


def test_float32_agrees_with_float64(kind, data):
    precise = outputs(kind, data, dtype=torch.float64)
    assert precise.dtype == (torch.float32 if kind in PRETRAINED else torch.float64)
    assert_alike(outputs(kind, data), precise)


def test_a_gpu_agrees_with_the_cpu_and_repeats(kind, data, gpu):
    on_card = outputs(kind, data, device=gpu)
    assert on_card.is_cuda and torch.equal(on_card, outputs(kind, data, device=gpu))
    assert_alike(on_card, outputs(kind, data))


def test_a_fold_leaves_the_stage_as_it_was(kind, data):
    train, labels, test = data
    stage = new(kind).fit(train, labels)
    before = stage(test)
    executor.refitted(
        stage, FeatureSet.of(train, labels, train.device).subset(np.flatnonzero(np.arange(len(train)) % 3))
    )
    assert torch.equal(stage(test), before)


@pytest.mark.parametrize("kind", [kind for kind, stage in STAGES.items() if issubclass(stage, Classifier)])
def test_a_classifier_predicts_the_labels_it_was_given(kind, data):
    train, labels, test = data
    with pytest.raises(UserError, match="fit first"):
        new(kind).predict(test)
    stage = new(kind).fit(train.numpy(), labels.tolist())
    assert torch.equal(stage.predict(test), labels.unique()[stage(test).argmax(1)])
    with pytest.raises(UserError, match="NaN"):
        stage.predict(test * torch.nan)
    with pytest.raises(UserError, match="one label for each"):
        new(kind).fit(train, labels[1:])
