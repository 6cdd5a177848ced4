"""`deep` on the faces and photos that it finds hard: babies, blur, turned scans, close-ups and look-alikes."""

import csv
import shutil

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter

from tests.helpers import metrics, read_csv
from tests.test_photos import STRANGER, scene
from torchface import Library, NearestLook, Recognizer, SFaceEmbedder, identify_video
from torchface.config.loading import load_config
from torchface.library.grouping import group_faces
from torchface.pretrained import balance

pytestmark = pytest.mark.usefixtures("weights", "no_figures")
PEOPLE = {"Ada": 0, "Bo": 4, "Cy": 12}


def photo(face):
    return scene((face, (100, 60)))


@pytest.fixture(scope="module")
def home(weights, orl):
    pictures = [photo(orl[person, number]) for person in PEOPLE.values() for number in range(2)]
    return Recognizer.from_config("deep", "cpu").fit(pictures, np.repeat(list(PEOPLE), 2))


@pytest.fixture(scope="module")
def babies(shared):
    with (shared / "fairface/labels.csv").open(encoding="utf-8") as file:
        files = [shared / "fairface" / row["file"] for row in csv.DictReader(file) if row["age"] == "0-2"]
    return [Image.open(file).crop((56, 56, 280, 280)) for file in files]


def test_babies_are_told_apart(babies, home, tmp_path):
    """The shipped axes were fitted on these very photos. `python -m benchmarks groups` measures on other people."""
    model = Recognizer.from_config("deep", "cpu").fit(babies[:1], ["Baby"])
    assert sum(match.name is not None for match in model.identify(babies[1:])) <= 1
    embeddings = home.embed(babies[:40])
    assert ((embeddings @ embeddings.T).triu(1) >= home.pair_threshold(0.001)).sum() <= 2
    assert max(group_faces(home, embeddings, np.arange(40))) <= 1


def test_fused_needs_the_pretrained_network_to_agree_on_a_pair(babies, orl):
    model = Recognizer.from_config("fused", "cpu", {"reject.folds": 2})
    model.fit(orl[:12, :2].reshape(24, 112, 92), np.arange(12).repeat(2))
    crops = [baby.crop((42, 30, 182, 200)) for baby in babies[:24]]
    pixels, threshold = model.stacked([faces[0] for faces in model.preprocessor(crops)]), model.pair_threshold(0.001)
    alone = model.classifier.similarities(*[model.features(pixels)] * 2)
    assert (alone >= threshold).triu(1).sum() > 30
    assert (model.pair_scores(pixels, pixels, 0.001) >= threshold).triu(1).sum() <= 2
    assert model.verify(orl[20, 0], orl[20, 1]).same


def test_the_axes_are_orthonormal_and_balancing_only_shortens():
    axes, raw = balance.shipped_axes(), torch.randn((50, 128), generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(axes @ axes.T, torch.eye(8), atol=1e-5, rtol=0)
    usual, crowded = balance.balanced(raw, axes), balance.balanced(raw + 8 * axes[0], axes)
    assert (usual @ axes.T).abs().max() < 1e-5 and (crowded.norm(dim=1) < usual.norm(dim=1)).all()
    assert usual.norm(dim=1).max() <= 1 + 1e-6


def test_blurred_faces_have_a_low_quality_and_form_no_groups(home, orl, tmp_path):
    files = [tmp_path / f"{person}.png" for person in range(14, 40)]
    for file in files:
        photo(orl[int(file.stem), 0]).filter(ImageFilter.GaussianBlur(5)).save(file)
    found = Library(tmp_path / "sorted").update(*files)
    assert found.faces > 10 and found.faces - found.alone <= 2
    qualities = [float(row["quality"]) for row in read_csv(tmp_path / "sorted/faces.csv")]
    assert np.median(qualities) < 0.8 < home.identify(photo(orl[0, 5]))[0].quality


def test_quality_is_in_the_json_and_the_csv_file(home, cli, orl, tmp_path):
    home.save(tmp_path)
    photo(orl[0, 5]).save("ada.png")
    (line,) = cli("identify", "--model", ".", "ada.png", "--json", "--csv", "faces.csv").lines
    assert 0.8 < line["quality"] == float(read_csv("faces.csv")[0]["quality"]) <= 1
    assert next(identify_video(home, [photo(orl[0, 5])]))[0].quality > 0.8


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_scan_that_lies_the_wrong_way(home, orl, turns):
    upright = scene((orl[0, 5], (10, 20)), (orl[4, 5], (190, 100)))
    expected = {match.name: match.box for match in home.identify(upright)}
    matches = home.identify(upright.rotate(90 * turns, expand=True))
    assert {match.name for match in matches} == {"Ada", "Bo"}
    for match in matches:
        mask, (x, y, width, height) = np.zeros(upright.size[::-1]), expected[match.name]
        mask[y : y + height, x : x + width] = 1
        assert Image.fromarray(np.rot90(mask, turns).astype(np.uint8)).getbbox() == pytest.approx(
            (*match.box[:2], match.box[0] + match.box[2], match.box[1] + match.box[3]), abs=1
        )


@pytest.mark.parametrize("zoom", [2, 7, 24])
def test_a_close_up_has_one_box_at_every_size(home, orl, zoom):
    for name, person in PEOPLE.items():
        close_up = Image.fromarray(orl[person, 6]).resize((76 * zoom, 96 * zoom), box=(8, 14, 84, 110))
        assert [match.name for match in home.identify(close_up)] == [name]


def test_a_panorama(home, orl):
    panorama = Image.new("L", (11000, 1200), 110)
    panorama.paste(Image.fromarray(orl[0, 5]), (6000, 500))
    assert [match.name for match in home.identify(panorama)] == ["Ada"]


def test_of_two_faces_with_one_name_the_weaker_must_be_far_surer(home, orl):
    def names(weaker, pictures):
        scores = torch.tensor([[home.threshold + weaker, 0, 0], [0.8, 0, 0]])
        return [match.name for match in home.decide(scores, [(picture, (0, 0, 9, 9)) for picture in pictures])]

    assert names(0.05, [0, 0]) == [None, "Ada"]
    assert names(0.05, [0, 1]) == names(0.3, [0, 0]) == ["Ada", "Ada"]
    mirror = scene((orl[0, 5], (20, 60)), (orl[0, 6, :, ::-1].copy(), (190, 60)))
    assert [match.name for match in home.identify(mirror)] == ["Ada", "Ada"]


def test_look_alikes_who_were_photographed_together_are_two_groups(home):
    family, mother, daughter, *noise = torch.randn((15, 128), generator=torch.Generator().manual_seed(0))
    faces = torch.stack(
        [family + 0.8 * (mother, daughter)[n % 2] + 0.6 * variation for n, variation in enumerate(noise)]
    )
    faces = torch.nn.functional.normalize(faces)
    assert set(group_faces(home, faces, np.arange(12))) == {1}
    assert group_faces(home, faces, np.r_[0, 0, 2:12]) == [1, 2] * 6
    assert set(group_faces(home, faces[::2], np.r_[0, 0, 2:6])) == {1}  # a collage


def test_verify_says_that_another_face_matches(cli, orl):
    larger = np.asarray(Image.fromarray(orl[STRANGER, 0]).resize((120, 146)))
    scene((larger, (10, 40)), (orl[0, 5], (200, 60))).save("two.png")
    photo(orl[0, 1]).save("ada.png")
    out = cli("verify", "two.png", "ada.png").out
    assert "Not the same person" in out and "the largest were compared" in out and "Another pair does match" in out
    (line,) = cli("verify", "two.png", "ada.png", "--json").lines
    assert line["boxes"][0][0] < 100 < line["other_match"]["boxes"][0][0]


def test_photos_of_another_look_are_learned_and_a_misfiled_one_is_counted_out(cli, orl, tmp_path):
    """Another person stands in for Ada as a child."""
    album = {"Ada": [*orl[0, :6], *orl[27, [0, 4]], orl[33, 0]], "Bo": [*orl[4, :5], *orl[12, 5:7]], "Cy": orl[12, :4]}
    for name, faces in album.items():
        (tmp_path / "album" / name).mkdir(parents=True)
        for number, face in enumerate(faces):
            photo(face).save(f"album/{name}/{number}.png")
    outcome = cli("train", "--data", "album", "--out", "run")
    assert "17 of 20 images" in outcome.out and metrics("run")["train_count"] == 17
    model = Recognizer.load("run", "cpu")
    probes = [photo(face) for face in (orl[0, 8], orl[27, 8], orl[33, 1], orl[12, 8])]
    assert [match.name for match in model.identify(probes)] == ["Ada", "Ada", None, "Cy"]
    model.enroll("Ada", photo(orl[33, 0]), force=True)
    assert [match.name for match in model.identify(probes)] == ["Ada", "Ada", "Ada", "Cy"]


def test_colour_crops_get_deep_and_grey_ones_robust(cli, orl, tmp_path):
    for recipe, tint in (("deep", [1, 0.8, 0.7]), ("robust", [1, 1, 1])):
        for name, person in PEOPLE.items():
            (tmp_path / "crops" / name).mkdir(parents=True)
            crop = (orl[person, 0, 16:108, :, None] * tint).astype(np.uint8)
            Image.fromarray(crop).resize((100, 100)).save(f"crops/{name}/1.png")
        assert f"--config {recipe}" in cli("train", "--data", "crops").err
        shutil.rmtree("crops")


def test_the_config_of_an_earlier_deep_run_gets_the_balanced_stages():
    earlier = {"image": {"detect": "yunet"}, "features": ["sface"], "classifier": {"centroid": {"metric": "cosine"}}}
    with pytest.warns(UserWarning, match="deep as it was in version 0.2"):
        assert isinstance(Recognizer.from_config(earlier, "cpu").classifier, NearestLook)
    assert "centroid" in load_config(earlier, {"sface.balanced": False}).classifier


def test_bfloat16_keeps_a_cosine_of_0_999(orl, monkeypatch):
    stage, faces = SFaceEmbedder(), torch.from_numpy(orl[:2, :1])
    precise = stage(faces)
    monkeypatch.setenv("TORCHFACE_PRECISION", "bfloat16")
    cosines = (stage(faces) * precise).sum(1)
    assert (cosines > 0.999).all() and (cosines < 1 - 1e-6).all()
