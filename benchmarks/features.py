"""Time and peak memory of every feature, at the usual size and at ten times that. Each row has its own process."""

import multiprocessing
import os
import re
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import torch
import yaml
from PIL import Image

from benchmarks import inputs
from benchmarks.harness import duration, header, megabytes, row, timed, watched, watched_python
from torchface import (
    ICA,
    KNN,
    LDA,
    PCA,
    FaceDataset,
    RBFNetwork,
    Recognizer,
    compare,
    evaluate,
    figures,
    run_experiment,
    write_run,
)
from torchface.data.images.loading import load_faces

SIZE, EACH = (45, 38), 9
PEOPLE = (45, 450)


class Case:
    """Each method prepares its work, and gives it with a peer's, or with its count of multiplications, or alone."""

    def __init__(self, people, scratch, device):
        self.people, self.scratch, self.device = people, scratch, device
        self.images, self.labels = inputs.people(people, EACH, SIZE, "cai/YaleB_32x32.mat")
        self.rows = self.images.reshape(len(self.images), -1).astype(np.float32)
        self.folder = scratch / "faces"

    def model(self, **overrides):
        return Recognizer.from_config("robust", self.device, overrides).fit(self.images, self.labels)

    def saved(self):
        if not (path := self.scratch / "model.safetensors").exists():
            self.model().save(path)
        return Recognizer.load(path, self.device)

    def config(self):
        changes = {"data": {"path": str(self.folder)}, "split": {"test_share": 0.3}}
        return "ar_pca_knn", None, self.device, changes

    def loading(self):
        from torchvision import datasets, transforms

        steps = transforms.Compose([transforms.Grayscale(), transforms.PILToTensor()])
        return lambda: FaceDataset(self.folder, cache=False).load(), lambda: list(
            datasets.ImageFolder(self.folder, steps)
        )

    def lda(self):
        from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

        x = torch.from_numpy(self.rows).to(self.device)
        return lambda: LDA().fit(x, self.labels), lambda: LinearDiscriminantAnalysis().fit(self.rows, self.labels)

    def ica(self):
        from sklearn.decomposition import FastICA

        x = torch.from_numpy(self.rows).to(self.device)
        return lambda: ICA(60).fit(x), lambda: FastICA(60, random_state=0).fit(self.rows)

    def rbf(self):
        x = PCA(90).fit(self.rows)(self.rows).to(self.device)
        centers = min(len(x), 1000)
        return lambda: RBFNetwork().fit(x, self.labels), len(x) * centers * (90 + centers / 2) + centers**3 / 6

    def robust_fit_and_predict(self):
        import cv2

        def lbph():
            peer = cv2.face.LBPHFaceRecognizer_create()
            peer.train(list(self.images), self.labels.astype(np.int32))
            return [peer.predict(face) for face in self.images[:100]]

        return lambda: self.model(reject=None).predict(self.images[:100]), lbph

    def robust_fit_with_calibration(self):
        return self.model, self.feature_work(4)

    def feature_work(self, passes):
        """The filters alone: 80 of 18x18 at a quarter of 2,500 pixels, and 48 of 9x9 at all of them."""
        return passes * len(self.images) * 2500 * (80 * 18 * 18 / 4 + 48 * 81)

    def identify(self):
        model = self.saved()
        return lambda: model.identify(self.images), self.feature_work(1)

    def enroll_and_forget(self):
        model = self.saved()
        return lambda: (model.enroll("new", self.images[:EACH, :, ::-1]), model.forget("new")), None

    def save_and_load(self):
        model, path = self.saved(), self.scratch / "again"
        return lambda: (model.save(path), Recognizer.load(path, self.device)), None

    def detection(self):
        from torchface.detection import cascade

        files = sorted(inputs.photo_folder(self.scratch, 450).rglob("*.jpg"))[: self.people]
        photos, peer = [np.asarray(Image.open(file).convert("L")) for file in files], cascade._classifier()
        preprocessor = Recognizer.from_config("photos").preprocessor.sized_for([])
        return lambda: load_faces(photos, preprocessor), lambda: [peer.detectMultiScale(photo) for photo in photos]

    def experiment(self):
        return lambda: run_experiment(*self.config()), None

    def report(self):
        result = run_experiment(*self.config())
        return lambda: write_run(result, self.scratch / "report", overwrite=True), None

    def figures(self):
        result = run_experiment(*self.config())
        return lambda: figures(result), None

    def evaluate(self):
        model = run_experiment(*self.config()).model
        return lambda: evaluate(model), None

    def comparison(self):
        protocol = {"data": {"path": str(self.folder)}, "split": {"train_per_person": 3, "repeats": 3}}
        return {"methods": {name: name for name in ("eigenfaces", "fisherfaces")}, "protocols": {"faces": protocol}}

    def compare(self):
        return lambda: compare(self.comparison(), self.device), None

    def estimator(self):
        from sklearn import decomposition, neighbors, pipeline

        from torchface.sklearn import as_estimator

        peer = pipeline.make_pipeline(decomposition.PCA(90), neighbors.KNeighborsClassifier(1))
        models = pipeline.make_pipeline(as_estimator(PCA(90)), as_estimator(KNN())), peer
        return (lambda model=model: model.fit(self.rows, self.labels).predict(self.rows) for model in models)

    def embed_photos(self):
        model, files = Recognizer.from_config("deep", self.device), sorted((self.scratch / "album").rglob("*.jpg"))
        return lambda: model.embed(files), None


FEATURES = """loading lda ica rbf robust_fit_and_predict robust_fit_with_calibration identify enroll_and_forget
save_and_load detection experiment report figures evaluate compare estimator embed_photos"""


def measure(name, people, scratch, device):
    warnings.simplefilter("ignore")
    work, beside = getattr(Case(people, scratch, device), name)()
    first, peak, _ = watched(work)
    seconds = min(first, timed(work, 0.3, 1)[0]) if first < 5 else first
    if callable(beside):
        note = f"{timed(beside, 1, 1)[0] / seconds:.1f}x the peer"
    elif beside:
        square = np.ones((2048, 2048), np.float32)
        note = f"{beside / seconds / (2048**3 / timed(lambda: square @ square, 0.3)[0]):.0%} of the product rate"
    else:
        note = ""
    return f"{duration(seconds)}, {megabytes(peak)}", note


def commands(scratch, device):
    faces, photos, run, home = (scratch / name for name in ("faces", "album", "run", "home"))
    on, first = ("--device", device), sorted(photos.rglob("*.jpg"))[:2]
    out = "--out", scratch / "out", "--overwrite", *on
    classics = {
        f"train --config {name}": ["train", "--config", name, "--set", "data={}", "--data", faces, *out]
        for name in ("ar_pca_knn", "ar_pca_bp", "ar_pca_lda", "ar_pca_rbf", "ar_ica_knn", "eigenfaces", "lbph")
    }
    split = "--set", "split={test: 1-3}"
    return classics | {
        "train --config robust": ["train", "--config", "robust", *split, "--data", faces, "--out", run, *on],
        "evaluate": ["evaluate", "--model", run, "--out", scratch / "evaluation", *on],
        "identify": ["identify", "--model", run, faces, *on],
        "enroll": ["enroll", "--model", run, "new", faces / "p0", *on],
        "forget": ["forget", "--model", run, "new"],
        "export": ["export", "--model", run, scratch / "model.onnx"],
        "check": ["check", faces, "--out", scratch / "check"],
        "pca": ["pca", scratch / "table.csv", "--components", 10, "--out", scratch / "pca", *on],
        "compare": ["compare", "--config", scratch / "comparison.yaml", "--out", scratch / "table", *on],
        "train --config deep": ["train", "--config", "deep", "--data", photos, "--out", home, *on],
        "identify, with deep": ["identify", "--model", home, photos, *on],
        "verify": ["verify", *first, *on],
        "cluster": ["cluster", photos, "--out", scratch / "groups", *on],
        "cluster, again": ["cluster", photos, "--out", scratch / "groups", *on],
        "find": ["find", scratch / "groups", "group_001"],
        "tag": ["tag", scratch / "groups"],
    }


def write_inputs(case):
    """The album has a tenth as many photos as there are faces. They are unaltered, so that a face is found in each."""
    inputs.write_folders(case.folder, case.images, case.labels)
    np.savetxt(case.scratch / "table.csv", case.rows[:, ::9] / 7, "%.3f", ",")
    (case.scratch / "comparison.yaml").write_text(yaml.safe_dump(case.comparison()))
    portraits = FaceDataset("demo").load()[: len(case.images) // 101 * 10, 0].numpy()
    labels = np.arange(len(portraits)) // 10
    inputs.write_folders(case.scratch / "album", np.pad(portraits, ((0, 0), (70, 70), (80, 80)), "edge"), labels, "jpg")


def main(device, only):
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TORCHFACE_CACHE"] = folder
        scratches = [Path(folder, str(people)) for people in PEOPLE]
        for people, scratch in zip(PEOPLE, scratches, strict=True):
            write_inputs(Case(people, scratch, device))
        small, large = (f"{people * EACH:,} images" for people in PEOPLE)

        header("Python", small, "", large, "")
        for name in filter(lambda name: re.search(only, name), FEATURES.split()):
            cells = []
            for people, scratch in zip(PEOPLE, scratches, strict=True):
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                    cells += process.submit(measure, name, people, scratch, device).result()
            row(name.replace("_", " "), *cells)

        print()
        header("Command", small, large)
        for name in filter(lambda name: re.search(only, f"torchface {name}"), commands(scratches[0], device)):
            results = [watched_python("-m", "torchface", *commands(scratch, device)[name]) for scratch in scratches]
            row(f"`{name}`", *(f"{duration(seconds)}, {megabytes(peak)}" for seconds, peak in results))
        seconds, peak = watched_python("-c", "import torch")
        print(f"\nOf each command, importing torch takes {duration(seconds)} and {megabytes(peak)}.")
