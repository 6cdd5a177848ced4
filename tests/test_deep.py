"""The pretrained recipes, `verify` and `cluster`, as users meet them."""

import hashlib
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import pdist

from tests.helpers import metrics, read_csv
from tests.pretend_device import PRETEND, PretendDevice
from tests.test_photos import NAMES, STRANGER, album_with_a_bystander, scene
from torchface import KNN, PCA, Recognizer, UserError, identify_video
from torchface.ops.linkage import average_linkage
from torchface.report import run_folder


@pytest.fixture
def photo(orl, tmp_path, monkeypatch):
    """Writes a scene of one demo face."""
    monkeypatch.setattr(run_folder, "draw", lambda result: [])

    def write(name, person, number):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        scene((orl[person, number], (100, 60)), wall=number).save(tmp_path / name, quality=95)
        return tmp_path / name

    return write


def test_from_one_photo_of_one_person_with_no_weights_folder_afterwards(weights, cli, photo, monkeypatch, tmp_path):
    photo("album/Ada/1.jpg", 0, 0)
    assert "--config deep" in cli("train", "--data", "album", "--out", "run").err
    assert Path("run/model.safetensors").stat().st_size < 25e6
    monkeypatch.setenv("TORCHFACE_WEIGHTS", str(tmp_path))
    probes = [photo(f"{person}.jpg", person, 5) for person in (0, 4, STRANGER)]

    def who():
        return [line["name"] for line in cli("identify", "--model", "run", *probes, "--json").lines]

    assert who() == ["Ada", None, None]
    cli("enroll", "--model", "run", "Bo", photo("bo.jpg", 4, 0))
    assert who() == ["Ada", "Bo", None]
    assert "do not look like Ada" in cli("enroll", "--model", "run", "Ada", probes[1], status=2).err
    cli("forget", "--model", "run", "Ada")
    assert who() == [None, "Bo", None]


def test_bystanders_and_misfiled_photos_are_not_learned(weights, orl):
    pictures, names = album_with_a_bystander(orl)
    pictures[8] = scene((orl[33, 0], (30, 60)))
    with pytest.warns(UserWarning) as warned:
        model = Recognizer.from_config("deep", "cpu").fit(pictures[:16], names[:16])
    assert "no face in them fits the person's other photos: image 8." in str(
        [str(warning.message) for warning in warned]
    )
    probes = [scene((face, (100, 60))) for face in (orl[0, 8], orl[STRANGER, 0], orl[33, 0])]
    assert [match.name for match in model.identify(probes)] == ["Ada", None, None]


def test_in_video_a_face_is_rarely_embedded_and_its_name_is_not_passed_on(weights, orl):
    model = Recognizer.from_config("deep", "cpu").fit([scene((orl[4, 0], (100, 60)))], ["Bo"])
    embedded = []
    model.features[0].register_forward_hook(lambda _, given, __: embedded.append(len(given[0])))
    frames = [scene((orl[4, 7] if frame < 12 else orl[STRANGER, 0], (60 + 2 * frame, 50))) for frame in range(20)]
    assert [matches[0].name for matches in identify_video(model, frames)] == ["Bo"] * 12 + [None] * 8
    assert sum(embedded) <= 8


def test_verify(weights, cli, photo):
    ada, again, bo = photo("a.jpg", 0, 0), photo("b.jpg", 0, 5), photo("c.jpg", 4, 0)
    (same,), (different,) = (cli("verify", ada, other, "--json").lines for other in (again, bo))
    assert same.keys() == {"same", "score", "threshold"} and (same["same"], different["same"]) == (True, False)
    model = Recognizer.from_config("deep", "cpu")
    assert same["score"] == pytest.approx(float(torch.dot(*model.embed([ada, again]))), abs=1e-5)
    assert model.verify(ada, bo, false_accept_rate=1e-6).threshold > same["threshold"]
    scene().save("wall.jpg")
    assert "No face was found in wall.jpg" in cli("verify", ada, "wall.jpg", status=2).err
    assert "between 0 and 1" in cli("verify", ada, bo, "--false-accept-rate", 5, status=2).err


@pytest.mark.parametrize("people", [10, 25])
@pytest.mark.parametrize("config", ["robust", {"features": [{"pca": {"components": 15}}]}], ids=["robust", "pca"])
def test_a_classical_model_keeps_the_rate_for_pairs_of_people_it_never_saw(orl, config, people):
    model = Recognizer.from_config(config, "cpu").fit(
        orl[:people, :6].reshape(-1, 112, 92), np.arange(people).repeat(6)
    )
    embeddings, owners = model.embed(orl[25:, ::2].reshape(-1, 112, 92)), np.arange(75) // 5
    scores = model.classifier.similarities(embeddings, embeddings)
    accepted = (scores >= model.pair_threshold(0.01)).numpy()
    assert accepted[owners[:, None] != owners].mean() <= 0.02
    genuine = (owners[:, None] == owners) & ~np.eye(75, dtype=bool)  # a face with itself would always pass
    assert accepted[genuine].mean() > (0.55 if config == "robust" else 0.12)
    for other in (1, 2, 3, 5, 10):  # of the same person, and of two others
        verdict = model.verify(orl[25, 0], orl[25 + other // 5, 2 * (other % 5)], false_accept_rate=0.01)
        assert verdict.score == pytest.approx(float(scores[0, other]), rel=1e-3, abs=1e-4)
        assert verdict.same == accepted[0, other]


def test_verify_needs_a_calibrated_model(small):
    with pytest.raises(UserError, match="no threshold for pairs"):
        Recognizer([PCA(5)], KNN(), reject=None).fit(small.train, small.labels).verify(*small.test[:2])


def test_cluster_leads_from_a_library_to_a_model(weights, cli, photo, tmp_path):
    truth = {photo(f"library/{2020 + n}/IMG_{p}.jpg", p, n): p for p in list(NAMES.values())[:3] for n in range(3)}
    loner = photo("library/<b>loner.jpg", STRANGER, 0)
    scene().save("library/wall.jpg")
    Path("library/broken.jpg").write_text("no")

    def library():
        return {path: hashlib.sha256(path.read_bytes()).digest() for path in Path("library").rglob("*.jpg")}

    before, outcome = library(), cli("cluster", tmp_path / "library", loner, "--out", "found")
    assert library() == before and "broken.jpg" in outcome.err and "3 groups, and 1 on their own" in outcome.out
    groups = {Path(row["file"]): row["group"] for row in read_csv("found/faces.csv")}
    assert groups.pop(loner) == "" and len({(truth[file], group) for file, group in groups.items()}) == 3
    assert list(read_csv("found/faces.csv")[0]) == ["file", "x", "y", "w", "h", "group", "quality"]
    assert Path("found/index.html").read_text("utf-8").count("<img") == 10

    for person, group in {truth[file]: group for file, group in groups.items()}.items():
        shutil.move(f"found/people/{group}", f"found/people/person {person}")
    assert "--config deep" in cli("train", "--data", "found/people", "--out", "run").err
    assert metrics("run")["identified"] == 1
    assert cli("identify", "--model", "run", photo("new.jpg", 4, 8), "--json").lines[0]["name"] == "person 4"


@given(st.integers(1, 60), st.floats(0.1, 12), st.integers(0, 1000))
def test_average_linkage_agrees_with_scipy(count, limit, seed):
    x = np.random.default_rng(seed).normal(size=(count, 3))
    ours = average_linkage(torch.from_numpy(x), limit).numpy()
    theirs = fcluster(linkage(pdist(x, "sqeuclidean"), "average"), limit, "distance") if count > 1 else ours
    assert np.array_equal(ours[:, None] == ours, theirs[:, None] == theirs)


def test_average_linkage_of_equal_rows_and_on_another_device():
    x = torch.eye(4).repeat(25, 1)
    with PretendDevice():
        away = average_linkage(x.to(PRETEND), 0.5).cpu()
    assert average_linkage(x, 0.5).tolist() == away.tolist() == [0, 1, 2, 3] * 25


def test_fused_names_cropped_faces_from_one_photo_each(weights, orl):
    model = Recognizer.from_config("fused", "cpu").fit(orl[:6, 0], range(6))
    assert model.predict(orl[:6, 8]) == list(range(6))
    assert [match.name for match in model.identify(orl[30:36, 0])] == [None] * 6


@pytest.mark.parametrize("others", [0, 1])
def test_one_person_under_two_names_does_not_shut_a_household_out(weights, orl, others):
    faces, names = [*orl[0, :4], *orl[4, : 2 * others]], ["Ada", "Ada", "Addie", "Addie", *["Bo"] * 2 * others]
    with pytest.warns(UserWarning, match="may be one person.*Ada and Addie"):
        model = Recognizer.from_config("deep", "cpu").fit(faces, names)
    assert model.threshold < 0.5 and model.identify(orl[0, 8])[0].name in ("Ada", "Addie")
