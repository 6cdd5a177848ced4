"""The notebooks and the examples in docstrings run, and every public name is documented."""

import doctest
import inspect
import json
import re

import matplotlib
import pytest

import torchface
from tests.helpers import ROOT
from torchface.config import plugins
from torchface.config.loading import load_config
from torchface.config.registry import STAGES
from torchface.settings import Section

NEED_WEIGHTS = {"LandmarkAlign", "SFaceEmbedder", "Library"}
SECTION_CLASSES = [type(value) for _, value in load_config({"split": {"test": 1}}) if isinstance(value, Section)]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plugins, "_registered", {})


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_is_stored_with_its_figures(path):
    matplotlib.use("agg")
    cells, namespace = json.loads(path.read_text("utf-8"))["cells"], {"__name__": "__main__"}
    code = [cell for cell in cells if cell["cell_type"] == "code"]
    for cell in code:
        exec("".join(cell["source"]), namespace)
    assert any("image/png" in output.get("data", {}) for cell in code for output in cell["outputs"])
    assert "Olivetti" in "".join(cells[0]["source"])


@pytest.mark.parametrize("name", torchface.__all__)
def test_the_example_of_a_public_name_runs(name, request):
    if name in NEED_WEIGHTS:
        request.getfixturevalue("weights")
    example = doctest.DocTestParser().get_doctest(getattr(torchface, name).__doc__, {}, name, None, None)
    example.globs["__name__"] = "__main__"
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted and not failed


def documented(thing):
    """The first lines of the entries under "Parameters", by the parameter's name."""
    section = inspect.getdoc(thing).partition("Parameters\n----------\n")[2].partition("\n\n")[0]
    headings = [line.partition(" : ") for line in section.splitlines() if not line.startswith(" ")]
    return {name: kind for names, _, kind in headings for name in names.lstrip("*").split(", ")}


@pytest.mark.parametrize("name", sorted(set(torchface.__all__) - {"Match", "Verdict", "UserError", "Stage"}))
def test_every_parameter_is_described_with_its_true_default(name):
    thing = getattr(torchface, name)
    parameters = inspect.signature(thing).parameters
    assert list(documented(thing)) == list(parameters)
    for parameter, kind in documented(thing).items():
        if default := re.search(r"default (.*)", kind):
            assert eval(default[1]) == parameters[parameter].default


@pytest.mark.parametrize("section", SECTION_CLASSES, ids=lambda section: section.__name__)
def test_every_setting_of_a_section_is_described_with_its_true_default(section):
    described = {name: eval(kind.partition("default ")[2]) for name, kind in documented(section).items()}
    assert described == {name: field.default for name, field in section.model_fields.items()}


def test_every_stage_of_a_config_is_a_public_class():
    assert {stage.__name__ for stage in STAGES.values()} <= set(torchface.__all__)
