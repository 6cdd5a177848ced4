import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import TensorDataset

from torchface import (
    KNN,
    LDA,
    PCA,
    WCCN,
    Align,
    BPNetwork,
    Codes,
    FaceDataset,
    Gabor,
    Light,
    NearestCentroid,
    RBFNetwork,
    Recognizer,
    UserError,
)


def eigenfaces(**options):
    return Recognizer([PCA(15)], KNN(), **{"reject": None} | options)


def test_every_form_of_input_gives_the_same_answers(small, tmp_path):
    expected = eigenfaces().fit(small.train, small.labels).predict(small.test)
    paths = [tmp_path / f"{index}.png" for index in range(72)]
    for image, path in zip(small.train, paths, strict=True):
        Image.fromarray(image).save(path)
    as_tensor = torch.from_numpy(small.train)
    for images in (
        paths,
        map(Image.fromarray, small.train),
        list(small.train),
        small.train / 255,
        as_tensor[:, None],
        np.stack([small.train] * 3, 3),
    ):
        assert eigenfaces().fit(images, small.labels).predict(list(small.test)) == expected
    model = eigenfaces().fit(TensorDataset(as_tensor, torch.from_numpy(small.labels)))
    assert model.predict(small.test) == expected
    assert model.predict(small.test[0]) == model.predict(np.dstack([small.test[0]] * 3)) == expected[:1]
    assert model.predict([]) == model.identify([]) == []


def test_a_face_dataset(people):
    dataset = FaceDataset(people)
    assert eigenfaces().fit(dataset).predict(dataset) == dataset.targets


@pytest.mark.parametrize("label", [int, str, float])
def test_labels_keep_their_type_through_a_file(small, tmp_path, label):
    eigenfaces().fit(small.train, map(label, small.labels)).save(tmp_path / "model.safetensors")
    (name,) = Recognizer.load(tmp_path).predict(small.train[-1:])
    assert name == label(11) and type(name) is label


def test_mistakes_are_named(small):
    for work, message in [
        (lambda: eigenfaces().predict(small.test), "fit first"),
        (lambda: eigenfaces().fit(small.train, small.labels[1:]), "72 images and 71 labels"),
        (lambda: eigenfaces().fit(small.train.astype(float), small.labels), "0-1"),
        (lambda: eigenfaces().fit([*small.train, "gone.png"], [*small.labels, 0]), "gone.png"),
        (lambda: Recognizer([], nn.Linear(2, 2)), "torchface Classifier"),
    ]:
        with pytest.raises(UserError, match=message):
            work()


def own_module():
    return nn.Sequential(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.Dropout(0.9))


def test_a_users_module_is_frozen_and_passed_again_to_load(small, tmp_path):
    module = own_module()
    before = {name: value.clone() for name, value in module.state_dict().items()}
    model = Recognizer([module, PCA(20)], KNN()).fit(small.train, small.labels)
    assert model.predict(small.train) == small.labels.tolist() and module.training
    torch.testing.assert_close(module.state_dict(), before)
    model.save(tmp_path)
    with pytest.raises(UserError, match=r"Sequential.*modules=\["):
        Recognizer.load(tmp_path)
    assert Recognizer.load(tmp_path, "cpu", [own_module()]).identify(small.test) == model.identify(small.test)


@pytest.mark.parametrize("classifier", [lambda: KNN(3), lambda: KNN(metric="cosine"), NearestCentroid])
def test_enrolling_equals_having_been_there(small, classifier):
    early = (small.labels < 11) & (np.arange(72) != 0)
    model = Recognizer([], classifier(), reject=None).fit(small.train[early], small.labels[early])
    with pytest.warns(UserWarning, match="also match"):  # without a threshold, every face matches someone
        assert model.enroll(11, small.train[66:])[:2] == (True, 6)
        assert model.enroll(0, small.train[:6])[:2] == (False, 1)
    faces = torch.from_numpy(small.test)[:, None]
    torch.testing.assert_close(
        model(faces), Recognizer([], classifier(), reject=None).fit(small.train, small.labels)(faces)
    )


@pytest.mark.parametrize(
    ("classifier", "kept"),
    [
        (KNN, {"gallery": 66}),
        (NearestCentroid, {"centroids": 11}),
        (BPNetwork, {"output_weight": 11, "output_bias": 11}),
        (RBFNetwork, {"gallery": 66, "weight": 11}),
    ],
)
def test_the_forgotten_are_never_named_and_the_others_still_are(small, tmp_path, classifier, kept):
    names = [f"person{label}x" for label in small.labels]
    model = Recognizer([PCA(20), LDA()], classifier(), reject=None).fit(small.train, names)
    model.forget("person3x")
    model.save(tmp_path)
    answers = Recognizer.load(tmp_path).predict(small.train)
    assert [answer == name for answer, name in zip(answers, names, strict=True)] == (small.labels != 3).tolist()
    assert b"person3x" not in (tmp_path / "model.safetensors").read_bytes() and len(model.provenance.trained) == 66
    sizes = {name: len(tensor) for name, tensor in model.classifier.state_dict().items()}
    assert {name: sizes[name] for name in kept} == kept and 72 not in sizes.values()
    with pytest.raises(UserError, match="nobody named person3x"):
        model.forget("person3x")


def test_a_network_cannot_enrol(small):
    model = Recognizer([PCA(10)], BPNetwork(epochs=20), reject=None).fit(small.train, small.labels)
    with pytest.raises(UserError, match="without retraining"):
        model.enroll("Ada", small.test[:2])
    assert "Ada" not in model.names


@pytest.mark.parametrize(("people", "each"), [(1, 1), (1, 6), (2, 1), (12, 1)])
@pytest.mark.parametrize("config", ["robust", {}], ids=["robust", "pixels"])
def test_one_photo_a_person_or_one_person(small, config, people, each):
    images = small.train.reshape(12, 6, 28, 23)[:people, :each].reshape(-1, 28, 23)
    model = Recognizer.from_config(config).fit(images, np.arange(people).repeat(each))
    assert [match.name for match in model.identify(images)] == np.arange(people).repeat(each).tolist()
    assert np.isfinite(model.threshold)


RECIPES = {
    "pixels": [],
    "eigenfaces": [{"pca": {"components": 20}}],
    "mirrored": ["mirror", {"ica": {"components": 8}}],
    "equalised": ["equalize", {"pca": {"components": 20}}, "lda"],
    "branches": [{"branches": {"a": [{"pca": {"components": 5}}], "b": ["light", "gabor", "wccn"], "c": []}}],
}


@pytest.mark.parametrize("features", RECIPES.values(), ids=RECIPES)
def test_uint8_and_floats_give_the_same_answers_through_every_entry(small, features):
    model = Recognizer.from_config({"features": features, "reject": None}, "cpu").fit(small.train, small.labels)
    pixels = torch.from_numpy(small.test)[:, None]
    for faces in (pixels, pixels / 255, pixels.double() / 255):
        assert model(faces).argmax(1).tolist() == model.predict(small.test)
        torch.testing.assert_close(
            model.features(faces).flatten(1).float(), model.embed(small.test), atol=1e-2, rtol=1e-3
        )
    with pytest.raises(UserError, match="floats in 0-1"):
        model(pixels.float())


def test_a_models_pca_takes_either_scale_and_speaks_in_grey_levels(small):
    pca, pixels = eigenfaces().fit(small.train, small.labels).features[0], torch.from_numpy(small.test)
    expected = PCA(15).fit(small.train)(pixels)
    for faces in (pixels, pixels / 255):
        torch.testing.assert_close(pca(faces), expected, atol=1e-2, rtol=1e-4)


def test_a_replaced_stage_is_the_one_that_runs_and_is_saved(small, tmp_path):
    model = Recognizer([nn.Identity()], KNN(), reject=None).fit(small.train, small.labels)
    model.set_submodule("features.0", nn.Threshold(2, 0))
    assert not model.embed(small.test).any()
    model.save(tmp_path)
    assert not Recognizer.load(tmp_path, modules=[nn.Threshold(2, 0)]).embed(small.test).any()


@pytest.mark.parametrize(
    "classifier", [NearestCentroid, lambda: NearestCentroid("cosine"), lambda: BPNetwork(epochs=20), RBFNetwork]
)
def test_gradients_reach_the_pixels(small, classifier):
    model = Recognizer([Light(), Gabor(), WCCN(), PCA(10), LDA()], classifier(), reject=None)
    faces = (torch.from_numpy(small.test[:3])[:, None] / 255).requires_grad_()
    before = model.fit(small.train, small.labels)(faces)[:, 0].sum()
    (slope,) = torch.autograd.grad(before, faces)
    step = 1e-2 * slope / slope.norm()
    rise = model(faces + step)[:, 0].sum() - model(faces - step)[:, 0].sum()
    assert rise.item() == pytest.approx(2 * (slope * step).sum().item(), rel=0.05)


def test_settings_that_would_take_all_memory_are_refused_before_any_is_taken(small, tmp_path):
    for features, classifier in [
        ([Gabor(cells=(1200, 1000))], KNN()),
        ([Align((6600, 4700))], KNN()),
        ([Codes(cells=(900, 900))], KNN()),
        ([], BPNetwork(20_000_000)),
        ([], BPNetwork(12_000_000)),
    ]:
        with pytest.raises(UserError, match=r"needs .* Lower its settings"):
            Recognizer(features, classifier, image={"size": (200, 200)}).fit(small.train[:12], small.labels[:12])
    model = Recognizer([Gabor()], reject=None).fit(small.train, small.labels)
    model.features[0].cells = (1200, 1000)
    model.save(tmp_path)
    with pytest.raises(UserError, match="cannot be used: gabor needs"):
        Recognizer.load(tmp_path)
