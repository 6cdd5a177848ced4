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
        CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
        CLEAN.replace("-72.5", "(72.50)"),
        CLEAN.replace("-72.5", "72.5-").replace("60", "$60"),
        CLEAN.replace("\n", "\r"),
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
        ("a,b,c\n1.7S,2,9\n1.5,3,4\n2.5,1,2\n", "row 1 .* holds '1.7S'"),
        (CLEAN.replace("1.75", "1,75"), "line 3 has 4 cells"),
        ("a;b\n1,234;5\n2,345;6\n", "--decimal"),
        ("2019,2020,2021\n5,3,4\n8,1,2\n", "--header"),
        ("who,2019,2020\nAda,5,3\nBo,8,1\n", "--header"),
        (CLEAN.replace("1.5,60", ","), "row 1 .* has no value"),
        ("country,1990,2000,2015\nA,1500,2500,3100\nB,2500,2100,1100\n", "--header"),
        ("sample,400.5,401.0,401.5\nA,0.1,0.2,0.3\nB,0.2,0.1,0.4\n", "--header"),
        ("sample,412,443,490\nA,0.1,0.2,0.3\nB,0.2,0.1,0.4\n", "--header"),
        ("1.7S,2,9\n1.5,3,4\n2.5,1,2\n", "--header"),
        ("a\tb\n1.200\t35\n22.500\t45\n", "--decimal"),
        ("a,b\n1.200,35\n22.500,45\n", "--decimal"),
        ("a,b\nx,y\n", "no rows of numbers"),
        ("", "empty"),
    ],
)
def test_what_cannot_be_read_is_named(read, text, message):
    with pytest.raises(UserError, match=message):
        read(text)


@pytest.mark.parametrize(
    "last", ["Total,4.875,1187.5", "Summe,4.88,1188", ",4.875,1187.5", "Mean,1.625,", "合计,4.875,1187.5"]
)
def test_a_total_is_no_sample(read, last):
    with pytest.warns(UserWarning, match="line 5"):
        table = read(CLEAN + last)
    assert table.values.tolist() == VALUES and table.labels == {"name": ["Ada", "Bo", "Cy"]}


def test_a_rating_is_no_summary(read):
    assert len(read("rating,a,b\nAverage,1,5\nGood,7,2\nAverage,3,3\n").values) == 3


@pytest.mark.parametrize("name", ["Id", "", "patient_id", "No.", "Unnamed: 0"])
def test_row_numbers_are_labels(read, name):
    text = f"{name},a,b\n" + "".join(f"{row},{row * 7 % 5},{row * 3 % 7}\n" for row in range(1, 11))
    assert read(text).columns == ["a", "b"]


def test_a_count_under_another_name_is_asked_about(cli, tmp_path):
    (tmp_path / "t.csv").write_text("day,a,b\n" + "".join(f"{row},{row * 7 % 5},{row % 3}\n" for row in range(1, 11)))
    assert '--label "day" to carry it along, or --keep "day"' in cli("pca", "t.csv", status=2).err
    assert "2 columns of numbers; labels: day" in cli("pca", "t.csv", "--label", "day").out
    assert "First row: day = 1, a = 2, b = 1; the rows are on lines 2 to 11" in cli("pca", "t.csv", "--keep", "day").out


def test_a_table_as_wide_as_an_image(read):
    values = np.random.default_rng(0).random((3, 10304))
    np.testing.assert_array_equal(read("\n".join(",".join(map(str, row)) for row in values)).values, values)


def test_row_names_as_r_writes_them(read):
    table = read('"a" "b"\n"x" 1 5\n"y" 2 3\n')
    assert (table.columns, table.labels) == (["a", "b"], {"column 1": ["x", "y"]})


def test_options_settle_what_is_ambiguous(read):
    assert read("a;b\n1,234;5\n2,345;6\n", decimal=",").values[0, 0] == 1.234
    assert read("2019,2020,2021\n5,3,4\n8,1,2\n", header=True).columns == ["2019", "2020", "2021"]
    assert read("a\tb\n1.200\t35\n22.500\t45\n", decimal=",").values[1, 0] == 22_500
    assert len(read("2019,2020,2021\n5,3,4\n8,1,2\n", header=False).values) == 3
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
