"""False accepts within each age and ethnic group of FairFace, where any two photos are of different people.

The people are halved at random, several times. The balancing axes are fitted on one half, and tested on the other.
"""

import re
import warnings
from collections import defaultdict

import numpy as np
import torch
from PIL import Image

from benchmarks.fairface import FairFace, is_labelled
from benchmarks.harness import header, row, verdict
from benchmarks.inputs import required
from benchmarks.opencv_peer import SAME_PERSON, OpenCVPeer
from torchface import Recognizer, SFaceEmbedder
from torchface.data.images.loading import content_hashes
from torchface.pretrained.sface import SFace
from torchface.stages.feature_set import FeatureSet

ALBUM_SIZES = (1, 3, 10, 20)
LEAST_STRANGERS = 5
CROP_SIZE = (88, 112)
# Where the face is in an LFW photo, as left, top, right and bottom.
LFW_FACE = (78, 66, 172, 190)


def embed_each_face_once():
    """Hundreds of small models are fitted to the same few hundred faces, so SFace's outputs are remembered."""
    embed, known = SFace.embed, {}

    def remembered(network, faces):
        keys = content_hashes((faces * 255).round().byte()).tolist()
        if new := [index for index, key in enumerate(keys) if key not in known]:
            known.update(zip((keys[index] for index in new), embed(network, faces[new]), strict=True))
        return torch.stack([known[key] for key in keys])

    SFace.embed = remembered


def halves(faces, repeats):
    """Each half of the people, as a mask, with the axes that were fitted on the other half."""
    for repeat in range(repeats):
        is_first = np.random.default_rng(repeat).permutation(len(faces.rows)) % 2 == 0
        for held_out in (is_first, ~is_first):
            yield held_out, faces.axes(np.flatnonzero(~held_out))


def fitted(model, axes, pixels, labels):
    for stage in model.modules():
        if isinstance(stage, SFaceEmbedder):
            stage.axes = axes
    preprocessor = model.preprocessor.sized_for([pixels[0].cpu()])
    data = FeatureSet.of(pixels, labels, pixels.device)
    return model.fit_faces(data, data.classes.tolist(), preprocessor, content_hashes(pixels))


def among(scores):
    return np.asarray(scores)[np.triu_indices(len(scores), 1)]


def albums(people, rng):
    """Albums of one photo each, and the rest of the group as their strangers."""
    for size in ALBUM_SIZES:
        order = rng.permutation(people)
        yield np.split(order, [min(size, len(people) - LEAST_STRANGERS)])


@torch.no_grad()
def measured(model, faces, pixels, repeats, training):
    """By group: whether each pair is accepted by `verify`, and each stranger is let in by `identify`.

    `verify` uses the model as it is fitted to the pixels and labels in `training`.
    """
    pairs, strangers, rng = defaultdict(list), defaultdict(list), np.random.default_rng(0)
    for held_out, axes in halves(faces, repeats):
        groups = {name: people[held_out[people]] for name, people in faces.groups.items()}
        threshold = fitted(model, axes, *training).pair_threshold(0.001)
        for name, people in groups.items():
            pairs[name] += list(among(model.pair_scores(pixels[people], pixels[people], 0.001).cpu()) >= threshold)
        for name, people in groups.items():
            for album, others in albums(people, rng):
                scores = fitted(model, axes, pixels[album], np.arange(len(album)))(pixels[others])
                strangers[name] += [not match.reason for match in model.decide(scores, [(0, None)] * len(others))]
    return pairs, strangers


def with_opencv(faces):
    peer, rng, pairs, strangers = OpenCVPeer(threshold=0.8), np.random.default_rng(0), {}, defaultdict(list)
    found = [next((embedding for box, embedding in peer.faces(file) if is_labelled(box)), None) for file in faces.files]
    for name, people in faces.groups.items():
        embeddings = np.array([found[person] for person in people if found[person] is not None])
        accepted = embeddings @ embeddings.T >= SAME_PERSON
        pairs[name] = among(accepted)
        for _ in range(10):
            for album, others in albums(rng.permutation(len(embeddings))[::2], rng):
                strangers[name] += list(accepted[np.ix_(others, album)].any(1))
    return pairs, strangers


def cropped(file, box):
    return torch.tensor(np.asarray(Image.open(file).convert("L").resize(CROP_SIZE, box=box)))[None]


def with_fused(faces, device):
    """On tight grey crops. For `verify` it is trained on 40 LFW people, whose photos are as wild as these."""
    boxes = [(x, y, x + width, y + height) for x, y, width, height in faces.boxes]
    pixels = torch.stack(list(map(cropped, faces.files, boxes))).to(device)
    thirds = sorted(required("lfw").rglob("[A-F]*_0003.jpg"), key=lambda file: file.name)[:40]
    people = [sorted(required("lfw").rglob(f"{file.stem[:-4]}0*.jpg"))[:3] for file in thirds]
    crops = torch.stack([cropped(file, LFW_FACE) for files in people for file in files]).to(device)
    labels = np.repeat(np.arange(len(people)), list(map(len, people)))
    return measured(Recognizer.from_config("fused", device), faces, pixels, 4, (crops, labels))


def main(device, only):
    warnings.simplefilter("ignore")
    embed_each_face_once()
    faces = FairFace(device)
    sides = {
        "`deep`": lambda: measured(faces.model, faces, faces.pixels, 10, (faces.pixels[:1], [0])),
        "`fused`": lambda: with_fused(faces, device),
        "OpenCV": lambda: with_opencv(faces),
    }
    results = {name: measure() for name, measure in sides.items() if re.search(only, name)}
    header("Group", "People", *(f"{command}: {name}" for command in ("`verify`", "`identify`") for name in results))
    for group, people in faces.groups.items():
        cells = []
        for kind, target in enumerate((0.3, 2)):
            for name, result in results.items():
                rate = 100 * np.mean(result[kind][group])
                cells.append(verdict(f"{rate:.2f}", rate <= target or name == "OpenCV"))
        row(group, len(people), *cells)
