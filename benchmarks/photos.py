"""The `photos` recipe on uncropped LFW photos, on the same photos pasted into scenes, and on video."""

import re
import tempfile
import time
import warnings
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_images

from benchmarks.harness import header, row
from benchmarks.inputs import required
from benchmarks.protocols import first
from torchface import FaceDataset, Recognizer, identify_video
from torchface.data.images.video import VideoWriter

SCENE = (640, 480)


@cache
def backgrounds():
    return [Image.fromarray(scene).resize(SCENE) for scene in load_sample_images().images]


def pasted(photo, background, angle, scale, place):
    """`place` runs from (0, 0) to (1, 1)."""
    side = round(photo.width * scale)
    turned = (
        photo.convert("RGBA").resize((side, side), Image.Resampling.BICUBIC).rotate(angle, Image.Resampling.BICUBIC)
    )
    scene = background.copy()
    scene.paste(turned, [round(share * (room - side)) for share, room in zip(place, SCENE, strict=True)], turned)
    return scene


def scenes(files):
    rng, walls = np.random.default_rng(0), backgrounds()
    return [
        pasted(Image.open(file), walls[index % 2], rng.uniform(-15, 15), rng.uniform(0.7, 1.4), rng.random(2))
        for index, file in enumerate(files)
    ]


def write_video(path, photo, frames=300):
    wall, writer = backgrounds()[0], VideoWriter(path, 30, SCENE)
    for phase in np.arange(frames) / 25:
        writer.write(
            pasted(photo, wall, 10 * np.sin(phase), 1.1 + 0.2 * np.cos(phase), (0.5 + 0.4 * np.sin(phase / 2), 0.5))
        )
    writer.close()


def lfw_files(count, low=10, high=10**6):
    """Each person's first `count` photos and their labels, and then the rest with theirs."""
    dataset = FaceDataset(required("lfw"), labels="names", min_images=low)
    files, labels = (
        np.array([str(required("lfw") / sample.source) for sample in dataset.samples]),
        np.array(dataset.targets),
    )
    kept = np.bincount(labels)[labels] <= high
    return [part for side in first(count)(dataset) for part in (files[side & kept].tolist(), labels[side & kept])]


def households(device):
    train, labels, test, truth = lfw_files(8)
    strangers, named, let_in = lfw_files(1, 3, 4)[0], [], []
    for home in np.unique(labels)[:33].reshape(-1, 3):
        model = Recognizer.from_config("photos", device)
        model.fit(np.array(train)[np.isin(labels, home)].tolist(), labels[np.isin(labels, home)])
        is_at_home = np.isin(truth, home)
        largest = {match.image: match.name for match in reversed(model.identify(np.array(test)[is_at_home].tolist()))}
        named += [largest[index] == label for index, label in enumerate(truth[is_at_home])]
        let_in += [match.name is not None for match in model.identify(strangers) if match.box]
    return (
        f"11 LFW households of 3, with 8 photos each, at 1%: {np.mean(named):.1%} named, {np.mean(let_in):.1%} let in."
    )


def main(device, only):
    warnings.simplefilter("ignore")
    header("Protocol", "Uncropped photos", "Turned, scaled and pasted into 640x480")
    protocols = {
        "LFW, 35 people": (5,),
        "Development: LFW, people with 3 or 4 photos, 2 each": (2, 3, 4),
        "Aside: LFW, people with 5-9 photos, 3 each": (3, 5, 9),
    }
    for name, selection in protocols.items():
        if re.search(only, name):
            train, labels, test, truth = lfw_files(*selection)
            model = Recognizer.from_config("photos", device).fit(train, labels)
            row(
                name,
                *(
                    f"{np.mean([a == b for a, b in zip(model.predict(images), truth, strict=True)]):.1%}"
                    for images in (test, scenes(test))
                ),
            )

    if re.search(only, "households"):
        print(f"\n{households(device)}")

    if re.search(only, "video"):
        train, labels, _, _ = lfw_files(5)
        model = Recognizer.from_config("photos", device).fit(train, labels)
        with tempfile.TemporaryDirectory() as scratch:
            write_video(path := Path(scratch, "clip.mp4"), Image.open(train[0]))
            start = time.perf_counter()
            names = [matches[0].name for matches in identify_video(model, path)]
            rate = len(names) / (time.perf_counter() - start)
        named = f"named rightly in {names.count(labels[0])} of {len(names)} frames"
        print(f"\nVideo, 640x480, one moving face: {rate:.0f} frames a second; {named}.")
