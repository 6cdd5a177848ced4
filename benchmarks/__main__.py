import argparse
import platform
from importlib import import_module
from importlib.metadata import distributions

import torch

from torchface.errors import UserError
from torchface.ops.devices import resolve_device

SUITES = {
    "speed": "the headline rows, each beside its peers, with answers checked",
    "baselines": "the classical baselines, each beside its fastest peer",
    "photo_speed": "the pretrained recipe on photos and video, beside OpenCV",
    "features": "time and peak memory of every feature, small and large, from Python and the command line",
    "gpu": "the parity tests, then the CPU, a GPU and plain PyTorch side by side; on the CPU, a small rehearsal",
    "scale": "data larger than memory",
    "accuracy": "the ten protocols, for torchface and for the peers",
    "ablation": "the robust recipe with each part taken out",
    "strangers": "rejection, households, non-faces and enrolment",
    "deep": "the pretrained recipe on photos: naming, strangers, verify, cluster, tilted and small faces",
    "library": "cluster again and find on 20,000 photos, and how new faces join named people",
    "groups": "false accepts for each age and ethnic group, beside OpenCV",
    "balance": "fits the axes that even those out, and rewrites the package's copy of them",
    "fused": "the pretrained and classical recipes joined, on cropped faces",
    "photos": "uncropped photos, scenes and video",
}

parser = argparse.ArgumentParser(
    prog="python -m benchmarks",
    description="Face sets are looked for under the folder in TORCHFACE_DATA; docs/benchmarks.md lists them.",
    epilog="; ".join(f"{name}: {about}" for name, about in SUITES.items()),
)
parser.add_argument("suite", nargs="?", default="speed", choices=SUITES)
parser.add_argument("--device", default="cpu")
parser.add_argument("--only", default="", help="run only the rows whose names match this regular expression")
arguments = parser.parse_args()
try:
    device = resolve_device(arguments.device)
except UserError as error:
    parser.exit(2, f"{error}\n")
hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{platform.machine()} CPU"
installed = (found for name in ("torch", "scikit-learn", "faiss-cpu") for found in distributions(name=name))
packages = ", ".join(f"{found.name} {found.version}" for found in installed)
print(f"{hardware}, {torch.get_num_threads()} threads; {packages}\n")
import_module(f"benchmarks.{arguments.suite}").main(device, arguments.only)
