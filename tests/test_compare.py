"""Methods by protocols: the same splits, the statistics, and the files."""

import html
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from scipy import stats
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.browser import on_screens
from tests.helpers import read_csv
from tests.latex import typeset
from tests.pretend_device import PretendDevice
from torchface import FaceDataset, Stage, UserError, compare, run_experiment, write_comparison
from torchface.calibration.gate import FaceGate
from torchface.config import plugins, yaml_text
from torchface.config.comparison import load_comparison
from torchface.metrics.significance import corrected_t_test, holm, mcnemar_test
from torchface.report.markup import latex_text, markdown_text

DATA = {"data": {"path": "demo", "people": 10}, "image": {"size": [28, 23]}}
HOSTILE = r"<b>a|b</b> 50% $x_1$ \input{y} é张"
METHODS = {
    "Eigenfaces": "eigenfaces",
    "Tiny": {"image": {"pixels": 2}},
    HOSTILE: {"features": [{"pca": {"components": 12}}], "classifier": {"bp": {"epochs": 40}}},
    "=Wide": {"features": [{"pca": {"components": 30}}]},
}
PROTOCOLS = {
    "Two": DATA | {"split": {"train_per_person": 2, "repeats": 4}},
    "[Half] & half": DATA | {"split": {"test": "6-10"}, "distort": {"noise": 0.1}},
}


@pytest.fixture(scope="module")
def comparison():
    return compare({"methods": METHODS, "protocols": PROTOCOLS, "seed": 3})


@pytest.fixture(scope="module")
def folder(comparison, tmp_path_factory):
    write_comparison(comparison, folder := tmp_path_factory.mktemp("comparison"))
    return folder


def test_each_cell_is_what_a_run_of_its_own_gives(comparison):
    for name, protocol in PROTOCOLS.items():
        for method in ("Tiny", HOSTILE):
            alone = run_experiment(protocol | METHODS[method] | {"seed": 3, "reject": None})
            assert comparison[method, name].split_accuracies.tolist() == alone.split_accuracies
            assert comparison[method, name].verification.eer == alone.verification.eer


def test_networks_that_train_as_a_stack_give_the_rates_of_those_trained_alone(comparison, monkeypatch):
    monkeypatch.setattr("torchface.experiment.runner.MAX_STACKED", 1)
    alone = compare({"methods": {"BP": METHODS[HOSTILE]}, "protocols": {"Two": PROTOCOLS["Two"]}, "seed": 3})
    assert alone["BP", "Two"].split_accuracies == pytest.approx(comparison[HOSTILE, "Two"].split_accuracies, abs=0.013)


def test_images_are_read_once_for_each_setting_and_nothing_is_calibrated(monkeypatch):
    shapes, read = [], FaceDataset.read
    monkeypatch.setattr(FaceDataset, "read", lambda *given: shapes.append(given[2].shape) or read(*given))
    monkeypatch.setattr(FaceGate, "fit", lambda *given: pytest.fail("calibrated"))
    strangers = DATA | {"split": {"folds": 2, "strangers": 0.2}}
    methods = {name: METHODS[name] for name in ("Eigenfaces", "Tiny")} | {"Again": "fisherfaces"}
    found = compare({"methods": methods, "protocols": PROTOCOLS | {"Strangers": strangers}})
    assert shapes == [(1, 28, 23), (1, 2, 1)] and not any(cell.reason for cell in found.cells.values())


def test_on_another_device(comparison):
    unseen = DATA | {"split": {"train": [1], "unseen": 0.5}}
    with PretendDevice():
        methods = {"E": "eigenfaces", "BP": {"classifier": {"bp": {"epochs": 2}}}}
        found = compare({"methods": methods, "protocols": {"Two": PROTOCOLS["Two"], "Unseen": unseen}, "seed": 3})
    assert [cell.reason for cell in found.cells.values()] == [None] * 4
    assert found["E", "Two"].accuracy == comparison["Eigenfaces", "Two"].accuracy


def test_a_method_that_fails_costs_only_its_own_cells(comparison, monkeypatch):
    assert "rank 19" in comparison["=Wide", "Two"].reason and comparison["=Wide", "[Half] & half"].accuracy > 0.8

    class Broken(Stage):
        def forward(self, x):
            raise OSError(r"no /home/Ada King/w.pt or C:\Users\ada\v.pt, 1/2")

    monkeypatch.setattr(plugins, "_registered", {"broken": Broken})
    found = compare({"methods": {"A": {"features": ["broken"]}, "B": {}}, "protocols": {"Two": PROTOCOLS["Two"]}})
    assert found["A", "Two"].reason == "OSError: no w.pt or v.pt, 1/2" and found["B", "Two"].is_best


def test_the_marks_follow_the_right_test(comparison):
    best, *others = sorted((comparison[name, "Two"] for name in list(METHODS)[:3]), key=lambda cell: -cell.accuracy)
    differences = np.array([best.split_accuracies - cell.split_accuracies for cell in others])
    # The plain paired t, shrunk by the correction for 80 test and 20 training images.
    t = stats.ttest_1samp(differences, 0, axis=1).statistic / np.sqrt(1 + 4 * 80 / 20)
    low, high = sorted(2 * stats.t.sf(t, 3))
    assert sorted(cell.p_value for cell in others) == pytest.approx([2 * low, max(2 * low, high)])
    assert best.is_best and others[0].ties_with_best and not comparison["Tiny", "[Half] & half"].ties_with_best


def test_equally_good_methods_are_seldom_told_apart_where_a_plain_t_test_often_does():
    rng, p_values = np.random.default_rng(0), []
    for _ in range(200):
        edge = rng.choice([-1, 0, 1], 200)  # on each image of a set, by luck alone
        differences = np.array([edge[rng.permutation(200)[:100]].mean() for _ in range(30)])
        p_values.append([corrected_t_test(differences, 100, 100), stats.ttest_1samp(differences, 0).pvalue])
    corrected, plain = (np.array(p_values) < 0.05).mean(0)
    assert corrected < 0.08 and plain > 0.5
    assert corrected_t_test(np.full(2, 0.01), 100, 100) > 0.05  # one image, twice, is no proof


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1, max_size=60))
def test_mcnemar_is_the_exact_binomial_test(pairs):
    wins, losses = pairs.count((True, False)), pairs.count((False, True))
    expected = stats.binomtest(wins, wins + losses).pvalue if wins + losses else 1
    assert mcnemar_test(*map(np.array, zip(*pairs, strict=True))) == pytest.approx(expected)


def test_holm():
    assert holm(np.array([0.04, 0.01, 0.03, 0.6])) == pytest.approx([0.09, 0.04, 0.09, 0.6])


def test_the_results_file_has_every_split(comparison, folder):
    rows = read_csv(folder / "results.csv")
    splits = [row for row in rows if (row["method"], row["protocol"]) == (HOSTILE, "Two")]
    assert len(rows) == 4 * 5 and [row["split"] for row in splits] == ["1", "2", "3", "4"]
    assert [float(row["accuracy"]) for row in splits] == comparison[HOSTILE, "Two"].split_accuracies.tolist()
    assert {row["method"] for row in rows if not row["accuracy"] and "rank 19" in row["reason"]} == {"'=Wide"}


def test_the_written_config_repeats_the_comparison(comparison, folder):
    again = compare(folder / "config.yaml")
    assert [cell.accuracy for cell in again.cells.values()] == [cell.accuracy for cell in comparison.cells.values()]


def rendered(markdown):
    return MarkdownIt().enable(["table", "strikethrough"]).render(markdown)


def test_the_markdown_is_a_table_with_the_best_in_bold(comparison, folder):
    page = rendered((folder / "table.md").read_text("utf-8"))
    cells = np.reshape(re.findall(r"<t[hd](?: .*?)?>(.*?)</t[hd]>", page), (5, 3))
    assert list(map(html.unescape, cells[1:, 0])) == list(METHODS) and cells[4, 1] == "–" and "rank 19" in page
    means = [comparison[name, "Two"].accuracy or 0 for name in METHODS]
    assert ["<strong>" in cell for cell in cells[1:, 1]] == [mean == max(means) for mean in means]


@given(st.text("a*_[]()`|\\<>&~!#:/ ").map(lambda text: f"a{text}a"))
def test_any_name_stays_text_in_markdown(name):
    (cell,) = re.findall(r"<td>(.*)</td>", rendered(f"| x |\n| - |\n| {markdown_text(name)} |"))
    assert "<" not in cell and html.unescape(cell) == name


def test_the_latex_compiles_whatever_the_names(folder, tmp_path):
    every_sign = "".join(map(chr, [*range(1, 0x180), *range(0x391, 0x3CA), 0x2013, 0x2192, 0x1F600]))
    signs = "\n\n".join(latex_text(every_sign[start : start + 8]) for start in range(0, len(every_sign), 8))
    (tmp_path / "both.tex").write_text((folder / "table.tex").read_text("utf-8") + signs, "utf-8")
    text = typeset(tmp_path / "both.tex", tmp_path).replace(" ", "")
    assert all(part in text for part in ("<b>a|b</b>50%$x", r"\input{y}", "U+5F20", "[Half]&half", "λ"))


def test_tensorboard_has_a_run_for_each_cell(comparison, folder):
    runs = [EventAccumulator(str(path)).Reload() for path in folder.glob("*/events.*")]
    curves = [run.Scalars("cumulative_match/Two") for run in runs if "cumulative_match/Two" in run.Tags()["scalars"]]
    rates = sorted(filter(None, (comparison[name, "Two"].accuracy for name in METHODS)))
    assert len(runs) == 7 and sorted(curve[0].value for curve in curves) == pytest.approx(rates)


def test_the_report_in_a_browser(folder, tmp_path):
    for seen in on_screens(folder / "report.html", tmp_path).values():
        assert set(seen["scales"]) == {"cumulative_match_1", "cumulative_match_2", "roc_1", "roc_2"}
        assert seen["overflow"] == seen["bold"] == 0 and HOSTILE in seen["text"] and "rank 19" in seen["text"]
        assert seen["scrolled"] == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"methods": {}}, "methods should map names"),
        ({"method": {}}, "Did you mean methods"),
        ({"methods": {"A": "eigenface"}}, "methods: A: .*Did you mean eigenfaces"),
        ({"methods": {"A": {"split": {"folds": 2}}}}, "methods: A: split does not belong"),
        ({"methods": {"A": {"grid": {"knn.k": [1, 3]}}}}, "needs choose_on_folds"),
        ({"methods": {"A": ["pca"]}}, "or its sections"),
        ({"protocols": {"P": DATA}}, "protocols: P: split is missing"),
        ({"protocols": PROTOCOLS | {"P": {"data": {"path": "nowhere"}}}}, "protocols: P: There is no nowhere"),
    ],
)
def test_a_mistake_in_the_config_is_named_before_any_work(change, message, monkeypatch):
    monkeypatch.setattr(FaceDataset, "read", lambda *given: pytest.fail("read"))
    with pytest.raises(UserError, match=message):
        compare({"methods": METHODS, "protocols": PROTOCOLS} | change)


def test_the_command_fails_only_if_every_cell_is_blank(cli):
    Path("c.yaml").write_text(
        yaml_text.dump({"methods": {"W": METHODS["=Wide"]}, "protocols": {"P": PROTOCOLS["Two"]}})
    )
    assert "rank 19" in cli("compare", "--config", "c.yaml", status=2).out
    assert "use train" in cli("compare", "--config", "robust", status=2).err
    assert "Did you mean classics" in cli("compare", "--config", "clasics", status=2).err


def test_the_shipped_example_is_found_by_name():
    example = load_comparison("classics", {"split.repeats": 2})
    assert {(protocol.data.path, protocol.split.repeats) for protocol in example.protocols.values()} == {("demo", 2)}
    assert example.cell("PCA + BP", "ORL, 2 each").grid == {}
