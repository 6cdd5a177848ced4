"""docs/paper.md, followed as a reader would, on fewer and smaller images."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from scipy.io import loadmat
from scipy.spatial.distance import cdist

from tests.helpers import ROOT, read_csv
from tests.latex import typeset
from tests.test_docs import blocks
from torchface import compare
from torchface.config import plugins, yaml_text
from torchface.report import comparison_folder

PAGE = ROOT / "docs/paper.md"
(PLUGIN, FROM_PYTHON), (CONFIG, CAI), (COMMAND,) = (blocks(PAGE, kind) for kind in ("python", "yaml", "sh"))


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(plugins, "_registered", {})


def test_the_page_leads_from_a_stage_to_a_latex_table(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(comparison_folder, "_figures", lambda comparison, name: [])
    assert len(PLUGIN.splitlines()) <= 20
    quick = CONFIG.replace("{path: demo}", "{path: demo, people: 21, per_person: 6}, image: {size: [28, 23]}")
    Path("two_d_pca.py").write_text(PLUGIN)
    Path("paper.yaml").write_text(quick.replace("repeats: 10", "repeats: 2"))
    assert "two_d_pca is not a stage" in cli("compare", "--config", "paper.yaml", status=2).err
    cli(*shlex.split(COMMAND)[1:])
    rows = read_csv("runs/paper/results.csv")
    assert len(rows) == 5 * 2 * 2 and all(float(row["accuracy"]) > 0.5 for row in rows)

    Path("paper.yaml").write_text(re.sub(r"  (Robust|PCA \+ BP|ORL 2):.*\n", "", quick))
    exec(PLUGIN + FROM_PYTHON, {})
    assert len(read_csv("runs/again/results.csv")) == 3 * 3

    text = typeset("runs/paper/table.tex", tmp_path)
    for method in ("Eigenfaces", "Fisherfaces", "PCA + BP", "Robust", "2DPCA"):
        rates = np.reshape([100 * float(row["accuracy"]) for row in rows if row["method"] == method], (2, 2))
        cells = [f"{splits.mean():.1f}±{splits.std(ddof=1):.1f}" for splits in rates]
        assert "".join([method, *cells]).replace(" ", "") in text.replace(" ", "")


def test_the_published_table_and_its_2dpca_on_cais_yale(shared):
    exec(PLUGIN, {})
    protocol = yaml_text.parse(CAI.replace("data/cai", (shared / "cai").as_posix()), "cai")["protocols"]["Yale 2"]
    methods = {"Eigenfaces": "eigenfaces", "2DPCA": {"features": ["two_d_pca"]}}
    comparison = compare({"methods": methods, "protocols": {"Yale 2": protocol}})
    cell = comparison["Eigenfaces", "Yale 2"]
    row = re.search(r"^\| Eigenfaces \|.*", PAGE.read_text("utf-8"), re.MULTILINE)[0].split(" | ")
    assert row[3].strip("*") == f"{100 * cell.accuracy:.1f} ± {100 * cell.spread:.1f}"

    data, split = loadmat(protocol["data"]["path"]), loadmat(Path(protocol["split"]["files"], "1.mat"))
    images, labels = data["fea"].reshape(-1, 32, 32).transpose(0, 2, 1).astype(float), data["gnd"].ravel()
    train, test = (split[side].ravel().astype(int) - 1 for side in ("trainIdx", "testIdx"))
    scatter = sum(image.T @ image for image in images[train] - images[train].mean(0))
    z = (images @ np.linalg.svd(scatter)[0][:, :4]).reshape(len(images), -1)
    expected = np.mean(labels[train][cdist(z[test], z[train]).argmin(1)] == labels[test])
    assert comparison["2DPCA", "Yale 2"].split_accuracies[0] == pytest.approx(expected)
