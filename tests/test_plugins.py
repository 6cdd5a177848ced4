"""The user's own stages: in configs, grids and saved models, from `register`, `--plugin` and entry points."""

import sys

import numpy as np
import pytest
import torch
from torch import nn

from tests.helpers import metrics, python
from torchface import KNN, PCA, Classifier, Recognizer, Stage, UserError, register, run_experiment
from torchface.cli import COMMANDS
from torchface.config import plugins, yaml_text
from torchface.config.loading import load_config
from torchface.report import run_folder
from torchface.settings import Count, checked
from torchface.sklearn import as_estimator

PLUGIN = """
from __future__ import annotations
import torch, torchface

class TwoDPCA(torchface.Stage):
    def __init__(self, components: int = 3, *, note: str = None):
        super().__init__()
        self.count = components  # not under its own name

    def fit(self, x, y=None):
        rows = (x - x.mean(0)).flatten(0, -2)
        self.axes = torch.linalg.eigh(rows.T @ rows).eigenvectors[:, -self.count :]
        return self

    def forward(self, x):
        return x @ self.axes
"""
REGISTER = 'torchface.register("two_d_pca", TwoDPCA)\n'
SMALL = {"data": {"path": "demo", "people": 12}, "image": {"size": [28, 23]}, "split": {"train": "1-6"}, "reject": None}


@pytest.fixture(autouse=True)
def nothing_registered(monkeypatch, no_figures):
    monkeypatch.setattr(plugins, "_registered", {})
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def plugin(tmp_path):
    (tmp_path / "mine.py").write_text(PLUGIN + REGISTER)
    return tmp_path / "mine.py"


def fitted(small, features, classifier="knn"):
    config = {"features": features, "classifier": classifier, "reject": None}
    return Recognizer.from_config(config, "cpu").fit(small.train, small.labels)


def scores(model, small):
    return model(torch.from_numpy(small.test)[:, None])


def test_a_grid_over_a_registered_stage_gives_numpys_rates(plugin, small):
    plugins.load_file(plugin)
    result = run_experiment(SMALL | {"features": ["two_d_pca"], "grid": {"two_d_pca.components": [1, 4]}}, device="cpu")
    axes = np.linalg.svd((small.train - small.train.mean(0)).reshape(-1, 23), full_matrices=False).Vh
    for count, rate in zip([1, 4], result.grid.accuracy, strict=True):
        apart = (small.test[:, None] @ axes[:count].T - small.train @ axes[:count].T) ** 2
        assert rate == pytest.approx(np.mean(small.labels[apart.sum((2, 3)).argmin(1)] == small.truth))


def test_from_training_to_identifying_on_the_command_line(plugin, people, cli, tmp_path):
    (tmp_path / "mine.yaml").write_text("features: [two_d_pca]\nsplit: {test: [1]}")
    train = ["train", "--config", "mine.yaml", "--data", people, "--set", "two_d_pca.components=5"]
    assert "--plugin FILE.py" in cli(*train, status=2).err
    cli(*train, "--plugin", plugin, "--out", "run")
    written = yaml_text.read(tmp_path / "run/config.yaml")["features"]
    assert written == [{"two_d_pca": {"components": 5, "note": None}}]
    cli("train", "--config", "run/config.yaml", "--plugin", plugin, "--out", "again")
    assert metrics("again")["accuracy"] == metrics("run")["accuracy"]

    plugins._registered.clear()
    identify = ["identify", "--model", "run", people / "Bo/2.png", "--json"]
    assert "needs two_d_pca" in cli(*identify, status=2).err
    assert cli(*identify, "--plugin", plugin).lines[0]["name"] == "Bo"


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_with_a_config_or_a_model_takes_plugins(cli, command):
    usage = cli(command, "--help").out
    assert ("--plugin FILE.py" in usage) == ("--config FILE" in usage or "--model RUN" in usage)


def test_a_plugin_that_fails_is_named_with_its_line(cli, tmp_path):
    (tmp_path / "bad.py").write_text("x = 1\nimport nothing_of_this_name\n")
    assert "bad.py failed at line 2: ModuleNotFoundError" in cli("train", "--plugin", "bad.py", status=2).err
    assert "no plugin file gone.py" in cli("train", "--plugin", "gone.py", status=2).err


@pytest.fixture
def package(tmp_path):
    (info := tmp_path / "site/mine-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[torchface.stages]\ntwo_d_pca = installed_stages:TwoDPCA\npca = os:abort\n")
    (tmp_path / "site/installed_stages.py").write_text(PLUGIN)
    yield tmp_path / "site"
    sys.modules.pop("installed_stages", None)


def test_an_installed_stage_is_imported_only_when_it_is_named(package, small):
    sys.path.append(str(package))
    with pytest.raises(UserError, match="Did you mean two_d_pca"):
        load_config({"features": ["pca", "two_dpca"]})
    assert "installed_stages" not in sys.modules
    assert fitted(small, [{"two_d_pca": {"components": 2}}]).embed(small.test).shape == (48, 56)


def test_a_package_in_the_current_folder_is_not_installed(package):
    (package / "mine.yaml").write_text("features: [two_d_pca]")
    outcome = python("-m", "torchface", "train", "--config", "mine.yaml", cwd=package)
    assert outcome.returncode == 2 and "two_d_pca is not a stage" in outcome.stderr


class Centred(Stage):
    """Subtracts the mean, which it keeps in one of the ways that people do."""

    def __init__(self, way):
        super().__init__()
        self.way = way
        if way == "declared buffer":
            self.register_buffer("mean", None)
        elif way == "parameter":
            self.mean = None

    def fit(self, x, y=None):
        mean = x.mean(0)
        self.deviation = float(x.std())
        if self.way in ("buffer", "unsaved buffer"):
            self.register_buffer("mean", mean, persistent=self.way == "buffer")
        else:
            self.mean = {
                "parameter": nn.Parameter(mean),
                "array": mean.numpy(),
                "nested": {0: [(mean, np.float32(1))]},
                "function": lambda: mean,
                "layer": nn.ParameterList([mean]),
            }.get(self.way, mean)
        return self

    def forward(self, x):
        read = {"nested": lambda m: m[0][0][0], "function": lambda m: m(), "layer": lambda m: m[0]}
        return (x - read.get(self.way, torch.as_tensor)(self.mean)).abs() / self.deviation


@pytest.mark.parametrize(
    "way", ["attribute", "array", "nested", "buffer", "declared buffer", "unsaved buffer", "parameter", "layer"]
)
def test_what_fit_learns_is_saved_whole(small, tmp_path, way):
    unnamed = Recognizer([Centred(way)], reject=None).fit(small.train, small.labels)
    unnamed.save(tmp_path / "unnamed")
    register("centred", Centred)
    unnamed.save(tmp_path / "named")
    for path, modules in [("unnamed", [Centred(way)]), ("named", []), ("named", [Centred(way)])]:
        assert torch.equal(scores(Recognizer.load(tmp_path / path, "cpu", modules), small), scores(unnamed, small))


def test_what_cannot_be_saved_is_refused(small, tmp_path):
    register("centred", Centred)
    with pytest.raises(UserError, match=r"not saved, as centred would not load.*cannot hold Centred\.mean"):
        fitted(small, [{"centred": {"way": "function"}}]).save(tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_network_that_fit_trains_comes_back_in_its_mode(small, tmp_path):
    class Network(Stage):
        @checked
        def __init__(self, width: Count = 4):
            super().__init__()
            self.pca = PCA(6)
            self.layers = nn.Sequential(nn.Linear(6, width), nn.BatchNorm1d(width), nn.Dropout())

        def fit(self, x, y):
            self.layers.train()(self.pca.fit(x)(x))
            self.layers.eval()
            return self

        def forward(self, x):
            return self.layers(self.pca(x))

    register("network", Network)
    model = fitted(small, [{"network": {"width": 7}}])
    model.save(tmp_path)
    assert torch.equal(scores(Recognizer.load(tmp_path, "cpu"), small), scores(model, small))


def test_registering_again_replaces_the_class_and_a_model_notices(small, tmp_path):
    class Squared(Centred):
        def forward(self, x):
            return super().forward(x) ** 2

    register("centred", Centred)
    fitted(small, [{"centred": {"way": "buffer"}}]).save(tmp_path)
    register("centred", Squared)
    with pytest.warns(UserWarning, match="code of centred changed"):
        assert type(Recognizer.load(tmp_path).features[0]) is Squared


def test_a_plain_module_is_frozen_seeded_and_saved(small, tmp_path):
    register("convolution", nn.Conv2d)
    state = torch.get_rng_state()
    features = [{"branches": {"a": [{"convolution": {"in_channels": 1, "out_channels": 2, "kernel_size": [3, 5]}}]}}]
    model = fitted(small, features)
    assert torch.equal(scores(fitted(small, features), small), scores(model, small))
    assert torch.equal(torch.get_rng_state(), state)
    nn.init.constant_(next(model.parameters()), 0.5)
    model.save(tmp_path)
    assert torch.equal(scores(Recognizer.load(tmp_path, "cpu"), small), scores(model, small))
    again = run_experiment(SMALL, model, "cpu").model
    assert (next(again.parameters()) == 0.5).all()


def test_a_classifier_of_ones_own(small, tmp_path):
    class Ridge(Classifier):
        def __init__(self, ridge: float = 1.0):
            super().__init__()
            self.ridge = ridge

        def fit(self, x, y):
            x, columns = self.training_set(x, y)
            targets = nn.functional.one_hot(columns).float()
            self.weight = torch.linalg.solve(x.T @ x + self.ridge * torch.eye(x.shape[1]), x.T @ targets)
            return self

        def forward(self, x):
            return x @ self.weight

    register("ridge", Ridge)
    config = SMALL | {"features": [{"pca": {"components": 20}}], "classifier": "ridge", "reject": {}}
    result = run_experiment(config | {"grid": {"classifier": ["knn", "ridge"]}}, device="cpu")
    assert result.grid.accuracy[1] == result.accuracy > 0.8
    result.model.save(tmp_path)
    assert Recognizer.load(tmp_path, "cpu").identify(small.test) == result.model.identify(small.test)
    with pytest.raises(UserError, match="ridge belongs under classifier"):
        load_config({"features": ["ridge"]})


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        ({"two_d_pca": {"component": 3}}, r"two_d_pca\.component is not a setting. Did you mean components"),
        ({"two_d_pca": {"components": "many"}}, r"two_d_pca\.components should be a valid integer"),
        ("centred", r"centred\.way is missing"),
        ({"dropout": {"p": 2}}, "Dropout cannot be made .* between 0 and 1"),
        ({"flat": {"x": 2}}, r"flat\.x is not a setting"),
        ({"module": {"type": "AvgPool2d", "index": 0}}, r'not registered.*register\("my_stage", AvgPool2d\)'),
        ("os.system", "os.system is not a stage.*--plugin"),
    ],
)
def test_mistakes_in_a_config_are_named(plugin, stage, message):
    plugins.load_file(plugin)
    for name, cls in {"centred": Centred, "dropout": nn.Dropout, "flat": nn.Sigmoid}.items():
        register(name, cls)
    with pytest.raises(UserError, match=message):
        load_config({"features": [stage]})


@pytest.mark.parametrize(
    ("name", "cls", "message"),
    [
        *((name, Centred, "already has a meaning") for name in ["pca", "knn", "split", "module"]),
        ("a.b", Centred, "letters, digits"),
        ("mine", PCA(3), "the class itself"),
        ("mine", type("Learner", (nn.Module,), {"fit": KNN.fit}), "never be called"),
    ],
)
def test_mistakes_in_registering_are_named(name, cls, message):
    with pytest.raises(UserError, match=message):
        register(name, cls)


def test_a_stages_path_stays_out_of_the_report_and_the_events(plugin, tmp_path):
    plugins.load_file(plugin)
    features = [{"two_d_pca": {"note": str(tmp_path / "secret_folder/weights.pt")}}]
    run_folder.write_run(run_experiment(SMALL | {"features": features}), run := tmp_path / "run")
    shown = b"".join(path.read_bytes() for path in [run / "report.html", *run.rglob("events.*")])
    assert b"weights.pt" in shown and b"secret_folder" not in shown


@pytest.mark.skipif(sys.version_info < (3, 14), reason="older Pythons evaluate annotations as they define a function")
def test_an_annotation_may_name_a_type_that_is_imported_only_for_type_checkers(plugin, small, tmp_path):
    plugin.write_text(plugin.read_text().replace("from __future__ import annotations", "").replace("str", "Unimported"))
    plugins.load_file(plugin)
    model = fitted(small, [{"two_d_pca": {"components": 2}}])
    model.save(tmp_path / "model")
    assert Recognizer.load(tmp_path / "model").predict(small.test) == model.predict(small.test)
    assert "components=2" in repr(model)
    assert as_estimator(model.features[0]).get_params() == {"components": 2, "note": None}
