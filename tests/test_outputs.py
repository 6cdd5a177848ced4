"""An output replaces only what the same command wrote, never an input, and is written whole or not at all."""

import json
import os
import random
import shutil
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from tests.helpers import metrics, read_csv
from tests.test_plugins import PLUGIN, REGISTER
from torchface import Recognizer, UserError, export
from torchface.cli import COMMANDS, identifying, main
from torchface.config import plugins
from torchface.outputs.manifest import MANIFEST
from torchface.report import comparison_folder

COMPARISON = "methods: {e: eigenfaces}\nprotocols: {p: {data: {path: people}, split: {test: [1]}}}"
# What each command is given, before the place to write.
WORDS = {
    "train": ["train", "--config", "eigenfaces", "--data", "people", "--set", "split={test: [1]}", "--out"],
    "evaluate": ["evaluate", "--model", "train", "--out"],
    "compare": ["compare", "--config", "paper.yaml", "--out"],
    "cluster": ["cluster", "people", "--model", "pixels.safetensors", "--out"],
    "check": ["check", "people", "--out"],
    "pca": ["pca", "table.csv", "--out"],
    "identify": ["identify", "--model", "train", "people", "--annotate"],
    "faces.csv": ["identify", "--model", "train", "people", "--csv"],
    "model.onnx": ["export", "--model", "train"],
}


def contents(folder="."):
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path: path.read_bytes() for path in files}


@pytest.fixture
def outputs(cli, people, no_figures, monkeypatch):
    """Every command's output, named after it, with some files of the user's around and inside them."""
    monkeypatch.setattr(comparison_folder, "_figures", lambda *_: [])
    onnx = pytest.importorskip("onnx")
    monkeypatch.setattr(export, "_converted", lambda _: onnx.ModelProto(ir_version=8))  # tracing takes seconds
    Path("paper.yaml").write_text(COMPARISON)
    Path("table.csv").write_text("a,b\n1,5\n2,3\n4,4\n")
    Path("theirs.onnx").write_bytes(onnx.ModelProto(ir_version=8, producer_name="other").SerializeToString())
    copies = sorted(people.glob("*/1.png"))
    Recognizer().fit(copies, [file.parent.name for file in copies]).save("pixels.safetensors")
    for file in copies:
        shutil.copy(file, file.with_name("7.png"))  # so that `cluster` finds groups
    for name, words in WORDS.items():
        cli(*words, name)
    Path("mine").mkdir()
    for name in ("config.yaml", "report.html", "metrics.json", "faces.csv", "scores.csv", "contact_sheet.png", "Ada"):
        Path("mine", name).write_text("mine")
    Path("train/notes.txt").write_text("mine")


def status_of(words, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["torchface", *map(str, words)])
    with pytest.raises(SystemExit) as ending:
        main()
    return ending.value.code or 0


def test_every_command_that_writes_is_tried_here():
    writing = {words[0] for words in WORDS.values()}
    assert writing == COMMANDS.keys() - {"enroll", "forget", "verify", "cache", "find", "tag"}  # see test_tags.py


@pytest.mark.filterwarnings("ignore")
def test_no_command_changes_a_byte_that_it_did_not_write(outputs, monkeypatch):
    chance, before = random.Random(0), contents()
    if os.name == "posix":
        os.symlink("people/Ada/2.png", "link.csv")
        os.symlink("people", "linked")
        os.link("table.csv", "hard.onnx")
    users = ["people", "people/Ada", "mine", "table.csv", "theirs.onnx", "link.csv", "hard.onnx", "linked", "."]
    for name, words in WORDS.items():
        inner = chance.sample(sorted(str(path) for path in before if path.parts[0] != name), 6)
        for target in [*(other for other in WORDS if other != name), *users, "train/model.safetensors", *inner]:
            status = status_of([*words, target, "--overwrite"], monkeypatch)
            after = contents()
            assert status in (0, 2) and [path for path in before if after.get(path) != before[path]] == [], words
            for path in after.keys() - before.keys() - {Path(link) for link in users}:
                path.unlink()  # new files beside the user's harm nothing, but would be the next command's input


@pytest.mark.parametrize(
    "words",
    [
        ["train", "--config", "eigenfaces", "--data", "cluster/people", "--out", "cluster"],
        ["cluster", "cluster/people", "--model", "pixels.safetensors", "--out", "cluster"],
        ["identify", "--model", "train", "identify/Ada", "--annotate", "identify"],
        ["pca", "pca/scores.csv", "--out", "pca"],
    ],
    ids=lambda words: words[0],
)
def test_a_commands_earlier_output_is_kept_when_it_is_the_input(outputs, cli, words):
    before = contents()
    error = cli(*words, "--overwrite", status=2).err
    assert contents() == before and ("inputs" in error or "results of cluster" in error)


def test_every_command_replaces_its_own_output_also_that_of_version_0_2(outputs, cli):
    for name, words in WORDS.items():
        if (manifest := Path(name, MANIFEST)).exists():
            cli(*words, name, "--overwrite")
            manifest.write_text(json.dumps(list(json.loads(manifest.read_text())["files"])))
            assert f"results of {name}" in cli(*WORDS["pca" if name == "check" else "check"], name, status=2).err
        cli(*words, name, "--overwrite")
    assert Path("train/notes.txt").read_text() == "mine"


def test_an_output_that_the_user_has_edited_is_theirs(outputs, cli):
    for name, file in (("compare", "compare/table.tex"), ("faces.csv", "faces.csv")):
        Path(file).write_text(edited := "mine," + Path(file).read_text())
        assert Path(file).name in cli(*WORDS[name], name, "--overwrite", status=2).err
        assert Path(file).read_text() == edited
    with pytest.raises(UserError, match="is not a torchface model"):
        Recognizer.load("train").save("people/Ada/1.png")


@pytest.fixture
def identify(cli, people, no_figures):
    cli(*WORDS["train"], "train")
    return lambda *words, status=0: cli(*WORDS["faces.csv"], "faces.csv", *words, status=status)


def test_a_csv_file_is_whole_or_untouched_on_a_full_disk(identify, monkeypatch):
    identify()
    before = contents()
    monkeypatch.setattr(os, "fsync", Mock(side_effect=OSError(28, "No space left on device")))
    assert "faces.csv was not written: No space" in identify("--overwrite", "--only", "Bo", status=2).err
    assert contents() == before


def test_of_two_that_write_one_csv_file_the_later_is_told(identify, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: Path("faces.csv").write_text("the other's"))
    assert "was not written" in identify(status=2).err and Path("faces.csv").read_text() == "the other's"


def test_ctrl_c_keeps_the_rows_so_far_and_any_earlier_file(identify, monkeypatch):
    def stopped(self, sources):
        run(self, sources[:5])
        raise KeyboardInterrupt

    run = identifying._Identifier.run
    monkeypatch.setattr(identifying._Identifier, "run", stopped)
    assert "faces.csv has only the 5 rows so far" in identify(status=130).err
    before = Path("faces.csv").read_bytes()
    assert "faces-partial-1.csv has only" in identify("--overwrite", status=130).err
    assert Path("faces.csv").read_bytes() == before and len(read_csv("faces-partial-1.csv")) == 5


def test_only_can_be_given_twice(identify):
    identify("--only", "Ada", "--only", "bo", "--false-accept-rate", 1)
    assert {row["name"] for row in read_csv("faces.csv")} == {"Ada", "Bo"}


def test_results_are_written_when_the_model_cannot_be(cli, people, no_figures, monkeypatch):
    monkeypatch.setattr(plugins, "_registered", {})
    monkeypatch.setattr(sys, "path", list(sys.path))
    unsavable = PLUGIN.replace("return self", "self.axes = (lambda a: lambda: a)(self.axes)")
    Path("mine.py").write_text(unsavable.replace("@ self.axes", "@ self.axes()") + REGISTER)
    words = *WORDS["train"], "run", "--overwrite"
    mine = "--plugin", "mine.py", "--set", "features=[two_d_pca]"
    outcome = cli(*words, *mine)
    assert "Accuracy" in outcome.out and "cannot hold TwoDPCA.axes" in outcome.err
    assert "not saved" in str(metrics("run")["notes"]) and not Path("run/model.safetensors").exists()

    cli(*words)
    before = contents("run")
    assert "results go to a new one" in cli(*words, *mine).err
    assert contents("run") == before and metrics(next(Path("runs").iterdir()))["accuracy"]


def test_the_advice_of_forget_is_true(outputs, cli):
    for model, has_learned in (("train", True), ("pixels.safetensors", False)):
        advice = cli("forget", "--model", model, "Ada").out
        assert "ONNX export" in advice and ("learned from everyone" in advice) == has_learned
