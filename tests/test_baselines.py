"""The baselines of papers, each against independent code: SciPy, scikit-learn, OpenCV, or its definition in NumPy."""

import cv2
import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import torch
from sklearn import decomposition, linear_model, metrics, neighbors, preprocessing, svm

import torchface
from torchface import CRC, KNN, LBP, LDA, LPP, LRC, NMF, NPE, PCA2D, SRC, SVM, KernelPCA, Recognizer, UserError
from torchface.config import plugins
from torchface.errors import TooLargeError
from torchface.ops import chi_square, memory
from torchface.ops.graphs import class_graph
from torchface.stages import executor
from torchface.stages.feature_set import FeatureSet


@pytest.fixture(params=["wide", "tall"])
def rows(request, small):
    """Unit rows of people with 2 to 6 images each, in no order: fewer rows than pixels, or more."""
    rng = np.random.default_rng(0)
    chosen = rng.permutation([index for index in range(72) if index % 6 < 2 + index // 6 % 5])
    train, test = (x.reshape(len(x), -1).astype(float) for x in (small.train[chosen], small.test[:20]))
    pixels = rng.choice(train.shape[1], 200 if request.param == "wide" else 18, replace=False)
    return preprocessing.normalize(train[:, pixels]), small.labels[chosen], preprocessing.normalize(test[:, pixels])


def assert_same_up_to_sign(actual, expected, tolerance=1e-5):
    actual = np.asarray(actual)
    signs = np.sign((actual * expected).sum(1, keepdims=True))
    np.testing.assert_allclose(actual * signs, expected, atol=tolerance * abs(expected).max())


def links(x, y, k):
    return neighbors.kneighbors_graph(x, k).toarray() > 0 if k else (y[:, None] == y) & ~np.eye(len(y), dtype=bool)


def leading_solutions(a, b, count):
    return preprocessing.normalize(scipy.linalg.eigh(a, b)[1].T[::-1][:count])


@pytest.mark.parametrize("k", [None, 4])
def test_lpp_solves_its_eigenproblem_as_scipy_does(rows, k):
    x, y, _ = rows
    linked, z = links(x, y, k), x - x.mean(0)
    w = (x @ x.T) * (linked | linked.T)
    right = (z.T * w.sum(1)) @ z + 0.01 * w.sum(1).mean() * np.eye(x.shape[1])
    stage = LPP(5, ridge=0.01, neighbors=k).fit(x, None if k else y)
    assert_same_up_to_sign(stage.basis, leading_solutions(z.T @ w @ z, right, 5))


@pytest.mark.parametrize("k", [None, 4])
def test_npe_solves_its_eigenproblem_as_scipy_does(rows, k):
    x, y, _ = rows
    w, z = np.zeros((len(x), len(x))), x - x.mean(0)
    for row, linked in enumerate(links(x, y, k)):
        offsets = x[linked] - x[row]
        weights = np.linalg.solve(offsets @ offsets.T, np.ones(len(offsets)))
        w[row, linked] = weights / weights.sum()
    errors = z - w @ z
    expected = leading_solutions(z.T @ z - errors.T @ errors, z.T @ z + 0.01 * np.eye(x.shape[1]), 5)
    assert_same_up_to_sign(NPE(5, ridge=0.01, neighbors=k).fit(x, y).basis, expected, 1e-4)


@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear"])
def test_kernel_pca_equals_scikit_learns(rows, kernel):
    x, _, test = rows
    peer = decomposition.KernelPCA(6, kernel=kernel, gamma=2, degree=2, eigen_solver="dense").fit(x)
    stage = KernelPCA(6, kernel, gamma=2, degree=2).fit(x)
    np.testing.assert_allclose(stage.eigenvalues, peer.eigenvalues_, rtol=1e-8)
    assert_same_up_to_sign(stage(test).T, peer.transform(test).T)


def test_nmf_has_scikit_learns_error_and_scipys_codes(small):
    x = small.train.reshape(len(small.train), -1)[:120] / np.float32(255)
    stage = NMF(15).fit(x)
    codes, parts = stage(x).numpy(), stage.basis.numpy()
    assert codes.min() >= 0 and parts.min() >= 0
    assert np.linalg.norm(x - codes @ parts) < 1.01 * decomposition.NMF(15, tol=1e-2).fit(x).reconstruction_err_
    expected = np.array([scipy.optimize.nnls(parts.T, row)[0] for row in x[:10]])
    np.testing.assert_allclose(codes[:10], expected, atol=5e-3 * expected.max())


def test_pca2d_projects_on_the_eigenvectors_of_the_image_covariance(small):
    x = small.train[:50] / 255
    covariance = np.mean([image.T @ image for image in x - x.mean(0)], axis=0)
    stage = PCA2D(4).fit(x[:, None])
    assert_same_up_to_sign(stage.basis, np.linalg.eigh(covariance)[1].T[::-1][:4])
    np.testing.assert_allclose(stage(x[:, None])[:, 0], x @ stage.basis.numpy().T, atol=1e-12)


@pytest.mark.parametrize(("cells", "radius"), [((4, 4), 1), ((5, 3), 2), ((2, 2), 3)])
def test_lbp_and_chi_square_give_opencvs_histograms_and_names(small, cells, radius):
    train, test = small.train[:60].copy(), small.test[:20]
    train[:, :8] = 77 + np.arange(60)[:, None, None]  # on a flat patch, rounding decides the pattern
    peer = cv2.face.LBPHFaceRecognizer_create(radius, 8, cells[1], cells[0])
    peer.train(list(train), small.labels[:60].astype(np.int32))
    stage = LBP(cells, radius)
    np.testing.assert_allclose(stage(train[:, None]), np.concatenate(peer.getHistograms()), atol=1e-6)
    knn = KNN(metric="chi_square").fit(stage(train[:, None]), small.labels[:60])
    names, distances = zip(*map(peer.predict, test), strict=True)
    assert knn.predict(stage(test[:, None])).tolist() == list(names)
    np.testing.assert_allclose(-2 * knn(stage(test[:, None])).amax(1), distances, rtol=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_both_paths_of_chi_square_equal_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    a, b = (rng.poisson(0.5, (count, 30)) * (rng.random(30) if seed % 2 else 0.25) for count in (9, 40))
    a[0] = b[-1] = 0
    for path in (chi_square.by_table, chi_square.by_definition):
        found = path(torch.from_numpy(a), torch.from_numpy(b))
        np.testing.assert_allclose(found, -metrics.pairwise.additive_chi2_kernel(a, b), atol=1e-12)


def by_class(x, y, test, codes):
    """Each class's residuals, and the lengths of its part of the codes."""
    parts = [(test - codes[:, y == label] @ x[y == label], codes[:, y == label]) for label in np.unique(y)]
    return [np.stack([np.linalg.norm(pair[side], axis=1) for pair in parts], axis=1) for side in (0, 1)]


@pytest.mark.parametrize("penalty", [1e-3, 1e-2])
def test_src_has_the_residuals_of_scikit_learns_lasso(rows, penalty):
    x, y, test = rows
    codes = linear_model.LassoLars(penalty / x.shape[1], fit_intercept=False).fit(x.T, test.T).coef_
    np.testing.assert_allclose(SRC(penalty).fit(3 * x, y)(5 * test), -by_class(x, y, test, codes)[0], atol=0.02)


@pytest.mark.parametrize("components", [3, 60, None])
def test_src_names_faces_early_as_its_full_scores_do(small, components):
    pca = torchface.PCA(components).fit(small.train) if components else torch.as_tensor
    stage = SRC().fit(pca(small.train), small.labels)
    noisy = small.test + np.random.default_rng(0).normal(0, 150, (4, *small.test.shape))  # many are close calls
    probes = pca(noisy.reshape(-1, 28, 23))
    assert torch.equal(stage.predict(probes), stage(probes).argmax(1))


def test_nmf_pca2d_and_npe_export(small, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    features = torchface.Branches(nmf=[NMF(6)], pca2d=[PCA2D(2)], npe=[NPE()])
    model = Recognizer([features], KNN(), reject=None).fit(small.train[:30], small.labels[:30].tolist())
    torchface.export_onnx(model, tmp_path / "m.onnx")
    faces = torch.from_numpy(small.test[:5, None]) / 255
    (scores,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"faces": faces.numpy()})
    np.testing.assert_allclose(scores, model(faces), rtol=1e-3)


def test_crc_has_the_scores_of_scikit_learns_ridge(rows):
    x, y, test = rows
    residuals, lengths = by_class(x, y, test, linear_model.Ridge(0.001, fit_intercept=False).fit(x.T, test.T).coef_)
    np.testing.assert_allclose(CRC().fit(3 * x, y)(5 * test), -residuals / lengths, rtol=1e-6)


def test_lrc_has_the_residuals_of_least_squares_even_with_a_copy(rows):
    x, y, test = rows
    x, y = np.concatenate([x, x[:1]]), np.append(y, y[0])
    rebuilt = [np.linalg.lstsq(x[y == label].T, test.T)[0].T @ x[y == label] for label in np.unique(y)]
    np.testing.assert_allclose(LRC().fit(x, y)(test), -np.linalg.norm(test - rebuilt, axis=2).T, atol=1e-7)


@pytest.mark.parametrize("cost", [1, 100])
def test_svm_has_the_scores_of_linear_svc(rows, cost):
    x, y, test = rows
    expected = svm.LinearSVC(C=cost, dual=False, tol=1e-10).fit(x, y).decision_function(test)
    np.testing.assert_allclose(SVM(cost).fit(x, y)(test), expected, atol=0.01)


@pytest.mark.parametrize("cls", [LPP, NPE, KernelPCA, SVM])
def test_the_defaults_do_not_depend_on_the_scale_of_the_rows(rows, cls):
    x, y, test = rows
    plain, scaled = (cls().fit(x * scale, y)(test * scale)[:, :5] for scale in (1, 256))
    np.testing.assert_allclose(scaled / scaled.norm(), plain / plain.norm(), atol=1e-6)


@pytest.mark.parametrize("cls", [SRC, CRC, LRC])
def test_enrolling_and_forgetting_equal_training_again(small, cls):
    def trained(chosen):
        return Recognizer([], cls(), reject=None).fit(small.train[chosen], small.labels[chosen].tolist())

    model = trained(slice(0, 24))
    model.enroll(int(small.labels[24]), small.train[24:30], force=True)
    model.forget(int(small.labels[0]))
    faces = torch.from_numpy(small.test[:8, None])
    np.testing.assert_allclose(model(faces), trained(slice(6, 30))(faces), rtol=1e-3)
    assert model(torch.zeros_like(faces)).max() <= -1  # a blank is like nobody


@pytest.mark.parametrize("seed", range(5))
def test_a_class_graph_sums_over_each_rows_class(seed):
    rng = np.random.default_rng(seed)
    labels, x = torch.from_numpy(rng.zipf(1.5, 60) % 17), torch.from_numpy(rng.random((60, 3)))
    graph = class_graph(labels)
    np.testing.assert_allclose(graph.times(graph.linked.double(), x), (labels[:, None] == labels).double() @ x)
    assert graph.members.numel() <= 4 * len(labels)


@pytest.mark.parametrize("cls", [LDA, LPP, NPE, KernelPCA, PCA2D])
def test_one_fit_serves_every_dimension(small, cls, monkeypatch):
    x, y = torch.from_numpy(small.train[:48, None]) / 255, small.labels[:48]
    expected = [cls(count).fit(x, y)(x) for count in (2, 6, 4)]
    fit, fitted = cls.fit, []
    monkeypatch.setattr(cls, "fit", lambda stage, *data: fitted.append(stage.components) or fit(stage, *data))
    stages, data = [cls(count) for count in (2, 6, 4, 500)], FeatureSet.of(x, y, x.device)
    errors = executor.fit_together(stages, [data] * 4)
    assert [bool(error) for error in errors] == [False, False, False, True] and fitted == [500, 6]
    together = cls.transform_together(stages[:3], lambda stage: executor.transform(stage, data))
    for stage, shared, alone in zip(stages, together, expected, strict=False):
        np.testing.assert_allclose(stage(x), alone, atol=1e-4 * alone.abs().max())
        np.testing.assert_allclose(shared.x, alone, atol=1e-4 * alone.abs().max())


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (lambda x, y: LPP().fit(x, np.arange(len(x))), "nobody has two"),
        (lambda x, y: NPE().fit(x * 0, y), "no direction"),
        (lambda x, y: NMF().fit(x - 0.5), "never negative"),
        (lambda x, y: KernelPCA().fit(x * 0), "no difference"),
        (lambda x, y: KNN(metric="chi_square").fit(x - 0.5, y), "negative numbers"),
        (lambda x, y: LRC().fit(x[:, :3], y), "fewer images of a person"),
        (lambda x, y: LBP(9)(torch.zeros(1, 1, 10, 10)), "too small for 9x9 cells"),
    ],
)
def test_data_that_a_method_cannot_use_gets_a_clear_error(rows, fit, message):
    with pytest.raises(UserError, match=message):
        fit(*rows[:2])


@pytest.mark.parametrize("cls", [LPP, NPE, KernelPCA, SRC, CRC, LRC])
def test_a_set_that_would_take_all_memory_is_refused(cls, monkeypatch):
    monkeypatch.setattr(memory, "_free_bytes", lambda device: 10**9)
    with pytest.raises(TooLargeError, match="GB of memory"):
        cls().fit(torch.ones(100_000, 4), torch.arange(100_000) % 2)


def test_a_model_that_holds_its_training_images_will_not_pretend_to_forget(small):
    model = Recognizer([KernelPCA()], KNN(), reject=None).fit(small.train[:18], small.labels[:18].tolist())
    with pytest.raises(UserError, match="made of its training images"):
        model.forget(model.names[0])


@pytest.mark.parametrize("name", ["laplacianfaces", "kernel_fisherfaces", "lbph", "crc", "lrc", "svm", "src"])
def test_each_config_trains_saves_and_exports_or_says_why_not(small, name, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    Recognizer.from_config(name, "cpu").fit(small.train[:30], small.labels[:30].tolist()).save(tmp_path / "m")
    model, faces = Recognizer.load(tmp_path / "m", "cpu"), torch.from_numpy(small.test[:5, None]) / 255
    assert model.predict(small.train[:30]) == small.labels[:30].tolist()
    if name == "src":
        with pytest.raises(UserError, match="as many steps as each face needs"):
            torchface.export_onnx(model, tmp_path / "m.onnx")
        return
    torchface.export_onnx(model, tmp_path / "m.onnx")
    (scores,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"faces": faces.numpy()})
    np.testing.assert_allclose(scores, model(faces), atol=2e-3 * abs(scores).max())


def test_a_users_stage_keeps_a_name_that_is_now_built_in(small, monkeypatch, tmp_path):
    class Halved(torchface.Stage):
        def forward(self, x):
            return x[..., ::2]

    def saved(model, name):
        model.fit(small.train[:18], small.labels[:18].tolist()).save(tmp_path / name)
        return tmp_path / name

    config = {"features": ["lpp"], "reject": None}
    built_in = saved(Recognizer.from_config(config), "built_in")
    with monkeypatch.context() as patch:
        patch.setattr(plugins, "_registered", {})
        torchface.register("lpp", Halved)
        users = saved(Recognizer.from_config(config), "users")
        assert isinstance(Recognizer.load(users).features[0], Halved)
        assert isinstance(Recognizer.load(built_in).features[0], LPP)
        assert isinstance(Recognizer.from_config("laplacianfaces", overrides={"lpp.ridge": 1}).features[1], LPP)
        experiment = {"data": {"path": "demo", "people": 3}, "split": {"train": "1-5"}, "reject": None}
        assert isinstance(torchface.run_experiment(experiment, Recognizer([LPP()], KNN())).model.features[0], LPP)
    with pytest.raises(UserError, match="needs lpp, whose code is not saved"):
        Recognizer.load(users)
