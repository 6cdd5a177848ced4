import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter

from tests.helpers import ROOT, metrics, read_csv, write_named, write_people
from torchface import FaceDataset, Recognizer, UserError, identify_video
from torchface.data.images.loading import DetectionStatus
from torchface.data.images.video import VideoReader, VideoWriter
from torchface.detection import cascade
from torchface.errors import collecting_notes
from torchface.experiment.recipe import kind_of_pictures
from torchface.recognizer.subjects import choose_subjects
from torchface.report import run_folder
from torchface.stages.chain import Chain
from torchface.stages.feature_set import FeatureSet

NAMES = {"Ada": 0, "Bo": 4, "Cy": 12, "Di": 20}
STRANGER = 30


def scene(*placed, wall=0, angle=0):
    """Each of `placed` is an ORL face and where its corner goes."""
    noise = np.random.default_rng(wall).integers(30, 150, (6, 8), dtype=np.uint8)
    picture = Image.fromarray(noise).resize((320, 240)).filter(ImageFilter.BLUR)
    for face, corner in placed:
        turned = Image.fromarray(face).convert("RGBA").rotate(angle, Image.Resampling.BICUBIC, expand=True)
        picture.paste(turned, corner, turned)
    return picture.convert("RGB")


@pytest.fixture(scope="module")
def album(orl, tmp_path_factory):
    """Each person always stands before the same wall, so that learning the walls would pay."""
    folder = tmp_path_factory.mktemp("album")
    for name, person in NAMES.items():
        (folder / name).mkdir()
        for number in range(7):
            scene((orl[person, number], (20 + 25 * number, 60)), wall=person).save(
                folder / name / f"IMG_{person}{number}0.jpg", quality=95
            )
    scene().save(folder / "Ada/nobody.jpg")
    scene((orl[0, 0], (20, 60)), (orl[STRANGER, 0], (200, 60))).save(folder / "Ada/two.jpg")
    return folder


@pytest.fixture(scope="module")
def model(album):
    files = sorted(album.glob("*/*"))
    with pytest.warns(UserWarning, match="left out"):
        return Recognizer.from_config("photos", "cpu").fit(files, [file.parent.name for file in files])


def test_without_weights_train_says_so_uses_photos_and_lists_the_unclear_ones(cli, album, monkeypatch, tmp_path):
    monkeypatch.setattr(run_folder, "draw", lambda result: [])
    monkeypatch.setenv("TORCHFACE_WEIGHTS", str(tmp_path))
    said = cli("train", "--data", album, "--out", "run").err
    assert all(
        part in said for part in ("--config photos", "four in ten", "huggingface.co/opencv", "TORCHFACE_WEIGHTS")
    )
    assert "TORCHFACE_WEIGHTS" in cli("train", "--config", "deep", "--data", album, status=2).err
    listed = {file for files in metrics("run")["notes"].values() for file in files}
    assert listed >= {"Ada/nobody.jpg", "Ada/two.jpg"} and metrics("run")["accuracy"] > 0.9


@pytest.mark.parametrize("angle", [0, 15, -15])
def test_faces_are_named_and_not_their_walls(model, orl, angle):
    pictures = [scene((orl[person, 8], (150, 30)), wall=NAMES["Ada"], angle=angle) for person in NAMES.values()]
    assert model.predict([*pictures, scene()]) == [*NAMES, None]


def test_every_face_in_a_picture(model, orl, cli):
    scene((orl[4, 7], (10, 60)), (orl[STRANGER, 0], (210, 100))).save("party.jpg")
    scene().save("wall.jpg")
    model.save("model.safetensors")
    *faces, wall = cli("identify", "--model", ".", "party.jpg", "wall.jpg", "--json", "--annotate", "marked").lines
    known, stranger = sorted(faces, key=lambda face: face["box"])
    assert (known["name"], stranger["name"], stranger["reason"]) == ("Bo", None, "unknown")
    left, top, width, height = known["box"]
    assert abs(left + width / 2 - 56) < 12 and abs(top + height / 2 - 124) < 15
    assert (wall["file"], wall["reason"], wall["box"]) == ("wall.jpg", "no_face", None)
    assert Image.open("marked/party.jpg").getpixel((left + 2, top + height + 3))[2] > 150


def album_with_a_bystander(orl):
    """In three of Ada's eight photos, someone else stands nearer to the camera."""
    pictures = {name: [scene((orl[person, n], (30, 60))) for n in range(8)] for name, person in NAMES.items()}
    for number in range(3):
        nearer = np.asarray(Image.fromarray(orl[STRANGER, number]).resize((138, 168)))
        pictures["Ada"][number] = scene((orl[0, number], (20, 60)), (nearer, (170, 40)))
    return [picture for shots in pictures.values() for picture in shots], np.repeat(list(pictures), 8)


def test_training_takes_the_face_that_fits_the_persons_other_photos(orl):
    with collecting_notes() as notes:
        model = Recognizer.from_config("photos", "cpu").fit(*album_with_a_bystander(orl))
    assert sorted(photo for listed in notes.values() for photo in listed) == ["image 0", "image 1", "image 2"]
    assert "smaller face was learned from" in str(notes)
    probes = [scene((face, (100, 60))) for face in (orl[0, 8], orl[STRANGER, 0], orl[STRANGER, 5])]
    assert [match.name for match in model.identify(probes)] == ["Ada", None, None]


def test_of_two_photos_a_smaller_face_is_taken_only_for_a_clear_likeness():
    """One face of the second photo always fits the first better, if only by chance."""
    first, largest, smaller = torch.rand((3, 30, 200), generator=torch.Generator().manual_seed(0))
    smaller[0] = first[0] + 0.01
    faces = FeatureSet.of(torch.cat([first, largest, smaller]), np.tile(np.arange(30), 3), torch.device("cpu"))
    photos, status = np.r_[0:60, 30:60], np.repeat([DetectionStatus.ONE, DetectionStatus.ONE_LARGEST], 30)
    with pytest.warns(UserWarning, match="smaller face"):
        chosen = choose_subjects(faces, photos, status, Chain(), str)
    assert chosen.tolist() == [*range(30), *range(31, 61)]


def test_a_model_of_crops_says_how_to_get_one_that_finds_faces(cli, orl, small):
    Recognizer().fit(small.train, small.labels).save("model.safetensors")
    scene((orl[0, 8], (100, 60))).resize((640, 480)).save("frame.jpg")
    outcome = cli("identify", "--model", ".", "frame.jpg")
    assert "no_face" in outcome.out and "--config deep" in outcome.err


def test_identify_writes_csv_and_gives_only_one_person(model, orl, cli):
    scene((orl[4, 7], (10, 60)), (orl[STRANGER, 0], (210, 100))).save("=party.jpg")
    scene((orl[0, 7], (10, 60))).save("ada.jpg")
    model.save("model.safetensors")
    words = "identify", "--model", ".", "=party.jpg", "ada.jpg"
    lines = cli(*words, "--json", "--csv", "all.csv").lines
    rows = read_csv("all.csv")
    assert [(row["name"] or None, float(row["score"]), [int(row[key]) for key in "xywh"]) for row in rows] == [
        (line["name"], line["score"], line["box"]) for line in lines
    ]
    assert [row["file"] for row in rows] == ["'=party.jpg", "'=party.jpg", "ada.jpg"]
    assert "--overwrite" in cli(*words, "--csv", "all.csv", status=2).err
    only = cli(*words, "--json", "--only", "Bo", "--csv", "all.csv", "--overwrite", "--annotate", "marked").lines
    assert [line["name"] for line in only] == [row["name"] for row in read_csv("all.csv")] == ["Bo"]
    assert [path.name for path in Path("marked").glob("*.jpg")] == ["=party.jpg"]
    assert "Did you mean Ada" in cli(*words, "--only", "Adah", status=2).err


def test_a_tight_crop_is_a_photo_too(model, orl):
    assert model.predict(orl[12, 8]) == ["Cy"]


def test_a_name_is_steady_and_is_not_passed_on_at_a_cut(model, orl, cli, tmp_path):
    writer = VideoWriter(tmp_path / "clip.mp4", 30, (320, 240))
    for frame in range(45):
        face = orl[4, 7] if frame < 25 else orl[STRANGER, 0]
        writer.write(scene((face, (60 + 2 * frame, 50)), angle=frame / 4) if frame < 40 else scene())
    writer.close()
    model.save("model.safetensors")
    lines = cli("identify", "--model", ".", "clip.mp4", "--json", "--annotate", "marked").lines
    assert [line["frame"] for line in lines] == list(range(45))
    assert [line["name"] or line["reason"] for line in lines] == ["Bo"] * 25 + ["unknown"] * 15 + ["no_face"] * 5
    assert len(list(VideoReader("marked/clip.mp4"))) == 45
    assert len(cli("identify", "--model", ".", "clip.mp4").out.splitlines()) == 3


def test_video_is_read_as_it_comes(model, orl):
    endless = iter(lambda: scene((orl[4, 7], (60, 50))), None)
    assert next(identify_video(model, endless))[0].name == "Bo"


def test_a_camera_index_is_opened_as_a_camera(model, orl, cli, monkeypatch):
    class Camera:
        def __init__(self, index):
            self.frames = [np.asarray(scene((orl[4, 7], (60, 50))))] * 2 * (index == 0)

        def isOpened(self):
            return bool(self.frames)

        def read(self):
            if not self.frames:
                raise KeyboardInterrupt
            return True, self.frames.pop()

        get = release = lambda self, *_: 0

    monkeypatch.setattr(cascade.opencv(), "VideoCapture", Camera)
    model.save("model.safetensors")
    assert [line["name"] for line in cli("identify", "--model", ".", 0, "--json").lines] == ["Bo", "Bo"]
    assert "camera 1 cannot be opened" in cli("identify", "--model", ".", 1, status=2).err


@pytest.mark.parametrize(("border", "zoom", "recipe"), [(0, 1, "robust"), (0, 3, "robust"), (10, 4, "photos")])
def test_portraits_get_a_detector_and_crops_do_not(orl, tmp_path, border, zoom, recipe):
    framed = np.pad(orl[:12, :1], [(0, 0), (0, 0), (border, border), (border, border)], mode="edge")
    write_people(tmp_path, {f"s{n}": shots for n, shots in enumerate(framed.repeat(zoom, 2).repeat(zoom, 3))})
    assert (kind_of_pictures(FaceDataset(tmp_path)) == "photos") == (recipe == "photos")


def test_marked_copies_keep_their_tree_and_are_not_read_again(model, cli, tmp_path):
    names = ["2020/a/1.jpg", "2020/a/1.png", "2020/b/1.JPG", "2021/1.png"]
    write_named(tmp_path / "pictures", names, side=32)
    model.save("model.safetensors")

    def copies(folder):
        return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("1.*"))

    for _ in range(2):
        lines = cli("identify", "--model", ".", "pictures", "--json", "--annotate", "pictures/m", "--overwrite").lines
        assert len(lines) == 4
        assert copies("pictures/m") == ["2020/a/1.jpg", "2020/a/1.png.jpg", "2020/b/1.JPG", "2021/1.jpg"]
    cli("identify", "--model", ".", "pictures/2020/a/1.png", "pictures/2021/1.png", "--annotate", "two")
    assert copies("two") == ["2020/a/1.jpg", "2021/1.jpg"]


def test_threads_may_be_the_first_to_need_opencv():
    code = """
import time
from concurrent.futures import ThreadPoolExecutor
from torchface.detection.cascade import opencv
with ThreadPoolExecutor(100) as pool:
    list(pool.map(lambda turn: time.sleep(turn / 500) or opencv(), range(100)))
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_an_opencv_without_cascades_is_named_for_removal(monkeypatch, request):
    monkeypatch.delattr(cascade.opencv(), "CascadeClassifier")
    monkeypatch.setattr(cascade.metadata, "packages_distributions", lambda: {"cv2": ["opencv-python"]})
    cascade.opencv.cache_clear()
    request.addfinalizer(cascade.opencv.cache_clear)
    with pytest.raises(UserError, match="pip uninstall opencv-python and then"):
        cascade.opencv()
    assert f'"{cascade.OPENCV}"' in (ROOT / "pyproject.toml").read_text("utf-8")


def test_a_missing_extra_names_the_install_command(cli, album, monkeypatch, request):
    monkeypatch.setitem(sys.modules, "cv2", None)
    monkeypatch.setattr(cascade, "_per_thread", threading.local())
    cascade.opencv.cache_clear()
    request.addfinalizer(cascade.opencv.cache_clear)
    assert ".[photos]" in cli("train", "--data", album, status=2).err
    with pytest.raises(UserError, match=r"\.\[photos\]"):
        Recognizer.from_config("photos").fit([scene()], ["Ada"])
