"""The pretrained networks against OpenCV and onnxruntime, and where their weights come from."""

import hashlib
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub.constants
import huggingface_hub.file_download
import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F

from benchmarks.opencv_peer import OpenCVPeer, float32_graph
from tests.pretend_device import PRETEND, PretendDevice
from torchface.pretrained.sface import SFace
from torchface.pretrained.weights import SFACE, YUNET, Weights, WeightsUnavailableError, fetch, require_weights
from torchface.pretrained.yunet import YuNet

CONTENT = b"not really a network" * 10_000
TOY = Weights("Toy", "someone/toy", "toy.onnx", hashlib.sha256(CONTENT).hexdigest(), len(CONTENT), "MIT")
NETWORKS = pytest.mark.parametrize(("kind", "side"), [(YuNet, 128), (SFace, 112)])


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A stand-in for the hub on this machine, with an empty cache. It serves `content`, and counts `requests`."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.requests += 1
            self.send_response(200 if self.path == f"/someone/toy/resolve/{server.revision}/toy.onnx" else 404)
            self.send_header("X-Repo-Commit", "0" * 40 if server.revision == "main" else server.revision)
            self.send_header("ETag", f'"{hashlib.sha256(server.content).hexdigest()}"')
            self.send_header("Content-Length", str(len(server.content)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(server.content)

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.content, server.requests, server.revision = CONTENT, 0, "main"
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    for name, value in {
        "ENDPOINT": address,
        "HUGGINGFACE_CO_URL_TEMPLATE": address + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }.items():
        monkeypatch.setattr(huggingface_hub.constants, name, value)
        monkeypatch.setattr(huggingface_hub.file_download, name, value, raising=False)  # older clients keep copies
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("TORCHFACE_WEIGHTS", raising=False)
    yield server
    server.shutdown()
    server.server_close()


def test_a_download_is_announced_and_happens_once(hub, capsys):
    assert fetch(TOY).read_bytes() == CONTENT
    assert "Downloading Toy (0.2 MB, MIT licence)" in capsys.readouterr().err
    hub.requests = 0
    assert fetch(TOY).read_bytes() == CONTENT
    assert (hub.requests, capsys.readouterr().err) == (0, "")


@pytest.mark.parametrize("served", ["a" * 40, "main"], ids=["pinned", "only on main"])
def test_the_pinned_revision_comes_first_and_main_second(hub, served):
    hub.revision, pinned = served, TOY._replace(revision="a" * 40)
    assert fetch(pinned).read_bytes() == CONTENT
    hub.requests = 0
    assert (fetch(pinned).read_bytes(), hub.requests) == (CONTENT, 0)


def test_a_download_is_checked(hub):
    hub.content = b"something else"
    with pytest.raises(WeightsUnavailableError, match="SHA-256 is wrong"):
        fetch(TOY)


def test_a_hub_without_the_file_is_asked_once_for_each_revision(hub):
    with pytest.raises(WeightsUnavailableError, match="YuNet's weights cannot be downloaded"):
        require_weights()
    assert hub.requests == 2


def test_offline_the_error_says_how_to_get_the_weights(hub, capsys):
    hub.shutdown()
    hub.server_close()
    with pytest.raises(WeightsUnavailableError, match="set TORCHFACE_WEIGHTS") as caught:
        require_weights()
    assert YUNET.url in str(caught.value) and f"{SFACE.url} (10.7 MB)" in str(caught.value)
    assert capsys.readouterr().err == ""


def test_a_folder_takes_the_place_of_the_hub(hub, monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHFACE_WEIGHTS", str(tmp_path))
    with pytest.raises(WeightsUnavailableError, match="cannot be read from"):
        fetch(TOY)
    (tmp_path / TOY.file).write_bytes(CONTENT[:-1])
    with pytest.raises(WeightsUnavailableError, match="SHA-256 is wrong"):
        fetch(TOY)
    (tmp_path / TOY.file).write_bytes(CONTENT)
    assert (fetch(TOY), hub.requests) == (tmp_path / TOY.file, 0)


@pytest.mark.parametrize("package", ["onnx", "huggingface_hub"])
def test_a_missing_package_names_the_extra(hub, monkeypatch, package):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(WeightsUnavailableError, match=f"need {package}, from the photos extra"):
        require_weights()


@NETWORKS
def test_an_empty_network_never_runs_or_saves(kind, side, monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHFACE_WEIGHTS", str(tmp_path))
    network = kind()
    network.load_state_dict({}, strict=False)
    for use in (network.state_dict, lambda: network(torch.zeros(1, 3, side, side))):
        with pytest.raises(WeightsUnavailableError):
            use()


def tinted(orl, count, side):
    """Demo faces in colour, so that swapped channels show: (count, 3, side, side) in whole grey levels."""
    faces = F.interpolate(torch.tensor(orl[:count, :1]).float(), (112, 92))
    left, top = (side - 92) // 2, (side - 112) // 2
    faces = F.pad(faces, (left, left, top, top), mode="replicate")
    return (faces * torch.tensor([1, 0.8, 0.6]).view(3, 1, 1)).round() / 255


def bgr(image):
    return np.ascontiguousarray((image * 255).round().byte().flip(0).permute(1, 2, 0).numpy())


def flat(output):
    return torch.cat([part.flatten() for part in output]).cpu()


def test_the_files_have_their_stated_sizes(weights):
    assert [fetch(network).stat().st_size for network in (YUNET, SFACE)] == [YUNET.size, SFACE.size]


def test_sface_agrees_with_onnxruntime_and_opencv(weights, orl):
    faces = tinted(orl, 3, 112)
    embeddings = SFace()(faces)
    session, peer = onnxruntime.InferenceSession(float32_graph(fetch(SFACE))), OpenCVPeer()
    for face, embedding in zip(faces, embeddings, strict=True):
        np.testing.assert_allclose(embedding, session.run(None, {"data": face[None].numpy() * 255})[0][0], atol=1e-4)
        np.testing.assert_allclose(F.normalize(embedding, dim=0), peer.embed(bgr(face)), atol=1e-4)


def test_yunet_agrees_with_onnxruntime_at_every_cell(weights, orl):
    picture = tinted(orl, 1, 640)
    session = onnxruntime.InferenceSession(float32_graph(fetch(YUNET)))
    outputs = session.run(None, {"input": picture.flip(1).numpy() * 255})
    is_face, is_object, boxes, _ = (np.concatenate(outputs[at : at + 3], axis=1) for at in range(0, 12, 3))
    strides = np.repeat([8, 16, 32], [80**2, 40**2, 20**2])[:, None]
    proposals = YuNet()(picture)
    np.testing.assert_allclose(proposals.scores, np.sqrt(is_face * is_object)[..., 0], atol=1e-3)
    np.testing.assert_allclose(proposals.boxes[..., 2:], np.exp(boxes[..., 2:]) * strides, rtol=1e-3)


@pytest.mark.parametrize("zoom", [0.5, 1, 3])
def test_yunet_agrees_with_opencv(weights, orl, zoom):
    pictures = (F.interpolate(tinted(orl, 2, 256), scale_factor=zoom, mode="area") * 255).round()[..., 32:, :] / 255
    peer = OpenCVPeer(threshold=0.5)
    for picture, score, box, landmarks in zip(pictures, *YuNet()(pictures).best(), strict=True):
        # OpenCV counts from the middle of the first pixel.
        row = [*(box[:2] - box[2:] / 2 - 0.5), *box[2:], *(landmarks.flatten() - 0.5), score]
        np.testing.assert_allclose(row, max(peer.detect(bgr(picture)), key=lambda face: face[-1]), atol=2e-3)


def test_embedding_in_batches_changes_nothing(weights, orl):
    network, faces = SFace(), tinted(orl, 17, 112)
    torch.testing.assert_close(network.embed(faces), network(faces), atol=1e-4, rtol=0)
    assert network.embed(faces[:0]).shape == (0, 128)


@NETWORKS
def test_a_saved_state_is_small_and_needs_nothing_else(weights, orl, kind, side, monkeypatch, tmp_path):
    faces, saved = tinted(orl, 2, side), safetensors.torch.save(kind().state_dict())
    expected = flat(kind()(faces))
    assert len(saved) < kind.weights.size + 200_000
    monkeypatch.setenv("TORCHFACE_WEIGHTS", str(tmp_path))
    monkeypatch.setitem(sys.modules, "onnx", None)
    holder = torch.nn.Sequential(kind())
    holder.load_state_dict({f"0.{name}": tensor for name, tensor in safetensors.torch.load(saved).items()})
    assert torch.equal(flat(holder(faces)), expected)


@NETWORKS
def test_a_network_exports_for_any_number_of_faces(weights, orl, kind, side):
    network, faces = kind().load_pretrained(), tinted(orl, 3, side)
    program = torch.export.export(network, (faces[:2],), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
    assert "mkldnn" not in str(program.graph)
    torch.testing.assert_close(flat(program.module()(faces)), flat(network(faces)), atol=1e-3, rtol=1e-4)


@NETWORKS
def test_a_network_runs_on_the_pretend_device_without_waiting(weights, orl, kind, side):
    faces = tinted(orl, 2, side)
    with PretendDevice() as device:
        network = kind().to(PRETEND).load_pretrained()
        output = network(faces.to(PRETEND))
        assert device.reads == 0
        output = flat(output)
    torch.testing.assert_close(output, flat(kind()(faces)), atol=1e-3, rtol=1e-4)


@NETWORKS
def test_a_network_agrees_on_a_gpu(weights, orl, kind, side, gpu):
    faces = tinted(orl, 8, side)
    torch.testing.assert_close(flat(kind().cuda()(faces.cuda())), flat(kind()(faces)), atol=1e-3, rtol=1e-4)
