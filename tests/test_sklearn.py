import pickle
import sys

import numpy as np
import pytest
import torch
from sklearn import decomposition, neighbors
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.utils.estimator_checks import check_estimator
from torch import nn

from tests.test_plugins import Centred
from torchface import KNN, PCA, Branches, Gabor, Light, Mirror, Recognizer, UnitLength, UserError
from torchface.config import building
from torchface.config.registry import STAGES
from torchface.sklearn import as_estimator
from torchface.stages.imaging import ImageStage

# The checks feed tables of a few columns. These stages take only images, or are tested in lists below.
NOT_FOR_TABLES = {kind for kind, stage in STAGES.items() if issubclass(stage, ImageStage)} | {"mirror", "branches"}
NOT_FOR_TABLES |= {"lrc"}  # it refuses a class with as many rows as there are columns
SETTINGS = {"ica": {"components": 2}, "bp": {"hidden": 10, "epochs": 20}}
CHECKED = [building.build({kind: SETTINGS.get(kind, {})}) for kind in sorted(STAGES.keys() - NOT_FOR_TABLES)]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("stage", [*CHECKED, KNN(3, "cosine"), [PCA(), UnitLength()]], ids=repr)
def test_scikit_learns_own_checks(stage):
    outcomes = check_estimator(as_estimator(stage), on_fail=None)
    failed = {one["check_name"] for one in outcomes if one["status"] == "failed"}
    # This one compares the pickle of a parameter with that of its copy, and a tensor's pickle holds its address.
    assert len(outcomes) > 40 and failed <= (
        {"check_estimators_overwrite_params"} if isinstance(stage, list) else set()
    )


def test_a_search_agrees_with_scikit_learns_own_stages(small):
    rows, names = small.train.reshape(72, -1).astype(float), np.char.add("s", small.labels.astype(str))
    ours = Pipeline([("pca", as_estimator(PCA(50))), ("knn", as_estimator(KNN(ties="lowest")))])
    theirs = Pipeline([("pca", decomposition.PCA(svd_solver="full")), ("knn", neighbors.KNeighborsClassifier())])
    found = GridSearchCV(ours, {"pca__components": [2, 20], "knn__k": [1, 4]}, cv=3).fit(rows, names)
    expected = GridSearchCV(theirs, {"pca__n_components": [2, 20], "knn__n_neighbors": [1, 4]}, cv=3).fit(rows, names)
    np.testing.assert_allclose(found.cv_results_["mean_test_score"], expected.cv_results_["mean_test_score"])
    probes = small.test.reshape(48, -1)
    assert pickle.loads(pickle.dumps(found)).predict(probes).tolist() == expected.predict(probes).tolist()


@pytest.mark.parametrize(
    "features",
    [
        Gabor(cells=(3, 3)),
        Centred("attribute"),
        nn.Sequential(nn.AvgPool2d(2), nn.ReLU()),
        nn.Conv2d(1, 2, 3),
        [Mirror(), Light(), Branches(a=[PCA(5)], b=[Gabor(cells=(2, 2))])],
    ],
    ids=lambda features: type(features).__name__,
)
def test_images_go_through_as_in_a_recognizer(small, features):
    step = pickle.loads(pickle.dumps(clone(as_estimator(features)))).fit(small.train, small.labels)
    model = Recognizer(features if isinstance(features, list) else [features], reject=None)
    expected = model.fit(small.train, small.labels).embed(small.test)
    torch.testing.assert_close(torch.from_numpy(step.transform(small.test)), expected, atol=1e-3, rtol=1e-3)


def test_settings_are_parameters_and_are_checked_by_fit(small):
    pipeline = make_pipeline(as_estimator(Centred("array")), as_estimator(KNN(3)))
    assert pipeline.get_params()["centred__way"] == "array"
    with pytest.raises(UserError, match="k should be greater than or equal to 1"):
        pipeline.set_params(knn__k=0).fit(small.train, small.labels)


@pytest.mark.parametrize(
    ("stage", "message"),
    [(PCA, "takes a stage"), (Recognizer(), "takes a stage"), (Mirror(), "add rows"), ([PCA(), KNN()], "next step")],
)
def test_what_cannot_be_an_estimator(stage, message):
    with pytest.raises(UserError, match=message):
        as_estimator(stage)


def test_without_scikit_learn(monkeypatch):
    monkeypatch.delitem(sys.modules, "torchface.sklearn")
    monkeypatch.setitem(sys.modules, "sklearn.base", None)
    with pytest.raises(UserError, match="sklearn extra"):
        __import__("torchface.sklearn")


def test_reprs_are_one_short_line(small):
    network = nn.Sequential(nn.AvgPool2d(2), nn.ReLU())
    model = Recognizer([network, Branches(a=[PCA(5)])], KNN(3), reject=None).fit(small.train, small.labels)
    assert repr(model) == "Recognizer([Sequential(...), Branches(a=[PCA(components=5)])], KNN(k=3), 12 names)"
    assert repr(as_estimator(PCA(5))) == "PCA(components=5)"
