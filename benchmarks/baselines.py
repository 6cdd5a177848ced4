"""The classical baselines, fitted and tested beside their fastest peers, on Yale B and on a set ten times as large."""

import warnings
from functools import cache, partial
from importlib.util import find_spec

import cv2
import numpy as np
import scipy.linalg
import scipy.sparse
import torch
from sklearn import decomposition, linear_model, preprocessing, svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.neighbors import KNeighborsClassifier

from benchmarks import inputs
from benchmarks.protocols import Trial, cai
from benchmarks.race import Race, run_races
from torchface import CRC, KNN, LBP, LPP, LRC, NMF, NPE, PCA2D, SRC, SVM, KernelPCA, UnitLength, compare

RIDGE, PENALTY = 0.01, 0.001


@cache
def yale_b(is_large):
    """Split 1 of 10Train. The large set has nine altered copies of each training image, as 342 more people."""
    (trial,) = cai("YaleB", 10, [1])
    if not is_large:
        return trial
    copies = [inputs.altered(torch.from_numpy(trial.train)[:, None], seed)[:, 0].numpy() for seed in range(1, 10)]
    labels = np.concatenate([trial.labels + 38 * number for number in range(10)])
    return Trial(np.concatenate([trial.train, *copies]), labels, trial.test, trial.truth)


def unit(images, dtype=np.float32):
    return preprocessing.normalize(images.reshape(len(images), -1).astype(dtype))


def nearest(train, labels, test):
    return KNeighborsClassifier(1, algorithm="brute").fit(train, labels).predict(test)


def graph_peer(trial, is_lpp):
    """Sparse weights, the smaller of the two spaces, and only the wanted eigenvectors. Rows are in class order."""
    x, count = unit(trial.train, float), trial.labels.max()
    groups, z = np.split(x, count + 1), x - x.mean(0)
    if is_lpp:
        w = scipy.sparse.block_diag([group @ group.T - np.eye(len(group)) for group in groups], "csr")
    else:
        offsets = np.array([np.delete(group, i, 0) - row for group in groups for i, row in enumerate(group)])
        weights = np.linalg.solve(offsets @ offsets.mT, np.ones((*offsets.shape[:2], 1)))[..., 0]
        blocks = np.zeros((count + 1, len(groups[0]), len(groups[0])))
        blocks[:, ~np.eye(len(groups[0]), dtype=bool)] = (weights / weights.sum(1, keepdims=True)).reshape(
            count + 1, -1
        )
        w = scipy.sparse.block_diag(list(blocks), "csr")
    axes, z = (lambda q, r: (q, r.T))(*scipy.linalg.qr(z.T, mode="economic")) if len(z) < z.shape[1] else (None, z)
    degrees, errors = (np.asarray(w.sum(1)) if is_lpp else np.ones((len(z), 1))), z - w @ z
    left = z.T @ (w @ z) if is_lpp else z.T @ z - errors.T @ errors
    right = z.T @ (z * degrees) + RIDGE * degrees.mean() * np.eye(len(left))
    basis = scipy.linalg.eigh(left, right, subset_by_index=(len(left) - count, len(left) - 1))[1]
    basis = preprocessing.normalize(basis if axes is None else axes @ basis, axis=0).astype(np.float32)
    return nearest(unit(trial.train) @ basis, trial.labels, unit(trial.test) @ basis)


def kernel_peer(trial):
    """The randomized solver is left out, as it changes the name of 3% of the faces."""
    solver = "dense" if len(trial.train) < 1000 else "arpack"
    stage = decomposition.KernelPCA(40, kernel="rbf", gamma=2, eigen_solver=solver, random_state=0)
    return nearest(stage.fit_transform(unit(trial.train)), trial.labels, stage.transform(unit(trial.test)))


def pca2d_peer(trial):
    train, test = trial.train.astype(np.float32), trial.test.astype(np.float32)
    rows = (train - train.mean(0)).reshape(-1, train.shape[2])
    axes = np.linalg.eigh(rows.T @ rows)[1][:, -8:]
    train, test = ((x.reshape(-1, x.shape[2]) @ axes).reshape(len(x), -1) for x in (train, test))
    return nearest(train, trial.labels, test)


def lbph_peer(trial):
    peer = cv2.face.LBPHFaceRecognizer_create(1, 8, 4, 4)
    peer.train(list(trial.train), trial.labels.astype(np.int32))
    return np.array([peer.predict(image)[0] for image in trial.test])


def by_residual(x, labels, test, codes, over_length=False):
    """From dot products, so that no rebuilt image is formed. `codes` is (N, Q)."""
    products, scores = x @ test.T, []
    for label in np.unique(labels):
        rows, part = x[labels == label], codes[labels == label]
        squares = 1 + (part * (rows @ rows.T @ part - 2 * products[labels == label])).sum(0)
        scores.append(squares / (part**2).sum(0) if over_length else squares)
    return np.argmin(scores, axis=0)


def src_peer(trial, penalty):
    x, test = unit(trial.train, float), unit(trial.test, float)
    if find_spec("spams"):
        import spams

        codes = spams.lasso(test.T, D=x.T, lambda1=penalty).toarray()
    else:
        codes = linear_model.Lasso(penalty / x.shape[1], fit_intercept=False, precompute=True).fit(x.T, test.T).coef_.T
    return by_residual(x, trial.labels, test, codes)


def crc_peer(trial):
    x, test = unit(trial.train, float), unit(trial.test)
    if len(x) < x.shape[1]:
        coder = scipy.linalg.solve(x @ x.T + PENALTY * np.eye(len(x)), x, assume_a="pos")
    else:
        coder = scipy.linalg.solve(x.T @ x + PENALTY * np.eye(x.shape[1]), x.T, assume_a="pos").T
    return by_residual(x.astype(np.float32), trial.labels, test, coder.astype(np.float32) @ test.T, over_length=True)


def lrc_peer(trial):
    x, count = unit(trial.train), trial.labels.max() + 1
    spans = np.linalg.qr(x.reshape(count, -1, x.shape[1]).mT).Q.mT.reshape(x.shape)
    return np.square(spans @ unit(trial.test).T).reshape(count, -1, len(trial.test)).sum(1).argmax(0)


def svm_peer(trial, dual):
    return svm.LinearSVC(C=100, dual=dual).fit(unit(trial.train), trial.labels).predict(unit(trial.test))


def race(trial, stages, peers, device, with_scores=False):
    trial = trial()

    def ours():
        *features, classifier = stages()
        train, test = (torch.from_numpy(x)[:, None].to(device) / 255 for x in (trial.train, trial.test))
        for stage in features:
            stage.fit(train, trial.labels)
            train, test = stage(train), stage(test)
        classifier.fit(train, trial.labels)
        return (classifier(test).argmax(1) if with_scores else classifier.predict(test)).cpu().numpy()

    def check(names, theirs):
        same = max((names == answer).mean() for answer in theirs.values())
        assert same > 0.98, same
        return f"the same name for {same:.1%}"

    return Race(ours, {name: partial(peer, trial) for name, peer in peers.items()}, check)


def fewer_numbers():
    """Half of Yale B for training, at 20 x 15 pixels."""
    images, labels = inputs.faces("cai/YaleB_32x32.mat", 2414, (20, 15))
    return Trial(images[::2], labels[::2], images[1::2], labels[1::2])


def nmf(device):
    x = inputs.faces("cai/YaleB_32x32.mat", 2414, (32, 32))[0].reshape(2414, -1) / np.float32(255)

    def ours():
        stage = NMF(60).fit(rows := torch.from_numpy(x).to(device))
        return float((stage.reconstruct(stage(rows)) - rows).norm())

    def check(error, theirs):
        assert error < 1.01 * theirs["scikit-learn"]
        return f"{error / theirs['scikit-learn']:.3f} of its error"

    return Race(ours, {"scikit-learn": lambda: decomposition.NMF(60, random_state=0).fit(x).reconstruction_err_}, check)


def sweep(device):
    methods = {name: name for name in ("eigenfaces", "fisherfaces", "laplacianfaces")}
    protocol = {
        "data": {"path": str(inputs.required("cai/YaleB_32x32.mat"))},
        "split": {"train_per_person": 10, "repeats": 5},
    }

    def largest(counts):
        config = {"methods": methods, "protocols": {"Yale B": protocol}, "sweep": {"components": counts}}
        comparison = compare(config, device)
        return [comparison[method, "Yale B", 37].accuracy for method in methods]

    def check(rates, theirs):
        assert np.allclose(rates, theirs["the largest alone"], atol=1e-3)
        return "the same rates"

    return Race(partial(largest, list(range(10, 38, 3))), {"the largest alone": partial(largest, [37])}, check)


def races(scratch):
    lasso = "SPAMS" if find_spec("spams") else "scikit-learn (install spams-bin for the fastest peer)"
    linear_svcs = {
        "LinearSVC (dual)": partial(svm_peer, dual=True),
        "LinearSVC (primal)": partial(svm_peer, dual=False),
    }
    methods = {
        "lpp": (2, lambda: [UnitLength(), LPP(), KNN()], {"SciPy": partial(graph_peer, is_lpp=True)}),
        "npe": (2, lambda: [UnitLength(), NPE(ridge=RIDGE), KNN()], {"SciPy": partial(graph_peer, is_lpp=False)}),
        "kernel_pca": (2, lambda: [UnitLength(), KernelPCA(40, gamma=2), KNN()], {"scikit-learn": kernel_peer}),
        "pca2d": (2, lambda: [PCA2D(), KNN()], {"NumPy": pca2d_peer}),
        "lbph": (4, lambda: [LBP(4), KNN(metric="chi_square")], {"OpenCV": lbph_peer}),
        "crc": (2, lambda: [CRC()], {"NumPy": crc_peer}),
        "lrc": (2, lambda: [LRC()], {"NumPy": lrc_peer}),
        "src": (4, lambda: [SRC()], {lasso: partial(src_peer, penalty=PENALTY)}),
        "svm": (4, lambda: [UnitLength(), SVM(100)], linear_svcs),
    }
    for is_large, size in ((False, "380"), (True, "3,800")):
        for name, (target, *sides) in methods.items():
            yield f"`{name}`, {size} images", target, partial(race, partial(yale_b, is_large), *sides)
    sparser = lambda: [SRC(0.01)], {lasso: partial(src_peer, penalty=0.01)}
    yield "`src` at penalty 0.01, 380 images", 1, partial(race, partial(yale_b, False), *sparser)
    yield "`src`, 1,207 images of 300 numbers", 2, partial(race, fewer_numbers, *methods["src"][1:])
    scoring = partial(race, fewer_numbers, *methods["src"][1:], with_scores=True)
    yield "`src`, the same with every class's score", 2, scoring
    yield "`nmf`, 60 parts of 2,414 images", 2, nmf
    yield "A sweep over ten dimensions", 0.5, sweep


def main(device, only):
    warnings.simplefilter("ignore", ConvergenceWarning)  # the peers run at their default limits
    run_races(races, device, only)
