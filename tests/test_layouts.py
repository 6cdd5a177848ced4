"""Four people with six images each, however they are kept: read rightly, or after a question that can be answered."""

import os
import re
import shlex
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

from tests.helpers import metrics, read_csv, write_named
from torchface import FaceDataset, UserError
from torchface.cli.options import overrides
from torchface.data.splits.protocols import SplitSettings, make_splits

SHOTS = [(person, shot) for person in range(1, 5) for shot in range(1, 7)]
NAMES = [None, "Ada", "Bo", "Cy", "Di"]


def offers(path, **settings):
    """The settings that the question about `path` offers, as the shell and the command would pass them on."""
    with pytest.raises(UserError) as question:
        FaceDataset(path, **settings)
    typed = [shlex.split(text)[0] for text in re.findall(r"--set (.*)", str(question.value))]
    return [{key.removeprefix("data."): value for key, value in overrides([text]).items()} for text in typed]


def people_in(dataset, layout):
    """The true people under each class."""
    truth = {layout(*shot): shot[0] for shot in SHOTS}
    return sorted(
        sorted(truth[sample.source] for sample in dataset.samples if sample.label == name) for name in dataset.classes
    )


def written(folder, layout):
    return write_named(folder, [layout(*shot) for shot in SHOTS], side=4)


def held_out_shots(dataset, layout):
    (split,) = make_splits(dataset, None, 0)
    shot_of = {layout(*shot): shot[1] for shot in SHOTS}
    return tuple({shot_of[dataset.samples[index].source] for index in side} for side in (split.train, split.test))


RIGHT = [[person] * 6 for person in range(1, 5)]


@pytest.mark.parametrize(
    "layout",
    [
        lambda p, i: f"{NAMES[p]}/{2020 + i % 2}/Holiday {i % 3}/{i}.png",
        lambda p, i: f"S00{p}/00{i % 2}/S00{p}_00{i % 2}_{i}.png",
        lambda p, i: f"{NAMES[p]}/{'old/' * (i > 4)}{i}.png",
        lambda p, i: f"{NAMES[p]}/{NAMES[p]}/{i}.png",
        lambda p, i: f"{NAMES[p]}/{['beach', 'party'][i % 2]}_{i}.png",
        lambda p, i: f"{NAMES[p]}/2023010{i % 2 + 1}_12000{i}.png",
        lambda p, i: f"{[0, 'Val', 'test', 'Cy', 'Di'][p]}/{i}.png",
        lambda p, i: f"{p}/{i}.png",
        lambda p, i: f"{p}_{i}.png",
        lambda p, i: f"User.{p}.{i}.png",
        lambda p, i: f"{'mw'[p % 2]}-00{(p + 1) // 2}-0{i}.png",
        lambda p, i: f"{[0, 'Ada_King', 'Ada_Li', 'Bo_Day', 'Bo_Fox'][p]}_000{i}.png",
        lambda p, i: f"{NAMES[p].lower() if i > 4 else NAMES[p]}_{i}.png",
    ],
)
def test_clear_layouts_need_no_question(tmp_path, layout):
    dataset = FaceDataset(written(tmp_path, layout))
    assert people_in(dataset, layout) == RIGHT and make_splits(dataset, None, 0) == []


@pytest.mark.parametrize(
    "layout",
    [
        lambda p, i: f"{'female' if p < 3 else 'male'}/s{p}/s{p}.{i}.png",
        lambda p, i: f"{'female' if p < 3 else 'male'}/s{p}_{i}.png",
        lambda p, i: f"{'friends/' * (p < 3)}{NAMES[p]}/{i}.png",
        lambda p, i: f"{'test/' * (i > 4)}{NAMES[p]}/{i}.png",
        lambda p, i: f"session{i % 2}/{NAMES[p]}/{i}.png",
        lambda p, i: f"day{i % 2}/{NAMES[p]}_{i}.png",
        lambda p, i: f"{2020 + i % 2}/{NAMES[p]}/{i}.png",
        lambda p, i: f"{p:05}_{930831 if i < 3 else 940128}_{'fa fb fa fb hl hr'.split()[i - 1]}.png",
        lambda p, i: f"feret/{p:05}_94012{i}_fa.png",
        lambda p, i: f"{p:05}f{'abcdef'[i - 1]}010_930831.png",
        lambda p, i: f"{p * 6 - 6 + i}_{p}.png",
        lambda p, i: f"{p * 6 - 6 + i}_{NAMES[p]}.png",
        lambda p, i: f"{i}{NAMES[p]}.png",
        lambda p, i: f"{NAMES[p]}{i}.png",
        lambda p, i: f"{NAMES[p]}_{'happy sad wink glasses left right'.split()[i - 1]}.png",
        lambda p, i: f"{NAMES[p]}_{['left', 'right'][i % 2]}_{i}.png",
        lambda p, i: f"s{p}_{i % 2}_{i}.png",
        lambda p, i: f"{NAMES[p]}_2023010{i}_120000.png",
        lambda p, i: f"yaleB0{p}_P00A+00{i}E+00.pgm",
    ],
)
def test_the_first_answer_to_a_question_gives_the_people(tmp_path, layout):
    answers = offers(written(tmp_path, layout))
    assert people_in(FaceDataset(tmp_path, **answers[0]), layout) == RIGHT
    assert all(len(FaceDataset(tmp_path, **answer)) == 24 for answer in answers if "test_folder" not in answer)


@pytest.mark.parametrize(
    "layout",
    [
        lambda p, i: f"2023010{i}_12000{p}.png",
        lambda p, i: f"WhatsApp Image 2023-01-0{i} at 12.00.0{p}.png",
        lambda p, i: f"{2020 + i % 3}/{i % 2 + 1:02}/IMG_{p}{i}.png",
        lambda p, i: f"2021-0{i}-01 Outing/IMG_{p}{i}.png",
        lambda p, i: f"DCIM/10{i}APPLE/IMG_{p}{i}.png",
    ],
)
def test_dates_are_nobody(tmp_path, layout):
    with pytest.raises(UserError, match="torchface cluster"):
        FaceDataset(written(tmp_path, layout))


def test_people_numbered_like_years_can_be_insisted_on(tmp_path):
    (answer,) = offers(write_named(tmp_path, ["2001/1.png", "2002/1.png"]))
    assert FaceDataset(tmp_path, **answer).classes == ["2001", "2002"]


@given(
    st.sampled_from(
        [
            ("train", "test"),
            ("training_set", "test_set"),
            ("Train Data", "Test Data"),
            ("TrainDatabase", "TestDatabase"),
            ("gallery", "probes"),
            ("train", "val"),
            ("训练集", "测试集"),
        ]
    ),
    st.sampled_from(
        [
            "{side}/s{p}/{i}.png",
            "{side}/s{p}_{i}.png",
            "s{p}/{side}/{i}.png",
            "{side}/{side}/s{p}/{i}.png",
            "{side}/images/s{p}/{i}.png",
        ]
    ),
    st.sampled_from(["", "faces/", "a/b/"]),
)
def test_sides_become_the_split(tmp_path_factory, sides, form, wrapping):
    def layout(p, i):
        return wrapping + form.format(side=sides[i > 4], p=p, i=i)

    dataset = FaceDataset(written(tmp_path_factory.mktemp("sides"), layout))
    assert people_in(dataset, layout) == RIGHT and held_out_shots(dataset, layout) == ({1, 2, 3, 4}, {5, 6})


def test_sides_under_unknown_names_are_a_question(tmp_path):
    def layout(p, i):
        return f"{'prueba' if i > 4 else 'entrenamiento'}/s{p}/{i}.png"

    level, _, tested = offers(written(tmp_path, layout))
    dataset = FaceDataset(tmp_path, **level, **tested)
    assert people_in(dataset, layout) == RIGHT and held_out_shots(dataset, layout) == ({1, 2, 3, 4}, {5, 6})
    with pytest.raises(UserError, match="Did you mean prueba"):
        FaceDataset(tmp_path, test_folder="preuba")


def test_validation_is_left_out_and_a_configs_split_pools_the_sides(tmp_path):
    def layout(p, i):
        return f"{'train train train val test test'.split()[i - 1]}/s{p}/{i}.png"

    write_named(written(tmp_path, layout), ["docs/figure.png"])
    dataset = FaceDataset(tmp_path)
    assert held_out_shots(dataset, layout) == ({1, 2, 3}, {5, 6}) and dataset.source.ignored == ["docs/figure.png"]
    assert "leaves out the 4 validation images" in next(iter(dataset.source.notes))
    assert held_out_shots(FaceDataset(tmp_path, test_folder="val"), layout) == ({1, 2, 3}, {4})
    assert len(make_splits(dataset, SplitSettings(test=[1]), 0)[0].train) == 20


def test_loose_test_images_count_only_if_they_are_named_after_someone(tmp_path):
    write_named(tmp_path, ["train/Ada/1.png", "train/Bo/1.png", "test/ada_7.png", "test/1.png", "test/2.png"])
    dataset = FaceDataset(tmp_path)
    assert (dataset.samples[-1].label, dataset.samples[-1].side) == ("Ada", "test")
    assert dataset.source.ignored == ["test/1.png", "test/2.png"]


def test_train_uses_the_ready_made_split_and_not_its_own_output(cli, people, monkeypatch, no_figures):
    monkeypatch.chdir(people)
    cli("check", ".")
    assert "4 people, 24 readable" in cli("check", ".").out
    for file in list(people.glob("*/?.png")):
        os.renames(file, people / ("test" if file.stem > "4" else "train") / file.relative_to(people))
    assert "split into 16 training and 8 test images" in cli("check", ".").out
    (people / "knn.yaml").write_text("reject: null")
    cli("train", "--config", "knn.yaml", "--data", ".", "--out", "run")
    assert metrics("run")["accuracy"] > 0.8 and len(read_csv("run/predictions.csv")) == 8


def test_within_groups_a_folder_is_a_person(tmp_path):
    write_named(tmp_path, ["f/Ada/1.png", "f/Cy/1.png", "m/Bo/1.png"])
    samples = FaceDataset(tmp_path, classes="groups").samples
    assert [sample[1:3] for sample in samples] == [("f", "Ada"), ("f", "Cy"), ("m", "Bo")]


def test_one_name_spelled_in_several_ways(tmp_path):
    write_named(tmp_path, ["Zoé_1.png", "Zoé_2.png", "zoé_3.png", "ZOÉ  4.png", "Bo_1.png"])
    dataset = FaceDataset(tmp_path, people=[unicodedata.normalize("NFD", "Zoé")])
    assert (dataset.classes, len(dataset)) == (["Zoé"], 4) and '"zoé" is "Zoé"' in str(dataset.source.notes)


def test_files_that_were_set_aside_are_listed(people):
    aside = ["Ada/7.pgm.bad", "Ada/P00_Ambient.pgm", "Bo/1.png.bak"]
    dataset = FaceDataset(write_named(people, aside))
    assert len(dataset) == 24 and dataset.source.ignored == aside


@given(
    st.sampled_from([";", ",", "\t", " ", ", ", "|"]),
    st.sampled_from(["{}", "./{}", '"{}"', "/home/someone/faces/{}", "C:\\data\\{}"]),
    st.sampled_from(["", "\ufeff", "# faces\n\n", "header"]),
    st.sampled_from(["\n", "\r\n"]),
    st.booleans(),
)
def test_a_list_gives_what_the_folders_do(tmp_path_factory, separator, form, top, ending, label_first):
    folder = tmp_path_factory.getbasetemp() / "listed"
    files = {f"my set/{name}/{number}.png": name for name in ("Ada King", "Bo") for number in (1, 2, 10)}
    if not folder.exists():
        write_named(folder, files)
    rows = [["file", "who"]] * (top == "header") + [[form.format(file), name] for file, name in files.items()]
    if label_first and separator != " ":
        rows = [row[::-1] for row in rows]
    text = top.replace("header", "") + ending.join(map(separator.join, rows))
    (folder / "list.txt").write_bytes(text.encode())
    listed, plain = FaceDataset(folder / "list.txt"), FaceDataset(folder / "my set")
    assert listed.samples == plain.samples and listed.load().equal(plain.load())


def test_a_lists_columns(people):
    path = people.parent / "list.csv"
    rows = [f"{p * 6 + i},{NAMES[p]}/{i}.png,{NAMES[p]},{'mf'[p % 2]},{'test' if i > 5 else 'train'}" for p, i in SHOTS]
    path.write_text("\n".join(["n,image,who,sex,part", *rows]))
    dataset = FaceDataset(path, **offers(path)[0])
    assert dataset.classes == NAMES[1:] and make_splits(dataset, None, 0)[0].test.tolist() == [20, 21, 22, 23]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("people/Ada/1.png;1\npeople/Bo/1.png\n", "line 2 should hold"),
        ("people/Ada/1.png\npeople/Bo/1.png\n", "no labels"),
        ("Eve/1.png;1\nFay/1.png;2\n", "not there, such as Eve/1.png"),
        ("a,b\n1,2\n", "not a list of images"),
        ("", "not a list of images"),
        ("people/Ada/1.png;1\npeople/Bo/99.png;2\n", "Bo/99.png cannot be read"),
    ],
)
def test_faults_in_a_list_are_named(people, text, message):
    (people.parent / "list.txt").write_text(text)
    with pytest.raises(UserError, match=message):
        FaceDataset(people.parent / "list.txt").load()


@pytest.fixture(scope="module")
def stack(orl):
    return orl[:4, :6, 24:104:2, 6:86:2].reshape(24, 40, 40)


@pytest.mark.parametrize(
    "arranged",
    [
        lambda x: x,
        lambda x: x.reshape(24, -1) / 255,
        lambda x: x[:, None],
        lambda x: np.stack([x] * 3, -1),
        lambda x: x.transpose(1, 2, 0),
    ],
)
def test_numpy_files(tmp_path, stack, arranged):
    labels = np.repeat(NAMES[1:], 6)
    np.savez(tmp_path / "set.npz", images=arranged(stack), target=labels.astype("S"))
    np.save(tmp_path / "x.npy", arranged(stack))
    np.save(tmp_path / "y.npy", labels)
    for dataset in FaceDataset(tmp_path / "set.npz"), FaceDataset(tmp_path / "x.npy", labels_file=tmp_path / "y.npy"):
        np.testing.assert_array_equal(dataset.load()[:, 0], stack)
        assert dataset.classes == NAMES[1:]


@pytest.mark.parametrize("name", ["stack.npy", "rows.npy", "columns.mat", "stack.mat"])
def test_without_labels_the_count_is_asked_for_and_taken(tmp_path, stack, name):
    np.save(tmp_path / "stack.npy", stack / 255)
    np.save(tmp_path / "rows.npy", stack.reshape(24, -1))
    savemat(tmp_path / "columns.mat", {"faces": stack.T.reshape(-1, 24)})
    savemat(tmp_path / "stack.mat", {"faces": stack.transpose(1, 2, 0)})
    assert offers(tmp_path / name) == offers(tmp_path / name, images_each=7) == [{"images_each": 6}]
    dataset = FaceDataset(tmp_path / name, images_each=6)
    np.testing.assert_array_equal(dataset.load()[:, 0], stack)
    assert dataset.targets == [person - 1 for person, _ in SHOTS]


def test_arrays_that_come_split(tmp_path, stack):
    tested, labels = np.arange(24) % 6 > 3, np.arange(24) // 6
    np.savez(
        tmp_path / "set.npz", testX=stack[tested], testY=labels[tested], x_train=stack[~tested], y_train=labels[~tested]
    )
    dataset = FaceDataset(tmp_path / "set.npz")
    np.testing.assert_array_equal(dataset.load(make_splits(dataset, None, 0)[0].test)[:, 0], stack[tested])


def test_pickled_objects_are_not_loaded(tmp_path, stack):
    np.savez(tmp_path / "set.npz", x=stack, y=np.array([{}] * 24))
    with pytest.raises(UserError, match="array of objects"):
        FaceDataset(tmp_path / "set.npz")


def test_sides_of_different_sizes_are_explained(tmp_path, stack):
    labels = np.arange(24) // 6
    np.savez(tmp_path / "set.npz", x_train=stack, y_train=labels, x_test=stack[:, :30, :30], y_test=labels)
    with pytest.raises(UserError, match="differ in size"):
        FaceDataset(tmp_path / "set.npz")
