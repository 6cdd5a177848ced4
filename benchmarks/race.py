"""Timing torchface beside its peers in one run, with its answer checked."""

import os
import re
import tempfile
from pathlib import Path
from typing import NamedTuple

from sklearn.neighbors import NearestNeighbors

from benchmarks.harness import duration, header, row, timed, verdict

# On its first search, scikit-learn notes which BLAS libraries are loaded. If those of faiss or SPAMS are among them, it
# stops limiting its own library's threads, and its searches take up to seven times as long. So it searches first.
NearestNeighbors(n_neighbors=1, algorithm="brute").fit([[0.0], [1.0]]).kneighbors([[0.0]])


class Race(NamedTuple):
    ours: object
    peers: dict
    check: object  # takes our answer and the peers', raises if ours is wrong, and says how right it is
    on_card: dict | None = None  # plain PyTorch, the peers on a GPU


def run_races(races, device, only):
    """`races` takes a scratch folder, and gives each row's name, its least speed-up, and what prepares its Race."""
    header("Work", "torchface", "Fastest peer", "Speed-up", "Target", "Answer")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TORCHFACE_CACHE"] = scratch
        for name, target, prepare in races(Path(scratch)):
            if not re.search(only, name):
                continue
            race = prepare(device)
            peers = race.peers
            if device.type == "cuda" and race.on_card:
                peers, target = race.on_card, 3
            seconds, answer = timed(race.ours)
            results = {peer: timed(work) for peer, work in peers.items()}
            best = min(results, key=lambda peer: results[peer][0])
            ratio = results[best][0] / seconds
            checked = race.check(answer, {peer: result[1] for peer, result in results.items()})
            theirs, speed_up = f"{best} {duration(results[best][0])}", f"{ratio:.{1 if ratio > 1 else 2}f}x"
            row(name, duration(seconds), theirs, speed_up, verdict(f"{target:.2g}x", ratio >= target), checked)
