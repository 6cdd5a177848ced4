"""Which impostors a threshold rests on, and which recipes have a prior."""

import pytest
from torch import nn

from torchface import KNN, PCA, Align, BPNetwork, Branches, Gabor, Recognizer, SFaceEmbedder, Stage, UserError
from torchface.calibration.policy import Sources, Traits, choose_sources
from torchface.calibration.prior import Prior
from torchface.calibration.shipped_priors import PRIORS
from torchface.config.loading import load_config
from torchface.stages.chain import Chain

PIXELS = Traits(learns_from_people=False, is_pretrained=False, matches_templates=True)
EIGENFACES = PIXELS._replace(learns_from_people=True)
NETWORK = EIGENFACES._replace(matches_templates=False)
PRETRAINED = PIXELS._replace(is_pretrained=True)
FUSED = EIGENFACES._replace(is_pretrained=True)
NONE, BLENDED, BOTH = (), ("blended",), ("blended", "warped")

# fmt: off
TABLE = [
    # traits,    people, prior,          folds, held out, made up, pairs, made-up pairs, for newcomers
    (PIXELS,     1,      None,     Sources(0,   False,    BLENDED, True,  True,          BLENDED)),
    (PIXELS,     2,      None,     Sources(2,   True,     BLENDED, True,  True,          BLENDED)),
    (PIXELS,     29,     None,     Sources(10,  True,     BLENDED, True,  True,          BLENDED)),
    (PIXELS,     30,     None,     Sources(10,  True,     NONE,    True,  False,         BLENDED)),
    (EIGENFACES, 3,      None,     Sources(0,   False,    BLENDED, False, False,         BLENDED)),
    (EIGENFACES, 9,      None,     Sources(9,   False,    BLENDED, False, False,         BLENDED)),
    (EIGENFACES, 10,     None,     Sources(10,  True,     BLENDED, True,  True,          BLENDED)),
    (EIGENFACES, 30,     None,     Sources(10,  True,     NONE,    True,  False,         BLENDED)),
    (NETWORK,    12,     None,     Sources(10,  True,     BOTH,    True,  True,          BOTH)),
    (NETWORK,    40,     None,     Sources(10,  True,     NONE,    True,  False,         BOTH)),
    (PRETRAINED, 9,      None,     Sources(9,   True,     BLENDED, True,  True,          BLENDED)),
    (PRETRAINED, 10,     None,     Sources(10,  True,     NONE,    True,  False,         BLENDED)),
    (PRETRAINED, 1,      "deep",   Sources(0,   False,    NONE,    True,  False,         NONE)),
    (PRETRAINED, 5,      "deep",   Sources(5,   True,     NONE,    True,  False,         NONE)),
    (EIGENFACES, 3,      "robust", Sources(0,   False,    NONE,    False, False,         BLENDED)),
    (EIGENFACES, 10,     "robust", Sources(10,  True,     NONE,    True,  True,          NONE)),
    (EIGENFACES, 75,     "robust", Sources(3,   True,     NONE,    True,  False,         NONE)),
    (EIGENFACES, 100,    "robust", Sources(2,   True,     NONE,    True,  False,         NONE)),
    (FUSED,      3,      "fused",  Sources(0,   False,    NONE,    False, False,         NONE)),
    (FUSED,      14,     "fused",  Sources(10,  True,     NONE,    True,  True,          NONE)),
    (FUSED,      15,     "fused",  Sources(10,  True,     NONE,    True,  False,         NONE)),
]
# fmt: on


@pytest.mark.parametrize(("traits", "people", "prior", "sources"), TABLE)
def test_the_sources_of_a_threshold(traits, people, prior, sources):
    assert choose_sources(traits, people, PRIORS.get(prior, Prior()), most_folds=10) == sources


class Declared(Stage):
    is_pretrained, refit_in_folds = True, False

    def fit(self, x, y=None):
        return self


@pytest.mark.parametrize(
    ("features", "classifier", "traits"),
    [
        ([Gabor(), Align(), nn.AvgPool2d(2)], KNN(), PIXELS),
        ([Branches(a=[Gabor()], b=[PCA()])], BPNetwork(), NETWORK),
        ([nn.Conv2d(1, 1, 3)], KNN(), PRETRAINED),
        ([Declared()], KNN(), PRETRAINED),
        ([SFaceEmbedder(), PCA()], KNN(), FUSED),
    ],
)
def test_traits_are_those_that_the_stages_declare(features, classifier, traits):
    assert Traits.of(Chain(features), classifier) == traits


def prior_of(config, orl, overrides=None):
    model = Recognizer.from_config(config, "cpu", overrides)
    model.preprocessor = model.preprocessor.sized_for(orl[0])
    return model.prior


@pytest.mark.parametrize("name", PRIORS)
def test_a_prior_is_for_its_own_recipe_alone(orl, name):
    assert load_config(name).reject.prior == name
    for kept in ({}, {"reject.false_accept_rate": 0.1}, {"reject": {}}):
        assert prior_of(name, orl, kept) is PRIORS[name]
    other = "deep" if name == "robust" else "robust"
    changes = [{"classifier": "knn"}, {"features": ["light"]}, {"image.size": [20, 20]}]
    for change in [*changes, {"reject.prior": None}, {"reject.prior": other}]:
        assert not prior_of(name, orl, change).tails


def test_renaming_or_reordering_branches_keeps_the_prior_and_editing_a_default_does_not(orl, monkeypatch):
    config = load_config("robust").model_dump(exclude_defaults=True)
    branches = config["features"][0]["branches"]
    branches["edges"] = branches.pop("gabor")
    assert prior_of(config, orl) is PRIORS["robust"]
    constructor = Gabor.__init__
    monkeypatch.setattr(Gabor, "__init__", lambda self, directions=4: constructor(self, directions=directions))
    assert not prior_of("robust", orl).tails


def test_a_named_prior_that_does_not_hold_is_reported(small):
    with pytest.warns(UserWarning, match="not those that the prior robust was measured with"):
        Recognizer(reject={"prior": "robust"}).fit(small.train, small.labels)
    with pytest.raises(UserError, match="Did you mean robust"):
        Recognizer(reject={"prior": "robus"})
