"""Choosing and reaching a GPU, with `torch.cuda` mocked."""

from contextlib import contextmanager
from unittest.mock import Mock

import pytest
import torch

from torchface import PCA, UserError
from torchface.ops import devices
from torchface.ops.devices import resolve_device, upload
from torchface.ops.processes import joined


@pytest.fixture
def two_gpus(monkeypatch):
    """Gives the mock that stands for the first use of a card."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "GeForce GTX 1060")
    monkeypatch.setattr(devices, "_try_a_kernel", first_use := Mock())
    return first_use


def launched_as(rank, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "3")
    monkeypatch.setenv("LOCAL_RANK", str(rank))


@pytest.mark.parametrize("name", ["gpu", "cuda:x", "cuda:2"])
def test_a_device_that_does_not_exist(name, two_gpus):
    with pytest.raises(UserError, match=r"There is no .*--device .*cpu"):
        resolve_device(name)


@pytest.mark.parametrize(
    ("failure", "reason"),
    [
        ("CUDA error: no kernel image is available for execution on the device\nmore", "not built for the GeForce"),
        ("CUDA error: out of memory\nmore", r"cannot run on cuda \(CUDA error: out of memory\)"),
    ],
)
def test_auto_passes_over_a_card_that_cannot_be_used_and_says_why(failure, reason, two_gpus):
    assert resolve_device("auto") == torch.device("cuda")
    two_gpus.side_effect = RuntimeError(failure)
    with pytest.warns(UserWarning, match=f"The CPU is used.*{reason}"):
        assert resolve_device("auto") == torch.device("cpu")
    with pytest.raises(UserError, match=f"{reason}.*--device cpu"):
        resolve_device("cuda")


@pytest.mark.parametrize(("is_built", "reason"), [(False, "CPU-only build.*pytorch.org"), (True, "no CUDA GPU")])
def test_a_cpu_only_build_is_told_from_a_missing_card(is_built, reason, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: is_built)
    assert resolve_device("auto") == torch.device("cpu")
    with pytest.raises(UserError, match=f"{reason}.*--device cpu"):
        resolve_device("cuda")


@pytest.mark.parametrize("name", ["auto", "cuda"])
def test_each_process_of_a_launch_opens_only_its_own_gpu(name, two_gpus, monkeypatch):
    launched_as(1, monkeypatch)
    assert resolve_device(name) == torch.device("cuda:1")
    two_gpus.assert_called_once_with(torch.device("cuda:1"))
    launched_as(2, monkeypatch)
    with pytest.raises(UserError, match=r"more processes than the 2 GPUs.*--nproc-per-node 2"):
        resolve_device(name)


def test_processes_cannot_share_a_named_gpu(two_gpus, monkeypatch):
    launched_as(0, monkeypatch)
    with pytest.raises(UserError, match="GPU of its own"), joined(resolve_device("cuda:1")):
        pass


def test_an_upload_pins_for_its_own_gpu_and_takes_an_expanded_tensor(monkeypatch):
    current, pinned_on, empty_like = [0], [], torch.empty_like

    @contextmanager
    def on(device):
        current.append(device.index)
        yield
        current.pop()

    def pinning(x, pin_memory):
        pinned_on.append(pin_memory and current[-1])
        return empty_like(x)

    monkeypatch.setattr(torch.cuda, "device", on)
    monkeypatch.setattr(torch, "empty_like", pinning)
    monkeypatch.setattr(torch.Tensor, "to", lambda x, device, non_blocking: x)
    expanded = torch.arange(3).expand(4, 3)
    assert torch.equal(upload(expanded, torch.device("cuda:1")), expanded) and pinned_on == [1]


def test_svd_on_cuda_asks_for_the_exact_driver(monkeypatch):
    svd, drivers = torch.linalg.svd, []

    def recording(x, full_matrices, driver=None):
        drivers.append(driver)
        return svd(x, full_matrices)

    monkeypatch.setattr(torch.linalg, "svd", recording)
    for is_cuda in (False, True):
        monkeypatch.setattr(torch.Tensor, "is_cuda", is_cuda)
        PCA(2, solver="svd").fit(torch.eye(4))
    assert drivers == [None, "gesvd"]


def test_without_nccl_the_processes_use_gloo(two_gpus, monkeypatch):
    launched_as(0, monkeypatch)
    monkeypatch.setattr(torch.cuda, "set_device", Mock())
    monkeypatch.setattr(torch.distributed, "init_process_group", started := Mock())
    monkeypatch.setattr(torch.distributed, "destroy_process_group", Mock())
    for has_nccl, backend in ((True, "nccl"), (False, "gloo")):
        monkeypatch.setattr(torch.distributed, "is_nccl_available", Mock(return_value=has_nccl))
        with joined(resolve_device("cuda")):
            started.assert_called_with(backend)


@pytest.mark.parametrize(
    "status",
    [
        "CUBLAS_STATUS_ALLOC_FAILED",
        "CUSOLVER_STATUS_ALLOC_FAILED",
        "CUDNN_STATUS_ALLOC_FAILED",
    ],
)
def test_a_library_that_runs_out_of_memory_gets_the_usual_message(cli, monkeypatch, status):
    monkeypatch.setattr(devices, "resolve_device", Mock(side_effect=RuntimeError(f"CUDA error: {status} when calling")))
    assert "Out of memory" in cli("train", "--data", "demo", status=2).err
