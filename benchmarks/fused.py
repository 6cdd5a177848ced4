"""The `fused` recipe on cropped faces, beside OpenCV's YuNet and SFace alone."""

import re
import warnings
from functools import partial

import cv2
import numpy as np

from benchmarks.accuracy import rate, with_config
from benchmarks.harness import header, row, verdict
from benchmarks.opencv_peer import OpenCVPeer
from benchmarks.protocols import BENCHMARK

# The target, and how many of the protocol's splits to take.
TARGETS = {
    "ORL": (100, 1),
    "AR, another day": (99.5, 1),
    "AR, occluded": (99.2, 1),
    "AR, one photo": (96.0, 1),
    "Cai ORL, 2 a person": (99.5, 2),
    "Cai Yale, 2 a person": (99.5, 2),
    "Cai Yale B, 5 a person": (98.0, 1),
    "LFW, 35 people": (99.5, 1),
    "UMIST, unseen poses": (96.0, 1),
}


def padded(crop):
    """YuNet needs to see around a face."""
    zoom = 120 / max(crop.shape)
    image = cv2.resize(crop, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC)
    top, left = ((224 - side) // 2 for side in image.shape)
    margins = top, 224 - image.shape[0] - top, left, 224 - image.shape[1] - left
    return cv2.cvtColor(cv2.copyMakeBorder(image, *margins, cv2.BORDER_REPLICATE), cv2.COLOR_GRAY2BGR)


def opencv_sface(peer, trial):
    """The nearest class mean by centred cosine, with the training set's median landmarks where none are found."""
    images = [padded(crop) for crop in (*trial.train, *trial.test)]
    found = [max(peer.detect(image), key=lambda face: face[-1], default=None) for image in images]
    usual = np.median([face for face in found[: len(trial.train)] if face is not None], axis=0)
    crops = map(peer.recognizer.alignCrop, images, [usual if face is None else face for face in found])
    train, test = np.split(np.array([peer.embed(crop) for crop in crops]), [len(trial.train)])
    classes = np.unique(trial.labels)
    means = np.array([train[trial.labels == label].mean(0) for label in classes]) - train.mean(0)
    return classes[((test - train.mean(0)) @ means.T / np.linalg.norm(means, axis=1)).argmax(1)]


def main(device, only):
    warnings.simplefilter("ignore")
    peer = partial(opencv_sface, OpenCVPeer(threshold=0.5))
    header("Protocol", "`fused`", "Target", "OpenCV's SFace")
    for name, (target, splits) in TARGETS.items():
        if re.search(only, name):
            trials = BENCHMARK[name]()[:splits]
            ours = rate(partial(with_config, "fused", device), trials)
            row(name, f"{ours:.1f}", verdict(target, round(ours, 1) >= target), f"{rate(peer, trials):.1f}")
