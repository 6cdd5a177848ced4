"""The headline rows. Each is timed beside its peers in one run, and its answer is checked."""

import sys
import warnings
from functools import partial

import cv2
import numpy as np
import torch
from sklearn import decomposition
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline

from benchmarks import inputs
from benchmarks.comparison import PLAIN_SGD, three_sets
from benchmarks.harness import python
from benchmarks.race import Race, run_races
from torchface import KNN, LDA, PCA, BPNetwork, FaceDataset, Recognizer
from torchface.config.building import build
from torchface.ops.neighbors import nearest_by_cdist
from torchface.stages.feature_set import FeatureSet
from torchface.stages.tree import StageTree

# On macOS, faiss and torch each bring an OpenMP library, and a process that loads both is reported to crash.
if HAS_FAISS := sys.platform != "darwin":
    import faiss


def tensor(array, device):
    return torch.from_numpy(np.ascontiguousarray(array)).to(device)


def knn_grid(device, people=40):
    images, labels = inputs.people(people, 10, (50, 40), "AR_Gray_50by40")
    x, is_test = images.reshape(len(images), -1), np.arange(len(images)) % 10 < 3
    arrays = x[~is_test], labels[~is_test], x[is_test], labels[is_test]
    train, _, test, truth = (tensor(array, device) for array in arrays)
    ks, dimensions = range(1, 7), range(10, 161, 10)

    def ours():
        chains = [[{"pca": {"components": d}}, {"knn": {"k": k, "ties": "lowest"}}] for d in dimensions for k in ks]
        tree = StageTree(chains, lambda spec, _: build(spec)).fit(FeatureSet.of(train, arrays[1], device))
        return (torch.stack(tree.predict(FeatureSet.of(test, arrays[3], device))) == truth).sum(1).tolist()

    def scikit(solver):
        """One search for each dimension serves every k."""
        train, y, test, truth = arrays
        pca = decomposition.PCA(160, svd_solver=solver)
        a, b = pca.fit_transform(train.astype(np.float32)), pca.transform(test.astype(np.float32))
        right = []
        for d in dimensions:
            nearest = NearestNeighbors(n_neighbors=6, algorithm="brute").fit(a[:, :d]).kneighbors(b[:, :d])[1]
            votes = np.eye(y.max() + 1, dtype=np.int8)[y[nearest]].cumsum(1)
            right += (votes.argmax(2) == truth[:, None]).sum(0).tolist()
        return right

    def check(answer, _):
        assert answer == scikit("full")
        return "96 cells equal"

    return Race(ours, {f"scikit-learn ({solver})": partial(scikit, solver) for solver in ("full", "randomized")}, check)


def pca_fit(device, name, count, size, dtype):
    x = inputs.faces(name, count, size)[0].reshape(count, -1).astype(dtype)
    floats, on_device = x.astype(np.float32), tensor(x, device)

    def with_faiss():
        faiss.PCAMatrix(x.shape[1], 150).train(floats)

    peers = {"scikit-learn": lambda: decomposition.PCA(150, svd_solver="randomized").fit(floats)}
    if x.shape[1] <= 2500:
        peers["scikit-learn covariance_eigh"] = lambda: decomposition.PCA(150, svd_solver="covariance_eigh").fit(floats)
    if HAS_FAISS and min(x.shape) <= 1200:
        peers["faiss"] = with_faiss
    if len(x) <= 600:
        peers["OpenCV"] = lambda: cv2.PCACompute(floats, None, maxComponents=150)

    def check(pca, _):
        centred = torch.from_numpy(x).double()
        centred -= centred.mean(0)
        exact = torch.linalg.eigvalsh(centred @ centred.T if count < x.shape[1] else centred.T @ centred).flip(0)[
            :150
        ] / (count - 1)
        error = float((pca.eigenvalues.cpu() / exact - 1).abs().max())
        assert error < 1e-4, error
        return f"eigenvalues within {error:.0e}"

    on_card = {
        "linalg.svd": lambda: torch.linalg.svd(on_device.float() - on_device.float().mean(0), full_matrices=False),
        "pca_lowrank": lambda: torch.pca_lowrank(on_device.float(), 150),
    }
    return Race(lambda: PCA(150).fit(on_device), peers, check, on_card)


def neighbours(device, queries=2000, count=100_000, width=128):
    x = torch.from_numpy(inputs.faces("lfw", count + queries, (32, 32))[0]).flatten(1)
    gallery, asked = PCA(width).fit(x)(x).split([count, queries])
    g, q = gallery.to(device), asked.to(device)

    def with_faiss():
        index = faiss.IndexFlatL2(width)
        index.add(gallery.numpy())
        return index.search(asked.numpy(), 5)

    def check(answer, _):
        exact = nearest_by_cdist(asked, gallery, 5)
        assert torch.equal(answer[1].cpu(), exact[1])
        return "all exact"

    peers = {
        "scikit-learn": lambda: (
            NearestNeighbors(n_neighbors=5, algorithm="brute").fit(gallery.numpy()).kneighbors(asked.numpy())
        ),
    }
    if HAS_FAISS:
        peers["faiss"] = with_faiss
    labels = torch.arange(count, device=device) // 10
    on_card = {"cdist + topk": lambda: [torch.cdist(part, g).topk(5, largest=False) for part in q.split(2000)]}
    return Race(lambda: KNN(5).fit(g, labels).neighbors(q), peers, check, on_card)


def knn_scores(device, queries=2000, count=100_000):
    x = torch.from_numpy(inputs.faces("lfw", count + queries, (32, 32))[0]).flatten(1)
    gallery, asked = PCA(128).fit(x)(x).to(device).split([count, queries])
    knn = KNN().fit(gallery, torch.arange(count, device=device) // 100)

    def check(scores, answers):
        assert torch.equal(scores.argmax(1), answers["`predict`"])
        return "the same names"

    return Race(lambda: knn(asked), {"`predict`": lambda: knn.predict(asked)}, check)


def network_data(people, width):
    images, labels = inputs.people(people, 20, (50, 40))
    x, shot = images.reshape(len(images), -1), np.arange(len(images)) % 20
    pca = PCA(width, whiten=True).fit(x[shot < 7])
    return pca(x[shot < 7]).numpy(), labels[shot < 7], pca(x[shot >= 13]).numpy(), labels[shot >= 13]


def networks(device, settings, people=100, width=150):
    """`settings` has each network's hidden size and rate. All use cross-entropy, batches of 32 and 100 epochs."""
    x, y, test, truth = network_data(people, width)
    data = FeatureSet.of(tensor(x, device), y, device)

    def ours():
        stages = [BPNetwork(hidden, epochs=100, learning_rate=rate) for hidden, rate in settings]
        BPNetwork.fit_together(stages, [data] * len(stages))
        return stages

    def mlp(hidden, rate):
        settings = {"batch_size": 32, "learning_rate_init": rate, "max_iter": 100, "random_state": 0}
        return MLPClassifier([hidden], "logistic", **settings, **PLAIN_SGD).fit(x, y)

    def autograd(hidden, rate):
        network = torch.nn.Sequential(
            torch.nn.Linear(width, hidden), torch.nn.Sigmoid(), torch.nn.Linear(hidden, people)
        ).to(device)
        optimizer = torch.optim.SGD(network.parameters(), rate, momentum=0.9)
        for _ in range(100):
            for batch in torch.randperm(len(y), device=device).split(32):
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(network(data.x[batch]), data.y[batch]).backward()
                optimizer.step()

    def check(stages, answers):
        ours = np.mean([(stage.predict(test).cpu().numpy() == truth).mean() for stage in stages])
        theirs = np.mean(
            [peer.score(test, truth) for peer in answers.get("MLPClassifier") or [mlp(*each) for each in settings]]
        )
        assert ours > theirs - 0.02, (ours, theirs)
        return f"accuracy {ours:.1%}; the peer's {theirs:.1%}"

    on_card = {"autograd + SGD": lambda: [autograd(*each) for each in settings]}
    return Race(ours, {"MLPClassifier": lambda: [mlp(*each) for each in settings]}, check, on_card)


def fisherfaces(device, people=100, size=(50, 40)):
    images, labels = inputs.people(people, 20, size)
    x, shot = images.reshape(len(images), -1), np.arange(len(images)) % 20
    train, y, test, truth = x[shot < 7], labels[shot < 7], x[shot >= 13], labels[shot >= 13]
    on_device, y_on_device, floats = tensor(train, device), tensor(y, device), train.astype(np.float32)

    def ours():
        pca = PCA(150).fit(on_device)
        return pca, LDA().fit(pca(on_device), y_on_device)

    def peer(solver):
        return make_pipeline(decomposition.PCA(150), LinearDiscriminantAnalysis(solver=solver)).fit(floats, y)

    def check(stages, _):
        def rate(project):
            return KNeighborsClassifier(1).fit(project(train), y).score(project(test), truth)

        ours, theirs = rate(lambda rows: stages[1](stages[0](rows)).cpu().numpy()), rate(peer("svd").transform)
        assert ours > theirs - 0.02, (ours, theirs)
        return f"accuracy {ours:.1%}; the peer's {theirs:.1%}"

    return Race(ours, {f"scikit-learn ({solver})": partial(peer, solver) for solver in ("svd", "eigen")}, check)


def predicting(device, count, people=100, size=(50, 40)):
    images, labels = inputs.people(people, 20, size)
    shot = np.arange(len(images)) % 20
    model = Recognizer([PCA(150)], KNN(), reject=None).to(device).fit(images[shot < 7], labels[shot < 7])
    eigenfaces = cv2.face.EigenFaceRecognizer_create(150)
    eigenfaces.train(list(images[shot < 7]), labels[shot < 7].astype(np.int32))
    asked = images[shot >= 13][:count]

    def check(answer, answers):
        assert answer == answers["OpenCV"]
        return "the same names"

    return Race(
        lambda: model.predict(asked), {"OpenCV": lambda: [eigenfaces.predict(face)[0] for face in asked]}, check
    )


def loading(device, scratch, cached, small=False):
    from torchvision import datasets, transforms

    size = (45, 38) if small else (32, 32)
    folder = (
        inputs.write_folders(scratch / "png", *inputs.people(450, 9, size)) if small else inputs.photo_folder(scratch)
    )
    steps = transforms.Compose(
        [transforms.Grayscale(), *[transforms.Resize(size)] * (not small), transforms.PILToTensor()]
    )

    def check(answer, answers):
        theirs = answers["ImageFolder"]
        # The two sort names differently, so the images are compared through their sorted means.
        difference = (
            (answer.float().mean((1, 2, 3)).sort().values - theirs.float().mean((1, 2, 3)).sort().values).abs().max()
        )
        assert answer.shape == theirs.shape and difference < 1, difference
        return "the same images"

    peers = {"ImageFolder": lambda: torch.stack([image for image, _ in datasets.ImageFolder(folder, steps)])}
    return Race(lambda: FaceDataset(folder, size=size, labels="folders", cache=cached).load(), peers, check)


def whole_run(device, scratch):
    data = inputs.data_path("AR_Gray_50by40") or "demo"
    out = scratch / "run"

    def check(*_):
        assert all((out / name).exists() for name in ("model.safetensors", "report.html"))
        return f"{len(list(out.glob('figures/*.png')))} figures"

    command = "train.py", "--config", "ar_pca_knn", "--data", data, "--device", device, "--out", out, "--overwrite"
    return Race(lambda: python(*command), {"import torch": lambda: python("-c", "import torch")}, check)


def robust(device, people=100, size=(40, 40)):
    images, labels = inputs.people(people, 20, size)
    shot = np.arange(len(images)) % 20
    train, y, test, truth = images[shot < 7], labels[shot < 7], images[shot >= 13], labels[shot >= 13]

    def lbph():
        peer = cv2.face.LBPHFaceRecognizer_create()
        peer.train(list(train), y.astype(np.int32))
        return [peer.predict(face)[0] for face in test]

    def check(matches, answers):
        best = [-1 if match.candidate is None else match.candidate for match in matches]
        ours, theirs = (np.mean(np.equal(names, truth)) for names in (best, answers["OpenCV LBPH"]))
        assert ours >= theirs
        return f"accuracy {ours:.1%}; the peer's {theirs:.1%}"

    return Race(
        lambda: Recognizer.from_config("robust", device).fit(train, y).identify(test),
        {"OpenCV LBPH": lbph},
        check,
    )


def races(scratch):
    """Name, the least speed-up over the fastest peer, and the race. "Other" rows are second shapes."""
    yield "The 6 x 16 KNN grid, with its PCA", 2, knn_grid
    shapes = [
        ("orl", 400, (112, 92)),
        ("cai/YaleB_32x32.mat", 2414, (32, 32)),
        ("ar", 2600, (50, 40)),
        ("lfw", 20_000, (64, 64)),
    ]
    for dtype in ("uint8", "float32"):
        for name, count, size in shapes:
            race = partial(pca_fit, name=name, count=count, size=size, dtype=dtype)
            yield f"PCA, {count:,} x {size[0] * size[1]:,} {dtype}", 2, race
    yield "5 neighbours, 2,000 queries, 100,000 x 128", 2, neighbours
    yield "BP 150-200-100, 700 samples", 2, partial(networks, settings=[(200, 0.05)])
    yield (
        "A grid of 16 such networks",
        2,
        partial(networks, settings=[(200, 0.01 + 0.005 * step) for step in range(16)]),
    )
    yield "PCA + LDA, 700 x 2,000", 2, fisherfaces
    yield "Predict one face", 1, partial(predicting, count=1)
    yield "Predict 700 faces", 2, partial(predicting, count=700)
    yield "Load 2,766 JPEGs", 2, partial(loading, scratch=scratch, cached=False)
    yield "Load 2,766 JPEGs, cached", 2, partial(loading, scratch=scratch, cached=True)
    yield "`train.py` on `ar_pca_knn`, whole process", 1 / 3, partial(whole_run, scratch=scratch)
    yield "`robust` at its defaults: fit 700, identify 700", 2.5, robust
    yield "`compare`: three methods, three sets, ten splits", 3, partial(three_sets, scratch=scratch)
    yield "KNN scores, against its own `predict`, 100,000 x 128", 0.5, knn_scores
    yield "Load 4,050 small PNGs", 1.5, partial(loading, scratch=scratch, cached=False, small=True)

    yield "Other: KNN grid, 33 people", 2, partial(knn_grid, people=33)
    yield (
        "Other: PCA, 380 x 9,000 uint8",
        2,
        partial(pca_fit, name="umist.mat", count=380, size=(100, 90), dtype="uint8"),
    )
    yield "Other: PCA, 3,100 x 1,190 uint8", 2, partial(pca_fit, name="lfw", count=3100, size=(35, 34), dtype="uint8")
    yield (
        "Other: PCA, 1,386 x 2,580 float32",
        2,
        partial(pca_fit, name="ar_60x43.mat", count=1386, size=(60, 43), dtype="float32"),
    )
    yield (
        "Other: 5 neighbours, 1,300 queries, 150,000 x 100",
        2,
        partial(neighbours, queries=1300, count=150_000, width=100),
    )
    yield "Other: BP 120-170-85, 595 samples", 2, partial(networks, settings=[(170, 0.05)], people=85, width=120)
    yield (
        "Other: 16 networks of four sizes",
        2,
        partial(
            networks, settings=[(size, rate) for size in (100, 150, 200, 250) for rate in (0.01, 0.02, 0.03, 0.04)]
        ),
    )
    yield "Other: PCA + LDA, 560 x 2,580", 2, partial(fisherfaces, people=80, size=(60, 43))
    yield "Other: predict one face, 560 x 2,580", 1, partial(predicting, count=1, people=80, size=(60, 43))


def main(device, only):
    warnings.filterwarnings("ignore", module="sklearn")
    run_races(races, device, only)
