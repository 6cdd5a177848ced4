"""The `deep` recipe on uncropped photos, beside OpenCV's YuNet and SFace.

Every setting was chosen on the LFW people whose names start with A to F. Only the others are used here.
"""

import random
import re
import tempfile
import warnings
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy.cluster.hierarchy import fcluster, linkage

from benchmarks.harness import header, row, verdict
from benchmarks.inputs import required
from benchmarks.opencv_peer import SAME_PERSON, OpenCVPeer
from benchmarks.photos import backgrounds
from benchmarks.protocols import BENCHMARK
from torchface import FaceDataset, Recognizer, UserError
from torchface.library.grouping import group_faces

NOBODY = -1


class Library:
    """The photos, with each side's embedding of each one's largest face; zeros where it finds none."""

    def __init__(self, device):
        dataset = FaceDataset(required("lfw"), labels="names")
        kept = [index for index, sample in enumerate(dataset.samples) if sample.label[0] > "F"]
        self.files = np.array([str(required("lfw") / dataset.samples[index].source) for index in kept])
        self.people = np.array(dataset.targets)[kept]
        self.device, self.unfitted = device, Recognizer.from_config("deep", device)
        self.unfitted.pair_threshold(0.001)
        # OpenCV's default score of 0.9 misses a tenth of these faces.
        self.peer = OpenCVPeer(threshold=0.8)

    @cached_property
    def ours(self):
        return largest_embeddings(self.unfitted, self.files.tolist())

    @cached_property
    def theirs(self):
        return np.array([faces[0][1] if (faces := self.peer.faces(file)) else np.zeros(128) for file in self.files])

    def with_at_least(self, count):
        people, counts = np.unique(self.people, return_counts=True)
        return people[counts >= count].tolist()

    def trial(self, people, each):
        """For both sides: whether each probe is named rightly, and whether each stranger is let in."""
        gallery = np.concatenate([np.flatnonzero(self.people == person)[:each] for person in people])
        rest = np.setdiff1d(np.arange(len(self.people)), gallery)
        has_face = self.ours.any(1).cpu().numpy()
        gallery = gallery[np.isin(self.people[gallery], self.people[gallery[has_face[gallery]]])]
        model = fitted(self.device, self.files[gallery].tolist(), self.people[gallery])
        cosines = self.theirs[rest] @ self.theirs[gallery].T
        theirs = np.where(cosines.max(1) >= SAME_PERSON, self.people[gallery][cosines.argmax(1)], NOBODY)
        truth = self.people[rest]
        known = np.isin(truth, people)
        return [((names == truth)[known], names[~known] != NOBODY) for names in (named(model, self.ours[rest]), theirs)]


def fitted(device, images, labels):
    """Someone with no clear face is left out, as a user would do when told so, and their probes count as wrong."""
    try:
        return Recognizer.from_config("deep", device).fit(images, labels)
    except UserError as error:
        if not (lost := re.match(r"No photo of (\d+)", str(error))):
            raise
        kept = np.flatnonzero(labels != int(lost[1]))
        return fitted(device, [images[index] for index in kept], labels[kept])


def largest_embeddings(model, pictures):
    parts = []
    for start in range(0, len(pictures), 64):
        found = model.preprocessor(pictures[start : start + 64])
        parts.append(torch.zeros((len(found), 128), device=model.device))
        if any(found):
            parts[-1][list(map(bool, found))] = model.embed_faces([faces[0] for faces in found if faces])[0]
    return torch.cat(parts)


def named(model, embeddings):
    """What `identify` answers, from embeddings that many models share."""
    matches = model.decide(model.classifier(embeddings), [(0, None)] * len(embeddings))
    return np.array([NOBODY if match.name is None else match.name for match in matches])


def identification(library):
    def show(name, target, trials):
        (right, let_in), theirs = (
            [100 * np.concatenate(part).mean() for part in zip(*side, strict=True)]
            for side in zip(*trials, strict=True)
        )
        goal = verdict(f"{target}, 1.5", right >= target and let_in <= 1.5) if target else ""
        row(name, f"{right:.1f}, {let_in:.1f}", goal, f"{theirs[0]:.1f}, {theirs[1]:.1f}")

    header("Protocol", "`deep`: named, let in", "Target", "OpenCV")
    for each, least, target in ((3, 5, 98), (1, 2, 92)):
        people = library.with_at_least(least)
        show(f"{each} each of the {len(people)} people with {least} or more", target, [library.trial(people, each)])
    rng, everyone = random.Random(0), []
    for size, homes in ((1, 6), (3, 4), (15, 1)):
        trials = [
            library.trial(rng.sample(library.with_at_least(each + 2), size), each)
            for each in (1, 3, 8)
            for _ in range(homes)
        ]
        show(f"Households of {size}, with 1, 3 and 8 photos", None, trials)
        everyone += trials
    show("All those households", 95, everyone)


def studio_strangers(library):
    header("Cropped set, with a fifth as strangers", "`deep`: named, let in", "Target")
    for name in ("ORL", "AR, another day"):
        (trial,) = BENCHMARK[name]()
        probes, right, let_in = largest_embeddings(library.unfitted, list(trial.test)), [], []
        for fifth in range(5):
            kept = trial.labels % 5 != fifth
            names = named(fitted(library.device, list(trial.train[kept]), trial.labels[kept]), probes)
            right.append((names == trial.truth)[trial.truth % 5 != fifth])
            let_in.append(names[trial.truth % 5 == fifth] != NOBODY)
        right, let_in = (100 * np.concatenate(part).mean() for part in (right, let_in))
        row(name, f"{right:.1f}, {let_in:.1f}", verdict("2.5 let in", let_in <= 2.5))


def pairs_and_groups(library):
    upper = np.triu_indices(len(library.people), 1)
    same = (library.people[:, None] == library.people)[upper]
    ours = library.ours.cpu().numpy()

    def accepted(embeddings, threshold):
        taken = (embeddings @ embeddings.T)[upper] >= threshold
        return 100 * taken[same].mean(), 100 * taken[~same].mean()

    def pairwise(groups):
        together = ((groups[:, None] == groups) & (groups > 0))[upper]
        return 100 * same[together].mean(), 100 * together[same].mean()

    header("Work", "`deep`", "Target", "OpenCV")
    (true, false), theirs = (
        accepted(ours, library.unfitted.pair_threshold(0.001)),
        accepted(library.theirs, SAME_PERSON),
    )
    goal = verdict("97, 0.2", true >= 97 and false <= 0.2)
    row(
        "`verify`: true and false pairs accepted", f"{true:.1f}, {false:.2f}", goal, f"{theirs[0]:.1f}, {theirs[1]:.2f}"
    )

    found, their_found = ours.any(1), library.theirs.any(1)
    groups, their_groups = np.zeros((2, len(ours)), int)
    groups[found] = group_faces(library.unfitted, library.ours[found], np.flatnonzero(found))
    tree = linkage(library.theirs[their_found], "average", "cosine")
    their_groups[their_found] = fcluster(tree, 1 - SAME_PERSON, "distance")
    (precision, recall), theirs = pairwise(groups), pairwise(their_groups)
    goal = verdict("99, 95", precision >= 99 and recall >= 95)
    row(
        "`cluster`: pairwise precision and recall",
        f"{precision:.1f}, {recall:.1f}",
        goal,
        "{:.1f}, {:.1f}".format(*theirs),
    )


def scene(size, photos):
    """Each of `photos` is a picture, its scale, its angle, and where its middle goes."""
    wall = backgrounds()[0].resize(size)
    for photo, scale, angle, (x, y) in photos:
        side = round(photo.width * scale)
        pasted = photo.convert("RGBA").resize((side, side), Image.Resampling.LANCZOS)
        pasted = pasted.rotate(angle, Image.Resampling.BICUBIC)
        wall.paste(pasted, (x - side // 2, y - side // 2), pasted)
    return wall


def covers(box, point):
    return box[0] < point[0] < box[0] + box[2] and box[1] < point[1] < box[1] + box[3]


def tilted_faces(library, scratch):
    people = library.with_at_least(5)
    by_person = [np.flatnonzero(library.people == person) for person in people]
    gallery = np.concatenate([photos[:3] for photos in by_person])
    model = fitted(library.device, library.files[gallery].tolist(), library.people[gallery])
    upright, place = Image.open(library.files[gallery[0]]), (470, 240)
    for angle, target in ((30, 90), (45, 70)):
        ours, theirs = [], []
        for number, index in enumerate(index for photos in by_person for index in photos[3:5]):
            photos = (upright, 1, 0, (160, 240)), (Image.open(library.files[index]), 1, angle * (-1) ** number, place)
            scene((640, 480), photos).save(file := scratch / "tilted.jpg", quality=92)
            truth = library.people[index]
            ours.append(any(match.name == truth and covers(match.box, place) for match in model.identify(file)))
            cosines = [
                library.theirs[gallery] @ embedding for box, embedding in library.peer.faces(file) if covers(box, place)
            ]
            theirs.append(any(c.max() >= SAME_PERSON and library.people[gallery][c.argmax()] == truth for c in cosines))
        right = 100 * np.mean(ours)
        row(
            f"Named at {angle}°, beside an upright face",
            f"{right:.1f}",
            verdict(target, right >= target),
            f"{100 * np.mean(theirs):.1f}",
        )


def small_faces(library, scratch):
    """An LFW face is about 96 pixels wide."""
    detector, rng = library.unfitted.preprocessor.detector, random.Random(0)
    for name, size, find in (
        ("a 12-megapixel photo", (4000, 3000), lambda image: detector.detect([image])[0]),
        ("1080p video", (1920, 1080), lambda image: detector.search(image, ())),
    ):
        ours, theirs = [], []
        for _ in range(8):
            places = [(size[0] * x // 4 + rng.randrange(64), size[1] * y // 5) for x in (1, 2, 3) for y in (1, 2, 3, 4)]
            photos = [(Image.open(rng.choice(library.files)), 0.5, 0, place) for place in places]
            scene(size, photos).save(file := scratch / "small.jpg", quality=92)
            image = Image.open(file).convert("RGB")
            by_side = [face.box_in(image) for face in find(image)], [box for box, _ in library.peer.faces(file)]
            for found, boxes in zip((ours, theirs), by_side, strict=True):
                found += [any(covers(box, place) for box in boxes) for place in places]
        share = 100 * np.mean(ours)
        row(f"48-pixel faces found in {name}", f"{share:.1f}", verdict(90, share >= 90), f"{100 * np.mean(theirs):.1f}")


def awkward_photos(library, scratch):
    """Scans that lie the wrong way, close-ups and panoramas, of people with three upright photos in the model."""
    by_person = [np.flatnonzero(library.people == person) for person in library.with_at_least(5)]
    gallery = np.concatenate([photos[:3] for photos in by_person])
    model = fitted(library.device, library.files[gallery].tolist(), library.people[gallery])
    changes = {
        "Named when turned by 90, 180 or 270°": lambda photo, n: photo.rotate(90 * (1 + n % 3)),
        "Named in a close-up of 3 megapixels": lambda photo, n: photo.resize((1500, 2000), box=(76, 60, 174, 190)),
        "Named in a panorama of 8,000 x 1,600": lambda photo, n: scene(
            (8000, 1600), [(photo, 0.7, 0, (70 * n + 200, 800))]
        ),
    }
    for name, change in changes.items():
        ours, theirs = [], []
        for number, index in enumerate(index for photos in by_person for index in photos[3:5]):
            change(Image.open(library.files[index]), number).save(file := scratch / "awkward.jpg", quality=92)
            truth = library.people[index]
            ours.append(any(match.name == truth for match in model.identify(file)))
            cosines = [library.theirs[gallery] @ embedding for _, embedding in library.peer.faces(file)]
            theirs.append(any(c.max() >= SAME_PERSON and library.people[gallery][c.argmax()] == truth for c in cosines))
        row(name, f"{100 * np.mean(ours):.1f}", verdict(95, np.mean(ours) >= 0.95), f"{100 * np.mean(theirs):.1f}")


def hard_faces(library):
    header("Faces", "`deep`", "Target", "OpenCV")
    with tempfile.TemporaryDirectory() as scratch:
        tilted_faces(library, Path(scratch))
        awkward_photos(library, Path(scratch))
        small_faces(library, Path(scratch))


def main(device, only):
    warnings.simplefilter("ignore")
    library = Library(device)
    for part in (identification, pairs_and_groups, hard_faces, studio_strangers):
        if re.search(only, part.__name__):
            part(library)
            print()
