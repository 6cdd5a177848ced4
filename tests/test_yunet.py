"""Finding, following and aligning faces with the pretrained detector."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_images

from benchmarks.opencv_peer import OpenCVPeer
from tests.pretend_device import PRETEND, PretendDevice
from torchface.detection import yunet
from torchface.detection.detector import Detection
from torchface.detection.landmarks import TEMPLATE, align, find_landmarks
from torchface.detection.registry import DETECTORS
from torchface.detection.tracking import Tracker
from torchface.detection.windows import tiles
from torchface.pretrained.sface import SFace

# The share of a demo picture's width that the face takes up.
FACE_SHARE = 0.8


@pytest.fixture(scope="module")
def detector(weights):
    return DETECTORS["yunet"]()


@pytest.fixture(scope="module")
def embed(weights):
    network = SFace()
    return lambda crops: F.normalize(network.embed(as_tensor(crops)))


@pytest.fixture(scope="module")
def scenery():
    return [Image.fromarray(pixels) for pixels in load_sample_images().images]


@pytest.fixture(scope="module")
def portraits(orl):
    return [ImageOps.colorize(Image.fromarray(face), "black", (255, 225, 200)) for face in orl[:10, 0]]


def as_tensor(images):
    return torch.tensor(np.stack(images)).permute(0, 3, 1, 2) / 255


def scene(size, *placed):
    """A picture with each (portrait, x, y, the face's width, angle) on a plain ground."""
    picture = Image.new("RGB", size, (60, 60, 60))
    for portrait, x, y, width, angle in placed:
        patch = ImageOps.scale(portrait, width / FACE_SHARE / portrait.width)
        patch = patch.rotate(angle, Image.Resampling.BICUBIC, expand=True, fillcolor=(60, 60, 60))
        picture.paste(patch, (x - patch.width // 2, y - patch.height // 2))
    return picture


def is_at(face, x, y, width):
    return abs(complex(face.x - x, face.y - y)) < width / 3 and 0.7 < face.width / width < 1.4


def test_faces_of_all_sizes_are_found_largest_first(detector, portraits):
    places = [(500, 550, 700), (1150, 200, 150), (1100, 800, 40)]
    picture = scene((1300, 1100), *[(portraits[n], *place, 0) for n, place in enumerate(places)])
    (faces,) = detector.detect([picture])
    assert [is_at(face, *place) for face, place in zip(faces, places, strict=True)] == [True] * 3
    assert all(len(face.landmarks) == 5 and yunet.FACE_SCORE <= face.score <= 1 for face in faces)


@pytest.mark.parametrize("size", [(32, 39), (92, 112), (1840, 2240)])
def test_a_tight_crop_holds_one_face(detector, portraits, size):
    found = detector.detect([portrait.resize(size).convert("L") for portrait in portraits[:4]])
    assert [len(faces) for faces in found] == [1] * 4


@pytest.mark.parametrize("size", [(1920, 1080), (4000, 3000)])
def test_small_faces_far_apart_are_found_in_video_and_large_photos(detector, portraits, scenery, size):
    places = [(size[0] * (n % 5 + 1) // 6 + n, size[1] * (n // 5 + 1) // 3 + n, 48) for n in range(10)]
    picture = scenery[0].resize(size)
    for portrait, (x, y, width) in zip(portraits, places, strict=True):
        picture.paste(scene((60, 72), (portrait, 30, 36, width, 0)), (x - 30, y - 36))
    faces = detector.search(picture, []) if size[1] == 1080 else detector.detect([picture])[0]
    assert sum(any(is_at(face, *place) for face in faces) for place in places) >= 9


def test_a_face_on_the_seam_of_two_tiles_is_found_once(detector, portraits):
    pictures = [scene((1200, 200), (portraits[0], x, 100, width, 0)) for x in (560, 600, 640) for width in (30, 110)]
    assert [len(faces) for faces in detector.detect(pictures)] == [1] * 6


def test_smallest_face_sets_the_least_width(weights, portraits):
    picture = scene((2200, 1250), (portraits[0], 300, 150, 120, 0), (portraits[1], 900, 150, 28, 0))
    counts = [len(DETECTORS["yunet"](smallest).detect([picture])[0]) for smallest in (20, None, 100, 200, 10**6)]
    assert counts == [2, 1, 1, 0, 0]


@pytest.mark.parametrize(("angle", "least"), [(30, 9), (45, 7)])
def test_a_tilted_face_beside_an_upright_one_is_aligned(detector, embed, portraits, angle, least):
    pictures = [
        scene((480, 240), (portrait, 120, 120, 90, 0), (portrait, 340, 120, 90, angle * (-1) ** n))
        for n, portrait in enumerate(portraits)
    ]
    found = zip(pictures, detector.detect(pictures), strict=True)
    pairs = [embed([detector.crop(picture, face) for face in faces]) for picture, faces in found if len(faces) == 2]
    assert sum(one @ other > 0.7 for one, other in pairs) >= least


def test_scenery_noise_and_blanks_hold_no_face(detector, scenery):
    rng = np.random.default_rng(0)
    noise = [Image.fromarray(rng.integers(0, 256, (n, n, 3), dtype=np.uint8)).resize((256, 256)) for n in (8, 32, 256)]
    blanks = [Image.new("RGB", size, "tan") for size in [(1, 1), (3000, 2), (100, 100)]]
    bricks = Image.fromarray(np.tile(np.pad(np.full((14, 38), 90, np.uint8), 2, constant_values=200), (12, 6)))
    assert not any(detector.detect([*scenery, *noise, *blanks, bricks]))
    assert detector.detect([]) == []


def test_a_result_does_not_depend_on_its_batch(detector, portraits, scenery):
    pictures = [*portraits[:3], scene((300, 200), (portraits[3], 150, 100, 70, 30)), scenery[0]]
    assert detector.detect(pictures) == [detector.detect([picture])[0] for picture in pictures]


def test_the_network_is_never_given_much_at_once(detector, portraits):
    shapes = []
    with detector.network.stem.register_forward_pre_hook(lambda _, inputs: shapes.append(inputs[0].shape)):
        detector.detect([Image.new("RGB", (1400, 1400)), *portraits * 5])
    assert max(shape.numel() // 3 for shape in shapes) <= yunet.CPU_PIXELS
    assert max(shape[0] for shape in shapes) > 10


@pytest.mark.parametrize("size", [(1, 1), (250, 64), (768, 769), (1473, 40)])
def test_tiles_cover_the_image(size):
    covered = Image.new("L", size)
    for tile in tiles(Image.new("L", size, 255), 1, largest=768, overlap=64, multiple=32):
        assert all(side % 32 == 0 and side <= 768 for side in tile.size)
        corner = tile.to_picture(0, 0)
        covered.paste(tile.pixels(), (int(corner.real), int(corner.imag)))
    assert covered.getextrema() == (255, 255)


def test_crops_are_those_of_opencv(detector, portraits):
    picture = scene((200, 200), (portraits[0], 100, 100, 90, 20))
    ((face,),) = detector.detect([picture])
    row = np.float32([0, 0, 0, 0, *np.ravel(face.landmarks) - 0.5, 0])  # from the middle of the first pixel
    expected = OpenCVPeer().recognizer.alignCrop(np.asarray(picture), row)
    np.testing.assert_allclose(np.float32(detector.crop(picture, face)), expected, atol=3)
    aligned = align(as_tensor([picture.crop((16, 16, 184, 184))]), torch.tensor([face.landmarks]) - 16)
    np.testing.assert_allclose(aligned[0].permute(1, 2, 0) * 255, expected, atol=3)


def test_large_faces_are_not_aliased():
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (900, 900, 3), dtype=np.uint8))
    landmarks = (torch.tensor([TEMPLATE]) + 0.5) * 8
    crop = DETECTORS["yunet"]().crop(noise, Detection(450, 450, 700, 700, 1, 0, landmarks[0].tolist()))
    assert np.std(crop) < np.std(noise) / 6
    assert align(as_tensor([noise]), landmarks).std() * 255 < np.std(noise) / 6


def test_a_moving_face_keeps_its_track_with_few_searches(detector, portraits, monkeypatch):
    searches, search = [], detector.search
    monkeypatch.setattr(detector, "search", lambda *given: searches.append(given) or search(*given))
    tracker = Tracker(detector)
    for frame in range(20):
        x, width = 80 + 8 * frame, 60 + frame
        found = tracker.update(scene((320, 240), (portraits[0], x, 120, width, frame)))
        assert list(found) == [0] and found[0].score and is_at(found[0], x, 120, width)
    assert len(searches) == 2
    assert detector.follow(scene((320, 240)), [found[0]]) == []


def test_the_peer_finds_the_same_faces(detector, embed, portraits, tmp_path):
    picture = scene((800, 400), (portraits[0], 200, 200, 120, 0), (portraits[1], 600, 200, 200, 0))
    picture.save(tmp_path / "photo.jpg", quality=95)
    (faces,) = detector.detect([picture])
    embeddings = embed([detector.crop(picture, face) for face in faces]).numpy()
    for peer in (OpenCVPeer(0.8), OpenCVPeer(0.8, shrink=2), OpenCVPeer(0.8, shrink=2, draft=True)):
        for face, ours, (box, theirs) in zip(faces, embeddings, peer.faces(tmp_path / "photo.jpg"), strict=True):
            assert is_at(face, box[0] + box[2] / 2, box[1] + box[3] / 2, box[2]) and ours @ theirs > 0.8


@pytest.mark.parametrize("size", [(32, 32), (112, 92), (448, 368)])
def test_tight_crops_as_tensors_are_aligned_for_recognition(detector, orl, size):
    crops = F.interpolate(torch.tensor(orl[:6, :2]).flatten(0, 1)[:, None] / 255, size, mode="area")
    landmarks, found = find_landmarks(detector.network, torch.cat([crops, torch.zeros_like(crops[:1])]))
    assert found.tolist() == [True] * 12 + [False]
    embeddings = F.normalize(SFace().embed(align(crops, landmarks[:12])))
    assert (embeddings[::2] @ embeddings[1::2].T).argmax(1).tolist() == list(range(6))


def test_landmarks_in_one_spot_give_no_nan():
    assert align(torch.ones(1, 1, 32, 32), torch.zeros(1, 5, 2)).isfinite().all()


class Aligner(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.network = DETECTORS["yunet"]().network.load_pretrained()

    def forward(self, crops):
        return align(crops, find_landmarks(self.network, crops)[0])


def test_aligning_tensors_exports(weights, portraits):
    crops = as_tensor(portraits[:3])
    program = torch.export.export(Aligner(), (crops[:2],), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
    torch.testing.assert_close(program.module()(crops), Aligner()(crops), atol=1e-3, rtol=0)


def test_the_pretend_device_gives_the_same_faces(detector, portraits):
    crops = as_tensor(portraits[:2])
    with PretendDevice() as device:
        aligned = Aligner().to(PRETEND)(crops.to(PRETEND))
        assert device.reads == 0
        aligned = aligned.cpu()
        ((face,),) = DETECTORS["yunet"]().to(PRETEND).detect(portraits[:1])
    torch.testing.assert_close(aligned, Aligner()(crops), atol=1e-3, rtol=0)
    np.testing.assert_allclose(face.landmarks, detector.detect(portraits[:1])[0][0].landmarks, atol=1e-2)
