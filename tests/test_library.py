"""A library through the months: the user's edits, and photos that come, go and move."""

import csv
import json
import os
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance

from tests.browser import on_screens
from tests.helpers import ROOT, metrics, python, read_csv
from tests.libraries import crop, crops, groups, merge, move, pattern, pattern_model, write_pattern
from tests.test_photos import NAMES, scene
from torchface import FaceDataset, Library, Recognizer, UserError
from torchface.library import pages, reading
from torchface.library.index import FORMAT_VERSION

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
LIBRARY = Library("sorted")


def update(*paths, **options):
    return LIBRARY.update(*paths or ["album"], model=pattern_model(), **options)


def add(person, *shots, folder="album"):
    """Photos such as a3.png, which is shot 3 of person a."""
    for shot in shots:
        write_pattern(f"{folder}/{person}{shot}.png", ord(person), shot)


def folder_of(photo):
    return crop("sorted", photo).parent


def found(*names):
    return [path.stem for path in LIBRARY.find(*names)]


@pytest.fixture
def album(tmp_path, monkeypatch):
    """Ada (a) has four photos and is named. b and c have three each in unnamed groups, and z is on their own."""
    monkeypatch.chdir(tmp_path)
    add("a", 0, 1, 2, 3), add("b", 0, 1, 2), add("c", 0, 1, 2), add("z", 0)
    summary = update()
    assert (summary.groups, summary.alone, folder_of("z0").name) == (3, 1, "unsorted")
    folder_of("a0").rename("sorted/people/Ada")


def test_a_renamed_folder_counts_at_once_and_new_faces_join_as_guesses(album):
    assert found("ada") == ["a0", "a1", "a2", "a3"] and LIBRARY.names == ["Ada"]
    before = groups("sorted")
    add("a", 4), add("b", 3), add("d", *range(9)), add("z", 1)
    summary = update()
    assert (summary.photos_read, summary.guesses) == (12, 1) and ".guess" in crop("sorted", "a4").name
    now = groups("sorted")
    assert now["a4"] == now["a0"] == "Ada" and now["b3"] == now["b0"] == before["b0"] and now["c0"] == before["c0"]
    assert (now["d0"], now["z0"], now["z1"]) == ("group_004", "group_005", "group_005")


def test_only_new_and_changed_photos_are_read_and_moved_ones_are_not_searched_again(album, monkeypatch):
    update()
    opened, decoded = [], []
    for name, calls in (("read_file", opened), ("decode", decoded)):
        real = getattr(reading, name)
        monkeypatch.setattr(
            reading, name, lambda x, *a, real=real, calls=calls, **k: calls.append(x) or real(x, *a, **k)
        )
    update()
    assert opened == []
    move("album/a0.png", "album/2019")
    write_pattern("album/a1.png", ord("b"), 7)  # another person's photo under the old name
    update()
    assert (len(opened), len(decoded)) == (2, 1) and groups("sorted")["a1"] == groups("sorted")["b0"]
    assert sorted(LIBRARY.find("Ada")) == [Path(f"album/{name}.png").resolve() for name in ("2019/a0", "a2", "a3")]


def test_moving_crops_merges_corrects_and_names(album):
    merge(folder_of("b0"), "sorted/people/Ada")
    move(crop("sorted", "a0"), "sorted/people/Eve")
    move(crop("sorted", "z0"), "sorted/people/Zoé").rename("sorted/people/Zoé/my own name.jpg")
    move(crop("sorted", "c0"), "sorted/unsorted")
    shutil.copy(crop("sorted", "c1"), "sorted/people/Eve")
    for _ in range(2):
        update()
        assert (found("Ada"), found("Eve"), found("Zoé")) == ("a1 a2 a3 b0 b1 b2".split(), ["a0", "c1"], ["z0"])
        assert groups("sorted")["c0"] == "" and folder_of("c1").name == "Eve"


def test_a_deleted_crop_never_comes_back_to_that_person(album):
    crop("sorted", "a0").unlink(), crop("sorted", "b0").unlink(), crop("sorted", "z0").unlink()
    shutil.rmtree(folder_of("c0"))
    update()
    Path("sorted/people/Ada").rename("sorted/people/Ada King")
    folder_of("b1").rename("sorted/people/Bo")
    shutil.copy("album/a0.png", "album/copy.png"), add("a", 4)
    update()
    assert found("Ada King") == ["a1", "a2", "a3", "a4"] and found("Bo") == ["b1", "b2"]
    assert sorted(path.name[:2] for path in Path("sorted/unsorted").iterdir()) == ["a0", "b0"]
    assert not crops("sorted", "c0")


def test_guesses_never_become_templates_until_they_are_confirmed(album):
    """Each photo is a step further from Ada. If guesses were templates, the name would follow them all the way."""

    def write_step(step):
        blend = (1 - step / 2.7) * pattern(ord("a"), 10 + step) + step / 2.7 * pattern(ord("q"), step)
        Image.fromarray(blend.astype(np.uint8)).save(f"album/step{step}.png")
        update()
        return groups("sorted")[f"step{step}"]

    assert write_step(1) == "Ada"
    Path("sorted/people/Ada").rename("sorted/people/Ada King")  # which confirms nothing
    assert write_step(2) == ""
    guess = crop("sorted", "step1")
    guess.rename(guess.with_name(guess.name.replace(".guess", "")))
    update()
    assert groups("sorted")["step2"] == "Ada King"


def test_a_folder_that_was_moved_away_is_mentioned_and_can_be_put_back(album):
    update()
    move("sorted/people/Ada", "desktop")
    with pytest.warns(UserWarning, match="no longer shown.*: Ada"):
        assert update().named == 0
    move("desktop/Ada", "sorted/people"), add("a", 4)
    assert update().guesses == 1 and len(found("Ada")) == 5


def test_two_names_can_be_swapped(album):
    folder_of("b0").rename("sorted/people/Bo")
    crop("sorted", "a0").unlink(), update()
    for old, new in (("Ada", "x"), ("Bo", "Ada"), ("x", "Bo")):
        Path("sorted/people", old).rename(Path("sorted/people", new))
    add("a", 4), update()
    assert (found("Bo"), found("Ada")) == (["a1", "a2", "a3", "a4"], ["b0", "b1", "b2"])


def test_folders_inside_folders(album):
    move(folder_of("b0"), "sorted/people/Ada")
    move(folder_of("c0"), "sorted/people/later")
    move("sorted/people/Ada", "sorted/people/Family")
    with pytest.warns(UserWarning, match="holds only groups"):
        update()
    add("a", 4), update()
    assert LIBRARY.names == ["Ada"] and len(found("Ada")) == 8 and folder_of("a4") == Path("sorted/people/Family/Ada")


def test_a_copy_of_a_named_folder_takes_nothing_from_it(album):
    update()
    shutil.copytree("sorted/people/Ada", "sorted/people/Ada backup")
    with pytest.warns(UserWarning, match="folders of two people"):
        update()
    assert LIBRARY.names == ["Ada"] and len(crops("sorted", "a0")) == 2


@pytest.mark.parametrize("leaves", ["nothing", "an empty folder"])
def test_a_drive_that_is_away_loses_no_names(album, leaves):
    update()
    Path("album").rename("away")
    if leaves != "nothing":
        Path("album").mkdir()
    add("a", 4, folder="here")
    with pytest.warns(UserWarning, match="11 photos cannot be reached"):
        update("album", "here")
    assert len(list(Path("sorted/people/Ada").iterdir())) == 5 and found("Ada") == ["a4"]
    shutil.rmtree("album", ignore_errors=True), Path("away").rename("album")
    assert update("album", "here").photos_read == 0 and len(found("Ada")) == 5
    with pytest.raises(UserError, match="There is no albun"):
        update("albun")


def test_a_deleted_photo_leaves_the_library_and_has_its_name_if_it_returns(album):
    move(crop("sorted", "z0"), "sorted/people/Ada")  # nothing but the user's word says so
    update()
    move("album/z0.png", "bin"), update()
    assert not crops("sorted", "z0") and "z0" not in groups("sorted")
    Path("sorted/people/Ada").rename("sorted/people/Eve"), update()
    move("bin/z0.png", "album"), update()
    assert folder_of("z0").name == "Eve"


@pytest.mark.parametrize("lost", ["people", "library.sqlite", ".library", ".torchface-files.json"])
def test_the_names_outlive_the_loss_of_any_one_part(album, lost):
    add("a", 4), update()
    (shutil.rmtree if Path("sorted", lost).is_dir() else os.remove)(Path("sorted", lost))
    assert update().guesses == 1
    assert len(found("Ada")) == len(list(Path("sorted/people/Ada").iterdir())) == 5


def test_an_index_of_format_1_opens_whole(tmp_path, monkeypatch):
    """The fixture is never made again. Its photos were somewhere else, and its crops are not there."""
    monkeypatch.chdir(tmp_path)
    Path("sorted").mkdir()
    shutil.copy(ROOT / "tests/fixtures/library_format_1.sqlite", "sorted/library.sqlite")
    add("a", 0, 1, 2, 3, 4), add("b", 0, 1), add("z", 0)
    assert update().guesses == 2 and found("Ada") == ["a1", "a2", "a3", "a4"]  # a0 was deleted from Ada
    assert groups("sorted")["b0"] == "group_002" and not crops("sorted", "z0")


def test_its_own_crops_are_never_read_as_photos(album):
    for _ in range(2):
        assert update(".").photos == Library("album/inside").update("album", model=pattern_model()).photos == 11
        next(Path("album/inside/people").glob("group*")).rename(f"album/inside/people/Name {_}")
    with pytest.raises(UserError, match="inputs"):
        update("sorted/people/Ada")


def test_train_leaves_unnamed_groups_out_once_any_is_named(album):
    faces = FaceDataset("sorted/people")
    assert faces.classes == ["Ada"] and ["group_002", "group_003"] in faces.source.notes.values()
    Path("sorted/people/Ada").rename("sorted/people/group_001")
    assert len(FaceDataset("sorted/people").classes) == 3


def test_forget_leaves_nothing_of_a_person(album, cli):
    Path("sorted/people/Ada").rename("sorted/people/Adalheid")
    crop("sorted", "a0").unlink()
    update()
    embedding = (pattern(ord("a"), 1) / np.float32(255)).tobytes()[:64]
    assert embedding in Path("sorted/library.sqlite").read_bytes()
    cli("forget", "--library", "sorted", "adalheid")
    for _ in range(2):
        everything = b"".join(bytes(path) + path.read_bytes() for path in Path("sorted").rglob("*") if path.is_file())
        assert (
            b"dalheid" not in everything
            and embedding not in everything
            and b"a1." not in b"".join(map(bytes, crops("sorted")))
        )
        update()
    assert len(list(Path("sorted/.library/thumbnails").iterdir())) == 8


def test_another_model_must_be_asked_for_and_keeps_the_names(album):
    other = pattern_model(torch.nn.Sigmoid())
    with pytest.raises(UserError, match="other features"):
        LIBRARY.update("album", model=other)
    assert LIBRARY.update("album", model=other, overwrite=True).photos_read == 11 and len(found("Ada")) == 4


def test_a_newer_or_broken_index_gets_a_clear_error(album):
    with closing(sqlite3.connect("sorted/library.sqlite")) as index:
        index.execute(f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    with pytest.raises(UserError, match="Upgrade"):
        update()
    Path("sorted/library.sqlite").write_text("not a database " * 20)
    with pytest.raises(UserError, match="cannot be used"):
        found("Ada")


def test_find_needs_no_torch_and_suggests_a_name(album, cli):
    script = "import sys, torchface.cli as cli\ntry: cli.main()\nfinally: assert 'torch' not in sys.modules"
    done = python("-c", script, "find", "sorted", "Ada", cwd=".")
    assert done.returncode == 0 and done.stdout.split() == [str(Path(f"album/a{n}.png").resolve()) for n in range(4)]
    assert "Did you mean Ada?" in cli("find", "sorted", "Adda", status=2).err
    assert cli("find", "sorted", "Ada", "group_002").out == ""


def test_the_pages_show_every_face_with_a_link_to_its_photo(album, monkeypatch, tmp_path):
    monkeypatch.setattr(pages, "FACES_A_PAGE", 3)
    Path("sorted/people/Ada").rename("sorted/people/<b>Ada")
    Path("album/a0.png").rename("album/a0 #?%é.png")
    update()
    text = "".join(page.read_text("utf-8") for page in Path("sorted").rglob("*.html"))
    links = re.findall(r'<a href="([^"]*)" title="[^>]*><img src="([^"]*)"', text)
    assert sorted(Path("sorted", unquote(photo)).resolve() for photo, _ in links) == sorted(
        Path("album").resolve().iterdir()
    )
    assert all(Path("sorted", thumbnail).is_file() for _, thumbnail in links) and "On their own" in text
    assert f"--data {tmp_path / 'sorted/people'}" in text
    for page in ("index.html", "pages/2.html"):
        for seen in on_screens(tmp_path / "sorted" / page, tmp_path).values():
            assert seen["overflow"] == seen["bold"] == seen["broken"] == 0 and "<b>Ada" in seen["text"]


def test_a_group_that_resembles_another_is_pointed_out(album):
    add("b", 3), update()
    group = groups("sorted")["b2"]
    for photo in ("b0", "b1"):
        move(crop("sorted", photo), "sorted/people/Bo")
    assert update().likely_merges == 1 and groups("sorted")["b2"] == group
    merges = Path("sorted/index.html").read_text("utf-8").partition('id="merges"')[2].partition("</details>")[0]
    assert f"{group} (2)" in merges and "Bo (2)" in merges


def write_as_version_0_2(rows):
    """`rows` has each photo with its group's number."""
    counts, written = {}, ["faces.csv", "index.html"]
    Path("sorted").mkdir()
    with open("sorted/faces.csv", "w", newline="") as file:
        (writer := csv.writer(file)).writerow(["file", "x", "y", "w", "h", "group"])
        for photo, group in rows:
            writer.writerow([photo, "", "", "", "", f"group_{group:03}" if group else ""])
            if group:
                counts[group] = counts.get(group, 0) + 1
                written.append(f"people/group_{group:03}/{Path(photo).stem}.group{group}face{counts[group]}.jpg")
                Path("sorted", written[-1]).parent.mkdir(parents=True, exist_ok=True)
                Image.open(photo).save(Path("sorted", written[-1]), quality=92)
    Path("sorted/index.html").write_text("old")
    Path("sorted/.torchface-files.json").write_text(json.dumps(written))


def test_a_folder_of_version_0_2_is_adopted_with_its_edits(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    add("a", 0, 1, 2, 3), add("b", 0, 1), add("c", 0, 1), add("z", 0), add("d", 0, 1, folder="drive")
    numbers = {"a": 1, "b": 2, "c": 3, "d": 4, "z": 0}
    write_as_version_0_2([(photo, numbers[photo.stem[0]]) for photo in sorted(Path().glob("*/*.png"))])
    for group, name in ((1, "Ada"), (4, "Di")):
        Path(f"sorted/people/group_00{group}").rename(f"sorted/people/{name}")
    move(crop("sorted", "b0"), "sorted/people/Ada"), crop("sorted", "a1").unlink()
    move("album/a2.png", "album/moved"), Path("drive").rename("away"), add("a", 4)
    Path("sorted/unsorted").mkdir()  # the user happened to make one
    # Another person's photo now has the name and the place of one of Ada's.
    write_pattern("album/a3.png", ord("y"), 0)
    with pytest.raises(UserError, match="no index yet"):
        found("Ada")
    update()
    assert sorted(found("Ada")) == ["a0", "a2", "a4", "b0"] and groups("sorted")["c1"] == "group_003"
    assert len(crops("sorted", "a0")) == 1 and len(list(Path("sorted/people/Di").iterdir())) == 2
    update("album", "away")
    assert found("Di") == ["d0", "d1"] and len(crops("sorted", "d0")) == 1


# With the pretrained networks


@pytest.fixture
def family(weights, orl, tmp_path, monkeypatch):
    """Writes a photo of one of the demo people."""
    monkeypatch.chdir(tmp_path)

    def write(name, number, folder="album"):
        Path(folder).mkdir(parents=True, exist_ok=True)
        scene((orl[NAMES[name], number], (100, 60))).save(f"{folder}/{name}{number}.jpg", quality=95)

    return write


def test_copies_count_once_and_an_edited_photo_keeps_its_names(family, orl):
    Path("album").mkdir()
    crowd = Image.new("L", (800, 240), 110)
    for place in range(4):
        crowd.paste(Image.fromarray(orl[20 + place, 0]), (50 + 200 * place, 60))
    crowd.save("album/crowd.jpg"), crowd.save("album/same.jpg"), crowd.resize((560, 168)).save("album/small.jpg")
    summary = LIBRARY.update("album")
    assert (summary.faces, summary.alone, len(read_csv("sorted/faces.csv"))) == (4, 4, 12)
    for name, path in zip(("Ada", "Bo"), crops("sorted"), strict=False):
        move(path, f"sorted/people/{name}")
    assert found("Ada", "Bo") == ["crowd", "same", "small"]
    Path("album/same.jpg").unlink(), Path("album/small.jpg").unlink()
    ImageEnhance.Brightness(crowd.crop((20, 10, 790, 230))).enhance(1.1).save("album/crowd.jpg")
    summary = LIBRARY.update("album")
    assert (summary.faces, summary.guesses) == (4, 0) and found("Ada", "Bo") == ["crowd"]


def test_a_models_people_get_their_names_and_keep_a_new_one(family, cli, no_figures):
    first, second, third = list(NAMES)[:3]
    for number in range(3):
        family(first, number, f"known/{first}"), family(second, number, f"known/{second}")
        family(first, 3 + number), family(third, number)
    cli("train", "--data", "known", "--config", "deep", "--out", "home")
    assert "2 groups" in cli("cluster", "album", "--out", "sorted").out
    cli("cluster", "album", "--out", "sorted", "--model", "home")
    assert LIBRARY.names == [first] and len(found(first)) == 3
    Path("sorted/people", first).rename("sorted/people/Mum")
    family(first, 6), family(second, 6)
    cli("cluster", "album", "--out", "sorted")  # the model is remembered
    assert LIBRARY.names == sorted([second, "Mum"]) and len(found("Mum")) == 4
    assert "no name yet are left out" in cli("train", "--data", "sorted/people", "--out", "run").err
    assert metrics("run")["data"]["people"] == 2


def test_a_library_on_a_gpu(family, gpu):
    name = next(iter(NAMES))
    family(name, 0), family(name, 1)
    LIBRARY.update("album", device=gpu)
    Path("sorted/people/group_001").rename("sorted/people/Ada")
    family(name, 2), family(list(NAMES)[1], 0), family(list(NAMES)[1], 1)
    summary = LIBRARY.update("album", model=Recognizer.from_config("deep", gpu))
    assert (summary.guesses, summary.groups) == (1, 1)
