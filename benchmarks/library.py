"""A library of many photos: sorting it, running `cluster` again, `find`, and how well new faces join their people."""

import csv
import shutil
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import inputs
from benchmarks.harness import duration, header, python, row, timed, verdict
from torchface import Library
from torchface.ops.threads import in_threads

PHOTOS = 20_000


def person_in(file):
    return Path(file).stem.rsplit("_", 1)[0]


def faces_in(library):
    """The group of each photo's subject, who in LFW is the face in the middle."""
    middles = defaultdict(list)
    with (library / "faces.csv").open(encoding="utf-8") as file:
        for face in csv.DictReader(file):
            off_centre = abs(int(face["x"]) + int(face["w"]) / 2 - 125) + abs(int(face["y"]) + int(face["h"]) / 2 - 125)
            middles[face["file"]].append((off_centre, face["group"]))
    return {file: min(faces)[1] for file, faces in middles.items()}


def name_largest_groups(library, count):
    """As a user would, after the person who is in most of a group's photos."""
    people, names = defaultdict(Counter), {}
    for file, group in faces_in(library).items():
        people[group][person_in(file)] += bool(group)
    for group in sorted(people, key=lambda group: -people[group].total()):
        if group and len(names) < count and (name := people[group].most_common(1)[0][0]) not in names:
            names[name] = (library / "people" / group).rename(library / "people" / name)
    return set(names)


def next_month(photos, scratch, device):
    """Half of LFW is sorted and its largest groups are named. Then the other half comes."""
    library = Library(scratch / "months")
    library.update(*photos[::2], device=device)
    names = name_largest_groups(library.folder, 40)
    library.update(*photos[::2], device=device)
    before = faces_in(library.folder)
    library.update(*photos, device=device)
    after = faces_in(library.folder)
    assert all(after[file] == group for file, group in before.items() if group)
    new = [(person_in(file), group) for file, group in after.items() if file not in before]
    known = [group == person for person, group in new if person in names]
    misnamed = sum(group in names - {person} for person, group in new if person in names)
    strangers = [group in names for person, group in new if person not in names]
    row(
        f"New faces of {len(names)} named people: named",
        f"{np.mean(known):.1%} of {len(known)}; {misnamed} misnamed",
        "",
    )
    row(
        "New faces of others: given a name",
        f"{np.mean(strangers):.1%} of {len(strangers)}",
        verdict("1%", np.mean(strangers) <= 0.01),
    )


def write_album(photos, album):
    """LFW's photos over and over, each time turned and shifted, so that none is a copy of another."""

    def write(number):
        turn, right, down = np.random.default_rng(number).uniform(-12, 12, 3)
        photo, folder = photos[number % len(photos)], album / str(number // 500)
        folder.mkdir(parents=True, exist_ok=True)
        Image.open(photo).rotate(turn, Image.Resampling.BILINEAR, translate=(right, down)).save(folder / photo.name)

    in_threads(write, range(PHOTOS))


def large(photos, scratch, device):
    album, library = scratch / "album", scratch / "large"
    write_album(photos, album)
    cluster = ["-m", "torchface", "cluster", album, "--out", library, "--device", device]
    row(f"`cluster` on {PHOTOS:,} new photos", duration(timed(lambda: python(*cluster), at_least=1)[0]), "")
    name = min(name_largest_groups(library, 40))
    added = len(list(shutil.copytree(photos[0].parent, album / "new").iterdir()))
    row(f"Again, with 40 groups named and {added:,} new photos", duration(timed(lambda: python(*cluster), 0, 1)[0]), "")
    imports = timed(lambda: python("-c", "import torchface.cli, torchface.library.updating"))[0]
    again = timed(lambda: python(*cluster))[0] - imports
    row("Again, unchanged, beyond the imports", duration(again), verdict("5 s", again <= 5))
    finding = timed(lambda: python("-m", "torchface", "find", library, name))[0]
    row("`find`, whole process", duration(finding), verdict("1 s", finding <= 1))
    row("`tag`, whole process", duration(timed(lambda: python("-m", "torchface", "tag", library), 0, 1)[0]), "")


def main(device, only):
    photos = sorted(inputs.required("lfw").glob("*/*.jpg"), key=lambda photo: photo.name)
    header("Work", "torchface", "Target")
    with tempfile.TemporaryDirectory() as scratch:
        for part in (next_month, large):
            if only in part.__name__:
                part(photos, Path(scratch), device)
