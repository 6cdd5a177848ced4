import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from tests.helpers import ROOT, generated_faces, metrics, python, read_csv, write_people
from torchface import Recognizer
from torchface.cli.options import overrides
from torchface.data.sets.pixel_file import PixelFile

CONFIG = "split: {test: [1, 2]}\nfeatures: [{pca: {components: 8}}]\n"


@pytest.fixture
def train(cli, people, tmp_path, no_figures):
    (tmp_path / "config.yaml").write_text(CONFIG)
    return lambda *words, status=0: cli("train", "--config", "config.yaml", "--data", people, *words, status=status)


def test_the_scripts_train_and_evaluate(tmp_path):
    trained = python(
        ROOT / "train.py",
        "--config",
        ROOT / "configs/ar_pca_knn.yaml",
        "--data",
        "demo",
        "--device",
        "cpu",
        cwd=tmp_path,
    )
    (run,) = (tmp_path / "runs").iterdir()
    assert "Used 40 of 40 people and 400 of 400 images" in trained.stdout and "tensorboard --logdir" in trained.stdout
    assert np.shape(metrics(run)["grid"]["accuracy"]) == (6, 16) and metrics(run)["train_count"] == 280
    assert (
        python(ROOT / "evaluate.py", "--model", run / "model.safetensors", "--out", "again", cwd=tmp_path).returncode
        == 0
    )
    assert read_csv(tmp_path / "again/predictions.csv") == read_csv(run / "predictions.csv")


def test_help_loads_no_torch_and_identify_no_matplotlib(train, people, tmp_path):
    train("--out", "run")
    assert " torch\n" not in python("-X", "importtime", "-m", "torchface", "train", "--help").stderr
    identified = python("-X", "importtime", "-m", "torchface", "identify", "--model", tmp_path / "run", people)
    assert identified.returncode == 0 and "matplotlib" not in identified.stderr


def test_missing_data_offers_the_demo(cli):
    error = cli("train", "--config", "ar_pca_bp", "--device", "cpu", status=2).err
    assert "Put the faces at" in error and "torchface train --config ar_pca_bp --device cpu --data demo" in error
    assert not Path("runs").exists()


def test_the_saved_config_repeats_the_run(train, cli, monkeypatch):
    train(
        "--out", "run", "--set", "split={test_share: 0.4}", "--set", "seed=3", "--set", "classifier={bp: {epochs: 20}}"
    )
    monkeypatch.chdir("run")
    cli("train", "--config", "config.yaml", "--out", "again")
    assert read_csv("again/predictions.csv") == read_csv("predictions.csv")


def test_runs_are_not_overwritten_unless_asked_and_then_only_torchfaces_files(train, cli):
    train()
    train()
    assert len(list(Path("runs").iterdir())) == 2
    train("--out", "run")
    Path("run/figures").mkdir(exist_ok=True)
    Path("run/figures/mine.png").write_text("mine")
    model = Path("run/model.safetensors").read_bytes()
    assert "--overwrite" in train("--out", "run", status=2).err
    train("--out", "run", "--overwrite", "--set", "pca.components=999", status=2)
    assert (
        "holds the results of train" in cli("evaluate", "--model", "run", "--out", "run", "--overwrite", status=2).err
    )
    assert Path("run/model.safetensors").read_bytes() == model
    train("--out", "run", "--overwrite", "--set", "pca.components=3")
    assert Path("run/model.safetensors").read_bytes() != model and Path("run/figures/mine.png").read_text() == "mine"
    assert len(list(Path("run").glob("events.*"))) == 1
    assert "did not write: config.yaml" in train("--out", ".", "--overwrite", status=2).err
    assert Path("config.yaml").read_text() == CONFIG


def test_evaluate_knows_images_by_content(train, cli, people, orl):
    train("--out", "run")
    (people / "Ada/1.png").rename(people / "Ada/renamed.png")
    write_people(people, {"Eve": orl[9, :3]})
    cli("evaluate", "--model", "run", "--out", "own")
    assert (metrics("own")["accuracy"], metrics("own")["test_count"]) == (metrics("run")["accuracy"], 8)

    for file in people.glob("Bo/*.png"):
        Image.open(file).save(file.with_suffix(".bmp"))
        file.unlink()
    cli("evaluate", "--model", "run", "--data", people, "--out", "all")
    assert (metrics("all")["test_count"], metrics("all")["data"]["trained_on"], metrics("all")["data"]["unknown"]) == (
        8,
        16,
        3,
    )

    shutil.copy(people / "Cy/3.png", people / "Cy/1.png")
    assert "has changed: 1 image of Cy" in cli("evaluate", "--model", "run", status=2).err
    assert "matched by name" in cli("evaluate", "--model", "run", "--data", "demo", status=2).err


def test_damaged_images_are_all_listed_unless_skipped(train, cli, people):
    (people / "Ada/3.png").write_bytes(b"")
    (people / "Di/1.png").write_bytes((people / "Di/1.png").read_bytes()[:200])
    assert all(part in train(status=2).err for part in ("Ada/3.png: the file is empty", "Di/1.png", "--skip-damaged"))
    assert "22 of 24 images" in train("--skip-damaged", "--out", "run").out
    assert "Di/1.png" in Path("run/report.html").read_text("utf-8")
    identified = cli("identify", "--model", "run", people, "nowhere.png", "--json", status=2)
    assert len(identified.lines) == 22 and "3.png" in identified.err and "nowhere.png" in identified.err


def test_check(cli, people):
    shutil.copy(people / "Ada/1.png", people / "Ada/7.png")
    Image.open(people / "Bo/1.png").save(people / "Cy/7.bmp")
    Image.new("L", (30, 40)).save(people / "Di/7.png")
    (people / "Di/8.jpg").write_text("no")
    out = cli("check", people, "--out", "checked").out
    for part in (
        "4 people, 27 readable images",
        "46x56 (26), 30x40 (1)",
        "two names: 1\n  Bo/1.png = Cy/7.bmp",
        "Duplicates: 1\n  Ada/1.png = Ada/7.png",
        "Di/8.jpg",
    ):
        assert part in out
    assert Image.open("checked/contact_sheet.png").width > 400


def test_identify_enroll_and_forget(cli, people, orl, tmp_path, no_figures):
    assert "--config robust" in cli("train", "--data", people, "--out", "run").err
    write_people(tmp_path / "new", {"first": orl[20, :5], "later": orl[20, 5:6], "Ada": orl[0, 6:8]})

    def who():
        (line,) = cli("identify", "--model", "run", "new/later", "--json").lines
        assert line.keys() >= {"file", "name", "score", "reason", "box"}
        return line["name"], line["reason"]

    assert who() == (None, "unknown")
    assert "new person" in cli("enroll", "--model", "run", "Zoé", "new/first").out
    assert who() == ("Zoé", None)
    assert "already known" in cli("enroll", "--model", "run", "Zoé", "new/later/1.png").out
    assert "also match Ada" in cli("enroll", "--model", "run", "Adah", "new/Ada").err
    assert "image cache" in cli("forget", "--model", "run", "Zoé").out
    assert who() == (None, "unknown")
    assert "nobody named Zoé" in cli("forget", "--model", "run", "Zoé", status=2).err
    assert "ambiguous (best: Bo)" in cli("identify", "--model", "run", people / "Bo/1.png", "--margin", 9).out
    Image.new("L", (46, 56)).save("blank.png")
    assert "not enrolled" in cli("enroll", "--model", "run", "Wall", "blank.png", status=2).err
    assert Recognizer.load("run").names == ["Ada", "Bo", "Cy", "Di", "Adah"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--set", "pca.componets=3"], "Did you mean components"),
        (["--set", "knn.k"], "NAME=VALUE"),
        (["--set", "knn.k=99"], "knn.k is 99, but there are only 16"),
        (["--set", "split.test=1-6"], "no images to train on"),
        (["--set", "classifier={bp: {hidden: 2000000000}}"], "over the limit"),
        (["--device", "tpu"], "--device auto"),
        (["--out", "config.yaml/run"], "is a file"),
    ],
)
def test_mistakes_get_one_short_line(train, words, message):
    error = train(*words, status=2).err
    assert message in error and error.count("\n") == 1 and len(error) < 200


def test_data_past_the_memory_setting_is_streamed_to_the_same_result(cli, monkeypatch, no_figures, tmp_path):
    images, labels = generated_faces(10, 450)
    savemat(
        tmp_path / "set.mat",
        {"x": images // 8 + np.random.default_rng(0).integers(0, 200, images.shape, np.uint8), "y": labels},
    )
    words = "train", "--config", "ar_pca_lda", "--set", "data={path: set.mat}", "--set", "split={test_share: 0.1}"
    words += "--set", "grid={pca.components: [5, 100]}", "--set", "reject.folds=2"
    cli(*words, "--out", "held")
    sizes, read = [], PixelFile.__getitem__
    monkeypatch.setattr(
        PixelFile, "__getitem__", lambda self, indices: sizes.append(len(indices)) or read(self, indices)
    )
    cli(*words, "--set", "data.memory_mb=1", "--out", "streamed")
    assert sizes and max(sizes) <= 2048
    assert metrics("streamed")["grid"] == metrics("held")["grid"] and 0.2 < metrics("held")["accuracy"] < 1
    assert metrics("streamed")["threshold"] == pytest.approx(metrics("held")["threshold"], rel=1e-3)


def test_a_name_spelled_another_way_is_the_same_person_in_every_command(train, cli, people, orl, tmp_path):
    (people / "Ada").rename(people / "Ada_King")
    train("--out", "run")
    write_people(tmp_path / "more", {"ada king": orl[0, 6:]})
    cli("evaluate", "--model", "run", "--data", "more", "--out", "again")
    assert metrics("again")["class_accuracy"].keys() == {"Ada_King"} and metrics("again")["data"]["unknown"] == 0
    assert "to Ada_King, who was already known" in cli("enroll", "--model", "run", "ada king", "more", "--force").out
    assert len(cli("identify", "--model", "run", "more", "--only", "ADA KING", "--json").lines) == 4
    assert "Forgot Ada_King" in cli("forget", "--model", "run", "Ada King").out


def test_enroll_takes_each_photo_of_a_folder_once_and_no_videos(train, cli, orl, tmp_path):
    train("--out", "run")
    write_people(tmp_path, {"new": orl[0, 6:]})
    Path("new/clip.mp4").touch()
    enrolled = cli("enroll", "--model", "run", "Ada", "new", "new/1.png", "--force")
    assert "Added 4 faces" in enrolled.out and "videos are left out" in enrolled.err
    assert "no photos" in cli("enroll", "--model", "run", "Ada", "new/clip.mp4", status=2).err


def test_a_pattern_that_the_shell_left_gives_what_the_shell_would(train, cli, people, monkeypatch):
    train("--out", "run")
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(people.parent))
    assert len(cli("identify", "--model", "run", "~/people/[AB]*", "--json").lines) == 12


def test_the_csv_file_may_lie_among_the_marked_copies(train, cli, people):
    train("--out", "run")
    Path("marked").mkdir()
    words = "identify", "--model", "run", people / "Bo", "--annotate", "marked"
    cli(*words, "--csv", "marked/faces.csv")
    assert len(read_csv("marked/faces.csv")) == len(list(Path("marked").glob("*.jpg"))) == 6
    assert "--out" not in cli(*words, status=2).err  # which identify does not have


@pytest.mark.parametrize("key", ["data.path", "data.test_folder", "data.labels_file", "data.labels_variable"])
@pytest.mark.parametrize("text", ["2021.10", "day: 2", "[old] #2"])
def test_names_of_files_folders_and_columns_are_taken_as_typed(key, text):
    assert overrides([f"{key}={text}"]) == {key: text}


def test_check_reads_the_images_as_its_settings_say(cli, people):
    assert "Unreadable files: 24" in cli("check", people, "--set", "image.box=[0, 0, 99, 99]").out


def test_a_command_lets_python_clean_up_as_it_exits(tmp_path):
    """Otherwise a plugin's finalizers never run, and Triton, which `export` loads, prints pages about leaks."""
    (tmp_path / "mine.py").write_text(
        "class Cycle:\n"
        "    def __init__(self): self.itself = self\n"
        "    def __del__(self): print('cleaned up')\n"
        "cycle = Cycle()\n"
    )
    outcome = python("-m", "torchface", "identify", "--plugin", "mine.py", "--model", "none", "a.png", cwd=tmp_path)
    assert "cleaned up" in outcome.stdout
