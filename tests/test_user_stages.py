"""A user's stage behaves as it would in plain PyTorch or scikit-learn, whichever way it enters torchface."""

import random
import threading
from collections import namedtuple

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn import decomposition
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC
from torch import nn

from tests.helpers import metrics, read_csv
from torchface import (
    KNN,
    PCA,
    BPNetwork,
    Branches,
    Classifier,
    Recognizer,
    Stage,
    UserError,
    compare,
    evaluate,
    register,
    run_experiment,
)
from torchface.config import plugins
from torchface.sklearn import as_estimator

pytestmark = pytest.mark.filterwarnings("ignore")
PROTOCOL = {"data": {"path": "demo", "people": 12}, "image": {"size": [28, 23]}, "split": {"train": "1-6"}}
PIXELS = 28 * 23


@pytest.fixture(autouse=True)
def nothing_registered(monkeypatch, no_figures):
    monkeypatch.setattr(plugins, "_registered", {})


class WithDropout(Stage):
    def __init__(self):
        super().__init__()
        self.dropout = nn.Dropout(0.9)

    def forward(self, x):
        return self.dropout(x)


class WithBatchNorm(Stage):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(PIXELS, momentum=0.9)
        self.backbone = nn.Dropout(0.9).eval()  # frozen on purpose, also during `fit`

    def fit(self, x, y=None):
        assert self.training and not self.backbone.training
        self(x)

    def forward(self, x):
        return self.norm(self.backbone(x.view(len(x), -1)))


class Drawing(Stage):
    def fit(self, x, y=None):
        self.axes = torch.randn(PIXELS, 3) + torch.tensor(np.random.randn(PIXELS, 3)).float() * random.random()
        return self

    def forward(self, x):
        return x.flatten(1) @ self.axes


class InPlace(Stage):
    def fit(self, x, y=None):
        self.mean = x.mean(0)
        x.zero_(), y.zero_()
        return self

    def forward(self, x):
        return x.sub_(self.mean).abs_()


class OwnFit(PCA):
    def fit(self, x, y=None):
        super().fit(x)
        self.basis = self.basis[:2]
        return self


class OwnForward(PCA):
    def forward(self, x):
        return super().forward(x)[:, 1:3]


class SmallCNN(Stage):
    """Written as people do: with a device, a hook, a lazy layer, a head that `fit` makes, and a loop of its own."""

    def __init__(self, epochs: int = 6, width: int = 4):
        super().__init__()
        self.epochs, self.width, self.device, self.lock = epochs, width, "cpu", threading.Lock()
        self.body = nn.Sequential(
            nn.Conv2d(1, width, 5, 2), nn.BatchNorm2d(width), nn.ReLU(), nn.Flatten(), nn.Dropout(), nn.LazyLinear(16)
        )
        self.body.register_forward_hook(lambda _, __, output: vars(self).update(seen=output.detach()))

    def fit(self, x, y):
        self.head = nn.Sequential(nn.Tanh(), nn.Linear(16, int(y.max()) + 1, bias=False))
        self.body(x)
        self.optimizer = torch.optim.Adam(self.parameters(), 0.01)
        for _ in range(self.epochs):
            for batch in torch.randperm(len(x)).split(24):
                self.optimizer.zero_grad()
                F.cross_entropy(self.head(self.body(x[batch])), y[batch]).backward()
                self.optimizer.step()
        return self

    def forward(self, x):
        self.body(x)
        return self.head(self.seen)


def in_plain_pytorch(stage, small):
    """The names that 1-NN gives after a stage, with no part of torchface driving it."""
    train, test = (torch.from_numpy(images)[:, None] / 255 for images in (small.train, small.test))
    with torch.random.fork_rng():
        torch.manual_seed(0), np.random.seed(0), random.seed(0)
        stage.fit(train.clone(), torch.from_numpy(small.labels).clone())
    with torch.no_grad():
        gallery, probes = (stage.eval()(x).flatten(1).double() for x in (train, test))
    return small.labels[torch.cdist(probes, gallery).argmin(1)]


def made(cls, settings):
    with torch.random.fork_rng():
        torch.manual_seed(0)  # as for a stage that a config makes
        return cls(**settings)


def random_states():
    return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()


@pytest.mark.parametrize(
    ("cls", "settings"),
    [
        *((cls, {}) for cls in (WithDropout, WithBatchNorm, Drawing, InPlace, SmallCNN)),
        *((cls, {"components": 8}) for cls in (OwnFit, OwnForward)),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_every_entry_gives_the_names_of_plain_pytorch(cls, settings, small, tmp_path):
    expected = in_plain_pytorch(made(cls, settings), small)
    rate = np.mean(expected == small.truth)

    model = Recognizer([made(cls, settings)], reject={"folds": 2})
    with torch.no_grad():
        for _ in range(2):  # the second fit starts where the first did
            assert model.eval().fit(small.train, small.labels).train().predict(small.test) == expected.tolist()
    assert [model.predict(face)[0] for face in small.test[:5]] == expected[:5].tolist()
    model.save(tmp_path / "unnamed")
    assert Recognizer.load(tmp_path / "unnamed", "cpu", [cls(**settings)]).predict(small.test) == expected.tolist()
    states = random_states()

    # The model has been fitted, but its splits start from the stage as it was before that.
    assert run_experiment(PROTOCOL | {"reject": None}, model, "cpu").accuracy == rate
    pipeline = clone(make_pipeline(as_estimator(made(cls, settings)), as_estimator(KNN())))
    assert pipeline.fit(small.train, small.labels).predict(small.test).tolist() == expected.tolist()

    register("mine", cls)
    method = {"features": [{"mine": settings}]}
    config = PROTOCOL | method | {"reject": None, "classifier": {"knn": {"k": 3}}, "grid": {"knn.k": [1]}}
    assert run_experiment(config, device="cpu").grid.accuracy[0] == rate
    assert compare({"methods": {"m": method}, "protocols": {"p": PROTOCOL}}, "cpu")["m", "p"].accuracy == rate
    model.save(tmp_path / "named")
    loaded = Recognizer.load(tmp_path / "named", "cpu")
    assert loaded.predict(small.test) == expected.tolist()
    assert loaded.fit(small.train, small.labels).predict(small.test) == expected.tolist()
    assert random_states() == states


def test_the_seed_decides_what_fit_draws(small):
    def axes(seed):
        model = Recognizer([Branches(a=[Drawing()], b=[Drawing()])], reject=None, seed=seed)
        return [part.axes for part in model.fit(small.train, small.labels).modules() if isinstance(part, Drawing)]

    first, again, other = axes(1), axes(1), axes(2)
    assert torch.equal(first[0], again[0]) and not torch.equal(first[0], other[0]) and not torch.equal(*first)


class WithBackbone(Stage):
    def __init__(self, scale: float = 1.0, outputs: int = 2):
        super().__init__()
        self.scale, self.outputs = scale, outputs
        self.backbone = nn.Linear(PIXELS, 20)
        self.unused = nn.Linear(20, outputs)

    def fit(self, x, y=None):
        self.mean = self.backbone(x.flatten(1)).mean(0).detach()
        return self

    def forward(self, x):
        return self.scale * (self.backbone(x.flatten(1)) - self.mean)


@pytest.mark.parametrize("is_registered", [False, True])
def test_weights_that_were_loaded_are_kept(small, tmp_path, is_registered):
    def loaded():
        stage = WithBackbone()
        stage.backbone.weight.data = PCA(20).fit(small.train).basis
        stage.backbone.bias.data.zero_()
        return stage

    rate = np.mean(in_plain_pytorch(loaded(), small) == small.truth)
    assert rate > np.mean(in_plain_pytorch(made(WithBackbone, {}), small) == small.truth)
    config = PROTOCOL | {"reject": {"folds": 2}}
    if is_registered:
        register("mine", WithBackbone)
        config |= {"features": ["mine"], "grid": {"mine.scale": [1, 2], "mine.outputs": [2, 3]}}
    result = run_experiment(config, Recognizer([given := loaded()]), "cpu")
    assert result.accuracy == rate and not hasattr(given, "mean")
    if is_registered:
        assert (result.grid.accuracy == rate).all() and "unused.weight" in str(result.notes)
    result.model.save(tmp_path)
    again = Recognizer.load(tmp_path, "cpu", [] if is_registered else [WithBackbone()])
    assert run_experiment(PROTOCOL | {"reject": None}, again, "cpu").accuracy == rate

    pipeline = make_pipeline(as_estimator(loaded()), as_estimator(KNN()))
    search = GridSearchCV(pipeline, {"withbackbone__scale": [2.0]}, cv=2).fit(small.train, small.labels)
    assert search.score(small.test, small.truth) == rate and search.best_estimator_[0].stage_.scale == 2


def test_what_the_user_changes_between_two_fits_is_kept(small):
    model = Recognizer([stage := WithBackbone()], reject=None).fit(small.train, small.labels)
    stage.scale = 3
    stage.backbone.load_state_dict({"weight": torch.ones(20, PIXELS), "bias": torch.zeros(20)})
    model.fit(small.train, small.labels)
    assert model.features[0] is stage and stage.scale == 3 and (stage.backbone.weight == 1).all()


def test_each_fold_starts_from_the_weights_as_given(small):
    starts = []

    class Counting(Stage):
        def __init__(self):
            super().__init__()
            self.register_buffer("fits", torch.zeros(1))

        def fit(self, x, y=None):
            starts.append(int(self.fits))
            self.fits += 1

        def forward(self, x):
            return x

    stage = Counting()
    stage.fits += 7
    Recognizer([stage]).fit(small.train, small.labels)
    assert starts == [7] * 12
    starts.clear()
    run_experiment(PROTOCOL | {"reject": None}, Recognizer([stage]), "cpu")
    assert starts == [7]


def test_subclasses_of_classifiers_have_their_own_methods_called(small):
    fitted = []

    class Noted(BPNetwork):
        def fit(self, x, y=None):
            fitted.append(len(x))
            return super().fit(x, y)

    class Contrary(KNN):
        def forward(self, x):
            return -super().forward(x)

    repeated = PROTOCOL | {"split": {"train_per_person": 2, "repeats": 3}, "reject": None}
    run_experiment(repeated, Recognizer([PCA(5)], Noted(epochs=2)), "cpu")
    assert fitted == [120, 24, 24, 24]
    model = Recognizer([], Contrary(), reject=None).fit(small.train, small.labels)
    assert not (model.predict(small.test) == small.truth).any()


def test_a_method_that_does_nothing_does_not_move_the_threshold(small):
    class Ridge(Classifier):
        def fit(self, x, y):
            x, columns = self.training_set(x, y)
            self.weight = torch.linalg.solve(x.T @ x + torch.eye(x.shape[1]), x.T @ F.one_hot(columns).float())
            return self

        def forward(self, x):
            return x @ self.weight

    class WithAdd(Ridge):
        def add(self, x, column):
            pass

    plain, other = (Recognizer([PCA(20)], cls()).fit(small.train, small.labels) for cls in (Ridge, WithAdd))
    assert plain.calibration.state == other.calibration.state


@pytest.mark.parametrize(
    ("features", "classifier"),
    [
        ([decomposition.NMF(5, max_iter=50, random_state=0)], KNeighborsClassifier(1)),
        ([decomposition.PCA(8, svd_solver="full")], LogisticRegression()),
        ([], SVC(decision_function_shape="ovo")),
        ([decomposition.KernelPCA(6, kernel="rbf", random_state=0)], SVC()),
        ([], RandomForestClassifier(5, random_state=0)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_scikit_learn_estimators_give_their_own_names(features, classifier, small, tmp_path):
    train, test = (images.reshape(len(images), -1) / np.float32(255) for images in (small.train, small.test))
    steps, rows = [clone(step) for step in features], train
    for step in steps:
        rows, test = step.fit(rows).transform(rows), step.transform(test)
    expected = clone(classifier).fit(rows, small.labels).predict(test).tolist()

    model = Recognizer(features, classifier, reject={"folds": 2}).fit(small.train, small.labels)
    assert model.predict(small.test) == expected and not hasattr(classifier, "classes_")
    assert run_experiment(PROTOCOL, model, "cpu").accuracy == np.mean(expected == small.truth)
    model.save(tmp_path)
    assert Recognizer.load(tmp_path, "cpu", [*features, classifier]).identify(small.test) == model.identify(small.test)
    if isinstance(classifier, SVC | LogisticRegression):
        assert Recognizer.load(tmp_path, "cpu").predict(small.test) == expected
    elif isinstance(classifier, RandomForestClassifier):
        with pytest.raises(UserError, match="Tree, which is loaded only on request"):
            Recognizer.load(tmp_path, "cpu")


def test_a_registered_estimator_works_in_a_grid_and_a_saved_model(small, tmp_path):
    register("their_pca", decomposition.PCA)
    register("their_knn", KNeighborsClassifier)
    theirs = {"features": [{"their_pca": {"svd_solver": "full"}}], "classifier": {"their_knn": {"n_neighbors": 1}}}
    result = run_experiment(PROTOCOL | theirs | {"grid": {"their_pca.n_components": [2, 9, 500]}}, device="cpu")
    ours = run_experiment(PROTOCOL | {"features": ["pca"], "grid": {"pca.components": [2, 9, 500]}}, device="cpu")
    np.testing.assert_array_equal(result.grid.accuracy, ours.grid.accuracy)
    result.model.save(tmp_path)
    assert Recognizer.load(tmp_path, "cpu").predict(small.test) == result.model.predict(small.test)


class Forgetful(nn.Module):
    def fit(self, x, y):
        pass


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["pca"],), "from_config"),
        (([PCA],), r"the class PCA. Make one of them, as in PCA\(\)"),
        (([decomposition.NMF],), "the class NMF"),
        (([torch.relu],), "the function relu"),
        (([None],), "got None"),
        (([SVC()],), "scikit-learn transformer; got SVC"),
        (([Forgetful()],), "never be called"),
        ((PCA(5),), "in a list"),
        (([], "knn"), "from_config"),
        (([], decomposition.PCA()), "scikit-learn classifier; got PCA"),
    ],
)
def test_anything_else_is_an_error(arguments, message):
    with pytest.raises(UserError, match=message):
        Recognizer(*arguments)
    with pytest.raises(UserError, match="A feature should be"):
        Branches(a=["pca"])


def test_a_forward_that_gives_no_rows_is_named(small):
    with pytest.raises(UserError, match="forward of Flatten should give a tensor with a row for each"):
        Recognizer([nn.Flatten(0)]).fit(small.train, small.labels)


def test_the_adapter_has_one_scale_for_images(small):
    estimator = as_estimator(KNN()).fit(small.train, small.labels)
    for same in (small.test.astype(np.int64), small.test / 255, small.test.tolist()):
        assert estimator.predict(same).tolist() == estimator.predict(small.test).tolist()
    for other_scale in (small.test.astype(float), small.test.astype(np.uint16) * 257):
        with pytest.raises(UserError, match=r"0-1|0-255"):
            estimator.predict(other_scale)


@pytest.mark.parametrize("split", [{"train": "1-6", "strangers": 0.25}, {"train": "1-6", "test": "7-9"}])
def test_evaluate_gives_the_runs_own_figures(split, tmp_path):
    run = run_experiment(PROTOCOL | {"split": split, "features": [{"pca": {"components": 9}}]}, device="cpu")
    run.model.save(tmp_path)
    again = evaluate(Recognizer.load(tmp_path, "cpu"))
    assert (again.accuracy, again.outcomes) == (run.accuracy, run.outcomes)
    assert again.verification.eer == pytest.approx(run.verification.eer)
    assert again.verification.impostor_count == run.verification.impostor_count


def test_evaluate_counts_people_who_had_no_training_image(cli, people, tmp_path):
    rows = [f"{file},{file.parent.name},{'train' if file.stem < '4' else 'test'}" for file in people.glob("*/*.png")]
    kept = [row for row in rows if not row.endswith("Di,train")]
    (tmp_path / "list.csv").write_text("\n".join(["file,name,split", *kept]))
    cli("train", "--config", "eigenfaces", "--data", "list.csv", "--out", "run")
    cli("evaluate", "--model", "run", "--out", "again")
    assert metrics("again")["accuracy"] == metrics("run")["accuracy"] <= 0.75
    assert len(read_csv("again/predictions.csv")) == 12


Hooks = namedtuple("Hooks", "first")


@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (lambda function: function, lambda held: held),
        (lambda function: [function], lambda held: held[0]),
        (lambda function: (1, function), lambda held: held[1]),
        (Hooks, lambda held: held.first),
        (lambda function: {"key": function}, lambda held: held["key"]),
    ],
    ids=["attribute", "list", "tuple", "named tuple", "dict"],
)
def test_the_functions_of_a_copy_refer_to_the_copy(pack, unpack):
    class Holder(Stage):
        def __init__(self):
            super().__init__()
            self.layer = layer = nn.Linear(1, 1)
            layer.held = pack(lambda: (self, layer))

    stage = Holder()
    for holder in (stage.clone(), stage):
        assert unpack(holder.layer.held)() == (holder, holder.layer)


def test_enrolling_with_a_classifier_that_holds_what_cannot_be_copied(small):
    class WithLock(KNN):
        def __init__(self):
            super().__init__()
            self.lock = threading.Lock()

    model = Recognizer([], WithLock(), reject=None).fit(small.train[:-6], small.labels[:-6])
    model.enroll(11, small.train[-6:])
    assert model.predict(small.train[-1]) == [11]
