import json

import numpy as np
import pytest
import torch
from scipy.stats import binomtest
from sklearn.decomposition import PCA as TheirPCA
from sklearn.metrics import top_k_accuracy_score
from sklearn.model_selection import LeaveOneOut, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from torchface import KNN, PCA, FaceDataset, Recognizer, UserError, evaluate, run_experiment
from torchface.config import specs
from torchface.stages.feature_set import FeatureSet
from torchface.stages.tree import StageTree

SMALL = {
    "data": {"path": "demo", "people": 12},
    "image": {"size": [28, 23]},
    "split": {"train": "1-6"},
    "features": [{"pca": {"components": 10}}],
    "reject": None,
}


def run(**changes):
    return run_experiment(SMALL | changes, device="cpu")


def test_the_grid_agrees_with_scikit_learn(small):
    result = run(classifier={"knn": {"ties": "lowest"}}, grid={"knn.k": [1, 2, 5], "pca.components": [3, 10]})
    train, test = small.train.reshape(72, -1), small.test.reshape(48, -1)
    pipelines = [
        [make_pipeline(TheirPCA(d, svd_solver="full"), KNeighborsClassifier(k)) for d in (3, 10)] for k in (1, 2, 5)
    ]
    assert result.grid.accuracy.tolist() == [
        [each.fit(train, small.labels).score(test, small.truth) for each in row] for row in pipelines
    ]
    assert result.grid.marked == (0, 1) and result.accuracy == result.grid.accuracy[0, 1]
    interval = binomtest(round(48 * result.accuracy), 48).proportion_ci(method="wilson")
    assert result.interval == pytest.approx(tuple(interval))
    scores = result.model(torch.from_numpy(small.test)[:, None])
    assert result.predictions.cumulative_match(3).tolist() == [
        top_k_accuracy_score(small.truth, scores, k=k) for k in (1, 2, 3)
    ]


def test_fitting_together_equals_refitting(small):
    reductions = [
        {"pca": settings}
        for settings in ({"components": 5}, {"components": 0.9, "whiten": True}, {"components": 12, "drop": 2})
    ]
    networks = [
        {"bp": {"hidden": hidden, "epochs": 20, "learning_rate": rate, "noise": 0.1}}
        for hidden, rate in ((7, 0.1), (20, 0.05))
    ]
    networks += [{"bp": {"hidden": hidden, "vogl": True, "tolerance": 0.6, "epochs": 40}} for hidden in (10, 30)]
    voters = [{"knn": {"k": k, "metric": metric}} for k in (1, 4) for metric in ("euclidean", "cosine")]
    chains = [[reduction, classifier] for reduction in reductions for classifier in networks + voters]
    train, test, labels = torch.from_numpy(small.train), torch.from_numpy(small.test), torch.from_numpy(small.labels)
    tree = StageTree(chains, specs.build).fit(FeatureSet.of(train, labels, train.device))
    for index, (chain, predicted) in enumerate(
        zip(chains, tree.predict(FeatureSet.of(test, small.truth, test.device)), strict=True)
    ):
        pca = specs.build(chain[0]).fit(train)
        alone, (shared_pca, together) = specs.build(chain[1]).fit(pca(train), labels), tree.stages(index)
        torch.testing.assert_close(together(shared_pca(test)), alone(pca(test)), rtol=1e-3, atol=1e-2)
        assert torch.equal(predicted, alone.predict(pca(test)))


def test_any_setting_can_be_an_axis():
    axes = {"image.size": [[28, 23], [6, 5]], "distort.noise": [0, 0.5], "classifier": ["knn", "centroid"]}
    grid = run(grid=axes).grid
    assert grid.accuracy.shape == (2, 2, 2) and grid.marked == (0, 0, 0)
    assert grid.accuracy[1, 1, 1] == run(image={"size": [6, 5]}, distort={"noise": 0.5}, classifier="centroid").accuracy


def test_a_cell_past_the_rank_is_blank_but_the_saved_model_is_an_error():
    result = run(grid={"pca.components": [5, 500]})
    assert np.isnan(result.grid.accuracy).tolist() == [False, True] and result.grid.marked is None
    assert "rank 71" in str(result.notes)
    with pytest.raises(UserError, match=r"pca\.components is 500"):
        run(features=[{"pca": {"components": 500}}])


def test_leave_one_out_agrees_with_scikit_learn():
    result = run(
        data={"path": "demo", "people": 8, "per_person": 3},
        split={"leave_one_out": True},
        image={"size": [4, 3]},
        features=[],
    )
    dataset = FaceDataset("demo", people=8, per_person=3, size=(4, 3))
    expected = cross_val_score(
        KNeighborsClassifier(1), dataset.load().flatten(1).double(), dataset.targets, cv=LeaveOneOut()
    )
    assert result.split_accuracies == expected.tolist() and result.spread == pytest.approx(expected.std(ddof=1))
    assert (result.accuracy_kind, result.train_count) == ("mean over splits", 24)


def test_choosing_on_folds_never_sees_the_test_set(people):
    config = {
        "data": {"path": people},
        "split": {"test": [1]},
        "grid": {"pca.components": [1, 19]},
        "choose_on_folds": 2,
    }
    chosen = run(**config)
    assert chosen.chosen == {"pca.components": 19} and len(chosen.model.features[0].basis) == 19  # folds have rank 9
    (people / "Ada/1.png").write_bytes((people / "Bo/1.png").read_bytes())
    torch.testing.assert_close(run(**config).model.state_dict(), chosen.model.state_dict())


def test_without_a_split_the_model_learns_from_everything(people):
    result = run(data={"path": people}, split=None)
    assert (result.train_count, result.test_count, result.accuracy_kind) == (24, 24, "estimate from folds")
    assert run(data={"path": people, "per_person": 1}, split=None, features=[]).accuracy is None
    with pytest.raises(UserError, match="no test set of its own"):
        evaluate(result.model)


def test_a_researchers_module_on_the_configs_splits(small):
    def recognizer():
        return Recognizer([torch.nn.AvgPool2d(4), PCA(5)], KNN(), reject=None)

    result = run_experiment(SMALL | {"grid": {"knn.k": [1, 2]}}, recognizer(), "cpu")
    assert result.accuracy == np.mean(recognizer().fit(small.train, small.labels).predict(small.test) == small.truth)


def test_identical_images_on_both_sides_are_reported(people):
    (people / "Bo/1.png").write_bytes((people / "Bo/4.png").read_bytes())
    assert list(run(data={"path": people}, split={"test": [1]}).notes.values()) == [["Bo/1.png = Bo/4.png"]]


def test_open_set_rates_are_those_of_identify(small):
    result = run(split={"train": "1-6", "strangers": 0.15}, reject={"false_accept_rate": 0.3})
    names = np.array([match.name for match in result.model.identify(small.test)])
    truth = np.array([f"s{label + 1}" for label in small.truth])
    known = np.isin(truth, result.model.names)
    assert result.open_set.identification_rate == (names == truth)[known].mean()
    assert result.open_set.false_accept_rate == np.isin(names[~known], result.model.names).mean()
    assert (
        result.open_set.curve[-1, 1] == pytest.approx(result.accuracy, abs=0.03) and result.open_set.stranger_count == 8
    )


@pytest.mark.parametrize(
    "name", ["ar_tail_bp", "ar_pca_rbf", "ar_ica_knn", "ar_lighting", "ar_noise", "ar_pca_lda", "ar_pca_vogl"]
)
def test_shipped_configs_on_the_demo_faces(name):
    assert run_experiment(name, overrides={"data.path": "demo", "image.size": [28, 23], "reject": None}).accuracy > 0.75


def test_method_a_gives_all_96_reference_cells(shared):
    reference = json.loads((shared.parent / "reference/ar_knn_grid.json").read_text())
    result = run_experiment("ar_pca_knn", overrides={"data.path": shared / "AR_Gray_50by40", "knn.ties": "lowest"})
    assert np.rint(result.grid.accuracy * 120).tolist() == reference["correct"]
    np.testing.assert_allclose(
        result.model.features[0].eigenvalues[:5].cpu(), reference["first_eigenvalues"], rtol=1e-6
    )


def five_seeds(name, data):
    changes = {"data.path": data, "reject": None, "grid": {"seed": list(range(5))}}
    return run_experiment(name, overrides=changes).grid.accuracy.mean()


def test_bp_on_ar(shared):
    assert five_seeds("ar_pca_bp", shared / "AR_Gray_50by40") >= 0.97


def test_bp_on_the_demo_faces():
    assert five_seeds("orl_pca_bp", "demo") >= 0.96


def test_deng_cais_yale_figures(shared):
    folders = [str(shared / f"cai/splits/Yale/{size}Train") for size in (2, 5)]
    changes = {"data.path": shared / "cai/Yale_32x32.mat", "split.files": folders[0], "grid.split.files": folders}
    errors = (100 - 100 * run_experiment("yale_baselines", overrides=changes).grid.accuracy).round(1)
    assert [errors[0, 0], errors[0, 1], errors[1, 0]] == [57.2, 39.8, 56.6]


def test_sex_on_held_out_people(shared):
    result = run_experiment("sex_pca_lda", overrides={"data.path": shared / "lfw", "image.box": [55, 45, 140, 160]})
    assert result.accuracy >= 0.85 and result.counts["people"] == 1539


def test_lawrences_eigenfaces_on_orl(shared):
    assert (
        run(
            data={"path": shared / "orl"}, image={}, split={"train": "1-5"}, features=[{"pca": {"components": 80}}]
        ).accuracy
        == 0.895
    )
