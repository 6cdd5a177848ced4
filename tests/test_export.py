"""Exported models, run by onnxruntime. Converting is slow, so each model here holds many stages."""

import getpass
import json
import os
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import torchface
from torchface import (
    ICA,
    KNN,
    LDA,
    PCA,
    BPNetwork,
    Branches,
    Equalize,
    Gabor,
    RBFNetwork,
    Recognizer,
    Stage,
    UnitLength,
    UserError,
    export_onnx,
)
from torchface.features import align


def fitted(small, features, classifier, people=11, **sections):
    model = Recognizer.from_config({"features": features, "classifier": classifier, "reject": None} | sections, "cpu")
    return model.fit(small.train[: 6 * people], [f"né{label}" for label in small.labels[: 6 * people]])


def as_faces(images):
    return torch.from_numpy(images)[:, None] / 255


def assert_same_answers(model, path, faces, tolerance=1e-4):
    session, expected = onnxruntime.InferenceSession(path), model(faces).detach().numpy()
    for count in (1, 3, len(faces)):
        (scores,) = session.run(["scores"], {"faces": faces[:count].numpy()})
        np.testing.assert_allclose(scores, expected[:count], atol=tolerance * abs(expected).max())
        assert scores.argmax(1).tolist() == expected[:count].argmax(1).tolist()
    return {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}


def test_the_classifiers(small, tmp_path):
    """Side by side as features, so that one conversion covers them. The second export replaces the first."""
    classifiers = Branches(
        cosine=[PCA(8, whiten=True), LDA(), KNN(4, "cosine")],
        manhattan=[Equalize(), KNN(6, "manhattan", ties="lowest"), UnitLength()],
        bp=[ICA(6), BPNetwork(epochs=20)],
    )
    for model in (
        Recognizer([classifiers], RBFNetwork(), reject=None).fit(small.train, small.labels),
        fitted(small, [], "farthest", people=2),
    ):
        export_onnx(model, tmp_path / "model.onnx")
        assert assert_same_answers(model, tmp_path / "model.onnx", as_faces(small.test))["threshold"] == -np.inf


def test_the_stages_of_photos_and_robust_with_someone_enrolled(small, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(align, "STEPS", 1)  # the graph repeats each step, and would take long to convert
    branches = {
        "gabor": [
            "mirror",
            {"light": {"contrast": 2}},
            {"gabor": {"cells": [4, 3]}},
            {"wccn": {"bands": 2, "rank": 8}},
        ],
        "codes": [{"codes": {"maps": 2, "bits": 3}}, "wccn"],
        "tones": [{"resize": {"pixels": 200}}, "tones", {"unit_length": {"weight": 0.01}}],
    }
    features = [{"align": {"size": [24, 20], "span": 0.9}}, {"branches": branches}]
    classifier = {"centroid": {"metric": "cosine", "newcomer_weight": 0.5}}
    model = fitted(small, features, classifier, reject={"false_accept_rate": 0.2, "margin": 0.02})
    model.enroll("Ada", small.train[66:], force=True)
    model.save("run.safetensors")
    assert "(N, 1, 28, 23)" in cli("export", "--model", "run.safetensors", "out/model.onnx").out

    # A rounding error can flip one of the binary codes.
    about = assert_same_answers(model, "out/model.onnx", as_faces(small.test), tolerance=3e-3)
    assert (about["names"], about["threshold"], about["margin"]) == (model.names, model.threshold, 0.02)
    matches = model.identify(small.test)
    assert {None, "né0", "Ada"} <= {match.name for match in matches}
    for scores, match in zip(model(as_faces(small.test)), matches, strict=True):
        (first, second), (column, _) = scores.topk(2)
        is_named = first >= about["thresholds"][column] and first - second >= about["margin"]
        assert (about["names"][column] if is_named else None) == match.name

    onnx.checker.check_model("out/model.onnx")
    (file,) = Path("out").iterdir()
    private = [str(tmp_path), str(Path(torchface.__file__).parent), sys.prefix, f"/{getpass.getuser()}/", '.py"']
    assert [text for text in private if text.encode() in file.read_bytes()] == []


@pytest.mark.skipif(not os.environ.get("TORCHFACE_SLOW"), reason="converts for minutes: set TORCHFACE_SLOW")
@pytest.mark.parametrize("name", ["robust", "photos", "deep", "fused"])
def test_the_large_recipes_whole(name, orl, request, tmp_path):
    if name in ("deep", "fused"):
        request.getfixturevalue("weights")
    model = Recognizer.from_config(name, "cpu", {"image.detect": False, "image.color": False, "image.size": [112, 92]})
    export_onnx(model.fit(np.concatenate(orl[:6, :3]), np.arange(6).repeat(3)), tmp_path / "model.onnx")
    assert_same_answers(model, tmp_path / "model.onnx", as_faces(orl[:8, 5]), tolerance=3e-3)


def test_torch_export_takes_any_batch_and_leaves_the_stages_working(small):
    faces = as_faces(small.test)
    unused_before = Gabor(wavelengths=(3.25,), cells=(5, 2))
    for module in (unused_before, fitted(small, [{"pca": {"components": 8}}], {"knn": {"k": 3}})):
        program = torch.export.export(module, (faces[:2].clone(),), dynamic_shapes=[{0: torch.export.Dim("N")}])
        for count in (1, 48):
            torch.testing.assert_close(program.module()(faces[:count]), module(faces[:count]), atol=1e-4, rtol=1e-4)


def test_a_failure_leaves_the_old_file(small, tmp_path, monkeypatch):
    class InNumPy(Stage):
        def forward(self, x):
            return torch.from_numpy(np.sqrt(x.numpy()))

    model, path = Recognizer([InNumPy()], reject=None).fit(small.train, small.labels), tmp_path / "old.onnx"
    path.write_bytes(b"something else")
    for arguments, message in [
        ((model, path), "not an export of torchface's"),
        ((model, path, True), "not an export of torchface's"),
        ((model, tmp_path / "new.onnx"), "cannot be exported(.|\n)*stage of your own"),
        ((model, tmp_path / "model.safetensors"), r"ends in \.onnx"),
        ((Recognizer([PCA()], KNN()), path), "fit first"),
    ]:
        with pytest.raises(UserError, match=message):
            export_onnx(*arguments)
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(UserError, match="export extra"):
        export_onnx(model, path, True)
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == b"something else"
