import numpy as np
import pytest
import torch
from scipy.linalg import subspace_angles
from sklearn.datasets import load_iris, load_wine
from sklearn.decomposition import FastICA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from torch.utils.data import DataLoader, TensorDataset

from torchface import ICA, KNN, LDA, PCA, Recognizer, UserError


@pytest.mark.parametrize("load", [load_iris, load_wine])
def test_lda_agrees_with_scikit_learn(load):
    x, y = load(return_X_y=True)
    x = x / x.std(0)
    lda, theirs = LDA(shrinkage=0).fit(x, y), LinearDiscriminantAnalysis().fit(x, y)
    np.testing.assert_allclose(lda.eigenvalues / lda.eigenvalues.sum(), theirs.explained_variance_ratio_, rtol=1e-6)
    ratios = np.abs(lda(x).numpy() / theirs.transform(x))
    np.testing.assert_allclose(ratios, np.median(ratios), rtol=1e-3)


def test_fewer_images_than_pixels_agrees_with_scikit_learn(small):
    x = small.train[:, ::2, ::2].reshape(72, -1).astype(np.float64)
    within = np.cov((x - x.reshape(12, 6, -1).mean(1).repeat(6, 0)).T)
    shrunk = 0.7 * within + 0.3 * np.trace(within) / len(within) * np.eye(len(within))
    expected = np.linalg.solve(shrunk, (x.reshape(12, 6, -1).mean(1) - x.mean(0))[:11].T)
    assert subspace_angles(LDA(shrinkage=0.3).fit(x, small.labels).basis.T, expected).max() < 1e-6
    unshrunk = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=1.0).fit(x, small.labels).coef_
    assert subspace_angles(LDA(shrinkage=1).fit(x, small.labels).basis.T, (unshrunk[1:] - unshrunk[0]).T).max() < 1e-6


def test_two_classes_give_fishers_direction():
    x, y = (part[50:] for part in load_iris(return_X_y=True))
    fisher = np.linalg.solve(np.cov(x[y == 1].T) + np.cov(x[y == 2].T), x[y == 1].mean(0) - x[y == 2].mean(0))
    (direction,) = LDA(0.99, shrinkage=0).fit(x, y).basis.numpy()
    np.testing.assert_allclose(direction / direction[0], fisher / fisher[0], rtol=1e-6)


def test_signs_do_not_depend_on_the_labels():
    x, y = load_iris(return_X_y=True)
    torch.testing.assert_close(LDA().fit(x, y).basis, LDA().fit(x, 1 - 10**12 * y).basis)


def test_fisherfaces_with_n_minus_c_components_do_not_collapse(orl):
    labels = np.arange(40).repeat(5)
    model = Recognizer([PCA(160), LDA()], KNN(), reject=None).fit(orl[:, :5].reshape(200, 112, 92), labels)
    assert np.mean(model.predict(orl[:, 5:].reshape(200, 112, 92)) == labels) > 0.85


def test_wide_data_needs_no_pixels_by_pixels_matrix():
    x = torch.rand(20, 400_000, generator=torch.Generator().manual_seed(0))
    assert LDA().fit(x, torch.arange(20) % 4).basis.shape == (3, 400_000)


def test_one_photo_a_person_one_person_and_more_classes_than_columns(small):
    assert LDA().fit(small.train[::6], small.labels[::6])(small.test).shape == (48, 11)
    assert LDA().fit(small.train[:, 0, :3], small.labels)(small.test[:, 0, :3]).shape == (48, 3)
    with pytest.raises(UserError, match="two classes"):
        LDA().fit(small.train[:6], small.labels[:6])
    with pytest.raises(UserError, match="only 11"):
        LDA(12).fit(small.train, small.labels)


def test_lda_from_batches():
    x, y = map(torch.from_numpy, load_wine(return_X_y=True))
    torch.testing.assert_close(LDA().fit(DataLoader(TensorDataset(x, y), 7)).basis, LDA().fit(x, y).basis)


def test_ica_finds_the_sources_that_scikit_learn_finds():
    rng = np.random.default_rng(0)
    sources = np.c_[rng.laplace(size=3000), rng.uniform(size=3000), rng.exponential(size=3000)]
    x = sources @ rng.normal(size=(3, 6))
    ours = ICA(3, tolerance=1e-10).fit(x)(x).numpy()
    for other, least in ((FastICA(3, random_state=0, tol=1e-10).fit_transform(x), 0.99999), (sources, 0.99)):
        assert np.abs(np.corrcoef(ours.T, other.T)[:3, 3:]).max(1).min() > least
