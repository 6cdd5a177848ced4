import os
import stat
import unicodedata

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.utils.data import DataLoader

from tests.helpers import write_named, write_people
from torchface import FaceDataset, UserError
from torchface.data.images import cache
from torchface.data.images.preprocessor import Preprocessor
from torchface.data.sets import names
from torchface.filenames import natural_key


def listing(folder, files, **settings):
    return [(sample.label, sample.number) for sample in FaceDataset(write_named(folder, files), **settings).samples]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["AR001-10.tif", "AR001-2.tif", "AR002-2.TIF"], [("AR001", 2), ("AR001", 10), ("AR002", 2)]),
        (["m-001-01.jpg", "w-001-01.jpg"], [("m-001", 1), ("w-001", 1)]),
        (["Ada_King_0001.jpg", "Bo_Li_0001.jpg"], [("Ada_King", 1), ("Bo_Li", 1)]),
        (
            ["subject01.happy", "subject01.sad.gif", "subject02.happy"],
            [("subject01", 1), ("subject01", 2), ("subject02", 1)],
        ),
        (["ada.jpg", "ada (2).jpg", "bo.jpg"], [("ada", 1), ("ada", 2), ("bo", 1)]),
        (["a-1.png", "a-1 - Copy.png", "b-1.png"], [("a", 1), ("a", 1), ("b", 1)]),
        (["s10/1.pgm", "s2/10.pgm", "s2/1.pgm"], [("s2", 1), ("s2", 10), ("s10", 1)]),
        (["Ada/IMG_4032.jpg", "Ada/trip/x.txt", "Bo/IMG_7.jpg"], [("Ada", 1), ("Ada", 2), ("Bo", 1)]),
        (["a/0.png", "a/1.png", "b/0.png"], [("a", 1), ("a", 2), ("b", 1)]),
        (["faces/faces/a/1.png", "faces/faces/b/1", "__MACOSX/faces/a/1.png"], [("a", 1), ("b", 1)]),
        (["set/a-1.png", "set/a-2.png", "set/b-1.png", "set/b-2.png"], [("a", 1), ("a", 2), ("b", 1), ("b", 2)]),
        (["Ada/beach.jpg", "Ada/party_1.jpg"], [("Ada", 1), ("Ada", 2)]),
        (["张 三/1.png", unicodedata.normalize("NFD", "Zoé/1.png")], [("Zoé", 1), ("张 三", 1)]),
    ],
)
def test_layouts(tmp_path, files, expected):
    assert listing(tmp_path, files) == expected


@pytest.mark.parametrize(
    ("files", "setting"),
    [
        (["IMG_0001.jpg", "IMG_0002.jpg"], "data.pattern"),
        (["s1.jpg", "s2.jpg"], "data.pattern"),
        (["person_01.jpg", "person_02.jpg"], "data.pattern"),
        ([f"p{n}-1.jpg" for n in range(20)] + ["target.jpg"], "target"),
        (["a-1.png", "b-1.png", "old/c.png"], "data.labels"),
        (["train/1.png", "test/2.png"], "do not tell who"),
    ],
)
def test_ambiguous_names_name_the_remedy(tmp_path, files, setting):
    with pytest.raises(UserError, match=setting):
        listing(tmp_path, files)


def test_a_pattern(tmp_path):
    assert listing(tmp_path, ["3ada.png", "3bo.png"], pattern=r"(?P<number>\d)(?P<person>\w+)") == [
        ("ada", 3),
        ("bo", 3),
    ]
    with pytest.raises(UserError, match="does not fit 3ada"):
        FaceDataset(tmp_path, pattern="(?P<person>x)")


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (["m-001-01.jpg", "m-002-01.jpg", "w-001-01.jpg"], [("m", "m-001"), ("m", "m-002"), ("w", "w-001")]),
        (["f/Ada_0001.jpg", "f/Cy_0001.jpg", "m/Bo_0001.jpg"], [("f", "Ada"), ("f", "Cy"), ("m", "Bo")]),
        (["f/face_1.jpg", "f/face_2.jpg", "m/1.jpg"], [("f", None), ("f", None), ("m", None)]),
    ],
)
def test_groups_and_their_people(tmp_path, files, expected):
    assert [sample[1:3] for sample in FaceDataset(write_named(tmp_path, files), classes="groups").samples] == expected


def test_clutter_changes_nothing_and_is_not_dropped_in_silence(people):
    clean = FaceDataset(people).load()
    for name in (
        ".DS_Store",
        "Ada/._1.png",
        "Ada/Thumbs.db",
        "README.md",
        "Bo/notes.docx",
        "Bo/.ipynb_checkpoints/1.png",
    ):
        (people / name).parent.mkdir(exist_ok=True)
        (people / name).write_bytes(b"\0junk")
    write_named(people, ["preview.png"])
    dataset = FaceDataset(people)
    assert torch.equal(dataset.load(), clean) and dataset.source.ignored == ["Bo/notes.docx", "preview.png"]


def test_mixed_sizes_are_brought_to_the_usual_one(people):
    Image.new("RGB", (300, 200)).save(people / "Ada/7.jpg")
    assert FaceDataset(people).load().shape == (25, 1, 56, 46)
    assert FaceDataset(people, color=True, pixels=644).load().shape == (25, 3, 28, 23)


def test_selection(people):
    chosen = FaceDataset(people, people=["Di", "Bo"], images="2-3").samples
    assert [sample.source for sample in chosen] == ["Bo/2.png", "Bo/3.png", "Di/2.png", "Di/3.png"]
    (people / "Ada/2.png").unlink()
    assert FaceDataset(people, min_images=6, people=2).classes == ["Bo", "Cy"]
    for settings, message in [
        ({"per_person": 3}, "Ada has no image 2"),
        ({"people": 5}, "there are 4"),
        ({"people": ["Adda"]}, "Did you mean Ada"),
    ]:
        with pytest.raises(UserError, match=message):
            FaceDataset(people, **settings)


def test_an_empty_folder(tmp_path):
    with pytest.raises(UserError, match="no images"):
        FaceDataset(tmp_path)


def test_in_a_data_loader_with_torchvision_transforms(people):
    from torchvision import transforms
    from torchvision.transforms import v2

    plain = FaceDataset(people).load()
    for transform, expected in [
        (None, plain),
        (transforms.ToTensor(), plain / 255),
        (transforms.RandomHorizontalFlip(1), plain.flip(3)),
        (v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]), plain / 255),
    ]:
        images, labels = next(iter(DataLoader(FaceDataset(people, transform), 24)))
        torch.testing.assert_close(images, expected)
        assert labels.tolist() == np.arange(4).repeat(6).tolist()
    assert torch.equal(torch.cat([x for x, _ in DataLoader(FaceDataset(people), 5, num_workers=1)]), plain)


def test_the_cache_is_used_private_never_stale_and_can_be_cleared(tmp_path, monkeypatch, cli):
    monkeypatch.setenv("TORCHFACE_CACHE", str(tmp_path / "cache"))
    folder = write_named(tmp_path / "set", ["a/1.bmp", "b/1.bmp"])
    Image.new("L", (8, 8), 7).save(file := folder / "a/1.bmp")
    first, before = FaceDataset(folder).load(), file.stat()
    with monkeypatch.context() as patch:
        patch.setattr(Preprocessor, "whole", None)
        assert torch.equal(FaceDataset(folder).load(), first)
    Image.new("L", (8, 8), 9).save(file)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (FaceDataset(folder).load()[0] == 9).all()
    if os.name == "posix":
        assert [stat.S_IMODE(path.stat().st_mode) for path in (cache.cache_file(), cache.cache_file().parent)] == [
            0o600,
            0o700,
        ]
    cache.cache_file().write_bytes(b"not a database" * 100)
    assert (FaceDataset(folder).load()[0] == 9).all()
    cli("cache", "--clear")
    assert not cache.cache_file().exists()


@given(st.integers(0, 10**6), st.sampled_from([1, 50, 3000]), st.sampled_from([b"\0", b"\xff"]))
def test_damage_to_the_cache_never_changes_the_faces(tmp_path_factory, orl, place, length, junk):
    folder = tmp_path_factory.getbasetemp() / "damaged_cache"
    if not folder.exists():
        write_people(folder, {"Ada": orl[0, :3], "Bo": orl[1, :3]})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCHFACE_CACHE", str(tmp_path_factory.mktemp("cache")))
        FaceDataset(folder).load()
        with cache.cache_file().open("r+b") as file:
            file.seek(place * 4099 % cache.cache_file().stat().st_size)
            file.write(junk * length)
        np.testing.assert_array_equal(FaceDataset(folder).load()[:, 0], orl[:2, :3].reshape(6, 112, 92))


def test_the_cache_drops_its_oldest_entries_and_heals(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHFACE_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "MAX_BYTES", 500_000)
    for batch in range(30):
        cache.store({bytes([batch, number]): bytes(2000) for number in range(50)})
    assert cache.cache_file().stat().st_size < 750_000
    assert list(cache.fetch([bytes([0, 0]), bytes([29, 0])])) == [bytes([29, 0])]
    cache.cache_file().write_bytes(b"not a database" * 100)
    assert cache.fetch([b"key"]) == {}
    cache.store({b"key": b"value"})
    assert cache.fetch([b"key"]) == {b"key": b"value"}


def test_the_demo_faces_are_repaired(shared):
    difference = (FaceDataset("demo").load().int() - FaceDataset(shared / "orl").load()).abs().flatten(1)
    assert difference.max() <= 3 and (difference > 0).sum(1).max() <= 16


@given(st.lists(st.integers(0, 10**6), unique=True))
def test_natural_order_is_numeric(numbers):
    assert sorted((f"s{number}.x" for number in numbers), key=natural_key) == [
        f"s{number}.x" for number in sorted(numbers)
    ]


@given(st.lists(st.text("ab1 0-_.()٣²", min_size=1, max_size=12) | st.text(min_size=1), min_size=1, max_size=5))
def test_any_file_names_give_people_or_a_message(stems):
    try:
        assert all(name.person for name in names.guess_names(stems))
    except UserError as error:
        assert "data.pattern" in str(error)


@given(
    st.from_regex(r"[A-Z][a-z]{5}x([-_ ][A-Z][a-z]+)?[0-9]{0,3}", fullmatch=True),
    st.sampled_from("-_ ."),
    st.integers(1, 9999),
)
def test_a_person_and_number_are_read_back(person, separator, number):
    assert names.parse_name(f"{person}{separator}{number:02}") == (person, number, None)
