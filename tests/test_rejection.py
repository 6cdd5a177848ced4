import numpy as np
import pytest
import torch
from PIL import Image

from torchface import Recognizer, UserError
from torchface.calibration.tail import ImpostorTail


def flat(images):
    return images.reshape(-1, 112, 92)


def names(model, images):
    return np.array([-1 if match.name is None else match.name for match in model.identify(flat(images))])


@pytest.fixture(scope="module")
def robust(orl):
    return Recognizer.from_config("robust", "cpu").fit(flat(orl[:25, :5]), np.arange(25).repeat(5))


def test_strangers_are_refused_and_the_rate_can_change(robust, orl):
    assert (names(robust, orl[:25, 5:]) == np.arange(25).repeat(5)).mean() > 0.85
    let_in = {}
    for rate in (1, 0.3, 0.01):
        robust.set_rejection(rate)
        let_in[rate] = (names(robust, orl[25:]) >= 0).mean()
    assert let_in[0.01] <= 0.025 < let_in[0.3] <= 0.4 and let_in[1] > 0.95


def test_a_rejection_shows_its_candidate_and_reason(robust, orl):
    (stranger,) = robust.identify(orl[30, 0])
    assert (stranger.name, stranger.reason, stranger.candidate) == (None, "unknown", robust.predict(orl[30, 0])[0])
    robust.set_rejection(margin=5)
    (known,) = robust.identify(orl[3, 0])
    robust.set_rejection(margin=0)
    assert (known.name, known.reason, known.candidate) == (None, "ambiguous", 3)


def test_households(orl):
    named, let_in = [], []
    for home in np.random.default_rng(0).permutation(40)[:12].reshape(4, 3):
        model = Recognizer.from_config("robust", "cpu").fit(flat(orl[home, :8]), home.repeat(8))
        named.append(names(model, orl[home, 8:]) == home.repeat(2))
        let_in.append(names(model, np.delete(orl, home, 0)[:, ::3]) >= 0)
    assert np.mean(named) >= 0.9 and np.mean(let_in) <= 0.02
    assert "3 people cannot support" in model.calibration.note


def test_strangers_do_not_pass_for_a_newcomer(orl):
    named, let_in = [], []
    for home in np.random.default_rng(1).permutation(40).reshape(8, 5):
        model = Recognizer.from_config("robust", "cpu").fit(flat(orl[home[:3], :8]), home[:3].repeat(8))
        for person in home[3:]:
            assert model.enroll(person, orl[person, :8]).added == 8
        named.append(names(model, orl[home, 8:]) == home.repeat(2))
        let_in.append(names(model, np.delete(orl, home, 0)[:, ::5]) >= 0)
    assert np.mean(named) >= 0.9 and np.mean(let_in) <= 0.02


def non_faces():
    rng = np.random.default_rng(0)
    noise = [Image.fromarray(rng.integers(0, 256, (grain, grain), dtype=np.uint8)) for grain in [4, 8, 20, 100] * 5]
    ramp = np.tile(np.linspace(0, 1, 92), (112, 1))
    return [
        *(np.full((112, 92), level, np.uint8) for level in (0, 128, 255)),
        ramp,
        ramp.T,
        *(image.resize((92, 112)) for image in noise),
    ]


@pytest.mark.parametrize(
    "config", ["robust", "photos", "ar_pca_knn", "ar_pca_lda", "orl_pca_bp", "ar_pca_rbf", "sex_pca_lda"]
)
def test_blanks_and_noise_are_never_named(orl, config):
    labels = np.arange(12).repeat(10) % (2 if config == "sex_pca_lda" else 12)
    model = Recognizer.from_config(config, "cpu", {"reject.folds": 2}).fit(flat(orl[:12]), labels)
    matches = model.identify(non_faces())
    assert [match.name for match in matches] == [None] * 25 and matches[0].reason == "no_face"


def test_among_groups_nobody_is_a_stranger(orl):
    model = Recognizer.from_config("sex_pca_lda", "cpu").fit(flat(orl[:30]), np.arange(30).repeat(10) % 2)
    assert {match.reason for match in model.identify(orl[30:, 0])} == {None}
    with pytest.raises(UserError, match="groups"):
        model.set_rejection(0.1)


@pytest.mark.parametrize("rate", [0.001, 0.01, 0.1])
def test_the_threshold_of_a_normal_law(rate):
    scores = 3 + 2 * torch.randn(200_000, generator=torch.Generator().manual_seed(0))
    tail = ImpostorTail.fitted("held out", scores.numpy(), genuine=100, gallery=10, impostors=200_000)
    assert (scores > tail.threshold(rate, 10)).float().mean() == pytest.approx(rate, rel=0.2)
    assert tail.threshold(rate, 100) > tail.threshold(rate, 10)


def test_a_threshold_from_thirty_people_keeps_its_rate_nineteen_times_in_twenty():
    """Each person has ten images that score much alike. Without the bound, the rate is kept about half of the time."""
    rng = np.random.default_rng(0)
    samples = 0.6 * rng.normal(size=(400, 30, 1)) + 0.8 * rng.normal(size=(400, 30, 10))
    tails = [
        ImpostorTail.fitted("held out", scores.ravel(), genuine=100, gallery=1, impostors=30) for scores in samples
    ]
    assert np.mean([tail.threshold(0.01) >= 2.326 for tail in tails]) >= 0.95
