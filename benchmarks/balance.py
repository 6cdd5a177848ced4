"""Fits the axes that balance SFace, writes them into the package, and measures the prior of `deep` with them."""

import json
from statistics import NormalDist

import numpy as np
import torch

from benchmarks.fairface import FairFace
from benchmarks.inputs import required
from torchface.ops.eigen import fix_signs
from torchface.pretrained.balance import AXES_FILE, balanced

ABOUT = (
    "Directions that many faces share in SFace's embedding, from `python -m benchmarks balance`. They are statistics "
    "of {count} photos from FairFace (Kärkkäinen and Joo, 2021; CC BY 4.0), and hold no photo and no one's embedding."
)
# The normal law of the prior is made to agree with strangers' scores at these two false-accept rates.
RATES = (1e-2, 1e-4)


def main(device, only):
    faces = FairFace(device)
    axes = fix_signs(faces.axes())
    rows = ",\n".join(json.dumps([round(value, 7) for value in row]) for row in axes.tolist())
    about = json.dumps(ABOUT.format(count=len(faces.rows)), ensure_ascii=False)
    AXES_FILE.write_text(f'{{"about": {about},\n"axes": [\n{rows}\n]}}\n', "utf-8")
    print(f"Wrote {AXES_FILE.name}, from {len(faces.rows)} people.")

    files = sorted(required("lfw").rglob("[A-F]*.jpg"))
    found = zip(files, faces.model.preprocessor.sized_for(())(files), strict=True)
    names, pixels = zip(
        *((file.stem.rpartition("_")[0], crops[0].pixels) for file, crops in found if crops), strict=True
    )
    embeddings = balanced(faces.network.embed(torch.from_numpy(np.stack(pixels)).to(device) / 255), axes).cpu().numpy()
    people = np.unique(names, return_inverse=True)[1]
    scores = (embeddings @ embeddings.T)[people[:, None] < people]
    quantiles = [-NormalDist().inv_cdf(rate) for rate in RATES]
    deviation, center = np.polyfit(quantiles, np.quantile(scores, [1 - rate for rate in RATES]), 1)
    print(
        f"The prior, from {len(scores):,} pairs of LFW's people A to F: centre {center:.3f}, deviation {deviation:.3f}."
    )
