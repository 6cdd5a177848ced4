import numpy as np
import pytest
import torch
import torch.nn.functional as F

from torchface import PCA, BPNetwork, FaceDataset, UserError
from torchface.ops.delta_rule import Batch, NetworkStack
from torchface.stages.feature_set import FeatureSet

# Rows and widths that differ in their classes, in their number of batches, and in the size of the last one.
FOLDS = [(slice(0, 30), 20), (slice(0, 72), 12), (slice(6, 72), 20), (slice(0, 72, 2), 7)]


@pytest.fixture(scope="module")
def scores(small):
    pca = PCA(20).fit(small.train)
    return pca(small.train), small.labels, pca(small.test), small.truth


@pytest.mark.parametrize("softmax", [False, True])
@pytest.mark.parametrize("sizes", [[(5, 7)], [(5, 7), (9, 3)]], ids=["alone", "stacked"])
def test_the_delta_rule_equals_autograd_with_sgd(softmax, sizes):
    random = torch.Generator().manual_seed(0)
    x, y = torch.randn(22, 7, generator=random).double(), torch.arange(22) % 4
    targets, rates = F.one_hot(y).double(), [0.1, 0.03][: len(sizes)]
    starts = [BPNetwork(hidden).initial_layers(inputs, 4) for hidden, inputs in sizes]
    stack = NetworkStack(starts, softmax, like=x)
    padded, labels = stack.pad([x[:, :inputs] for _, inputs in sizes]), y.expand(len(sizes), -1)[:, :, None]
    by_row = x.new_tensor(rates).view(-1, 1, 1) / x.new_tensor([8] * 16 + [6] * 6)[:, None]
    for _ in range(3):
        stack.descend(padded, labels, by_row, [Batch(size, len(sizes)) for size in (8, 8, 6)], 0.9)

    for index, (start, rate) in enumerate(zip(starts, rates, strict=True)):
        weights = [layer.double().requires_grad_() for layer in start]
        optimizer = torch.optim.SGD(weights, rate, momentum=0.9)
        for batch in torch.arange(22).split(8) * 3:
            output = F.linear(F.linear(x[batch, : sizes[index][1]], *weights[:2]).sigmoid(), *weights[2:])
            optimizer.zero_grad()
            (
                F.cross_entropy(output, y[batch]) if softmax else (output - targets[batch]).square().sum(1).mean() / 2
            ).backward()
            optimizer.step()
        torch.testing.assert_close(list(stack.layers(index)), weights, rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    "settings", [{}, {"loss": "squared"}, {"loss": "squared", "hidden": 1000}, {"standardize": False}]
)
def test_it_learns(scores, settings):
    train, labels, test, truth = scores
    network = BPNetwork(**settings).fit(train, labels)
    assert (network.predict(test).numpy() == truth).mean() > 0.85
    assert network.history.shape == (150, 2) and network.history[-1, 0] < network.history[0, 0]


@pytest.mark.parametrize(
    "settings",
    [{}, {"loss": "squared"}, {"noise": 0.1}, {"vogl": True}, {"tolerance": 0.8}, {"batch_size": None}],
    ids=str,
)
def test_networks_with_data_of_their_own_train_in_a_stack_as_they_do_alone(scores, settings):
    x, y = scores[0].double(), scores[1]
    folds = [FeatureSet.of(x[rows, :width], y[rows], x.device) for rows, width in FOLDS]
    stacked, alone = ([BPNetwork(9, epochs=30, **{"batch_size": 16} | settings) for _ in folds] for _ in range(2))
    assert BPNetwork.fit_together(stacked, folds) == [None] * len(folds)
    for network, twin, fold in zip(stacked, alone, folds, strict=True):
        torch.testing.assert_close(network.state_dict(), twin.fit(fold.x, fold.y).state_dict())


def test_the_defaults_learn_from_raw_pixels(small):
    assert (BPNetwork().fit(small.train, small.labels).predict(small.test).numpy() == small.truth).mean() > 0.85


@pytest.mark.parametrize(
    "name",
    [
        "orl",
        "ar",
        "AR_Gray_50by40",
        "ar_60x43.mat",
        "umist.mat",
        "cai/ORL_32x32.mat",
        "cai/Yale_32x32.mat",
        "cai/YaleB_32x32.mat",
        "lfw",
    ],
)
def test_the_defaults_learn_on_every_research_set(shared, name):
    dataset = FaceDataset(shared / name, size=(32, 32), classes="groups" if name == "lfw" else "people")
    x, y = dataset.load(), torch.tensor(dataset.targets)
    pca = PCA(50).fit(x[::2])
    assert (BPNetwork().fit(pca(x[::2]), y[::2]).predict(pca(x[1::2])) == y[1::2]).float().mean() > 0.65


@pytest.mark.parametrize(
    "settings", [{"loss": "squared", "learning_rate": 5}, {"loss": "squared", "learning_rate": 0.5, "hidden": 300}]
)
def test_divergence_is_an_error(scores, settings):
    with pytest.raises(UserError, match=r"diverged.*bp\.learning_rate"):
        BPNetwork(**settings).fit(*scores[:2])


def test_a_network_left_at_chance_says_so(scores):
    with pytest.warns(UserWarning, match="near chance"):
        BPNetwork(epochs=1, learning_rate=1e-9).fit(*scores[:2])


def test_training_stops_once_the_set_is_learnt(scores):
    train, labels = scores[:2]
    network = BPNetwork(epochs=3000, tolerance=0.2).fit(train, labels)
    assert len(network.history) < 1000
    assert (network(train).softmax(1) - F.one_hot(torch.from_numpy(labels))).abs().max() <= 0.2001


def test_vogl_reaches_the_error_of_plain_descent_in_fewer_epochs(scores):
    plain, vogl = (
        BPNetwork(loss="squared", batch_size=None, epochs=600, vogl=vogl).fit(*scores[:2]).history[:, 0]
        for vogl in (False, True)
    )
    assert np.flatnonzero(vogl <= plain[-1])[0] < 540
    assert (vogl[1:] <= 1.04 * vogl[:-1] + 1e-9).all()


def test_vogl_recovers_from_a_rate_that_is_far_too_high(scores):
    assert BPNetwork(loss="squared", learning_rate=50, vogl=True).fit(*scores[:2]).history[-1, 1] > 0.9
