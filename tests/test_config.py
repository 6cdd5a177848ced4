import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchface import UserError
from torchface.config import yaml_text
from torchface.config.loading import load_config
from torchface.config.paths import shipped_configs


@pytest.fixture
def load(tmp_path):
    def from_text(text, encoding="utf-8", **overrides):
        (tmp_path / "config.yaml").write_bytes(text.encode(encoding))
        return load_config(tmp_path / "config.yaml", overrides)

    return from_text


@pytest.mark.parametrize("name", shipped_configs())
def test_a_resolved_config_reads_back_the_same(name, load):
    resolved = load_config(name).resolved()
    assert load(yaml_text.dump(resolved)).resolved() == resolved


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_as_windows_saves_it(load, encoding):
    config = load(
        "data:\r\n  people: [no, 010, Zoé]\r\nclassifier:\r\n  bp: {learning_rate: 1e-3}\r\nseed: 010\r\n", encoding
    )
    assert config.data.people == ["no", "010", "Zoé"] and config.seed == 10
    assert config.classifier == {"bp": {"learning_rate": 0.001}}


@pytest.mark.parametrize("typed", [r"C:\new\Users\x", r"'C:\new\Users\x'", r'"C:\new\Users\x"', r'"C:\\new\\Users\\x"'])
def test_windows_paths(load, typed):
    assert load(f"data:\n  path: {typed}").data.path == r"C:\new\Users\x"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seed: 1\nseed: 2", "line 2: the key seed is repeated"),
        ("clasifier: knn", "Did you mean classifier"),
        ("data: {peeple: 3}", r"data\.peeple .* Did you mean people"),
        ("features: [pcaa]", "Did you mean pca"),
        ("features: [knn]", "belongs under classifier"),
        ("features: [{pca: {component: 3}}]", r"pca\.component .* Did you mean components"),
        ("features: [{pca: {components: -3}}]", r"pca\.components should .* got -3"),
        ("classifier: {knn: {metric: cosin}}", r"knn\.metric .* Did you mean cosine"),
        ("classifier: {knn: {k: true}}", r"knn\.k should be a number"),
        ("grid: {knn.kk: [1]}", "Did you mean k"),
        ("grid: {knn.k: [1, 0]}", r"In the grid: knn\.k"),
        ("grid: {bp.hidden: [1]}", "no stage or section named bp"),
        ("split: {test: [1], folds: 3}", "two ways to split"),
        ("split: {test: [0]}", r"split\.test should be image numbers from 1"),
        ("data: [", "not valid YAML"),
        ("- a", "named sections"),
        ("seed: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("grid: {knn.k: {from: 1, to: 1e15}}", "limit of 10,000"),
        ("grid: {knn.k: {from: 1, to: 200}, seed: {from: 1, to: 200}}", "40,000 cells"),
        ("image: {size: [100000, 100000]}", "limit"),
        pytest.param("#" * 200_000, "128 KB", id="huge"),
        pytest.param("seed: " + "[" * 5000, "nested deeper", id="deep"),
        ("seed: &a [*a]", "limit"),
        pytest.param(
            "\n".join(["a0: &a0 [x]", *(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]" for n in range(12))]),
            "limit",
            id="alias bomb",
        ),
    ],
)
def test_mistakes_are_named(load, text, message):
    with pytest.raises(UserError, match=message):
        load(text)


def test_setting_an_axis_pins_it():
    config = load_config("ar_pca_knn", {"knn.k": 3})
    assert config.grid["knn.k"] == [3] and config.classifier["knn"]["k"] == 3 and len(config.cells()) == 16


def test_a_name_singles_a_stage_out(load):
    config = load("features: [{pca: {name: first}}, pca]", **{"first.components": 9, "pca.whiten": True})
    assert config.features == [{"pca": {"name": "first", "components": 9, "whiten": True}}, {"pca": {"whiten": True}}]


def test_a_range_of_fractions_reaches_its_end(load):
    assert load("grid: {distort.noise: {from: 0, to: 0.3, step: 0.1}}").grid["distort.noise"] == [0, 0.1, 0.2, 0.3]


def test_an_unknown_config_suggests_a_shipped_one():
    with pytest.raises(UserError, match="Did you mean robust"):
        load_config("robus")


WORDS = st.sampled_from(
    "data split features classifier grid image reject seed pca knn branches k path test from to knn.k name size".split()
)
VALUES = st.recursive(
    WORDS | st.integers(-1, 3) | st.none() | st.floats() | st.booleans(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=6,
)


@given(
    st.dictionaries(WORDS, VALUES, max_size=2),
    st.dictionaries(st.lists(WORDS, min_size=1, max_size=3).map(".".join), VALUES, max_size=1),
)
def test_any_values_give_a_config_or_a_message(values, overrides):
    try:
        assert load_config(values, overrides).resolved()
    except UserError as error:
        assert len(str(error)) < 1000


@given(st.text(max_size=20) | st.sampled_from(["1e3", "no", "010", "null", "C:\\new\t", "1.", "+1"]))
def test_any_text_survives_being_written_and_read(text):
    assert yaml_text.parse(yaml_text.dump({"value": text}), "text") == {"value": text}
