"""The classifier of `deep`, on made-up embeddings."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from torchface import NearestLook


def photos(identity, count, seed, noise=0.7):
    """Unit embeddings whose cosine with each other is about 0.67, as that of one person's photos is."""
    direction = torch.randn(128, generator=torch.Generator().manual_seed(10_000 + identity))
    return F.normalize(direction + noise * torch.randn((count, 128), generator=torch.Generator().manual_seed(seed)))


def fitted(*people):
    return NearestLook().fit(torch.cat(people), np.repeat(range(len(people)), list(map(len, people))))


def test_with_one_look_each_it_is_the_cosine_with_the_mean():
    people, probes = [photos(person, 4, person) for person in range(3)], photos(0, 5, 9)
    model = fitted(*people)
    means = F.normalize(torch.stack([faces.mean(0) for faces in people]))
    torch.testing.assert_close(model(probes), probes @ means.T)
    assert model.gallery_size == 3


@pytest.mark.parametrize("frames", [2, 60, 700])
def test_near_copies_count_once(frames):
    good, soft, probes = photos(0, 5, 1), photos(0, 1, 2, noise=1.2), photos(0, 5, 9)
    burst = F.normalize(soft + 0.01 * torch.randn((frames, 128), generator=torch.Generator().manual_seed(3)))
    others = photos(1, 3, 4)
    once, many = fitted(others, torch.cat([good, soft])), fitted(others, torch.cat([good, burst]))
    torch.testing.assert_close(many(probes), once(probes), atol=0.01, rtol=0)


def test_short_embeddings_hardly_move_a_template():
    good, probes = photos(0, 3, 1), photos(0, 5, 9)
    blurred = 0.3 * photos(0, 3, 2, noise=2)
    assert (fitted(torch.cat([good, blurred]))(probes) - fitted(good)(probes)).abs().max() < 0.06


@given(st.integers(2, 30), st.integers(2, 30), st.integers(0, 999))
def test_a_person_can_have_two_looks_in_any_order(adult, child, seed):
    faces = torch.cat([photos(0, adult, seed), photos(1, child, seed + 1)])
    model = fitted(faces[np.random.default_rng(seed).permutation(len(faces))], photos(2, 3, seed + 2))
    assert model.gallery_size == 3
    assert (model(torch.cat([photos(0, 3, 5000), photos(1, 3, 5001)]))[:, 0] > 0.55).all()


def test_one_odd_photo_is_a_look_only_if_it_was_enrolled_on_purpose():
    odd, probe = photos(1, 1, 2), photos(1, 1, 3)
    assert fitted(torch.cat([photos(0, 6, 1), odd, odd]))(probe) < 0.3
    model = fitted(photos(0, 6, 1))
    model.add(torch.cat([photos(0, 4, 4), odd]), 0)
    assert model(probe) < 0.3
    model.add(odd, 0)
    assert model(probe) > 0.5 and model.gallery_size == 2


def test_photos_of_someone_else_are_no_look():
    model = fitted(torch.cat([photos(0, 6, 1), photos(1, 3, 2)]), photos(1, 2, 3))
    assert model.gallery_size == 2 and model.predict(photos(1, 9, 4)).tolist() == [1] * 9


def test_adding_and_removing_equal_fitting():
    first, second, third = (photos(person, 4, person) for person in range(3))
    model = fitted(first[:2], second)
    model.add(first[2:], 0)
    model.add(third, 2)
    model.remove(1)
    torch.testing.assert_close(model.templates, fitted(first, third).templates)
