import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import decomposition
from torch.utils.data import DataLoader, TensorDataset

from torchface import PCA, UserError
from torchface.ops import eigen, moments, products
from torchface.ops.products import gram, has_fast_int8


def exact_eigenvalues(x, count):
    return np.linalg.svd(x - x.mean(0, dtype=np.float64), compute_uv=False)[:count] ** 2 / (len(x) - 1)


@pytest.mark.parametrize("solver", ["auto", "eigh", "svd"])
@pytest.mark.parametrize("step", [3, 10], ids=["wide", "tall"])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
def test_agrees_with_scikit_learn(orl, solver, step, dtype):
    x = orl[:, :, ::step, ::step].reshape(400, -1).astype(dtype)
    pca = PCA(30, whiten=True, solver=solver).fit(x)
    theirs = decomposition.PCA(30, whiten=True, svd_solver="full").fit(x.astype(np.float64))
    np.testing.assert_allclose(pca.eigenvalues, theirs.explained_variance_, rtol=1e-5)
    np.testing.assert_allclose(pca.explained, theirs.explained_variance_ratio_, rtol=1e-5)
    np.testing.assert_allclose(pca(x), theirs.transform(x), atol=2e-3)
    np.testing.assert_allclose(pca.reconstruct(pca(x)), theirs.inverse_transform(theirs.transform(x)), atol=0.05)


def with_spectrum(deviations, rows=1500):
    rng = np.random.default_rng(0)
    scores = np.linalg.qr(rng.normal(size=(rows, len(deviations)))).Q * deviations
    return (scores @ np.linalg.qr(rng.normal(size=(len(deviations),) * 2)).Q).astype(np.float32)


@pytest.mark.parametrize(
    "deviations",
    [
        1 / np.arange(1, 701),
        np.linspace(1, 0.9, 700),
        np.r_[np.ones(50), 0.5 / np.arange(1, 651)],
        np.logspace(0, -40, 700),
        np.r_[1e4, 1 / np.arange(1, 700)],
    ],
    ids=["falling", "flat", "repeated", "steep", "one huge"],
)
def test_large_matrices_are_within_1e_4_whatever_the_spectrum(deviations):
    x = with_spectrum(deviations)
    pca = PCA(60).fit(x)
    np.testing.assert_allclose(pca.eigenvalues, exact_eigenvalues(x, 60), rtol=1e-4)
    np.testing.assert_allclose(pca.basis @ pca.basis.T, np.eye(60), atol=1e-4)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-12, 0), (1e12, 0), (1, 30)])
@pytest.mark.parametrize("shape", [(1100, 900), (900, 1100)])
def test_a_few_components_of_large_data_need_no_matrix(shape, scale, offset, monkeypatch):
    x = (np.random.default_rng(0).normal(size=shape) / np.arange(1, shape[1] + 1) * scale + offset).astype(np.float32)
    expected = PCA(8, solver="eigh").fit(x)
    monkeypatch.delattr("torchface.features.decomposition._by_products")
    pca = PCA(8).fit(x)
    torch.testing.assert_close(pca.eigenvalues, expected.eigenvalues, rtol=1e-4, atol=0)
    torch.testing.assert_close(pca.explained, expected.explained, rtol=1e-4, atol=0)
    torch.testing.assert_close(pca.basis, expected.basis, rtol=0, atol=1e-3)


def test_a_flat_spectrum_falls_back_on_the_matrix():
    x = np.random.default_rng(0).normal(size=(1000, 900)).astype(np.float32)
    np.testing.assert_allclose(PCA(8).fit(x).eigenvalues, exact_eigenvalues(x, 8), rtol=1e-4)


def test_lanczos_converges_to_the_full_solution():
    x = torch.from_numpy(with_spectrum(1 / np.arange(1, 701)))
    values, vectors = eigen._lanczos(lambda rows: rows @ x.T @ x, x[0], 40, limit=500)
    exact_values, exact_vectors = eigen.eigenpairs((x.T @ x).double(), 40)
    torch.testing.assert_close(values.double(), exact_values, rtol=1e-4, atol=0)
    assert (vectors * exact_vectors).sum(1).abs().min() > 0.9999


def test_integer_products_do_not_overflow():
    if not has_fast_int8(torch.empty(0)):
        pytest.skip("this processor has no fast int8 product")
    assert gram(torch.full((2, 200_000), -128, dtype=torch.int8))[0, 1] == 200_000 * 128**2


def test_a_share_of_the_variance(small):
    x = small.train.reshape(72, -1)
    assert len(PCA(0.9).fit(x).basis) == decomposition.PCA(0.9, svd_solver="full").fit(x).n_components_
    assert len(PCA(1.0).fit(x).basis) == 71 and len(PCA(1).fit(x).basis) == 1


def test_the_tail_starts_where_the_signal_ends():
    assert (
        10 <= len(PCA("tail").fit(with_spectrum(np.r_[np.linspace(30, 10, 10), np.linspace(1, 0.8, 90)])).basis) <= 12
    )


def test_dropping_the_leading_components(small):
    torch.testing.assert_close(
        PCA(10, drop=3).fit(small.train)(small.test), PCA(10).fit(small.train)(small.test)[:, 3:], atol=0.01, rtol=0
    )


def test_duplicates_lower_the_rank(small):
    x = np.concatenate([small.train[:10]] * 3)
    assert len(PCA().fit(x).basis) == 9
    with pytest.raises(UserError, match=r"components is 10, .* rank 9"):
        PCA(10).fit(x)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.ones((5, 3)), "all the same"),
        (np.ones((1, 3)), "at least two"),
        (np.ones((0, 3)), r"\(N, D\)"),
        ([[1, 2], [np.nan, 3]], "Row 1 .* NaN"),
        ([["a"]], "numbers"),
    ],
)
def test_bad_data(x, message):
    with pytest.raises(UserError, match=message):
        PCA().fit(x)


@pytest.mark.parametrize("rows", [30, 9000], ids=["wide", "tall"])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_batches_give_the_same_fit(rows, dtype):
    x = (torch.rand(rows, 50, generator=torch.Generator().manual_seed(0)) * torch.linspace(20, 250, 50)).to(dtype)
    expected = PCA(5).fit(x)
    for batches in (DataLoader(TensorDataset(x, x[:, 0]), 700), iter(x.split(11)), TensorDataset(x)):
        torch.testing.assert_close(PCA(5).fit(batches).state_dict(), expected.state_dict(), rtol=1e-4, atol=1e-3)


@given(st.integers(2, 30), st.integers(1, 30), st.sampled_from([0, 1e3]), st.integers(0, 100))
def test_all_components_rebuild_the_data(rows, columns, offset, seed):
    x = np.random.default_rng(seed).normal(offset, size=(rows, columns))
    pca = PCA().fit(x)
    assert len(pca.basis) == min(rows - 1, columns)
    np.testing.assert_allclose(pca.reconstruct(pca(x)), x, atol=1e-6)


@given(
    st.sampled_from([2, 3, 257, 4097]) | st.integers(2, 40),
    st.sampled_from([1, 2, 257, 513]) | st.integers(1, 40),
    st.booleans(),
)
def test_uint8_is_right_at_every_shape(rows, columns, as_int8):
    """A side of 1 is left by one column, and by one row or column more than whole blocks hold."""
    x = np.random.default_rng(rows).integers(0, 256, (rows, columns), dtype=np.uint8)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(moments, "has_fast_int8", lambda _: as_int8)
        patch.setattr(products, "INT8_MAX_TERMS", 256)
        patch.setattr(torch, "_int_mm", int_mm_with_its_fault)
        np.testing.assert_allclose(PCA(1).fit(x).eigenvalues, exact_eigenvalues(x, 1), rtol=1e-5)


def int_mm_with_its_fault(a, b):
    """On processors with VNNI, torch's own gives wrong sums for these shapes."""
    return (a.int() @ b.int()) * (5 if 1 in (*a.shape, *b.shape) else 1)


@pytest.mark.parametrize("shape", [(6, 481, 545), (500, 1)])
def test_uint8_on_this_processor(shape):
    x = np.random.default_rng(0).integers(0, 256, shape, dtype=np.uint8)
    np.testing.assert_allclose(PCA(1).fit(x).eigenvalues, exact_eigenvalues(x.reshape(len(x), -1), 1), rtol=1e-5)


def test_every_component_of_nearly_square_data_takes_one_decomposition(monkeypatch):
    x = (np.random.default_rng(0).normal(size=(500, 480)) / np.arange(1, 481)).astype(np.float32)
    sizes, eigh = [], torch.linalg.eigh
    monkeypatch.setattr(torch.linalg, "eigh", lambda matrix: sizes.append(len(matrix)) or eigh(matrix))
    np.testing.assert_allclose(PCA().fit(x).eigenvalues, exact_eigenvalues(x, 480), rtol=1e-5)
    assert sizes == [480]
