"""`compare` beside the scikit-learn loop that gives the same table."""

import numpy as np
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import normalize

from benchmarks import inputs
from benchmarks.race import Race
from torchface import compare
from torchface.config.comparison import load_comparison
from torchface.experiment.plan import Plan

METHODS = {"Eigenfaces": "eigenfaces", "Fisherfaces": "fisherfaces", "BP": "orl_pca_bp"}
# Each set, its people, and the images of each.
SETS = {"cai/ORL_32x32.mat": (40, 10), "cai/Yale_32x32.mat": (15, 11), "cai/YaleB_32x32.mat": (38, 59)}
PLAIN_SGD = {"solver": "sgd", "alpha": 0, "nesterovs_momentum": False, "tol": 0, "n_iter_no_change": 1000}


def scikit_rates(x, y, train, test):
    """One decomposition serves all three methods."""
    pca = PCA(len(train) - 1, svd_solver="full")
    a, b = pca.fit_transform(x[train]), pca.transform(x[test])
    kept = len(train) - len(np.unique(y))
    # At unit length, as in the Fisherfaces paper. scikit-learn's own scaling recognises far fewer.
    fisherfaces = normalize(LinearDiscriminantAnalysis().fit(a[:, :kept], y[train]).scalings_, axis=0)
    deviations = a[:, :40].std(0)
    network = MLPClassifier([100], "logistic", batch_size=32, learning_rate_init=0.05, max_iter=150, **PLAIN_SGD)
    methods = [
        (KNeighborsClassifier(1, algorithm="brute"), a, b),
        (KNeighborsClassifier(1, algorithm="brute"), a[:, :kept] @ fisherfaces, b[:, :kept] @ fisherfaces),
        (network.set_params(random_state=0), a[:, :40] / deviations, b[:, :40] / deviations),
    ]
    return [classifier.fit(gallery, y[train]).score(probes, y[test]) for classifier, gallery, probes in methods]


def three_sets(device, scratch):
    protocols = {}
    for number, (name, (people, each)) in enumerate(SETS.items()):
        images, labels = inputs.people(people, each, (32, 32), name)
        np.savez(path := scratch / f"set{number}.npz", images=images, labels=labels)
        protocols[name] = {"data": {"path": str(path)}, "split": {"train_per_person": 5, "repeats": 10}}
    config = {"methods": METHODS, "protocols": protocols}
    plans = {name: Plan(protocol) for name, protocol in load_comparison(config).protocols.items()}

    def scikit():
        table = []
        for name, plan in plans.items():
            with np.load(protocols[name]["data"]["path"]) as file:
                x, y = file["images"].reshape(-1, 32 * 32).astype(np.float32), file["labels"]
            table.append(np.mean([scikit_rates(x, y, split.train, split.test) for split in plan.splits], axis=0))
        return np.array(table)

    def check(comparison, answers):
        ours = np.array([[comparison[method, name].accuracy for method in METHODS] for name in SETS])
        theirs = answers["scikit-learn"]
        np.testing.assert_allclose(ours[:, 0], theirs[:, 0], atol=1e-3)
        assert ours.mean() > theirs.mean() - 0.02, (ours, theirs)
        return f"mean accuracy {ours.mean():.1%}; the peer's {theirs.mean():.1%}"

    return Race(lambda: compare(config, device), {"scikit-learn": scikit}, check)
