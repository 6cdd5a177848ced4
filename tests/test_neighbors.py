import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid

import torchface
from tests.pretend_device import PRETEND, PretendDevice
from torchface import KNN, Farthest, RBFNetwork, UserError
from torchface.ops import codings, neighbors, screening
from torchface.ops.products import has_fast_int8


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
@pytest.mark.parametrize("k", [1, 2, 5])
def test_agrees_with_scikit_learn(metric, k):
    rng = np.random.default_rng(0)
    x, y, queries = (
        rng.normal(size=(5000, 9)).astype(np.float32),
        rng.integers(0, 7, 5000),
        rng.normal(size=(300, 9)).astype(np.float32),
    )
    knn, theirs = (
        KNN(k, metric, ties="lowest").fit(x, y),
        KNeighborsClassifier(k, metric=metric).fit(x.astype(float), y),
    )
    distances, indices = knn.neighbors(queries)
    np.testing.assert_array_equal(indices, theirs.kneighbors(queries)[1])
    np.testing.assert_allclose(distances, theirs.kneighbors(queries)[0], atol=1e-5)
    np.testing.assert_array_equal(knn.predict(queries), theirs.predict(queries))
    np.testing.assert_array_equal(knn(queries).argmax(1), theirs.predict(queries))


def galleries():
    random = torch.Generator().manual_seed(0)
    plain = torch.randn(9001, 24, generator=random)
    yield "plain", plain
    yield "falling", plain / torch.arange(1, 25)
    yield "far from the origin", plain + 1e4
    yield "tiny", plain * 1e-15
    yield "with an outlier", plain * (1 + 1e6 * (torch.arange(9001) == 77))[:, None]
    yield "whole numbers", plain.round()
    yield "repeated", plain[:100].repeat(90, 1)
    yield "all equal", torch.ones(9001, 24)
    yield "two far clusters", plain + 1e4 * (torch.arange(9001) % 2)[:, None]
    # Here rounding reorders the nearest rows, but leaves few enough candidates that no search gives up.
    for apart in (100, 300, 1000):
        yield f"two clusters {apart} apart", plain + apart * (torch.arange(9001) % 2)[:, None]


GALLERIES = pytest.mark.parametrize("gallery", [pytest.param(gallery, id=name) for name, gallery in galleries()])


def probing(gallery):
    """Queries on, between and far from the rows, and their true distances to all of them."""
    queries = torch.cat([gallery[:60], (gallery[60:120] + gallery[-60:]) / 2, gallery[:8] * 30])
    return queries, torch.cdist(queries.double(), gallery.double(), compute_mode="donot_use_mm_for_euclid_dist").float()


@GALLERIES
def test_screening_equals_a_full_search(gallery, monkeypatch):
    monkeypatch.setattr(neighbors, "SCREEN_ROWS", 5000)
    queries, exact = probing(gallery)
    expected = exact.sort(dim=1, stable=True)
    distances, indices = KNN(4).fit(gallery, torch.arange(len(gallery))).neighbors(queries)
    torch.testing.assert_close(distances, expected.values[:, :4], rtol=1e-6, atol=0)
    assert torch.equal(indices, expected.indices[:, :4])


@GALLERIES
def test_a_shortlist_on_another_device_equals_a_full_search(gallery, monkeypatch):
    monkeypatch.setattr(neighbors, "_tile_rows", lambda *_: (50, 1499))
    queries, exact = probing(gallery := gallery[:3000])
    with PretendDevice():
        indices = neighbors.nearest(queries.to(PRETEND), gallery.to(PRETEND), 4)[1].cpu()
    assert torch.equal(indices, exact.argsort(dim=1, stable=True)[:, :4])


@GALLERIES
def test_scores_are_exact_for_the_best_two_classes_and_close_for_the_rest(gallery, monkeypatch):
    monkeypatch.setattr(neighbors, "SCREEN_ROWS", 5000)
    queries, exact = probing(gallery)
    sizes = torch.arange(len(gallery)).pow(0.6).long()  # classes of 1 to 60 rows
    labels = sizes[torch.randperm(len(gallery), generator=torch.Generator().manual_seed(0))]
    scores = KNN().fit(gallery, labels)(queries)
    expected = -torch.full_like(scores, torch.inf).scatter_reduce(1, labels.expand_as(exact), exact, "amin")
    assert torch.equal(expected.gather(1, scores.argmax(1, keepdim=True)), expected.amax(1, keepdim=True))
    # Where the screen gives up, a float64 product leaves equal rows this far apart.
    floor = 1e-7 * float(gallery.std(0).norm())
    torch.testing.assert_close(scores.topk(2).values, expected.topk(2).values, rtol=2e-7, atol=floor)
    torch.testing.assert_close(scores, expected, rtol=1e-3, atol=floor)


@pytest.mark.parametrize("coding", [codings.Centred, codings.Int8, codings.Leading])
def test_each_screen_answers_by_itself(coding):
    rows = torch.randn(20_100, 32, generator=torch.Generator().manual_seed(0)) * 0.7 ** torch.arange(32)
    gallery, queries = rows.split(20_000)
    if coding is codings.Int8 and not has_fast_int8(gallery):
        pytest.skip("this processor has no fast int8 product")
    found = screening.Screen(gallery, coding(gallery[:2000])).search(queries, 3)
    torch.testing.assert_close(found, neighbors.nearest_by_cdist(queries, gallery, 3))


@GALLERIES
def test_leading_scores_never_overstate_a_distance(gallery):
    queries, exact = probing(gallery := gallery[:3000])
    coding = codings.Leading(gallery[::3])
    asked, known = coding(queries), coding(gallery)
    apart = torch.cdist(asked.codes.double(), known.codes.double(), compute_mode="donot_use_mm_for_euclid_dist")
    assert not (apart - asked.errors[:, None] - known.errors > exact * (1 + 1e-5)).any()


@given(st.integers(1, 20), st.integers(20, 3000), st.integers(0, 100))
def test_the_least_of_a_row_by_groups_are_those_of_topk(count, length, seed):
    values = torch.randint(500, (3, length), generator=torch.Generator().manual_seed(seed)).float()
    least, places = neighbors._least(values, count)
    assert torch.equal(least, values.topk(count, largest=False).values) and torch.equal(least, values.gather(1, places))
    assert all(len(row.unique()) == count for row in places)


@given(st.integers(1, 8), st.integers(0, 1000))
def test_renaming_people_changes_nothing(k, seed):
    rng = np.random.default_rng(seed)
    x, y, queries, renamed = (
        rng.normal(size=(30, 3)),
        rng.integers(0, 6, 30),
        rng.normal(size=(20, 3)),
        rng.permutation(6),
    )
    np.testing.assert_array_equal(
        renamed[KNN(k).fit(x, y).predict(queries)], KNN(k).fit(x, renamed[y]).predict(queries)
    )


def test_a_tie_goes_to_the_nearest_or_the_lowest():
    x, y = [[0.0], [1.0]], [5, 3]
    assert KNN(2).fit(x, y).predict([[0.1]]).item() == 5
    assert KNN(2, ties="lowest").fit(x, y).predict([[0.1]]).item() == 3


def test_scores_fall_with_distance_even_with_one_class():
    assert KNN().fit([[0.0]], [0])([[1.0], [2.0], [4.0]]).flatten().tolist() == [-1, -2, -4]


def test_a_zero_vector_is_at_right_angles_to_everything():
    distances, indices = KNN(2, "cosine").fit([[0.0, 0], [1, 0]], [0, 1]).neighbors([[1, 3.0]])
    assert indices.tolist() == [[1, 0]] and distances[0, 1] == pytest.approx(1)


def test_k_above_the_gallery_size():
    with pytest.raises(UserError, match="k is 3, but there are only 2"):
        KNN(3).fit([[0], [1]], [0, 1])


def test_nearest_centroid_agrees_with_scikit_learn(small):
    train, test = small.train.reshape(72, -1), small.test.reshape(48, -1)
    theirs = NearestCentroid().fit(train.astype(float), small.labels).predict(test)
    np.testing.assert_array_equal(torchface.NearestCentroid().fit(train, small.labels).predict(test), theirs)


def test_the_farthest_sample_loses():
    rng = np.random.default_rng(0)
    x, y, queries = rng.normal(size=(40, 1)), rng.integers(0, 2, 40), rng.normal(size=(30, 1))
    np.testing.assert_array_equal(Farthest().fit(x, y).predict(queries), 1 - y[np.abs(queries - x.T).argmax(1)])
    with pytest.raises(UserError, match="two classes"):
        Farthest().fit(x, np.arange(40) % 3)


def test_rbf_is_ridge_regression_on_gaussians():
    from sklearn.linear_model import Ridge
    from sklearn.metrics.pairwise import rbf_kernel

    rng = np.random.default_rng(0)
    x, y, queries = rng.normal(size=(50, 4)), np.arange(50) % 3, rng.normal(size=(9, 4))
    gamma = 0.5 / x.var(0).sum()
    ridge = Ridge(0.01, fit_intercept=False).fit(rbf_kernel(x, gamma=gamma), np.eye(3)[y])
    np.testing.assert_allclose(
        RBFNetwork(ridge=0.01).fit(x, y)(queries), ridge.predict(rbf_kernel(queries, x, gamma)), atol=1e-8
    )
    assert RBFNetwork(centers=6).fit(x, y).columns.bincount().tolist() == [2, 2, 2]
