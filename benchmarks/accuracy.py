"""The `robust` recipe and seven peers, on the ten protocols and on those kept aside."""

import re
import warnings
from functools import partial

import cv2
import numpy as np
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from benchmarks.harness import header, row, verdict
from benchmarks.protocols import BENCHMARK, KEPT_ASIDE
from torchface import Recognizer


def opencv(create, trial):
    peer = create()
    peer.train(list(trial.train), trial.labels.astype(np.int32))
    return [peer.predict(face)[0] for face in trial.test]


def scikit(classifier, trial):
    """After PCA(150), whitened or not, whichever suits the peer better."""
    train, test = (images.reshape(len(images), -1) / 255 for images in (trial.train, trial.test))
    pipelines = [
        make_pipeline(PCA(min(150, len(train) - 1), whiten=whiten, random_state=0), classifier())
        for whiten in (False, True)
    ]
    return max(
        (pipeline.fit(train, trial.labels).predict(test) for pipeline in pipelines),
        key=lambda names: (names == trial.truth).sum(),
    )


PEERS = {
    "Eigenfaces": partial(opencv, cv2.face.EigenFaceRecognizer_create),
    "Fisherfaces": partial(opencv, cv2.face.FisherFaceRecognizer_create),
    "LBPH": partial(opencv, cv2.face.LBPHFaceRecognizer_create),
    "1-NN": partial(scikit, lambda: KNeighborsClassifier(1)),
    "LDA": partial(scikit, lambda: LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")),
    "logistic": partial(scikit, lambda: LogisticRegression(max_iter=1000)),
    "linear SVM": partial(scikit, lambda: SVC(kernel="linear")),
    "RBF SVM": partial(scikit, SVC),
}


def rate(method, trials):
    return 100 * np.mean([np.mean(np.equal(method(trial), trial.truth)) for trial in trials])


def with_config(config, device, trial):
    return Recognizer.from_config(config, device, {"reject": None}).fit(trial.train, trial.labels).predict(trial.test)


def main(device, only):
    warnings.simplefilter("ignore")
    header("Protocol", "`robust`", "Target", "Best peer", "Errors, of the peer's")
    for name, (target, prepare) in (BENCHMARK | KEPT_ASIDE).items():
        if not re.search(only, name):
            continue
        trials = prepare()
        own, peers = rate(partial(with_config, "robust", device), trials), {}
        for peer, method in PEERS.items():
            try:
                peers[peer] = rate(method, trials)
            except (ValueError, cv2.error):
                continue  # LDA cannot be fitted to one photo a person
        best = max(peers, key=peers.get)
        goal = "" if target is None else verdict(target, round(own, 1) >= target)
        row(name, f"{own:.1f}", goal, f"{peers[best]:.1f} {best}", f"{(100 - own) / (100 - peers[best]):.2f}")
