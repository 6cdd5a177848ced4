"""The threshold holds for any recipe and any number of people, and bad labels do not move it."""

import warnings

import numpy as np
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from torchface import KNN, LDA, PCA, FaceDataset, Recognizer, Stage, UserError
from torchface.calibration.calibration import Calibration
from torchface.calibration.settings import RejectSettings
from torchface.calibration.tail import ENOUGH_IMPOSTORS
from torchface.errors import attempt, collecting_notes


@pytest.fixture(scope="module")
def faces():
    return FaceDataset("demo", size=(28, 23)).load().view(40, 10, 28, 23).numpy()


def flat(images):
    return images.reshape(-1, *images.shape[-2:])


def named(model, images):
    return np.array([match.name is not None for match in model.identify(flat(images))])


def fit(model, faces, people, each=7):
    return model.fit(flat(faces[people, :each]), np.repeat(people, each))


FEATURES = {
    "pixels": [],
    "unit length": ["unit_length"],
    "three components": [{"pca": {"components": 3}}],
    "eigenfaces": ["equalize", {"pca": {"components": 0.9}}],
    "whitened": [{"pca": {"components": 0.9, "whiten": True}}],
    "fisherfaces": [{"pca": {"components": 0.9}}, "lda"],
    "gabor": ["light", "gabor"],
    "wccn": ["mirror", "light", {"wccn": {"rank": 16}}],
}
CLASSIFIERS = ["knn", {"knn": {"k": 3, "metric": "cosine"}}, "centroid", {"centroid": {"metric": "cosine"}}, "rbf"]
CLASSIFIERS += [{"bp": {"epochs": 15}}]


@settings(phases=[Phase.generate])  # a smaller failing mix would say no more
@given(
    st.sampled_from(list(FEATURES)),
    st.sampled_from(CLASSIFIERS),
    st.sampled_from([1, 2, 3, 5, 9, 10, 14, 25, 40]),
    st.sampled_from([1, 4, 8]),
    st.integers(0, 99),
)
def test_no_mix_lets_strangers_in_or_refuses_its_own_photos_in_silence(faces, features, classifier, count, each, seed):
    people = np.random.default_rng(seed).permutation(40)
    model = Recognizer.from_config({"features": FEATURES[features], "classifier": classifier}, "cpu")
    with collecting_notes() as notes:
        try:
            fit(model, faces, people[:count], each)
        except UserError as error:  # LDA of one person, and the like
            assert count * each < 5 or count == 1, error
            return
    if "cannot tell these people from strangers" not in str(notes):
        assert named(model, faces[people[:count], :each]).mean() > 0.85
    # With 40 people there are no strangers left. A look-alike brings ten images at once.
    assert count == 40 or named(model, faces[people[count:]]).mean() <= 0.04


def test_a_users_stage_is_refitted_in_each_fold_unless_it_opts_out(faces):
    fitted_on = []

    class Discriminant(Stage):
        def fit(self, x, y=None):
            fitted_on.append(len(y.unique()))
            self.lda = LDA(shrinkage=0.01).fit(x, y)
            return self

        def forward(self, x):
            return self.lda(x)

    class OptedOut(Discriminant):
        refit_in_folds = False

    model = fit(Recognizer([Discriminant()], KNN(metric="cosine")), faces, np.arange(20))
    assert fitted_on.count(18) == 10 and named(model, faces[20:]).mean() <= 0.02
    fitted_on.clear()
    fit(Recognizer([OptedOut()]), faces, np.arange(20))
    assert fitted_on == [20]


@pytest.mark.parametrize(
    "changes",
    [{"classifier": "knn"}, {"classifier": "knn", "reject.stranger_spread": 0.044}, {"features": ["light", "gabor"]}],
)
@pytest.mark.filterwarnings("ignore:reject.stranger_spread is ignored", "ignore:The stages or the image size")
def test_robust_with_another_part_names_its_people_and_not_strangers(orl, changes):
    model = fit(Recognizer.from_config("robust", "cpu", changes), orl, np.array([3, 17, 28]))
    assert named(model, orl[[3, 17, 28], :7]).mean() > 0.9 and named(model, orl[[3, 17, 28], 7:]).mean() > 0.3
    assert named(model, np.delete(orl, [3, 17, 28], 0)[:, ::3]).mean() <= 0.02


@pytest.mark.parametrize("features", [lambda: [PCA(20), LDA()], lambda: [PCA(20)]], ids=["fisherfaces", "eigenfaces"])
def test_the_rate_holds_with_four_people_and_after_enrolling_four_more(faces, features):
    before, after = [], []
    # One look-alike moves five households' share by over half a point, so there are fifteen.
    for home in np.array([np.random.default_rng(seed).permutation(40) for seed in range(3)]).reshape(15, 8):
        with warnings.catch_warnings(action="ignore"):
            model = fit(Recognizer(features(), KNN(metric="cosine")), faces, home[:4])
            before.append(named(model, np.delete(faces, home, 0)))
            for person in home[4:]:
                refusal = attempt(model.enroll, person, faces[person, :7])
                assert (person in model.names) != ("cannot tell them from strangers" in str(refusal))
        after.append(named(model, np.delete(faces, home, 0)))
    assert np.mean(before) <= 0.015 and np.mean(after) <= 0.015


@pytest.mark.parametrize("features", [[{"pca": {"components": 40}}], FEATURES["wccn"]], ids=["eigenfaces", "wccn"])
def test_a_person_under_two_names_is_reported_and_does_not_move_the_threshold(faces, features):
    names = np.repeat([f"s{person + 1}" for person in range(40)], 8).astype(object)
    clean = Recognizer.from_config({"features": features}, "cpu").fit(flat(faces[:, :8]), names)
    names[1:8:2], names[9:16:2] = "s1 again", "t2"
    with pytest.warns(UserWarning, match="s2 and t2"):
        doubled = Recognizer.from_config({"features": features}, "cpu").fit(flat(faces[:, :8]), names)
    # Two more names deal the people into other folds, which alone moves three of these 76 faces.
    assert named(doubled, faces[2:, 8:]).mean() == pytest.approx(named(clean, faces[2:, 8:]).mean(), abs=3.01 / 76)


@pytest.fixture(scope="module")
def robust(orl):
    return fit(Recognizer.from_config("robust", "cpu", {"reject.folds": 2}), orl, np.arange(40), 5)


def test_real_faces_are_not_taken_for_non_faces(robust, orl):
    assert "no_face" not in {match.reason for match in robust.identify(flat(orl[:, 5:]))}


def test_faces_behind_scarves_and_sunglasses_are_faces(shared):
    ar = FaceDataset(shared / "ar").load().view(100, 26, 40, 40).numpy()
    calibration = Calibration(RejectSettings(), people=True, detector=None)
    calibration.gate.fit(flat(ar[:, [0, 1, 2, 3, 13, 14, 15, 16]])[::4, None], np.arange(100))
    calibration.state.lenient_gate = True
    assert calibration.are_faces(torch.from_numpy(flat(ar[:, [7, 10, 20, 23]]))[:, None]).float().mean() >= 0.998


def test_a_lone_person_keeps_the_rate_among_tight_crops(shared):
    ar = FaceDataset(shared / "ar_60x43.mat").load().view(99, 14, 60, 43).numpy()
    model = Recognizer.from_config("robust", "cpu", {"reject.false_accept_rate": 0.05})
    let_in = [named(fit(model, ar, np.array([person])), ar[10:, person]) for person in range(10)]
    assert np.mean(let_in) <= 0.1


@pytest.mark.parametrize(
    ("features", "least_named"), [(lambda: [PCA(20), LDA()], 0.12), (lambda: [PCA(20)], 0.55)], ids=["lda", "pca"]
)
def test_a_small_model_keeps_its_rate_without_refusing_everyone(faces, features, least_named):
    shares = []
    for home in np.random.default_rng(3).permutation(40).reshape(10, 4):
        model = Recognizer(features(), KNN(metric="cosine"), reject={"false_accept_rate": 0.05})
        with warnings.catch_warnings(action="ignore"):
            fit(model, faces, home)
        shares.append([named(model, faces[home, 7:]).mean(), named(model, np.delete(faces, home, 0)).mean()])
    known, strangers = np.mean(shares, axis=0)
    assert known > least_named and strangers <= 0.05


def test_a_given_stranger_spread_raises_the_threshold_under_a_prior_too(faces):
    model = fit(Recognizer.from_config("robust", "cpu", {"reject.stranger_spread": 0.1}), faces, np.array([0, 1]), 2)
    assert model.threshold == pytest.approx(0.1 * 2.575, abs=1e-3)


def test_verify_refuses_features_that_know_too_few_people(faces):
    with pytest.raises(UserError, match="fitted to only 2 people"):
        fit(Recognizer([PCA(5)]), faces, np.arange(2)).verify(faces[0, 0], faces[1, 0])
    for features, count in ([PCA(5)], 10), ([], 2):
        assert fit(Recognizer(features), faces, np.arange(count)).verify(faces[0, 0], faces[0, 0]).same


def test_enrolling_embeds_each_face_once(faces):
    seen = []

    class Counted(torch.nn.Module):
        def forward(self, x):
            seen.append(len(x))
            return x

    model = fit(Recognizer([Counted()]), faces, np.arange(3))
    seen.clear()
    model.enroll("Ada", faces[30, :7])
    assert sum(seen) == 7 + ENOUGH_IMPOSTORS


def test_enrolling_under_someone_elses_name_is_refused_unless_forced(orl):
    model = fit(Recognizer.from_config("robust", "cpu"), orl, np.arange(4))
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    for person, message in ((1, "not look like 0, but like 1"), (30, "not look like 0, so")):
        with pytest.raises(UserError, match=message):
            model.enroll(0, orl[person, 7:])
    torch.testing.assert_close(model.state_dict(), before)
    assert model.enroll(0, orl[0, 7:]).added == model.enroll(0, orl[30, 7:], force=True).added == 3


def test_forgetting_undoes_what_enrolling_did_to_the_gate_and_the_thresholds(faces):
    model = fit(Recognizer([PCA(20)]), faces, np.arange(12))
    before = model.calibration.gate_bar, model.calibration.state.model_dump()
    odd = np.pad(faces[30, :3, 2:, 2:], [(0, 0), (0, 2), (0, 2)], "edge")
    model.enroll("Ada", odd)
    assert model.calibration.gate_bar < before[0]
    model.forget("Ada")
    assert (model.calibration.gate_bar, model.calibration.state.model_dump()) == before


def test_forgetting_someone_leaves_a_later_newcomer_their_own_threshold(faces):
    model = fit(Recognizer([PCA(20)]), faces, np.arange(12))
    for name, person in (("Ada", 30), ("Bo", 31)):
        model.enroll(name, faces[person, :7], force=True)
    allowance = model.calibration.state.allowances[model.names.index("Bo")]
    model.forget("Ada")
    assert allowance.tails and model.calibration.state.allowances == {model.names.index("Bo"): allowance}
