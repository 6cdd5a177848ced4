"""Sweeps, tests of significance, and recognizers as methods, in `compare`."""

import csv

import numpy as np
import pytest
import torch
from scipy import stats

from torchface import KNN, LPP, PCA, FaceDataset, Recognizer, UserError, compare, write_comparison
from torchface.data.images.distortion import Distortion

PROTOCOL = {
    "data": {"path": "demo", "people": 12},
    "image": {"size": [28, 23]},
    "split": {"train_per_person": 3, "repeats": 6},
}


def methods(count=None):
    last = {"components": count} if count else {}
    return {
        "Fisher": {"features": [{"pca": {"components": 20}}, {"lda": last}]},
        "LPP": {"features": [{"lpp": last}]},
        "CRC": "crc",
    }


def compared(methods, protocol=PROTOCOL, **sections):
    return compare({"methods": methods, "protocols": {"ORL": protocol}} | sections, "cpu")


@pytest.mark.parametrize("split", [PROTOCOL["split"], {"train": "1-3"}, {"train": "1-4", "unseen": 0.4}], ids=str)
def test_each_dimension_of_a_sweep_equals_a_comparison_of_its_own(split):
    protocol = PROTOCOL | {"split": split}
    swept = compared(methods(), protocol, sweep={"components": [2, 5]})
    for count in (2, 5):
        alone = compared(methods(count), protocol)
        for method in swept.methods:
            cell, expected = swept[method, "ORL", count], alone[method, "ORL"]
            assert cell.split_accuracies.tolist() == expected.split_accuracies.tolist()
            assert cell.p_value == expected.p_value


def test_a_sweep_over_dimensions_fits_once_for_each_split(monkeypatch):
    fit, fitted = LPP.fit, []
    monkeypatch.setattr(LPP, "fit", lambda stage, *data: fitted.append(stage.components) or fit(stage, *data))
    compared({"LPP": "laplacianfaces"}, sweep={"components": {"from": 2, "to": 10, "step": 2}})
    assert fitted == [10] * 6


def test_a_sweep_of_the_protocols_is_written_and_its_config_repeats_it(tmp_path):
    swept = compared(methods(), PROTOCOL | {"split": {"repeats": 2}}, sweep={"split.train_per_person": [2, 4]})
    write_comparison(swept, tmp_path)
    alone = compared(methods(), PROTOCOL | {"split": {"repeats": 2, "train_per_person": 4}})
    with (tmp_path / "results.csv").open(encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if (row["method"], row["split.train_per_person"]) == ("LPP", "4")]
    assert [float(row["accuracy"]) for row in rows] == alone["LPP", "ORL"].split_accuracies.tolist()
    assert (tmp_path / "table.md").read_text("utf-8").startswith("| Method | 2 | 4 |")
    assert (tmp_path / "figures/sweep_1.png").is_file()
    assert compare(tmp_path / "config.yaml", "cpu")["LPP", "ORL", 4].accuracy == alone["LPP", "ORL"].accuracy


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"sweep": {"components": [2], "seed": [1]}}, "one setting"),
        ({"sweep": {"knn.k": [1, 3]}}, "should be components"),
        ({"sweep": {"components": [0]}}, "for the method Fisher"),
        ({"sweep": {"seed": [1, 1]}}, "twice"),
        ({"significance": "t"}, "corrected, paired or none"),
    ],
)
def test_mistakes_are_named(sections, message):
    with pytest.raises(UserError, match=message):
        compared(methods(), **sections)


def test_the_tests_of_significance_and_the_headline():
    two = {"Good": {"features": ["lda"]}, "Poor": {"features": [{"pca": {"components": 3}}]}}
    paired, corrected, none = (compared(two, significance=kind) for kind in ("paired", "corrected", "none"))
    good, poor = (paired[name, "ORL"].split_accuracies for name in two)
    assert paired["Poor", "ORL"].p_value == pytest.approx(stats.ttest_rel(good, poor).pvalue)
    assert none["Poor", "ORL"].p_value is None and "significant" not in none.caption("Bold", "Italic")
    assert (good > poor).all()
    corrected["Poor", "ORL"].p_value = 0.5
    assert not corrected["Poor", "ORL"].ties_with_best
    assert paired.headline() == "Good has the best accuracy, and is ahead of every other method on 6 of 6 splits."


def test_a_recognizer_is_a_method_and_is_left_unfitted(tmp_path):
    mine = Recognizer([torch.nn.Identity(), PCA(9)], KNN())
    comparison = compared(
        {"Mine": mine, "Config": {"features": [{"pca": {"components": 5}}]}}, sweep={"components": [5, 9]}
    )
    assert comparison["Mine", "ORL", 5].accuracy == comparison["Config", "ORL", 5].accuracy > 0.5
    assert not mine.features[1].basis.numel()
    write_comparison(comparison, tmp_path)


def test_texture_covers_its_share_with_a_smooth_pattern_of_each_images_own():
    faces = FaceDataset("demo", people=1).load()
    occluded = Distortion(texture=0.3).apply(faces, seed=0)
    assert (occluded != faces).float().mean((1, 2, 3)).tolist() == pytest.approx([0.3] * 10, abs=0.015)
    assert torch.equal(Distortion(texture=0.3).apply(faces[4:5], seed=0), occluded[4:5])
    first, second = Distortion(texture=1).apply(faces[:2], seed=0)[:, 0].numpy()
    assert first.std() > 30 and (first != second).mean() > 0.9
    assert np.corrcoef(first[1:].ravel(), first[:-1].ravel())[0, 1] > 0.5
