"""The `robust` recipe and eleven classical peers, on the ten protocols and on those kept aside."""

import re
import warnings
from functools import partial

import cv2
import numpy as np

from benchmarks.classical_peers import PEERS
from benchmarks.harness import header, row
from benchmarks.protocols import BENCHMARK, KEPT_ASIDE
from torchface import Recognizer


def rate(method, trials):
    return 100 * np.mean([np.mean(np.equal(method(trial), trial.truth)) for trial in trials])


def with_config(config, device, trial):
    return Recognizer.from_config(config, device, {"reject": None}).fit(trial.train, trial.labels).predict(trial.test)


def main(device, only):
    warnings.simplefilter("ignore")
    header("Protocol", "`robust`", "Best peer", "Errors, of the peer's")
    for name, prepare in (BENCHMARK | KEPT_ASIDE).items():
        if not re.search(only, name):
            continue
        trials = prepare()
        ours, peers = rate(partial(with_config, "robust", device), trials), {}
        for peer, method in PEERS.items():
            try:
                peers[peer] = rate(method, trials)
            except (ValueError, cv2.error):
                continue  # LDA cannot be fitted to one photo a person
        best = max(peers, key=peers.get)
        share = f"{(100 - ours) / (100 - peers[best]):.2f}" if peers[best] < 100 else "–"
        row(name, f"{ours:.1f}", f"{peers[best]:.1f} {best}", share)
