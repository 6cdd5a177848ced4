import json

import cv2
import numpy as np
import pytest
import torch
from scipy.spatial.distance import pdist, squareform
from scipy.stats import binomtest
from sklearn.decomposition import PCA as TheirPCA
from sklearn.metrics import top_k_accuracy_score
from sklearn.model_selection import LeaveOneOut, cross_val_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from tests.helpers import metrics, write_people
from torchface import KNN, PCA, FaceDataset, Recognizer, UserError, evaluate, run_experiment, write_run
from torchface.config import building
from torchface.data.sets.pixel_file import PixelFile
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
    tree = StageTree(chains, lambda spec, _: building.build(spec)).fit(FeatureSet.of(train, labels, train.device))
    for index, (chain, predicted) in enumerate(
        zip(chains, tree.predict(FeatureSet.of(test, small.truth, test.device)), strict=True)
    ):
        pca = building.build(chain[0]).fit(train)
        alone, (shared_pca, together) = building.build(chain[1]).fit(pca(train), labels), tree.stages(index)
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
        KNeighborsClassifier(1), dataset.load().flatten(1).double().numpy(), dataset.targets, cv=LeaveOneOut()
    )
    assert result.split_accuracies == expected.tolist() and result.spread == pytest.approx(expected.std(ddof=1))
    assert (result.accuracy_kind, result.train_count) == ("mean over splits", 24)


def test_choosing_on_folds_never_sees_the_test_set(tmp_path, orl):
    """Folds of the training set favour many components. The test images are filed under the names that one gives."""
    faces = orl[:4, :, ::4, ::4]
    train, test, labels = (
        faces[:, :4].reshape(16, 28, 23),
        orl[4:24, :, ::4, ::4].reshape(200, 28, 23),
        np.arange(16) // 4,
    )
    by_one = np.array(Recognizer([PCA(1)], reject=None).fit(train, labels).predict(test))
    write_people(tmp_path, {f"s{n}": [*faces[n, :4], *test[by_one == n]] for n in range(4)})
    grid = {"pca.components": [1, 15]}
    result = run(data={"path": tmp_path}, split={"train": "1-4"}, grid=grid, choose_on_folds=2)
    assert result.grid.accuracy[0] == 1 and result.grid.accuracy[1] < 0.7
    assert result.chosen == {"pca.components": 15} and len(result.model.features[0].basis) == 15  # folds have rank 7


def test_without_a_split_the_model_learns_from_everything(people):
    result = run(data={"path": people}, split=None)
    assert (result.train_count, result.test_count, result.accuracy_kind) == (24, 24, "estimate from folds")
    assert run(data={"path": people, "per_person": 1}, split=None, features=[]).accuracy is None
    with pytest.raises(UserError, match="no test set of its own"):
        evaluate(result.model)


def test_a_researchers_module_on_the_configs_splits(small):
    def recognizer(components=5, k=1):
        return Recognizer([torch.nn.AvgPool2d(4), PCA(components)], KNN(k), reject=None)

    def alone(*settings):
        return np.mean(recognizer(*settings).fit(small.train, small.labels).predict(small.test) == small.truth)

    result = run_experiment(SMALL | {"grid": {"knn.k": [1, 9]}}, recognizer(), "cpu", {"pca.components": 2})
    assert result.grid.accuracy.tolist() == [alone(2, 1), alone(2, 9)] and result.accuracy == alone(2) != alone()
    chosen = run_experiment(SMALL | {"grid": {"pca.components": [1, 20]}, "choose_on_folds": 3}, recognizer(), "cpu")
    assert chosen.accuracy == alone(20)
    with pytest.raises(UserError, match="no stage or section named bp"):
        run_experiment(SMALL, recognizer(), "cpu", {"bp.hidden": 3})
    with_network = SMALL | {"classifier": "bp", "grid": {"bp.hidden": [5, 10]}}
    assert ["bp.hidden"] in run_experiment(with_network, recognizer(), "cpu").notes.values()


@pytest.mark.parametrize("split", [None, {"test": "1-3"}, {"folds": 3}])
def test_a_frozen_module_sees_each_image_once_in_fair_batches(split):
    batches, module = [], torch.nn.Conv2d(1, 1, 8, stride=8)
    module.register_forward_hook(lambda _, given, __: batches.append(len(given[0])))
    config = {"data": {"path": "demo", "people": 20}, "image": {"size": [224, 224]}, "split": split}
    run_experiment(config | {"grid": {"pca.components": [5, 10]}}, Recognizer([module, PCA(10)]), "cpu")
    assert sum(batches) == 200 and max(batches) >= 32


def test_people_who_are_only_tested_are_named(people, tmp_path):
    (tmp_path / "test.txt").write_text("".join(f"Di/{number}.png\n" for number in range(1, 7)))
    with pytest.raises(UserError, match=r"Nobody in the test set \(Di\) is in the training set \(Ada"):
        run(data={"path": people}, split={"test_list": str(tmp_path / "test.txt")})
    (tmp_path / "test.txt").write_text((tmp_path / "test.txt").read_text() + "Ada/1.png")
    assert ["Di"] in run(data={"path": people}, split={"test_list": str(tmp_path / "test.txt")}).notes.values()


def test_a_result_no_better_than_chance_says_so(tmp_path, orl):
    write_people(tmp_path, {f"batch{n}": orl[:30, n] for n in range(3)})
    assert "no better than chance" in str(run(data={"path": tmp_path}, split=None).notes)
    assert not run().notes


def test_over_folds_the_share_that_identify_names_is_that_of_the_saved_threshold():
    data = {"path": "demo", "people": 15, "per_person": 4}
    result = run(data=data, split={"leave_one_out": True}, features=[], reject={})
    dataset = FaceDataset(**data, size=(28, 23))
    apart = squareform(pdist(dataset.load().flatten(1) / 255)) + 1e9 * np.eye(60)
    right = np.array(dataset.targets)[apart.argmin(1)] == dataset.targets
    assert result.identified == np.mean(right & (-apart.min(1) >= result.model.threshold)) < result.accuracy - 0.1


def test_leaving_mirror_out_is_in_the_notes():
    assert "No mirrored copies" in str(run(features=[{"mirror": {"up_to": 10}}]).notes)


def test_method_d_refuses_by_the_margin_alone():
    result = run_experiment("ar_tail_bp", overrides={"data.path": "demo", "image.size": [28, 23], "reject.folds": 2})
    assert "unknown" not in result.predictions.reason and result.identified > 0.7


@pytest.mark.parametrize("count", [60, 58], ids=["balanced", "unbalanced"])
@pytest.mark.parametrize("name", ["eigenfaces", "fisherfaces"])
def test_the_textbook_baselines_give_opencvs_answers(orl, name, count):
    train, test = (side[..., ::4, ::4].reshape(-1, 28, 23).copy() for side in (orl[:12, :5], orl[:12, 5:]))
    train, labels = train[:count], np.arange(count, dtype=np.int32) // 5
    # Left to itself, OpenCV keeps one eigenface past the rank, which adds the same to every distance.
    peer = (
        cv2.face.EigenFaceRecognizer_create(count - 1)
        if name == "eigenfaces"
        else cv2.face.FisherFaceRecognizer_create()
    )
    peer.train(list(train), labels)
    names, distances = zip(*map(peer.predict, test), strict=True)
    model = Recognizer.from_config(name, "cpu", {"reject": None}).fit(train, labels)
    assert model.predict(test) == list(names)
    np.testing.assert_allclose([-match.score for match in model.identify(test)], distances, rtol=1e-3)


def test_opencvs_fisherfaces_on_yale(shared):
    changes = {"data.path": shared / "cai/Yale_32x32.mat", "split.files": str(shared / "cai/splits/Yale/5Train")}
    assert round(100 * run_experiment("fisherfaces", overrides=changes).accuracy, 1) == 74.0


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


def test_a_cell_whose_split_cannot_be_made_is_blank():
    result = run(split={"train_per_person": 2}, grid={"split.train_per_person": [2, 10, 5]})
    assert np.isnan(result.grid.accuracy).tolist() == [False, True, False] and "no images to test" in str(result.notes)
    assert "too few images" in str(run(split=None, grid={"data.per_person": [1, 3]}).notes)


def test_paths_and_numpy_values_serve_as_settings(people, tmp_path, no_figures):
    (tmp_path / "test.txt").write_text("Ada/1.png\nBo/1.png")
    grid = {"data.path": [people], "knn.k": [np.int64(1)], "pca.components": np.arange(2, 5)}
    write_run(run(data={"path": people}, split={"test_list": tmp_path / "test.txt"}, grid=grid), tmp_path / "run")
    assert list(metrics(tmp_path / "run")["grid"]["axes"].values()) == [[str(people)], [1], [2, 3, 4]]


def test_listing_the_failures_of_a_streamed_set_reads_it_only_a_few_more_times(monkeypatch):
    rows_read, read = [], PixelFile.__getitem__
    monkeypatch.setattr(PixelFile, "__getitem__", lambda file, rows: rows_read.append(len(rows)) or read(file, rows))
    config = {"data": {"path": "demo", "memory_mb": 1}, "split": {"train": 1}, "features": [{"pca": {"components": 2}}]}
    result = run_experiment(config | {"reject": None})
    _, mistakes = result.diagnostics.probes["mistakes"]
    assert len({probe.taken_for for probe in mistakes}) > 30
    assert rows_read.count(40) < 10  # each such read is one pass over the training images
    first_images = FaceDataset("demo").load()[::10].numpy()
    assert all((probe.lookalike == first_images[probe.taken_for]).all() for probe in mistakes)
