"""The speed of the pretrained recipe, beside OpenCV running the same two networks."""

import random
import re
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image

from benchmarks.deep import covers, scene
from benchmarks.harness import duration, header, megabytes, row, verdict, watched
from benchmarks.inputs import required
from benchmarks.opencv_peer import OpenCVPeer
from benchmarks.race import Race, run_races
from torchface import Recognizer, SFaceEmbedder, identify_video
from torchface.data.images.video import VideoWriter
from torchface.library.grouping import link
from torchface.ops.precision import cpu_precision


def lfw_files():
    return sorted(required("lfw").rglob("[G-Z]*.jpg"))


def household(device):
    return Recognizer.from_config("deep", device).fit(lfw_files()[:300:100], ["first", "second", "third"])


def embedding(device, count=128):
    crops = np.stack([faces[0].pixels for faces in household(device).preprocessor(lfw_files()[:count]) if faces])
    stage, peer, faces = SFaceEmbedder().to(device), OpenCVPeer(), torch.from_numpy(crops).to(device)
    as_bgr = np.ascontiguousarray(crops.transpose(0, 2, 3, 1)[..., ::-1])

    def check(answer, answers):
        least = (answer.cpu().numpy() * answers["OpenCV"]).sum(1).min()
        assert least > 0.999
        return f"cosine {least:.4f} or more"

    return Race(lambda: stage(faces), {"OpenCV": lambda: np.array([peer.embed(crop) for crop in as_bgr])}, check)


def identifying(device, files, places, make_peer):
    """A peer counts only if it finds about as many of the faces at `places`, which has a list for each file."""
    model = household(device)

    def found(by_file):
        return np.mean(
            [
                any(covers(box, place) for box in boxes)
                for boxes, true_places in zip(by_file, places, strict=True)
                for place in true_places
            ]
        )

    def ours():
        by_file = [[] for _ in files]
        for match in model.identify(files):
            by_file[match.image] += [match.box] * bool(match.box)
        return by_file

    def theirs(peer, files):
        return [[box for box, _ in peer.faces(file)] for file in files]

    def check(answer, answers):
        return f"found {found(answer):.1%}; " + "; ".join(
            f"{name} {found(theirs):.1%}" for name, theirs in answers.items()
        )

    def a_photo_on_each_core(workers):
        shares = [
            files[len(files) * n // len(workers) : len(files) * (n + 1) // len(workers)] for n in range(len(workers))
        ]
        cv2.setNumThreads(1)
        try:
            with ThreadPoolExecutor(len(workers)) as pool:
                return [boxes for share in pool.map(theirs, workers, shares) for boxes in share]
        finally:
            cv2.setNumThreads(len(workers))

    workers = [make_peer() for _ in range(torch.get_num_threads())]
    peers = {
        "OpenCV at half size": partial(theirs, workers[0], files),
        "the same, a photo on each core": partial(a_photo_on_each_core, workers),
    }
    return Race(ours, peers, check)


def small_photos(device):
    files = lfw_files()[:1000]
    # The faces are large, so a skilled user would search at half the size.
    return identifying(device, files, [[(125, 125)]] * len(files), partial(OpenCVPeer, 0.8, shrink=2))


def large_photos(device, scratch, count=50):
    """Each has faces about 48, 100, 200 and 400 pixels wide."""
    rng, files, places = random.Random(0), lfw_files(), [(700, 700), (3200, 800), (900, 2200), (2800, 2100)]
    for number in range(count):
        photos = [(Image.open(rng.choice(files)), 2 ** (n - 1), 0, place) for n, place in enumerate(places)]
        scene((4000, 3000), photos).save(scratch / f"{number}.jpg", quality=90)
    make_peer = partial(OpenCVPeer, 0.8, shrink=2, draft=True)
    return identifying(device, [scratch / f"{number}.jpg" for number in range(count)], [places] * count, make_peer)


def races(scratch):
    target = 2 if cpu_precision() == torch.bfloat16 else 1
    yield "Embed 128 faces", target, embedding
    yield "`identify` on 1,000 LFW photos", target, small_photos
    yield "`identify` on 50 photos of 12 megapixels", target, partial(large_photos, scratch=scratch)


def video(device, size, target, frames=150):
    model, photo = household(device), Image.open(lfw_files()[0])
    with tempfile.TemporaryDirectory() as scratch:
        writer = VideoWriter(path := Path(scratch, "clip.mp4"), 30, size)
        for phase in np.arange(frames) / 25:
            place = round(size[0] * (0.5 + 0.2 * np.sin(phase / 2))), size[1] // 2
            writer.write(scene(size, [(photo, (1.1 + 0.2 * np.cos(phase)) * size[1] / 480, 10 * np.sin(phase), place)]))
        writer.close()
        start = time.perf_counter()
        names = [matches[0].name for matches in identify_video(model, path)]
        rate = frames / (time.perf_counter() - start)
    row(
        "Video, {}x{}, with decoding".format(*size),
        f"{rate:.0f} frames a second",
        verdict(target, rate >= target),
        f"named in {names.count('first')} of {frames}",
    )


def grouping(device, count=50_000, people=5000):
    """Made-up embeddings, of people whose numbers of faces fall off as in a real library."""
    generator = torch.Generator().manual_seed(0)
    owners = (people * torch.rand(count, generator=generator) ** 3).long()
    x = torch.randn((people, 128), generator=generator)[owners] + 0.6 * torch.randn((count, 128), generator=generator)
    seconds, peak, groups = watched(lambda: link(x.to(device), 0.46, "cosine"))
    answer = f"{(np.bincount(groups) > 1).sum():,} groups, of {int((owners.bincount() > 1).sum()):,}"
    row("Grouping 50,000 embeddings", f"{duration(seconds)}, {megabytes(peak)}", verdict("2 GB", peak < 2e9), answer)


def main(device, only):
    warnings.simplefilter("ignore")
    run_races(races, device, only)
    print()
    header("Work", "torchface", "Target", "Answer")
    if re.search(only, "Video"):
        video(device, (640, 480), 60)
        video(device, (1920, 1080), 30)
    if re.search(only, "Grouping"):
        grouping(device)
