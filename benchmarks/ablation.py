"""The `robust` recipe with each part taken out, on the development protocols."""

import re
from functools import partial

import numpy as np

from benchmarks.accuracy import rate, with_config
from benchmarks.harness import header, row
from benchmarks.protocols import DEVELOPMENT
from torchface.config.loading import load_config


def without(branch=None, stage=None, **overrides):
    config = load_config("robust", overrides).model_dump(exclude_defaults=True)
    branches = config["features"][0]["branches"]
    kept = {name: [spec for spec in chain if stage not in spec] for name, chain in branches.items() if name != branch}
    if stage == "wccn":  # the branches must still be of one length
        kept = {name: chain if "unit_length" in chain[-1] else [*chain, "unit_length"] for name, chain in kept.items()}
    return config | {"features": [{"branches": kept}]}


def main(device, only):
    variants = {
        "whole": without(),
        **{f"no `{name}` branch": without(branch=name) for name in ("gabor", "codes", "tones")},
        **{f"no `{name}`": without(stage=name) for name in ("light", "mirror", "wccn")},
        "one band": without(**{"wccn.bands": 1}),
        "`wccn.between` 0": without(**{"wccn.between": 0}),
    }
    protocols = {name: prepare() for name, prepare in DEVELOPMENT.items()}
    header("Recipe", *protocols, "Mean")
    for name, config in variants.items():
        if re.search(only, name):
            rates = [rate(partial(with_config, config, device), trials) for trials in protocols.values()]
            row(name, *(f"{value:.1f}" for value in (*rates, np.mean(rates))))
