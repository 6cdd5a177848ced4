import cv2
import numpy as np
import pytest
import torch
from scipy.signal import correlate2d

from torchface import (
    KNN,
    PCA,
    WCCN,
    Align,
    BPNetwork,
    Codes,
    Equalize,
    Gabor,
    Light,
    Mirror,
    Recognizer,
    Tones,
    UnitLength,
    UserError,
)
from torchface.data.images.distortion import Distortion
from torchface.features import codes


@pytest.fixture
def images(small):
    return torch.from_numpy(small.train)[:, None]


def test_equalize_agrees_with_opencv(images):
    np.testing.assert_allclose(
        255 * Equalize()(images)[:, 0], [cv2.equalizeHist(image[0].numpy()) for image in images], atol=0.501
    )


def test_unit_length_weights_a_branch(images):
    torch.testing.assert_close(UnitLength(0.25)(images).flatten(1).norm(dim=1), torch.full((72,), 0.5))


@pytest.mark.parametrize("direction", range(4))
def test_gabor_answers_to_its_own_wavelength_and_direction(direction):
    y, x = np.mgrid[:48, :48]
    angle = direction * np.pi / 4
    grating = torch.tensor(np.sin(2 * np.pi / 6 * (x * np.cos(angle) + y * np.sin(angle))))[None, None]
    assert Gabor((3, 6, 12), 4, (1, 1))(grating).argmax() == 4 + direction


def test_codes_count_the_signs_of_two_rounds_of_filtering(images):
    image = images[0, 0].double().numpy() / 255
    cosines = np.cos(np.pi * np.outer(range(5), np.arange(5) + 0.5) / 5)
    filters = [np.outer(cosines[down], cosines[across]) for down, across in codes.FREQUENCIES]
    first = correlate2d(np.pad(image, 4, "edge"), filters[0], "valid")
    numbers = sum((correlate2d(first, filters[bit], "valid") > codes.DEAD_ZONE) << bit for bit in range(3))
    histogram = Codes(1, 3, (1, 1))(torch.from_numpy(image)[None, None]).flatten().square()
    np.testing.assert_allclose(
        histogram / histogram.sum(), np.bincount(numbers.ravel(), minlength=8) / numbers.size, atol=0.02
    )


def test_light_evens_out_a_side_light(images):
    x = images / 255
    lit = x * torch.linspace(0.25, 1, 23)
    light = Light(contrast=2)
    assert torch.cosine_similarity(light(x).flatten(1), light(lit).flatten(1)).min() > 0.85


def test_wccn_shrinks_what_varies_within_a_person():
    rng = np.random.default_rng(0)
    y = np.arange(60) % 6
    x = rng.normal(size=(6, 10))[y] + np.outer(rng.normal(0, 20, 60), np.eye(10)[0])
    z = WCCN(rank=4, ridge=1e-4, between=0).fit(x, y)(x)
    assert (KNN().fit(z[:6], y[:6]).predict(z).numpy() == y).all()
    assert (KNN().fit(x[:6], y[:6]).predict(x).numpy() == y).mean() < 0.5


def test_mirror_acts_in_training_only(small):
    model = Recognizer([Mirror()], KNN(), reject=None).fit(small.train, small.labels)
    assert len(model.classifier.gallery) == 144
    assert model.predict(small.train[:, :, ::-1]) == small.labels.tolist()


@pytest.mark.parametrize("stage", [Light, Gabor, Codes, Tones, Mirror, WCCN, Equalize])
@pytest.mark.parametrize("classifier", [KNN, lambda: BPNetwork(epochs=30)], ids=["knn", "bp"])
def test_each_works_in_front_of_knn_and_bp(small, stage, classifier):
    model = Recognizer([stage()], classifier(), reject=None).fit(small.train, small.labels)
    assert np.mean(model.predict(small.test) == small.truth) > 0.8


def test_an_image_stage_after_pca_is_an_error(small):
    with pytest.raises(UserError, match="before any stage that flattens"):
        Recognizer([PCA(5), Gabor()]).fit(small.train, small.labels)


def test_align_undoes_most_of_a_tilt(orl):
    faces = torch.from_numpy(np.pad(orl[:, 0], ((0, 0), (8, 8), (18, 18)), "edge"))[:, None]
    tilted = Distortion(rotation=12).apply(faces, 0)
    align = Align().fit(faces)
    box = np.s_[:, :, 20:108, 33:95]
    assert (align(faces) - align(tilted)).abs().mean() < 0.5 * (faces[box] / 255 - tilted[box] / 255).abs().mean()


def test_distortions_have_their_stated_size():
    grey = (torch.arange(20).view(20, 1, 1, 1) + 120).expand(20, 1, 50, 40).to(torch.uint8)
    assert (Distortion(noise=0.1).apply(grey, 0).float() - grey).std() == pytest.approx(25.5, rel=0.02)
    salted = Distortion(salt_pepper=0.2).apply(grey, 0)
    assert [(salted == level).float().mean() for level in (0, 255)] == pytest.approx([0.1, 0.1], abs=0.01)
    assert (Distortion(block=0.25).apply(grey, 0) == 0).float().mean() == 0.25
    dot = (
        torch.zeros(1, 1, 21, 21, dtype=torch.uint8).index_fill_(2, torch.tensor([10]), 1)
        * (torch.arange(21) == 10)
        * 255
    )
    moved = Distortion(shift=4).apply(dot, 0)[0, 0] / 255
    assert np.hypot(*(float(moved.sum(axis) @ (torch.arange(21.0) - 10)) for axis in (0, 1))) == pytest.approx(
        4, abs=0.1
    )


def test_an_images_distortion_does_not_depend_on_its_batch(images):
    distortion = Distortion(noise=0.1, block=0.1, rotation=5)
    assert torch.equal(distortion.apply(images, 3)[5:9], distortion.apply(images[5:9], 3))
    assert not torch.equal(distortion.apply(images, 3), distortion.apply(images, 4))
