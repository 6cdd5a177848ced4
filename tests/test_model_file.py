import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from tests.helpers import ROOT, generated_faces, python, write_people
from tests.released_stages import Normalised, TwoDPCA
from torchface import PCA, Recognizer, UserError, register
from torchface.config import plugins
from torchface.data.images import cache
from torchface.model_file import storage
from torchface.outputs.folders import STAGING_PREFIX

FIXTURES = ROOT / "tests/fixtures"
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")


@pytest.mark.parametrize("name", ["every_feature", "bp", "rbf", "centroid", "farthest"])
def test_a_model_of_format_1_gives_the_answers_it_gave(name):
    """The files were written once, and must never be made again: they stand for the models that users have."""
    expected = json.loads((FIXTURES / "format_1.json").read_text("utf-8"))[name]
    model = Recognizer.load(FIXTURES / f"format_1_{name}.safetensors", "cpu")
    images = generated_faces(len(model.names), 1, seed=1)[0]
    assert model.predict(images) == expected["names"]
    assert model(torch.from_numpy(images)[:, None]).amax(1).tolist() == pytest.approx(expected["scores"], abs=2e-3)
    assert model.threshold == pytest.approx(expected["threshold"])


@pytest.mark.parametrize("name", ["robust", "photos", "eigenfaces", "ica"])
def test_a_model_of_format_1_with_someone_enrolled_also_after_saving_it_again(name, orl, tmp_path):
    """These were trained on demo faces: Olivetti Research Laboratory (Samaria and Harter, 1994)."""
    expected = json.loads((FIXTURES / "format_1_enrolled.json").read_text("utf-8"))[name]
    old = FIXTURES / f"format_1_enrolled_{name}.safetensors"
    Recognizer.load(old, "cpu").save(tmp_path)
    for path in (old, tmp_path):
        model = Recognizer.load(path, "cpu")
        matches, threshold = model.identify(orl[[0, 4, 12, 20, 30, 31], 7]), model.threshold
        assert [match.name for match in matches] == expected["names"]
        assert [match.candidate for match in matches] == expected["candidates"]
        assert [match.score for match in matches] == pytest.approx(expected["scores"], rel=1e-4, abs=2e-3)
        model.set_rejection(0.2)
        assert [threshold, model.threshold] == pytest.approx(expected["thresholds"])
        assert storage.enrolled_names(path) == ["s21"]


def with_pretrained_weights(fixture, recipe, folder):
    """The pretrained networks are not ours to ship, so the fixture lacks their tensors. This puts them back."""
    tensors = Recognizer.from_config(recipe, "cpu").state_dict()
    networks = {name: tensor.contiguous() for name, tensor in tensors.items() if ".network." in name}
    with safe_open(fixture, "pt") as file:
        save_file(load_file(fixture) | networks, folder / fixture.name, file.metadata())
    return folder / fixture.name


@pytest.mark.parametrize("name", ["eigenfaces", "fisherfaces", "bp", "rbf", "own_stages", "robust", "deep", "fused"])
def test_a_model_of_format_2_also_after_saving_it_again(name, orl, tmp_path, request, monkeypatch):
    """These were trained on demo faces: Olivetti Research Laboratory (Samaria and Harter, 1994)."""
    expected = json.loads((FIXTURES / "format_2.json").read_text("utf-8"))[name]
    old = FIXTURES / f"format_2_{name}.safetensors"
    if name in ("deep", "fused"):
        request.getfixturevalue("weights")
        old = with_pretrained_weights(old, name, tmp_path)
    monkeypatch.setattr(plugins, "_registered", {})
    register("pca2d", TwoDPCA)
    register("normalised", Normalised)
    Recognizer.load(old, "cpu").save(tmp_path)
    for path in (old, tmp_path):
        model = Recognizer.load(path, "cpu")
        matches, threshold = model.identify(orl[[0, 4, 12, 20, 30, 31], 7]), model.threshold
        assert model.names == expected["people"]
        assert [match.name for match in matches] == expected["names"]
        if name in ("deep", "fused"):  # balancing moves their scores, and so whom a stranger is nearest to
            known = [index for index, person in enumerate(["s1", "s5", "s13", "s21"]) if person in model.names]
            for index in known:
                assert matches[index].candidate == expected["candidates"][index]
                assert matches[index].score == pytest.approx(expected["scores"][index], abs=0.1)
            assert model.prior.tails and storage.enrolled_names(path) == ["s21"]
            continue
        assert [match.candidate for match in matches] == expected["candidates"]
        assert [match.score for match in matches] == pytest.approx(expected["scores"], rel=1e-4, abs=2e-3)
        model.set_rejection(0.2)
        assert [threshold, model.threshold] == pytest.approx(expected["thresholds"])


@pytest.mark.filterwarnings("ignore:The faces enrolled")
def test_a_deep_model_of_format_2_scores_as_one_that_is_trained_now(weights, orl, tmp_path):
    old = Recognizer.load(with_pretrained_weights(FIXTURES / "format_2_deep.safetensors", "deep", tmp_path), "cpu")
    new = Recognizer.from_config("deep", "cpu").fit(
        orl[[0, 4, 12], :4].reshape(12, 112, 92), np.repeat(old.names[:3], 4)
    )
    new.enroll("s21", orl[20, :4], force=True)
    probes = orl[[0, 4, 12, 20, 30], 8]
    assert [match.score for match in old.identify(probes)] == pytest.approx(
        [m.score for m in new.identify(probes)], abs=0.04
    )
    assert old.threshold == pytest.approx(new.threshold, abs=0.01)
    old.enroll("s31", orl[30, :2])
    old.forget("s13")
    assert [match.name for match in old.identify(probes)] == ["s1", "s5", None, "s21", "s31"]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.safetensors"
    Recognizer([PCA(4)]).fit(*generated_faces(3, 4)).save(path)
    return path


def test_foreign_and_newer_files(tmp_path):
    path, newer = tmp_path / "model.safetensors", {"format": "torchface", "format_version": "4"}
    for write, message in [
        (lambda: None, "There is no model"),
        (lambda: torch.save({}, path), "not a torchface model"),
        (lambda: save_file({"weight": torch.ones(1)}, path), "safetensors file, but not a torchface model"),
        (lambda: save_file({"weight": torch.ones(1)}, path, newer), "format 4, newer .* Upgrade"),
    ]:
        write()
        with pytest.raises(UserError, match=message):
            Recognizer.load(path)


@given(st.floats(0, 0.999))
def test_a_cut_off_file(saved, share):
    cut = saved.with_name("cut")
    cut.write_bytes(saved.read_bytes()[: int(share * saved.stat().st_size)])
    with pytest.raises(UserError, match="cut off"):
        Recognizer.load(cut)


@given(st.data())
def test_a_changed_header_gives_a_working_model_or_a_message(saved, data):
    content = bytearray(saved.read_bytes())
    content[data.draw(st.integers(0, 8 + int.from_bytes(content[:8], "little")))] = data.draw(
        st.sampled_from(b'0129-"[]{},.xe')
    )
    saved.with_name("changed").write_bytes(content)
    try:
        model = Recognizer.load(saved.with_name("changed"))
    except UserError as error:
        # A stage whose name has changed cannot be told from a user's own.
        assert "changed" in str(error) or "whose code is not saved" in str(error)
    else:
        assert len(model.identify(generated_faces(3, 1)[0])) == 3


def test_only_what_is_kept_is_stored(orl, tmp_path):
    Recognizer([PCA(20)], reject=None).fit(orl[:15].reshape(150, 112, 92), range(150)).save(tmp_path)
    assert (tmp_path / "model.safetensors").stat().st_size < 1.05 * 21 * 10304 * 4


@pytest.fixture
def run(cli, people, orl, tmp_path):
    cli(
        "train",
        "--config",
        "yale_baselines",
        "--data",
        people,
        "--set",
        "split={test: [1]}",
        "--set",
        "grid=null",
        "--set",
        "report.faces=false",
        "--out",
        "run",
    )
    write_people(tmp_path / "new", {"Eve": orl[5, :3], "Flo": orl[6, :3], "Gus": orl[7, :3]})
    return tmp_path / "run"


COMMANDS = {
    "train": ["train", "--config", "run/config.yaml", "--set", "classifier=knn", "--out", "run", "--overwrite"],
    "enroll": ["enroll", "--model", "run", "Eve", "new/Eve"],
    "forget": ["forget", "--model", "run", "Ada"],
}
# The real command, which waits to be killed once it has written the new model and before it moves it into place.
STALLING = """
import os, time
from pathlib import Path
from torchface.cli import main
os.fsync = lambda file: (Path("stalled").touch(), time.sleep(100))
main()
"""


@posix
@pytest.mark.parametrize(
    ("command", "sent"), [("train", "SIGKILL"), ("train", "SIGINT"), ("enroll", "SIGKILL"), ("forget", "SIGINT")]
)
def test_a_kill_leaves_the_earlier_model_whole(run, cli, command, sent):
    before = (run / "model.safetensors").read_bytes()
    process = subprocess.Popen(
        [sys.executable, "-c", STALLING, *COMMANDS[command]],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    )
    while not (run.parent / "stalled").exists() and process.poll() is None:
        time.sleep(0.02)
    process.send_signal(getattr(signal, sent))
    assert b"Traceback" not in process.communicate()[1] and process.returncode != 0
    assert (run / "model.safetensors").read_bytes() == before
    cli(*COMMANDS[command])
    assert (run / "model.safetensors").read_bytes() != before and not list(run.glob(".*partial*"))


@posix
@pytest.mark.parametrize("command", COMMANDS)
def test_a_full_disk_leaves_the_earlier_model_whole(run, command):
    import resource

    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    outcome = python(
        "-m",
        "torchface",
        *COMMANDS[command],
        cwd=run.parent,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
    )
    assert outcome.returncode == 2 and "Traceback" not in outcome.stderr
    assert {path: path.read_bytes() for path in run.rglob("*") if path.is_file()} == before


def test_two_at_once_lose_nothing(run):
    with storage.editing(run):
        commands = [["enroll", "--model", "run", name, f"new/{name}"] for name in ("Eve", "Flo")] + [COMMANDS["forget"]]
        processes = [subprocess.Popen([sys.executable, "-m", "torchface", *words]) for words in commands]
        time.sleep(3)  # so that all are waiting when the lock is freed
    assert [process.wait(100) for process in processes] == [0, 0, 0]
    assert sorted(Recognizer.load(run).names) == ["Bo", "Cy", "Di", "Eve", "Flo"]


def test_a_model_holds_no_path_and_still_finds_its_test_set(run, cli, people, tmp_path):
    assert tmp_path.name.encode() not in (run / "model.safetensors").read_bytes()
    (tmp_path / "elsewhere").mkdir()
    os.chdir(tmp_path / "elsewhere")
    cli("evaluate", "--model", run)
    shutil.copy(run / "model.safetensors", ".")
    assert "--set data.path=PATH" in cli("evaluate", "--model", ".", status=2).err
    assert "4 test images" in cli("evaluate", "--model", ".", "--set", f"data.path={people}").out


def test_forget_leaves_no_copy_of_the_model_and_no_cached_face(run, cli):
    killed = run / f"{STAGING_PREFIX}killed"
    killed.mkdir()
    shutil.copy(run / "model.safetensors", killed)
    assert cache.cache_file().exists()
    assert "config.yaml" in cli("forget", "--model", run, "Ada").out
    assert not killed.exists() and not cache.cache_file().exists()


def test_training_does_not_overwrite_the_enrolled_unless_told_to(run, cli):
    cli(*COMMANDS["enroll"])
    before = (run / "model.safetensors").read_bytes()
    assert "those of Eve" in cli(*COMMANDS["train"], status=2).err
    assert (run / "model.safetensors").read_bytes() == before
    cli(*COMMANDS["train"], "--discard-enrolled")
    assert "Eve" not in Recognizer.load(run).names


def test_a_folder_that_cannot_be_written_is_refused_before_training(cli, monkeypatch):
    def read_only(**_):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(tempfile, "TemporaryFile", read_only)
    assert "Nothing can be written" in cli("train", "--data", "nowhere", "--out", "new/run", status=2).err
