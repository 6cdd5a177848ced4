"""Two real processes, on loopback, against one."""

import os
import socket

import pytest
import torch

from tests.helpers import ROOT, metrics, python, read_csv
from torchface import Recognizer


@pytest.mark.skipif(not torch.distributed.is_available(), reason="this torch has no torch.distributed")
@pytest.mark.parametrize(
    "settings",
    [
        ["image.size=[14, 12]"],
        ["image.size=[14, 12]", "features=[unit_length, lda]", "grid=null"],
        ["image.size=[28, 23]"],
    ],
    ids=["summed PCA", "summed LDA", "fewer images than pixels"],
)
def test_torchrun_writes_one_run_equal_to_a_single_process(cli, tmp_path, settings):
    words = ["--config", "ar_pca_lda", "--data", "demo", "--device", "cpu", "--set", "grid={pca.components: [50, 100]}"]
    words += [word for setting in settings for word in ("--set", setting)]
    cli("train", *words, "--out", "one")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    launch = "-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", port
    loopback = {"GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1]}
    outcome = python(*launch, ROOT / "train.py", *words, cwd=tmp_path, env=os.environ | loopback)
    assert outcome.returncode == 0 and outcome.stdout.count("Accuracy") == 1, outcome.stderr
    (two,) = (tmp_path / "runs").iterdir()
    assert metrics(two)["grid"] == metrics("one")["grid"]
    assert [row["predicted"] for row in read_csv(two / "predictions.csv")] == [
        row["predicted"] for row in read_csv("one/predictions.csv")
    ]
    torch.testing.assert_close(
        *(Recognizer.load(run).features.state_dict() for run in (two, "one")), rtol=1e-3, atol=1e-2
    )
