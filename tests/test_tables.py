import csv
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat
from sklearn.datasets import load_iris
from sklearn.decomposition import PCA

from tests.helpers import read_csv
from torchface import UserError
from torchface.data.tables.delimited import read_csv_table

CLEAN = "name,height,weight\nAda,1.5,60\nBo,1.75,-72.5\nCy,1.625,1200\n"
VALUES = [[1.5, 60], [1.75, -72.5], [1.625, 1200]]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    def from_text(text, **options):
        path = tmp_path_factory.getbasetemp() / "table.csv"
        path.write_bytes(text.encode())
        return read_csv_table(path, **options)

    return from_text


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "  "),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
        CLEAN.replace("1200", '"1,200"').replace("-", "\u2212"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("\n", ",\n"),
        "Measurements, spring 2026\n\n" + CLEAN,
        "Survey,,\nYear,2026,\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
    ],
)
def test_untidy_files_give_the_clean_result(read, text):
    table = read(text)
    assert (table.columns, table.values.tolist(), table.labels) == (
        ["height", "weight"],
        VALUES,
        {"name": ["Ada", "Bo", "Cy"]},
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("1.75", ""), r"row 2 \(line 3\), column 'height' has no value"),
        (CLEAN.replace("60", "NA"), r"row 1 \(line 2\), column 'weight' has no value"),
        (CLEAN.replace(",1200", ""), "row 3 .* 'weight' has no value"),
        (CLEAN.replace("1.75", "1.7S"), "'1.7S', which is not a number"),
        (CLEAN.replace("1.75", "1,75"), "line 3 has 4 cells"),
        ("a;b\n1,234;5\n2,345;6\n", "--decimal"),
        ("2019,2020,2021\n5,3,4\n8,1,2\n", "--header"),
        ("who,2019,2020\nAda,5,3\nBo,8,1\n", "--header"),
        (CLEAN.replace("1.5,60", ","), "row 1 .* has no value"),
        ("a,b\nx,y\n", "no rows of numbers"),
        ("", "empty"),
    ],
)
def test_what_cannot_be_read_is_named(read, text, message):
    with pytest.raises(UserError, match=message):
        read(text)


def test_a_total_is_no_sample(read):
    with pytest.warns(UserWarning, match="line 5"):
        assert read(CLEAN + "Total,4.875,1187.5\n").values.tolist() == VALUES


def test_options_settle_what_is_ambiguous(read):
    assert read("a;b\n1,234;5\n2,345;6\n", decimal=",").values[0, 0] == 1.234
    assert read("2019,2020,2021\n5,3,4\n8,1,2\n", header=True).columns == ["2019", "2020", "2021"]
    assert read(CLEAN, labels=["weight"]).columns == ["height"]
    assert read("1,5\n2,7\n").values.tolist() == [[1, 5], [2, 7]]


@pytest.mark.parametrize("standardize", [False, True])
def test_the_command_agrees_with_scikit_learn(cli, tmp_path, standardize):
    x, y = load_iris(return_X_y=True)
    rows = [",".join(map(str, [*row, 0.1, f"=kind{label}"])) for row, label in zip(x, y, strict=True)]
    (tmp_path / "iris.csv").write_text("\n".join(["a,b,c,d,constant,kind", *rows]))
    cli("pca", "iris.csv", "--components", 2, "--out", "out", *["--standardize"] * standardize)
    theirs = PCA(2).fit(x := x / x.std(0, ddof=1) if standardize else x)

    def numbers(name, *columns):
        return [[float(row[column]) for column in columns] for row in read_csv(f"out/{name}.csv")]

    np.testing.assert_allclose(numbers("scores", "PC1", "PC2"), theirs.transform(x), atol=1e-9)
    np.testing.assert_allclose(numbers("loadings", "PC1", "PC2"), [*theirs.components_.T, [0, 0]], atol=1e-9)
    np.testing.assert_allclose(np.ravel(numbers("explained_variance", "share")), theirs.explained_variance_ratio_)
    assert read_csv("out/scores.csv")[0]["kind"] == "'=kind0"
    assert all((tmp_path / "out" / name).stat().st_size for name in ("scree.png", "scatter.png"))


def test_npy_and_mat_tables(cli, tmp_path):
    x, y = load_iris(return_X_y=True)
    np.save(tmp_path / "iris.npy", x)
    savemat(tmp_path / "iris.mat", {"x": x, "kind": y})
    assert all("92.5%" in cli("pca", name).out for name in ("iris.npy", "iris.mat"))
    assert "--components is 9" in cli("pca", "iris.npy", "--components", 9, status=2).err
    np.save(tmp_path / "code.npy", np.array([{}]))
    assert "not a .npy file of numbers" in cli("pca", "code.npy", status=2).err


@given(
    st.lists(st.tuples(*[st.integers(-(10**6), 10**6).map(lambda number: number / 100)] * 2), min_size=2, max_size=6),
    st.sampled_from(",;\t|"),
    st.sampled_from(".,"),
    st.booleans(),
)
def test_what_a_spreadsheet_writes_is_read_back(read, rows, separator, decimal, title):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows(
        [["A title"]] * title
        + [["who", "x", "y"]]
        + [["a, b; c", *(f"{value:.2f}".replace(".", decimal) for value in row)] for row in rows]
    )
    assert read(text.getvalue()).values.tolist() == list(map(list, rows))


@given(st.text('12.,;\t "\n\r-ea%\0', max_size=40))
def test_any_text_gives_numbers_or_a_message(read, text):
    try:
        assert np.isfinite(read(text).values).all()
    except UserError as error:
        assert "table.csv" in str(error)
