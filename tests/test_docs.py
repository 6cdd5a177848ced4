"""The manual's examples run, and its reference is complete."""

import re
import shlex
from pathlib import Path

import pytest

import torchface
from tests.helpers import ROOT, read_csv, write_people
from tests.test_examples import SECTION_CLASSES
from tests.test_photos import NAMES, scene
from torchface import run_experiment, write_run
from torchface.config import yaml_text
from torchface.config.paths import shipped_configs
from torchface.config.registry import STAGES
from torchface.config.schema import Config
from torchface.data.images.video import VideoWriter
from torchface.report import run_folder
from torchface.report.run_folder import draw

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.fixture
def examples_folder(tmp_path, people, orl, monkeypatch, no_figures):
    """The files that the examples speak of."""
    monkeypatch.chdir(tmp_path)
    for name, person in {**NAMES, "../new_photos": 25}.items():
        (tmp_path / "album" / name).mkdir(parents=True)
        for number in range(2):
            scene((orl[person, number], (100, 60))).save(tmp_path / "album" / name / f"{number}.jpg")
    scene((orl[0, 5], (50, 50))).save("party.jpg")
    writer = VideoWriter(tmp_path / "clip.mp4", 30, (320, 240))
    writer.write(scene((orl[0, 5], (50, 50))))
    writer.close()
    write_people(tmp_path / "more_photos", {"Ada": orl[0, 6:]})
    (tmp_path / "table.csv").write_text("a,b\n1,5\n2,3\n4,4\n")
    write_run(run_experiment({"data": {"path": people}, "split": {"test": [1]}, "reject": None}), "runs/people")


# paper.md has a test of its own.
WITH_EXAMPLES = [page for page in PAGES if page.name != "paper.md" and "```" in page.read_text("utf-8")]


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda page: page.name)
def test_the_examples_run(page, examples_folder, cli, request, orl, monkeypatch):
    if page.name == "python.md":
        monkeypatch.setattr(run_folder, "draw", draw)  # it shows the figures themselves
    if page.name in ("photos.md", "library.md"):
        request.getfixturevalue("weights")  # `verify` and `cluster` have no recipe to fall back on
    if page.name == "library.md":  # the reader names two groups, and one photo shows both
        both = scene((orl[NAMES["Ada"], 5], (30, 60)), (orl[NAMES["Bo"], 5], (190, 60)))
        both.save("album/both.jpg")
        cli("cluster", "album", "--out", "sorted")
        for row in read_csv("sorted/faces.csv"):
            if (name := Path(row["file"]).parent.name) in ("Ada", "Bo") and Path(
                "sorted/people", row["group"]
            ).exists():
                Path("sorted/people", row["group"]).rename(Path("sorted/people", name))
    namespace = {}
    for code in blocks(page, "python"):
        exec(code, namespace)
    for text in blocks(page, "yaml"):
        assert run_experiment(yaml_text.parse(text, page.name) | {"reject": None}).accuracy > 0.8
    for line in "".join(blocks(page, "sh")).splitlines():
        if command := re.match(r"(?:torchface|python (train|evaluate)\.py)(.*)", line):
            assert cli(*filter(None, [command[1]]), *shlex.split(command[2], comments=True)).out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_setting_stage_and_config_is_documented():
    reference = (ROOT / "docs/config.md").read_text("utf-8")
    assert [name for name in Config.model_fields if f"`{name}" not in reference] == []
    settings = (ROOT / "docs/settings.md").read_text("utf-8")  # test_examples.py checks each section's own settings
    assert [section for section in SECTION_CLASSES if f"{section.__module__}.{section.__name__}" not in settings] == []
    for kind, stage in STAGES.items():
        assert f"| `{kind}` | `{stage.__name__}` |" in reference  # test_examples.py checks the class's own settings
    listed = re.findall(r"auto\w+:: (\w+)", (ROOT / "docs/reference.md").read_text("utf-8"))
    assert sorted(listed) == sorted(torchface.__all__)
    methods = (ROOT / "docs/methods.md").read_text("utf-8")
    assert [name for name in shipped_configs() if f"`{name}" not in methods] == []
