"""ROC, EER, pairs files and unseen people, against scikit-learn and plain NumPy."""

import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA as TheirPCA
from sklearn.metrics import roc_curve

from tests.helpers import metrics, read_csv, write_named
from tests.pretend_device import PretendDevice
from torchface import KNN, FaceDataset, Recognizer, Stage, UserError, compare, run_experiment
from torchface.data.splits.protocols import SplitSettings, make_splits
from torchface.metrics import verification
from torchface.metrics.pairs import best_threshold
from torchface.metrics.verification import Verification
from torchface.report import run_folder

SMALL = {"data": {"path": "demo", "people": 12}, "image": {"size": [28, 23]}, "reject": None}


@pytest.fixture(scope="module")
def pixels():
    return FaceDataset("demo", size=(28, 23), people=12).load().flatten(1).numpy() / 255


def their_eer(genuine, scores):
    far, tar, _ = roc_curve(genuine.ravel(), scores.ravel())
    return brentq(lambda x: 1 - x - np.interp(x, far, tar), -1e-9, 1) if tar[far == 0][-1] < 1 else 0


@given(st.integers(0, 10**6), st.integers(2, 300), st.sampled_from([0, 1, 5]), st.integers(1, 4))
def test_rates_equal_scikit_learns_in_any_batches_and_with_ties(seed, count, digits, batches):
    rng = np.random.default_rng(seed)
    genuine = np.r_[True, False, rng.random(count) < 0.3]
    scores = (rng.normal(size=len(genuine)) + genuine).round(digits).astype(np.float32)
    tally = Verification()
    for part in np.array_split(np.arange(len(scores)), batches):
        tally.add(scores[part], genuine[part])
        assert tally.genuine_count == genuine[: part.max(initial=-1) + 1].sum() or not len(part)
    far, tar, _ = roc_curve(genuine, scores, drop_intermediate=False)
    np.testing.assert_allclose(tally.roc(), (far, tar))
    assert tally.eer == pytest.approx(their_eer(genuine, scores), abs=1e-8)
    for rate in (0.01, 0.1, 0.5):
        assert tally.tar_at(rate) == (tar[far <= rate].max() if (~genuine).sum() * rate >= 1 else None)


def test_many_scores_take_bounded_memory_and_stay_on_the_true_curve(monkeypatch):
    monkeypatch.setattr(verification, "MAX_DISTINCT_SCORES", 4096)
    monkeypatch.setattr(verification, "SCORES_AT_ONCE", 8192)
    genuine = np.arange(400_000) % 100 == 0
    scores = (np.random.default_rng(0).normal(size=len(genuine)) + 2 * genuine - 9).astype(np.float32)
    tally = Verification()
    tracemalloc.start()
    for start in range(0, len(scores), 5000):
        tally.add(scores[start : start + 5000], genuine[start : start + 5000])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < scores.nbytes
    true_points = set(zip(*roc_curve(genuine, scores, drop_intermediate=False)[:2], strict=True))
    assert set(zip(*tally.roc(), strict=True)) <= true_points
    assert tally.eer == pytest.approx(their_eer(genuine, scores), abs=5e-4)


def test_a_run_and_its_evaluation_count_every_probe_against_every_person(pixels, cli, no_figures):
    settings = ["data.people=12", "image.size=[28, 23]", "split.train=[1]", "report.false_accept_rates=[0.05, 1e-6]"]
    words = [word for setting in [*settings, "features=[]"] for word in ("--set", setting)]
    assert "(EER)" in cli("train", "--config", "eigenfaces", "--data", "demo", *words, "--out", "run").out
    cli("evaluate", "--model", "run", "--out", "again")
    probes = np.flatnonzero(np.arange(120) % 10)
    scores, genuine = -cdist(pixels[probes], pixels[::10]), probes[:, None] // 10 == np.arange(12)
    far, tar, _ = roc_curve(genuine.ravel(), scores.ravel(), drop_intermediate=False)
    for found in (metrics("run")["verification"], metrics("again")["verification"]):
        assert found["eer"] == pytest.approx(their_eer(genuine, scores))
        assert found["tar_at_far"] == {"0.05": pytest.approx(tar[far <= 0.05].max()), "1e-06": None}
        assert (found["genuine_count"], found["impostor_count"]) == (108, 108 * 11)


def test_strangers_are_impostors_for_everyone():
    tally = run_experiment(SMALL | {"split": {"test": [1, 2], "strangers": 0.25}}).verification
    assert (tally.genuine_count, tally.impostor_count) == (18, 18 * 8 + 6 * 9)


@given(st.lists(st.tuples(st.integers(-5, 5), st.booleans()), min_size=1, max_size=30))
def test_no_threshold_beats_the_chosen_one(pairs):
    scores, same = map(np.array, zip(*pairs, strict=True))
    best = max(((scores >= threshold) == same).sum() for threshold in range(-5, 7))
    assert ((scores >= best_threshold(scores, same)) == same).sum() == best


def write_pairs(path, folds=4, each=10):
    """Each fold has three of the demo's people. Gives the (folds, pairs, 2) images' indices."""
    rng, lines, indices = np.random.default_rng(0), [f"{folds}\t{each}"], []
    for fold in range(folds):
        for same in np.repeat([True, False], each):
            (a, b), (i, j) = 3 * fold + rng.permutation(3)[:2], rng.permutation(10)[:2]
            lines.append(f"s{a + 1}\t{i + 1}\t{j + 1}" if same else f"s{a + 1}\t{i + 1}\ts{b + 1}\t{j + 1}")
            indices.append([10 * a + i, 10 * (a if same else b) + j])
    path.write_text("\n".join(lines) + "\n")
    return np.reshape(indices, (folds, 2 * each, 2))


def test_each_folds_threshold_comes_from_the_others(pixels, tmp_path):
    pairs = write_pairs(tmp_path / "pairs.txt")
    grid = {"knn.metric": ["euclidean", "cosine"]}
    result = run_experiment(SMALL | {"split": {"pairs": str(tmp_path / "pairs.txt")}, "grid": grid})
    scores = -np.linalg.norm(pixels[pairs[..., 0]] - pixels[pairs[..., 1]], axis=2)
    same, expected = pairs[..., 0] // 10 == pairs[..., 1] // 10, []
    for fold in range(4):
        others, truth = np.delete(scores, fold, 0), np.delete(same, fold, 0)
        middles = np.convolve(np.unique(others), [0.5, 0.5], "valid")
        threshold = max(middles, key=lambda middle: ((others >= middle) == truth).sum())
        expected.append(((scores[fold] >= threshold) == same[fold]).mean())
    assert result.split_accuracies == pytest.approx(expected) and result.test_count == 80
    assert result.verification.eer == pytest.approx(their_eer(same, scores))
    assert np.isfinite(result.grid.accuracy).all() and result.grid.accuracy[0] == pytest.approx(np.mean(expected))

    run_folder.write_run(result, tmp_path / "run")
    assert np.mean([int(row["correct"]) for row in read_csv(tmp_path / "run/pairs.csv")]) == pytest.approx(
        result.accuracy
    )
    assert metrics(tmp_path / "run")["accuracy_kind"] == "mean over folds of pairs"
    assert str(tmp_path) not in (tmp_path / "run/report.html").read_text("utf-8")


def test_pairs_on_another_device(tmp_path, monkeypatch):
    write_pairs(tmp_path / "pairs.txt")
    protocol = {"data": SMALL["data"], "image": SMALL["image"], "split": {"pairs": str(tmp_path / "pairs.txt")}}
    config = {"methods": {"E": "eigenfaces"}, "protocols": {"P": protocol}}
    expected = compare(config, "cpu")["E", "P"].split_accuracies.tolist()
    with PretendDevice():
        assert compare(config)["E", "P"].split_accuracies.tolist() == expected and len(expected) == 4


def people_learnt_from(config, pixels):
    """For each fit of a stage, the people whose faces it was given."""
    fits = []

    class Spy(Stage):
        def fit(self, x, y=None):
            fits.append(set((cdist(x.flatten(1).cpu(), pixels).argmin(1) // 10).tolist()))
            return self

        def forward(self, x):
            return x

    return run_experiment(config, Recognizer([Spy()], KNN())), fits


def test_features_learn_neither_from_a_folds_people_nor_from_those_who_choose_its_threshold(pixels, tmp_path):
    write_pairs(tmp_path / "pairs.txt")
    _, fits = people_learnt_from(SMALL | {"split": {"pairs": str(tmp_path / "pairs.txt")}}, pixels)
    assert fits[-4:] == [{person for person in range(12) if (person // 3 - fold) % 4 > 1} for fold in range(4)]


def test_features_that_learn_need_people_outside_the_fold(tmp_path):
    (tmp_path / "pairs.txt").write_text("2 1\n" + "s1 1 2\ns1 1 s2 2\n" * 2)
    config = SMALL | {"data": {"path": "demo", "people": 2}, "split": {"pairs": str(tmp_path / "pairs.txt")}}
    assert run_experiment(config).test_count == 4
    with pytest.raises(UserError, match="nobody else to learn from"):
        run_experiment(config | {"features": ["pca"]})


def test_photos_go_by_the_number_in_their_name_and_missing_ones_are_an_error(tmp_path):
    names = ["Al_Gore/Al_Gore_0003.jpg", "Al_Gore/Al_Gore_0007.jpg", "Bo_Li/Bo_Li_0001.jpg", "Cy/Cy_0020.jpg"]
    dataset, path = FaceDataset(write_named(tmp_path / "lfw", names)), tmp_path / "pairs.txt"
    path.write_text("2\t1\r\nAl_Gore\t3\t7\r\nAl_Gore\t1\tBo_Li\t1\r\nDi\t1\t2\r\nBo_Li\t1\tCy\t20\r\n")
    with pytest.raises(UserError, match=r"2 of the 4 pairs.*Al_Gore 1, Di 1.*skip_missing"):
        make_splits(dataset, SplitSettings(pairs=str(path)), 0)
    with pytest.warns(UserWarning, match="2 of the 4 pairs"):
        first, second = make_splits(dataset, SplitSettings(pairs=str(path), skip_missing=True), 0)
    assert first.pairs.samples.tolist() == [[0, 1]] and second.pairs.samples.tolist() == [[2, 3]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "number of folds"),
        ("1100\ns1 1 2\n", "number of folds"),
        ("2 1\ns1 1 2\ns1 one s2 2\n", "line 3"),
        ("2 1\ns1 1 2\n", "promises 4"),
    ],
)
def test_a_bad_pairs_file_is_explained(text, message, tmp_path):
    (tmp_path / "pairs.txt").write_text(text)
    with pytest.raises(UserError, match=message):
        make_splits(FaceDataset("demo"), SplitSettings(pairs=str(tmp_path / "pairs.txt")), 0)


UNSEEN = SMALL | {"split": {"train": [1, 2], "unseen": 0.5}}


def test_unseen_people_are_matched_in_a_space_that_others_made(pixels, tmp_path):
    result = run_experiment(UNSEEN | {"features": ["pca"], "grid": {"pca.components": [3, 8, 99]}})
    person, number = np.divmod(np.arange(120), 10)
    unseen = np.isin(person, result.predictions.truth)
    gallery, probes = unseen & (number < 2), unseen & (number >= 2)
    assert unseen.sum() == 60 and result.predictions.sample.tolist() == np.flatnonzero(probes).tolist()
    for rate, components in [(result.accuracy, 59), *zip(result.grid.accuracy, [3, 8], strict=False)]:
        z = TheirPCA(components, svd_solver="full").fit(pixels[~unseen]).transform(pixels)
        assert rate == pytest.approx(np.mean(person[gallery][cdist(z[probes], z[gallery]).argmin(1)] == person[probes]))
    assert np.isnan(result.grid.accuracy[2]) and "rank 59" in str(result.notes)

    result.model.save(tmp_path)
    faces = torch.from_numpy(pixels[probes]).float().view(-1, 1, 28, 23)
    assert torch.equal(Recognizer.load(tmp_path, "cpu")(faces), result.model.cpu()(faces))


def test_not_even_calibration_shows_the_features_an_unseen_person_or_a_stranger(pixels):
    result, fits = people_learnt_from(UNSEEN | {"split": UNSEEN["split"] | {"strangers": 0.3}, "reject": {}}, pixels)
    assert fits == [set(range(12)) - {*result.predictions.truth, *result.strangers.truth}] and len(fits[0]) == 6
    assert np.isfinite(result.model.threshold)


def test_features_that_learn_nothing_get_the_same_threshold_with_unseen_people():
    result = run_experiment(UNSEEN | {"data": {"path": "demo", "people": 24}, "reject": {}}, device="cpu")
    gallery = FaceDataset("demo", people=result.model.names, per_person=2, size=(28, 23))
    assert result.model.threshold == pytest.approx(Recognizer().fit(gallery.load(), gallery.targets).threshold)


def test_each_split_of_unseen_people_is_judged_by_its_own_threshold():
    config = UNSEEN | {"features": ["pca", "lda"], "reject": {}, "split": {"train_per_person": 3, "unseen": 0.5}}
    alone, twice = (run_experiment(config, overrides={"split.repeats": count}).predictions for count in (1, 2))
    same_split = twice[twice.split == 0]
    assert same_split.reason.tolist() == alone.reason.tolist()


@given(
    st.integers(0, 10**6),
    st.floats(0.01, 0.99),
    st.sampled_from([{"folds": 3}, {"test_share": 0.3, "stranger_folds": 2}, {"train_per_person": 1, "repeats": 2}]),
)
def test_the_background_shares_nobody_with_any_side(seed, share, settings):
    for split in make_splits(FaceDataset("demo", people=7), SplitSettings(unseen=share, **settings), seed):
        train, test, strangers, background = (set(side // 10) for side in split.sides)
        assert background and test and test <= train and not background & (train | strangers)
