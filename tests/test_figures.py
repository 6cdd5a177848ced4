"""Figures as Matplotlib objects, and results as a notebook shows them."""

import io
import re

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

from tests.latex import typeset
from torchface import compare, figures, run_experiment, write_comparison
from torchface.report.markup import latex_text
from torchface.report.plots import calls_for_logarithms

PROTOCOL = {
    "data": {"path": "demo", "people": 8},
    "image": {"size": [28, 23]},
    "split": {"train_per_person": 2, "repeats": 3},
}
LONG = "Eigenfaces with the first three components left out, WHITENED, as in the appendix, "
METHODS = {LONG + "variant one": "eigenfaces", LONG + "variant two": "crc", "<b>$\\lambda$</b>": "lrc"}


@pytest.fixture(scope="module")
def result():
    grid = {"pca.components": [6, 12], "crc.penalty": [1e-5, 1e-3, 0.1, 10]}
    stages = {"features": [{"pca": {"components": "tail"}}], "classifier": "crc", "reject": None}
    return run_experiment(PROTOCOL | stages | {"grid": grid})


@pytest.fixture(scope="module")
def comparison():
    return compare({"methods": METHODS, "protocols": {"ORL": PROTOCOL}})


def test_grid_curves_have_a_logarithmic_axis_and_bars_of_one_deviation(result):
    (axes,) = figures(result)["grid_curves"].axes
    bars = np.array(axes.collections[0].get_segments())
    rates, spread = 100 * result.grid.accuracy[0], 100 * result.grid.spread[0]
    assert axes.get_xscale() == "log" and bars[:, 0, 0].tolist() == result.grid.axes["crc.penalty"]
    np.testing.assert_allclose(bars[:, :, 1].T, [rates - spread, np.minimum(100, rates + spread)])


@pytest.mark.parametrize(
    ("values", "expected"),
    [([0, 1e-4, 0.01, 1], True), ([1, 2, 5, 10, 20, 50, 100], True), (range(1, 201), False), ([1, 50, 100], False)],
)
def test_only_values_that_would_crowd_get_logarithms(values, expected):
    assert calls_for_logarithms(np.array(values)) == expected


def test_the_spectrum_goes_on_past_the_cut(result):
    curve, cut = figures(result)["spectrum"].axes[0].lines
    assert len(curve.get_xdata()) == 15 > cut.get_xdata()[0]  # 16 training images have rank 15


@pytest.mark.parametrize("name", ["cumulative_match_1", "roc_1"])
def test_legends_are_whole_and_curves_differ_without_colour(comparison, name):
    figure = figures(comparison)[name]
    FigureCanvasAgg(figure).draw()
    (legend,), (axes,) = figure.legends, figure.axes
    assert [" ".join(text.get_text().split()) for text in legend.texts] == list(METHODS)
    box = legend.get_window_extent()
    assert 0 <= box.x0 < box.x1 <= figure.bbox.x1 and 0 <= box.y0 < box.y1 < axes.xaxis.label.get_window_extent().y0
    lines = legend.legend_handles
    assert len({line.get_linestyle() for line in lines}) == len({line.get_marker() for line in lines}) == 3


def test_match_curves_start_with_the_bar_of_the_table(comparison):
    cell = comparison[LONG + "variant one", "ORL"]
    low, high = figures(comparison)["cumulative_match_1"].axes[0].collections[0].get_segments()[0][:, 1]
    assert (low, high) == pytest.approx([100 * (cell.accuracy - cell.spread), 100 * (cell.accuracy + cell.spread)])


def test_a_figure_can_be_changed_saved_and_shown(result):
    figure = figures(result)["roc"]
    figure.axes[0].set_xlabel("Mine")
    figure.savefig(file := io.BytesIO(), format="svg")
    assert b"Mine" in file.getvalue() and figure._repr_png_().startswith(b"\x89PNG")


def test_a_notebook_shows_tables(result, comparison):
    def cells(shown):
        return re.findall(r"<td>([\d.]+)", shown._repr_html_())

    assert cells(result.grid) == [f"{100 * rate:.1f}" for rate in result.grid.accuracy.flat]
    assert cells(result)[0] == f"{100 * result.accuracy:.1f}" and cells(result)[-8:] == cells(result.grid)
    assert cells(comparison) == [f"{100 * comparison[name, 'ORL'].accuracy:.1f}" for name in METHODS]
    assert "<b>" not in comparison._repr_html_()


def test_long_names_differ_in_tensorboard_and_a_formula_is_set_in_latex(comparison, tmp_path):
    write_comparison(comparison, tmp_path / "out")
    runs = {path.parent.name.rpartition("-")[0] for path in (tmp_path / "out").glob("*/events.*")}
    assert len(runs) == 3 and any("variant_two" in run for run in runs)
    assert "<b>λ</b>" in typeset(tmp_path / "out/table.tex", tmp_path).replace(" ", "")


def test_only_a_safe_formula_is_kept_and_every_kept_one_compiles(tmp_path):
    for formula in (r"$\lambda = 10^{-3}$", r"$\ell_1$", r"$\mathrm{L}_2$"):
        assert latex_text(f"A {formula}") == f"A {formula}"
    for text in ("$5 or $6", r"$\input{x}$", r"$\lambda^$", r"$\alpha_1_2$", r"$\lambdax$", r"$\alpha%$"):
        assert latex_text(text).startswith(r"\$")
    pieces, rng = [*"$$^_{}1 a", r"\alpha", r"\sqrt", r"\ell"], np.random.default_rng(0)
    names = ["$" + "".join(rng.choice(pieces, rng.integers(1, 7))) + "$" for _ in range(1500)]
    (tmp_path / "names.tex").write_text("\n\n".join(map(latex_text, names)))
    assert "α" in typeset(tmp_path / "names.tex", tmp_path)
