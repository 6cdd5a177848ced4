import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

ROOT = Path(__file__).parent.parent


def write_people(folder, images_by_name, suffix=".png"):
    for name, images in images_by_name.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number, image in enumerate(images, 1):
            Image.fromarray(image).save(folder / name / f"{number}{suffix}")
    return folder


def write_named(folder, names, side=8):
    """A different small picture under each name."""
    rng = np.random.default_rng(0)
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (side, side), dtype=np.uint8)).save(folder / name, "PNG")
    return folder


def metrics(run):
    return json.loads((Path(run) / "metrics.json").read_text("utf-8"))


def read_csv(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def python(*words, cwd=ROOT, **options):
    return subprocess.run(
        [sys.executable, *map(str, words)], cwd=cwd, capture_output=True, text=True, timeout=200, **options
    )


def generated_faces(people, each, side=16, seed=0):
    """Smooth patterns, one a person, with noise. They are nobody's faces."""
    y, x = np.mgrid[:side, :side] / side
    rng = np.random.default_rng(seed)
    patterns = [128 + 60 * np.sin(3 * (n + 1) * x + n) + 50 * np.cos(2 * (n + 2) * y) for n in range(people)]
    images = np.repeat(patterns, each, axis=0) + rng.normal(0, 8, (people * each, side, side))
    return images.clip(0, 255).astype(np.uint8), np.arange(people).repeat(each)
