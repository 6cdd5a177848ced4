import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import TensorDataset

from torchface import KNN, LDA, PCA, BPNetwork, FaceDataset, NearestCentroid, RBFNetwork, Recognizer, UserError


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
    assert Recognizer.load(tmp_path, modules=[own_module()]).identify(small.test) == model.identify(small.test)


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


@pytest.mark.parametrize("classifier", [KNN, NearestCentroid, BPNetwork, RBFNetwork])
def test_the_forgotten_are_never_named_and_the_others_still_are(small, tmp_path, classifier):
    names = [f"person{label}x" for label in small.labels]
    model = Recognizer([PCA(20), LDA()], classifier(), reject=None).fit(small.train, names)
    model.forget("person3x")
    model.save(tmp_path)
    answers = Recognizer.load(tmp_path).predict(small.train)
    assert [answer == name for answer, name in zip(answers, names, strict=True)] == (small.labels != 3).tolist()
    assert b"person3x" not in (tmp_path / "model.safetensors").read_bytes() and len(model.provenance.trained) == 66
    assert len(getattr(model.classifier, "gallery", range(66))) == 66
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
