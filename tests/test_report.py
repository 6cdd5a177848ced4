import re
import subprocess

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.io import savemat
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import SESSION_START_INFO_TAG, parse_session_start_info_plugin_data

import torchface
from tests.browser import on_screens, printed_on_a4
from tests.helpers import metrics, read_csv
from tests.latex import typeset
from torchface import run_experiment, write_run
from torchface.config.registry import STAGES
from torchface.experiment.grid_table import GridTable
from torchface.experiment.result import Grid
from torchface.report import canvas, dashboard, lettering, plots, summary, wording
from torchface.report.figure_files import write_figures
from torchface.text import printable, spreadsheet_text

HOSTILE = '<b>张三</b>, "=1+1"'
NAMES = [HOSTILE, "=cmd()", "$\\frac{$", "tab\tand\x1b[31m\nline", "_Zoé", "Ada"]
OUTCOMES = {"named", "refused", "misnamed", "let_in"}
FACE_FIGURES = {"mean_face", "centred_faces", "eigenfaces", "reconstructions", "mistakes", *OUTCOMES}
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
    "roc",
    "det",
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
        "grid": {"bp.hidden": [20, 100], "pca.components": {"from": 3, "to": 18}},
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
    for path in (run / "figures").glob("*.png"):
        assert (np.asarray(Image.open(path).convert("L"))[90:] < 200).mean() > 0.01


def test_tensorboard_has_the_figures_curves_and_settings(run):
    events = EventAccumulator(str(run)).Reload()
    assert {tag.split("/")[1] for tag in events.Tags()["images"]} == figures(run)
    curve = events.Scalars("grid/bp.hidden = 100 by pca.components")
    assert [point.step for point in curve] == list(range(3, 19))
    assert [point.value for point in curve] == pytest.approx(metrics(run)["grid"]["accuracy"][1])
    assert len(events.Scalars("bp/loss")) == len(events.Scalars("bp/training_accuracy")) == 30
    overlaid = [EventAccumulator(str(folder)).Reload().Tags()["scalars"] for folder in run.glob("grid*_*")]
    assert overlaid == [["grid/all rows by pca.components"]] * 2  # a run, and so a colour, for each
    (labels,) = run.rglob("metadata.tsv")
    assert len(labels.read_text("utf-8").splitlines()) == 20 and "\t" not in labels.read_text("utf-8")
    assert np.asarray(Image.open(labels.with_name("sprite.png")).convert("L"))[:48, 10:38].mean() < 200


def test_the_report_and_the_events_hold_no_paths_and_need_no_network(run):
    page = (run / "report.html").read_text("utf-8")
    assert "secret_folder" not in page and not any(
        b"secret_folder" in path.read_bytes() for path in run.rglob("events.*")
    )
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


def session(folder):
    """The name, settings and accuracy of the one row that a run folder has in the HPARAMS tab."""
    runs = {path.parent.name: EventAccumulator(str(path)).Reload() for path in folder.rglob("events.*")}
    ((name, events),) = [entry for entry in runs.items() if SESSION_START_INFO_TAG in entry[1].summary_metadata]
    start = parse_session_start_info_plugin_data(events.PluginTagToContent("hparams")[SESSION_START_INFO_TAG])
    settings = {key: getattr(value, value.WhichOneof("kind")) for key, value in start.hparams.items()}
    return name, settings, events.Scalars("accuracy")[0].value


def test_hparams_has_every_setting_and_other_settings_are_another_run(config, tmp_path, no_figures):
    names = set()
    for noise in (0, 0.9):
        write_run(run_experiment(config, overrides={"grid": None, "distort.noise": noise}), tmp_path, overwrite=True)
        name, settings, accuracy = session(tmp_path)
        names.add(name)
        expected = {"distort.noise": noise, "split.test": "1,2,3,4", "reject.false_accept_rate": 0.01, "bp.epochs": 30}
        assert expected.items() <= settings.items() and accuracy == pytest.approx(metrics(tmp_path)["accuracy"])
    assert len(names) == 2 and len(list(tmp_path.glob("settings*"))) == 1


def test_the_outcomes_are_counted_as_the_predictions_file_has_them(run):
    rows = [
        (row["stranger"] == "1", row["correct"] == "1", bool(row["rejected"]))
        for row in read_csv(run / "predictions.csv")
    ]
    counts = {
        "named": rows.count((False, True, False)),
        "refused": rows.count((False, True, True)) + rows.count((False, False, True)),
        "misnamed": rows.count((False, False, False)),
        "let_in": rows.count((True, False, False)),
    }
    tiles = re.search(r'id="outcome_counts">(.*?)<p>', (run / "report.html").read_text("utf-8"), re.DOTALL)[1]
    assert metrics(run)["outcomes"] == counts and re.findall(r"<strong>(\d+)", tiles) == list(map(str, counts.values()))
    assert figures(run) & set(counts) == {outcome for outcome, count in counts.items() if count}


def test_the_faces_shown_are_those_that_were_tested(config):
    result = run_experiment(config, overrides={"grid": None, "reject.false_accept_rate": 1})
    assert set(result.diagnostics.probes) >= {"named", "misnamed", "mistakes", "let_in"}
    for _, shown in result.diagnostics.probes.values():
        assert all((probe.face == 0).mean() > 0.29 and (probe.lookalike == 0).mean() < 0.01 for probe in shown)


def test_the_summary_says_what_was_done_in_words(run):
    page = (run / "report.html").read_text("utf-8")
    for words in (
        "principal component analysis (PCA) with components=3, classified by a back-propagation (BP) network",
        "images 1-4 to test (the probes)",
        "distorted, with a black block over 30% of the area",
        "=cmd() (10)",
        "Of the 20 known faces",
    ):
        assert words in page


def test_warnings_from_training_reach_the_report(config, tmp_path, no_figures):
    write_run(run_experiment(config, overrides={"grid": None, "bp.learning_rate": 1e-9}), tmp_path)
    assert "near chance" in (tmp_path / "report.html").read_text("utf-8")


def test_the_grid_names_its_highest_cell_shows_spreads_and_draws_equal_rows_once():
    rates = [[0.5, 0.7], [0.6, 0.6], [0.5, 0.7], [0.6, 0.6], [0.2, 0.2], [0.8, 0.9]]
    table = GridTable.of(Grid({"knn.k": [1, 2, 3], "pca.components": [10, 20]}, list(np.array(rates)), (0, 1), []))
    text = "\n".join(table.lines())
    assert "The highest is 85.0, at knn.k = 3 with pca.components = 20. The saved model (*) has 60.0" in text
    assert "±14.1" in text and list(table.distinct_rows()) == ["knn.k = 1 and 2", "knn.k = 3"]


def test_long_names_keep_what_tells_them_apart():
    names = ["Christopher Lee", "Christopher Li", "Christopher Robin Lee", "Christopher Robin Li", "Ada"]
    assert lettering.told_apart(names, 14) == [
        "Chri…opher Lee",
        "Christopher Li",
        "Chri…Robin Lee",
        "Chri… Robin Li",
        "Ada",
    ]


@given(st.lists(st.text("ab", max_size=4), unique=True), st.integers(0, 30), st.integers(0, 30))
def test_different_names_never_get_one_label(middles, before, after):
    labels = lettering.told_apart(["x" * before + middle + "y" * after for middle in middles], 12)
    assert len(set(labels)) == len(middles) and all(len(label) <= 16 for label in labels)


def test_names_are_drawn_with_a_font_that_has_them_or_as_codes(tmp_path, monkeypatch):
    """The only system font is one made here, whose one character is a black square."""
    pen, builder = TTGlyphPen(None), FontBuilder(1000, isTTF=True)
    pen.moveTo((0, 0))
    for corner in ((0, 1000), (1000, 1000), (1000, 0)):
        pen.lineTo(corner)
    pen.closePath()
    builder.setupGlyphOrder([".notdef", "square"])
    builder.setupCharacterMap({0xF0124: "square"})
    builder.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "square": pen.glyph()})
    builder.setupHorizontalMetrics({".notdef": (1000, 0), "square": (1000, 0)})
    builder.setupHorizontalHeader(ascent=1000, descent=0)
    builder.setupNameTable({"familyName": "Square", "styleName": "Regular"})
    builder.setupOS2()
    builder.setupPost()
    builder.save(tmp_path / "square.ttf")
    monkeypatch.setattr(lettering, "_system_fonts", lambda: [str(tmp_path / "square.ttf")])
    monkeypatch.setattr(lettering, "_fallbacks", {})

    assert lettering.legible("Zoé\U000f0124\U000f0123") == "Zoé\U000f0124U+F0123 "
    with canvas.styled(["\U000f0124"]):
        axes = plots.frame(2, 2)
        axes.set_axis_off()
        axes.text(0.2, 0.2, "\U000f0124", fontsize=72)  # an inch
        write_figures(tmp_path, [canvas.named(axes, "", "drawn", "", "")])
    inked = (np.asarray(Image.open(tmp_path / "drawn.png").convert("L")) < 128).sum()
    assert inked == pytest.approx((canvas.DPI * canvas.SHARPNESS) ** 2, rel=0.05)


@given(st.text())
def test_any_text_is_one_harmless_line(text):
    assert len(printable(text).splitlines()) <= 1 and "\x1b" not in printable(text)
    assert not re.match(r"\s*([=@]|[-+](?![0-9.]+$))", spreadsheet_text(text))


def test_in_a_browser_nothing_is_cut_off_at_any_width_and_names_are_text(run, tmp_path):
    rates = [f"{100 * rate:.1f}" for row in metrics(run)["grid"]["accuracy"] for rate in row]
    for width, seen in on_screens(run / "report.html", tmp_path).items():
        assert set(seen["scales"]) == figures(run) and seen["bold"] == 0 and HOSTILE in seen["text"]
        assert seen["overflow"] == 0 and seen["scrolled"] == [] and "The highest is" in seen["text"]
        # The figures' text is 15 pixels high as drawn. On a phone, a table under each heat map has its numbers.
        small = {name for name, scale in seen["scales"].items() if scale * 15 <= 9}
        assert small <= ({"grid_heat_map", "confusion"} if width == 390 else set())
        assert sorted(re.findall(r"\d+\.\d", seen["tables"]["grid_table"])) == sorted(rates)
        assert "Taken for" in seen["tables"]["confusions"]
    ids = re.findall(r' id="(.*?)"', (run / "report.html").read_text("utf-8"))
    assert len(ids) == len(set(ids))


def test_on_a4_the_grid_and_the_class_bars_are_whole(run, tmp_path):
    pdf = printed_on_a4(run / "report.html", tmp_path)
    pages = subprocess.check_output(["pdftotext", "-layout", pdf, "-"], text=True).split("\f")
    for hidden, rates in zip([20, 100], metrics(run)["grid"]["accuracy"], strict=True):
        assert f"{hidden} " + " ".join(f"{100 * rate:.1f}" for rate in rates) in " ".join("".join(pages).split())
    page = str(next(number for number, text in enumerate(pages, 1) if "Accuracy by class" in text))
    subprocess.run(["pdftoppm", "-f", page, "-l", page, "-r", "96", "-singlefile", pdf, tmp_path / "page"], check=True)
    blue = (np.asarray(Image.open(tmp_path / "page.ppm")) == (0x25, 0x63, 0xC9)).all(2)
    bars = np.lib.stride_tricks.sliding_window_view(blue, (5, 12)).all((2, 3))
    assert bars.any()


def test_a_small_rate_that_was_asked_for_is_not_rounded_to_nothing(config):
    result = run_experiment(config, overrides={"grid": None, "reject.false_accept_rate": 0.0002})
    assert "asked for 0.02%" in " ".join(summary.sentences(result))


def test_every_stage_has_words():
    assert set(wording.STAGE_WORDS) == set(STAGES) - {"branches"}


def test_every_figure_is_also_a_pdf_with_real_text_in_fonts_that_publishers_take(run):
    for name in figures(run):
        pdf = (run / "figures" / f"{name}.pdf").read_bytes()
        assert pdf.startswith(b"%PDF") and b"/FontFile2" in pdf and b"/Type3" not in pdf
    assert Image.open(run / "figures/roc.png").width > 1100


def test_the_grid_is_written_as_csv_and_as_latex_that_fits_the_page(run, tmp_path):
    rates = np.ravel(metrics(run)["grid"]["accuracy"])
    rows = read_csv(run / "grid.csv")
    assert [float(row["accuracy"]) for row in rows] == rates.tolist()
    assert [(row["bp.hidden"], row["pca.components"]) for row in rows if row["saved"] == "1"] == [("100", "3")]
    body = typeset(run / "grid.tex", tmp_path).partition("choosing it.")[2]
    assert sorted(re.findall(r"\d+\.\d", body)) == sorted(f"{100 * rate:.1f}" for rate in rates)
    assert "Overfull" not in (tmp_path / "article.log").read_text(errors="replace")


def test_the_page_lists_every_failure_of_every_split_with_its_file(config, tmp_path):
    split = {"train_per_person": 2, "repeats": 3}
    result = run_experiment(config | {"split": split, "grid": None, "reject": {"margin": 1}})
    write_run(result, tmp_path)
    page = (tmp_path / "report.html").read_text("utf-8")
    refused = [
        f"{row['file']}, split {row['split']}" for row in read_csv(tmp_path / "predictions.csv") if row["rejected"]
    ]
    listed = re.search(r"Refused: all (\d+),(.*?)</details>", page, re.DOTALL)
    assert re.findall(r'class="kicker">(.*?)<', listed[2]) == refused and int(listed[1]) == len(refused) > 21
    sheet = torchface.figures(result)["refused"]
    assert sheet.get_suptitle() == f"Refused: 21 of {len(refused)}"
    assert sum(text.get_text().startswith("refused") for text in sheet.axes[0].texts) == 21


@pytest.mark.parametrize(
    ("overrides", "marked"),
    [
        ({"grid": {"bp.learning_rate": [0.01, 0.05]}}, (1,)),
        ({"grid": {"bp.learning_rate": [0.01, 0.05]}, "bp.hidden": 400}, None),
        ({"grid": {"pca.components": [5, 29]}, "features": ["pca"]}, (1,)),  # 30 training images have rank 29
    ],
)
def test_a_cell_that_spells_out_a_worked_out_setting_is_the_saved_models(config, overrides, marked):
    sections = {key: value for key, value in overrides.items() if "." not in key}
    dotted = {key: value for key, value in overrides.items() if "." in key}
    result = run_experiment(config | sections, overrides=dotted)
    rate = 0.025 if dotted else 0.05
    assert result.grid.marked == marked and f"learning_rate: {rate}" in summary.config_text(result, portable=True)


@pytest.mark.parametrize(
    ("values", "steps", "axis"),
    [([0, 0.05, 0.3], [0, 5, 30], "k x 100"), ([3, 1], [3, 1], "k"), (["a", "b"], [0, 1], "k (0=a, 1=b)")],
)
def test_tensorboards_steps_are_the_values_of_the_axis(values, steps, axis):
    table = GridTable.of(Grid({"k": values}, [np.ones(1)] * len(values), None, []))
    assert dashboard._steps(table) == (steps, axis)
