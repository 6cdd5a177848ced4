import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

from tests.helpers import write_named
from torchface import FaceDataset, UserError
from torchface.data.splits.protocols import SplitSettings, make_splits


def splits(dataset, seed=0, **settings):
    return make_splits(dataset, SplitSettings(**settings), seed)


@pytest.fixture(scope="module")
def demo():
    return FaceDataset("demo")


def test_numbers_are_those_in_the_file_names(tmp_path):
    dataset = FaceDataset(
        write_named(tmp_path, [f"AR00{person}-{number}.tif" for person in (1, 2) for number in (1, 2, 14)])
    )
    (split,) = splits(dataset, test=[14])
    assert split.test.tolist() == [2, 5] and split.train.tolist() == [0, 1, 3, 4]
    with pytest.raises(UserError, match="AR001 has no image 3"):
        splits(dataset, test=[3])
    with pytest.raises(UserError, match="no images to train on"):
        splits(dataset, test=[1, 2, 14])


@given(st.integers(0, 10**6), st.integers(1, 9))
def test_random_splits_are_seeded_and_even(demo, seed, count):
    first, second = splits(demo, seed, train_per_person=count, repeats=2)
    assert np.array_equal(first.train, splits(demo, seed, train_per_person=count)[0].train)
    assert not np.array_equal(first.train, second.train)
    assert set(np.bincount(first.train // 10)) == {count} and sorted([*first.train, *first.test]) == list(range(400))


@pytest.mark.parametrize("settings", [{"folds": 3}, {"leave_one_out": True}])
def test_folds_test_every_image_once(demo, settings):
    folds = splits(demo, **settings)
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(400))
    assert all(len(fold.train) + len(fold.test) == 400 and not set(fold.train) & set(fold.test) for fold in folds)


@pytest.mark.parametrize("settings", [{"folds": 3}, {"test_share": 0.3}, {"leave_one_out": True}])
def test_with_groups_a_person_stays_on_one_side(tmp_path, settings):
    files = [f"{group}-{person}-{number}.png" for group in "mw" for person in range(6) for number in (1, 2, 3)]
    dataset = FaceDataset(write_named(tmp_path, files), classes="groups")
    for split in splits(dataset, **settings):
        train, test = ({dataset.samples[index].person for index in side} for side in (split.train, split.test))
        assert test and not train & test


def test_strangers_are_never_trained_on(demo):
    for fifth, split in enumerate(splits(demo, train="1-5", stranger_folds=5)):
        assert set(split.strangers // 10) == set(range(fifth, 40, 5))
        assert not set(split.strangers // 10) & {*(split.train // 10), *(split.test // 10)}


@pytest.mark.parametrize(
    "settings", [{"leave_one_out": True}, {"folds": 5000, "repeats": 3}, {"folds": 6000, "stranger_folds": 2}]
)
def test_too_many_splits_are_refused_before_they_are_made(tmp_path, settings):
    np.savez(tmp_path / "many.npz", x=np.zeros((10_002, 2, 2), np.uint8), y=np.arange(10_002) % 2)
    dataset = FaceDataset(tmp_path / "many.npz")
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match="over the limit of 10,000"):
            splits(dataset, **settings)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def test_split_files(people, tmp_path):
    dataset = FaceDataset(people)

    def from_file(train, test, data=dataset):
        savemat(tmp_path / "1.mat", {"trainIdx": train, "testIdx": test})
        return splits(data, files=str(tmp_path))

    assert from_file(np.arange(1, 21), np.arange(21, 25))[0].test.tolist() == [20, 21, 22, 23]
    with pytest.raises(UserError, match="image 20 is in both"):
        from_file(np.arange(1, 21), np.arange(20, 25))
    for train, test in [(np.arange(1, 11), np.arange(11, 20)), (np.arange(0, 20), np.arange(20, 24))]:
        with pytest.raises(UserError, match="does not match the data"):
            from_file(train, test)
    with pytest.raises(UserError, match=r"data\.people"):
        from_file(np.arange(1, 21), np.arange(21, 25), FaceDataset(people, people=4))


def test_lists_of_file_names(people, tmp_path):
    dataset, path = FaceDataset(people), tmp_path / "test.txt"
    path.write_bytes(b'\xef\xbb\xbfAda/2.png\r\n\r\n"C:\\data\\people\\Bo\\1.png"\r\n')
    assert splits(dataset, test_list=str(path))[0].test.tolist() == [1, 6]
    with pytest.raises(UserError, match="in both"):
        splits(dataset, test_list=str(path), train_list=str(path))
    for line, message in [("1.png", "line 1: 1.png fits several"), ("Eve/1.png", "not in the data set")]:
        path.write_text(line)
        with pytest.raises(UserError, match=message):
            splits(dataset, test_list=str(path))


@pytest.mark.parametrize("strangers", [{"strangers": 0.2}, {"stranger_folds": 2}])
def test_leaving_one_out_with_strangers_is_refused_with_the_remedy(demo, strangers):
    with pytest.raises(UserError, match=r"Use split\.folds"):
        splits(demo, leave_one_out=True, **strangers)
