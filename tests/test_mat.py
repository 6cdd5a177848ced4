import h5py
import numpy as np
import pytest
from scipy.io import savemat

from torchface import FaceDataset, UserError

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 5, 5), dtype=np.uint8)
LABELS = np.array([1, 1, 2, 2, 10, 10])
ROWS = IMAGES.transpose(0, 2, 1).reshape(6, -1)


def save_v73(path, variables):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in variables.items():
            file[name] = np.atleast_2d(array).T
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


@pytest.mark.parametrize("save", [savemat, save_v73], ids=["v5", "v7.3"])
@pytest.mark.parametrize(
    "variables",
    [
        {"fea": ROWS, "gnd": LABELS[:, None]},
        {"X": ROWS.T / 255, "who": LABELS.astype(float), "count": 6},
        {"x": IMAGES.transpose(1, 2, 0), "label": LABELS},
        {"images": IMAGES.astype(float), "y": LABELS, "session": np.arange(6)},
        {"x": np.stack([IMAGES] * 3).transpose(2, 3, 0, 1), "label": LABELS},
    ],
)
def test_layouts_give_the_same_faces(tmp_path, save, variables):
    save(tmp_path / "set.mat", variables)
    dataset = FaceDataset(tmp_path / "set.mat")
    np.testing.assert_array_equal(dataset.load()[:, 0], IMAGES)
    assert dataset.classes == ["1", "2", "10"] and [sample.number for sample in dataset.samples] == [1, 2] * 3


def test_names_as_labels(tmp_path):
    savemat(tmp_path / "set.mat", {"fea": ROWS, "names": np.array(["Ada", "Bo"] * 3, dtype=object)})
    assert FaceDataset(tmp_path / "set.mat").classes == ["Ada", "Bo"]


@pytest.mark.parametrize(
    ("variables", "setting", "value", "expected"),
    [
        ({"fea": IMAGES[:, :, :4].transpose(0, 2, 1).reshape(6, -1), "gnd": LABELS}, "shape", (5, 4), IMAGES[:, :, :4]),
        ({"a": ROWS, "b": 255 - ROWS, "gnd": LABELS}, "images_variable", "a", IMAGES),
        ({"fea": ROWS, "p": LABELS, "q": LABELS}, "labels_variable", "p", IMAGES),
        ({"x": IMAGES[:5], "label": LABELS[:5]}, "axis", "first", IMAGES[:5]),
    ],
)
def test_what_is_ambiguous_names_its_setting(tmp_path, variables, setting, value, expected):
    savemat(tmp_path / "set.mat", variables)
    with pytest.raises(UserError, match=f"data.{setting}"):
        FaceDataset(tmp_path / "set.mat")
    np.testing.assert_array_equal(FaceDataset(tmp_path / "set.mat", **{setting: value}).load()[:, 0], expected)


@pytest.mark.parametrize(
    ("rows", "message"),
    [(np.where(LABELS[:, None] == 2, np.nan, ROWS), "image 3 holds NaN"), (ROWS - 128.0, "does not hold pixels")],
)
def test_values_that_are_not_pixels(tmp_path, rows, message):
    savemat(tmp_path / "set.mat", {"fea": rows, "gnd": LABELS})
    with pytest.raises(UserError, match=message):
        FaceDataset(tmp_path / "set.mat")


def test_a_file_that_is_not_matlabs(tmp_path):
    (tmp_path / "set.mat").write_bytes(b"hello")
    with pytest.raises(UserError, match="not a readable MATLAB file"):
        FaceDataset(tmp_path / "set.mat")
