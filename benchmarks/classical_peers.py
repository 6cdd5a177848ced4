"""The classical methods as a skilled user would put them together from OpenCV and scikit-learn."""

from functools import partial

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.signal import fftconvolve
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

# Descriptors are taken at about the size that `robust` works at.
PIXELS = 2500


def opencv(create, trial):
    peer = create()
    peer.train(list(trial.train), trial.labels.astype(np.int32))
    return [peer.predict(face)[0] for face in trial.test]


def best_of(trial, answers):
    """The test set chooses for a peer, and never for torchface."""
    return max(answers, key=lambda names: np.equal(names, trial.truth).sum())


def on_pixels(classifier, trial):
    """After PCA(150), whitened or not."""
    train, test = (images.reshape(len(images), -1) / 255 for images in (trial.train, trial.test))
    reductions = (PCA(min(150, len(train) - 1), whiten=whiten, random_state=0) for whiten in (False, True))
    return best_of(
        trial, (make_pipeline(pca, classifier()).fit(train, trial.labels).predict(test) for pca in reductions)
    )


def resized(images):
    zoom = (PIXELS / images[0].size) ** 0.5
    method = cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC
    return np.array([cv2.resize(image, None, fx=zoom, fy=zoom, interpolation=method) for image in images], np.float32)


def tan_triggs(images):
    """Gamma, a difference of Gaussians and contrast equalisation, with the paper's constants."""
    x = resized(images) ** 0.2
    x = gaussian_filter(x, (0, 1, 1)) - gaussian_filter(x, (0, 2, 2))
    for cap in (np.inf, 10):
        x /= (np.minimum(np.abs(x), cap) ** 0.1).mean((1, 2), keepdims=True) ** 10 + 1e-9
    return 10 * np.tanh(x / 10)


def gabor(images):
    """The magnitudes of five scales and eight directions after Tan-Triggs, at every fourth pixel."""
    x, maps = tan_triggs(images), []
    for wavelength in 3 * 2 ** (np.arange(5) / 2):
        for angle in np.arange(8) * np.pi / 8:
            even, odd = (cv2.getGaborKernel((25, 25), wavelength / 2, angle, wavelength, 1, p) for p in (0, np.pi / 2))
            kernel = (even - even.mean() + 1j * odd).astype(np.complex64) / np.float32(wavelength**2)
            maps.append(np.abs(fftconvolve(x, kernel[None], "same", axes=(1, 2))[:, 2::4, 2::4]))
    return np.sqrt(np.stack(maps, axis=1))


def hog(images, cell=6, bins=9):
    """Histograms of oriented gradients, normalised over blocks of two by two cells."""
    down, across = np.gradient(np.sqrt(resized(images)), axis=(1, 2))
    turn = (np.arctan2(down, across) % np.pi * bins / np.pi)[..., None]
    votes = np.maximum(0, 1 - np.abs((turn - np.arange(bins) + bins / 2) % bins - bins / 2))
    votes *= np.hypot(down, across)[..., None]
    count, height, width, _ = votes.shape
    whole = votes[:, : height // cell * cell, : width // cell * cell]
    cells = whole.reshape(count, height // cell, cell, width // cell, cell, bins).sum((2, 4))
    blocks = np.concatenate([cells[:, :-1, :-1], cells[:, :-1, 1:], cells[:, 1:, :-1], cells[:, 1:, 1:]], axis=3)
    return np.minimum(blocks / (np.linalg.norm(blocks, axis=3, keepdims=True) + 1e-6), 0.2)


def on_descriptor(describe, trial):
    """PCA(300), shrinkage LDA and cosine 1-NN; or whitening in place of LDA, which one photo a person needs."""
    train, test = (describe(images).reshape(len(images), -1) for images in (trial.train, trial.test))
    pca = PCA(min(300, len(train) - 1), random_state=0).fit(train)
    train, test = pca.transform(train), pca.transform(test)
    spaces = [(train / pca.singular_values_, test / pca.singular_values_)]
    answers = []
    if len(train) > len(set(trial.labels)):
        lda = LinearDiscriminantAnalysis(solver="eigen", shrinkage=0.1).fit(train, trial.labels)
        spaces.append((lda.transform(train), lda.transform(test)))
        answers.append(lda.predict(test))
    answers += [KNeighborsClassifier(1, metric="cosine").fit(a, trial.labels).predict(b) for a, b in spaces]
    return best_of(trial, answers)


PEERS = {
    "Eigenfaces": partial(opencv, cv2.face.EigenFaceRecognizer_create),
    "Fisherfaces": partial(opencv, cv2.face.FisherFaceRecognizer_create),
    "LBPH": partial(opencv, cv2.face.LBPHFaceRecognizer_create),
    "1-NN": partial(on_pixels, lambda: KNeighborsClassifier(1)),
    "LDA": partial(on_pixels, lambda: LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")),
    "logistic": partial(on_pixels, lambda: LogisticRegression(max_iter=1000)),
    "linear SVM": partial(on_pixels, lambda: SVC(kernel="linear")),
    "RBF SVM": partial(on_pixels, SVC),
    "Tan-Triggs": partial(on_descriptor, tan_triggs),
    "Gabor": partial(on_descriptor, gabor),
    "HOG": partial(on_descriptor, hog),
}
