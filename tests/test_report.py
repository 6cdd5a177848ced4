import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.io import savemat
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.helpers import metrics, read_csv
from torchface import run_experiment, write_run
from torchface.report.canvas import font_for, legible
from torchface.text import printable, spreadsheet_text

HOSTILE = '<b>张三</b>, "=1+1"'
NAMES = [HOSTILE, "=cmd()", "$\\frac{$", "tab\tand\x1b[31m\nline", "_Zoé", "Ada"]
FACE_FIGURES = {"mean_face", "centred_faces", "eigenfaces", "reconstructions", "mistakes", "refused", "let_in"}
OTHER_FIGURES = {
    "grid_heat_map",
    "grid_curves",
    "grid_mean",
    "grid_waterfall",
    "spectrum",
    "scatter_2d",
    "scatter_3d",
    "confusion",
    "cumulative_match",
    "bp_training",
    "open_set",
}


@pytest.fixture(scope="module")
def config(tmp_path_factory, orl):
    """In a .mat file, as no folder can have a slash in its name."""
    path = tmp_path_factory.mktemp("secret_folder") / "faces.mat"
    savemat(path, {"x": orl[:6, :, ::2, ::2].reshape(60, 56, 46), "names": np.array(NAMES, dtype=object).repeat(10)})
    return {
        "data": {"path": path},
        "split": {"test": "1-4", "strangers": 0.1},
        "features": [{"pca": {"components": 3}}],
        "classifier": {"bp": {"epochs": 30}},
        "distort": {"block": 0.3},
        "grid": {"bp.hidden": [20, 100], "pca.components": [3, 10, 25]},
    }


@pytest.fixture(scope="module")
def run(config, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    write_run(run_experiment(config), folder)
    return folder


def figures(folder):
    return {path.stem for path in (folder / "figures").iterdir()}


def test_every_figure_is_a_file_with_something_on_it(run):
    assert figures(run) == FACE_FIGURES | OTHER_FIGURES
    for path in (run / "figures").iterdir():
        assert (np.asarray(Image.open(path).convert("L"))[45:] < 200).mean() > 0.01


def test_tensorboard_has_the_figures_curves_and_settings(run):
    events = EventAccumulator(str(run)).Reload()
    assert {tag.split("/")[1] for tag in events.Tags()["images"]} == figures(run)
    curve = events.Scalars("grid/bp.hidden = 100 by pca.components")
    assert [point.step for point in curve] == [3, 10, 25]
    assert [point.value for point in curve] == pytest.approx(metrics(run)["grid"]["accuracy"][1])
    assert len(events.Scalars("bp/loss")) == len(events.Scalars("bp/accuracy")) == 30
    assert b"bp.momentum" in events.PluginTagToContent("hparams")["_hparams_/session_start_info"]
    (labels,) = run.rglob("metadata.tsv")
    assert len(labels.read_text("utf-8").splitlines()) == 20 and "\t" not in labels.read_text("utf-8")
    assert np.asarray(Image.open(labels.with_name("sprite.png")).convert("L"))[:48, 10:38].mean() < 200


def test_the_report_and_the_events_hold_no_paths_and_need_no_network(run):
    page = (run / "report.html").read_text("utf-8")
    assert "secret_folder" not in page and b"secret_folder" not in next(run.glob("events.*")).read_bytes()
    assert not re.search(r'<script|<link|url\(|src="(?!data:)', page)


def test_csv_cells_are_not_formulas(run):
    labels = {row["label"] for row in read_csv(run / "predictions.csv")}
    assert {HOSTILE, "'=cmd()"} <= labels


def test_the_terminal_gets_no_control_characters(run, cli, config):
    out = cli("check", config["data"]["path"]).out
    assert "\x1b" not in out and HOSTILE in out and r"tab\tand\x1b[31m\nline" in out


def test_one_setting_leaves_faces_out_of_every_output(config, cli, tmp_path):
    write_run(run_experiment(config | {"report": {"faces": False}}), tmp_path / "run")
    cli("evaluate", "--model", "run", "--out", "again")
    assert figures(tmp_path / "run") == OTHER_FIGURES and not figures(tmp_path / "again") & FACE_FIGURES
    assert not list(tmp_path.rglob("sprite.png"))


def test_two_classes_get_the_score_plot(tmp_path):
    write_run(
        run_experiment("sex_pca_lda", overrides={"data.path": "demo", "data.classes": "people", "data.people": 2}),
        tmp_path,
    )
    assert figures(tmp_path) >= {"scores", "directions"}


def test_names_are_drawn_with_a_font_that_has_them_or_as_codes():
    assert legible("Zoé") == "Zoé" and legible("\U000f0123") == "U+F0123 "
    assert legible("张") == ("张" if font_for("张") else "U+5F20 ")


@given(st.text())
def test_any_text_is_one_harmless_line(text):
    assert len(printable(text).splitlines()) <= 1 and "\x1b" not in printable(text)
    assert not re.match(r"\s*([=@]|[-+](?![0-9.]+$))", spreadsheet_text(text))


PROBE = """<iframe src="report.html" onload="
  const page = this.contentDocument;
  document.body.textContent = JSON.stringify({
    drawn: [...page.querySelectorAll('figure')].filter(f => f.querySelector('img').naturalWidth > 100).map(f => f.id),
    bold: page.querySelectorAll('b').length,
    text: page.body.innerText})"></iframe>"""


def test_in_a_browser_every_figure_is_drawn_and_names_are_text(run, tmp_path):
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not browser:
        pytest.skip("needs Chromium on the PATH")
    shutil.copy(run / "report.html", tmp_path)
    (tmp_path / "probe.html").write_text(PROBE)
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    flags += ["--allow-file-access-from-files", f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    dom = subprocess.run(
        [browser, *flags, (tmp_path / "probe.html").as_uri()], capture_output=True, timeout=120
    ).stdout.decode()
    seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))
    assert set(seen["drawn"]) == figures(run) and seen["bold"] == 0 and HOSTILE in seen["text"]
