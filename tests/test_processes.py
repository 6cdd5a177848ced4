"""Two real processes, on loopback, against one."""

import os
import socket

import pytest
import torch

from tests.helpers import ROOT, metrics, python, read_csv
from torchface import Recognizer

# A launch is slow, so this one holds every way of sharing the work. At 14x12 the statistics are summed. At 28x23 there
# are fewer images than pixels, so the rows are gathered, as the output of unit_length is at both sizes.
CONFIG = """
data: {path: demo}
image: {size: [14, 12]}
split: {test: [1, 2, 3]}
features:
  - branches: {a: [{pca: {components: 100}}, lda], b: [lda], c: [unit_length, lda]}
classifier: {knn: {metric: cosine}}
reject: {folds: 2}
grid: {image.size: [[14, 12], [28, 23]], pca.components: [50, 100]}
"""


@pytest.mark.skipif(not torch.distributed.is_available(), reason="this torch has no torch.distributed")
def test_torchrun_writes_one_run_equal_to_a_single_process(cli, tmp_path, no_figures):
    (tmp_path / "config.yaml").write_text(CONFIG)
    words = "--config", "config.yaml", "--device", "cpu"
    cli("train", *words, "--out", "one")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    launch = "-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", port
    loopback = {"GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1]}
    outcome = python(*launch, ROOT / "train.py", *words, cwd=tmp_path, env=os.environ | loopback)
    assert outcome.returncode == 0 and outcome.stdout.count("Accuracy") == 1, outcome.stderr
    (two,) = (tmp_path / "runs").iterdir()
    assert metrics(two)["grid"] == metrics("one")["grid"] and not metrics(two)["notes"]
    assert [row["predicted"] for row in read_csv(two / "predictions.csv")] == [
        row["predicted"] for row in read_csv("one/predictions.csv")
    ]
    torch.testing.assert_close(
        *(Recognizer.load(run).features.state_dict() for run in (two, "one")), rtol=1e-3, atol=1e-2
    )
