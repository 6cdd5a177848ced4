"""The published weight files, and getting them from a folder or from the Hugging Face hub."""

import os
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from torchface.errors import UserError
from torchface.outputs.manifest import file_digest

FOLDER_VARIABLE = "TORCHFACE_WEIGHTS"
HUB_TIMEOUT_SECONDS = 5


class WeightsUnavailableError(UserError):
    """Pretrained weights cannot be had. The message says why, and how to get them."""


class Weights(NamedTuple):
    """One file in a repository of the Hugging Face hub."""

    name: str
    repository: str
    file: str
    sha256: str
    size: int  # bytes
    licence: str
    revision: str = "main"  # a commit of the repository, so that a later change there breaks nothing

    @property
    def url(self) -> str:
        return f"https://huggingface.co/{self.repository}/resolve/main/{self.file}"

    @property
    def megabytes(self) -> str:
        return f"{self.size / 1e6:.1f} MB"


YUNET = Weights(
    name="YuNet",
    repository="opencv/face_detection_yunet",
    file="face_detection_yunet_2023mar_int8bq.onnx",
    sha256="49f000ec501fef24739071fc7e68267d32209045b6822c0c72dce1da25726f10",
    size=122_489,
    licence="MIT",
    revision="3cc26e7f1014a5ee5d74a42acee58bafc9d0a310",
)
SFACE = Weights(
    name="SFace",
    repository="opencv/face_recognition_sface",
    file="face_recognition_sface_2021dec_int8bq.onnx",
    sha256="fb143eea07838aa532d1c95df5f69899974ea0140e1fba05e94204be13ed74ee",
    size=10_667_852,
    licence="Apache-2.0",
    revision="3d7082438a6e4551e840c9b2bb60b71e8da4b524",
)
ALL_WEIGHTS = (YUNET, SFACE)


def require_weights() -> None:
    """Fetches and checks every weight file, or raises `WeightsUnavailableError`."""
    for weights in ALL_WEIGHTS:
        fetch(weights)


def fetch(weights: Weights) -> Path:
    """Finds a weight file and checks its hash.

    It comes from the folder in `TORCHFACE_WEIGHTS` if that is set, and otherwise from the hub or the hub's local cache.
    """
    _require_package("onnx")  # onnx reads the file, so without it a download would be wasted
    folder = os.environ.get(FOLDER_VARIABLE)
    path = Path(folder).expanduser() / weights.file if folder else _from_hub(weights)
    try:
        digest = file_digest(path)
    except OSError as error:
        raise _unavailable(f"{weights.name}'s weights cannot be read from {path} ({error.strerror}).") from None
    if digest != weights.sha256:
        raise _unavailable(f"{path.resolve()} is damaged or another version: its SHA-256 is wrong. Delete it.")
    return path


def _from_hub(weights: Weights) -> Path:
    _require_package("huggingface_hub")
    import huggingface_hub as hub

    # The pinned commit comes first. If it lacks this very file, main may have it. The hash is checked either way.
    revisions = list(dict.fromkeys([weights.revision, "main"]))
    for revision in revisions:
        cached = hub.try_to_load_from_cache(weights.repository, weights.file, revision=revision)
        if isinstance(cached, str) and file_digest(Path(cached)) == weights.sha256:
            return Path(cached)
    try:
        for revision in revisions[:-1]:
            with suppress(hub.errors.HfHubHTTPError):
                if file_digest(path := _download(weights, revision)) == weights.sha256:
                    return path
        return _download(weights, revisions[-1])
    except Exception as error:  # each version of the hub's client raises its own HTTP library's errors
        cause = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
        raise _unavailable(f"{weights.name}'s weights cannot be downloaded ({cause}).") from None


def _download(weights: Weights, revision: str) -> Path:
    import huggingface_hub as hub

    # Without a network, a download would keep trying for half a minute. Asking for the file's metadata first fails at
    # once.
    address = hub.hf_hub_url(weights.repository, weights.file, revision=revision)
    hub.get_hf_file_metadata(address, timeout=HUB_TIMEOUT_SECONDS)
    print(
        f"Downloading {weights.name} ({weights.megabytes}, {weights.licence} licence) from "
        f"huggingface.co/{weights.repository}. This is needed only once.",
        file=sys.stderr,
    )
    return Path(hub.hf_hub_download(weights.repository, weights.file, revision=revision))


def _require_package(name: str) -> None:
    if not find_spec(name):
        raise WeightsUnavailableError(
            f'The pretrained networks need {name}, from the photos extra: pip install ".[photos]".'
        )


def _unavailable(reason: str) -> WeightsUnavailableError:
    files = "".join(f"\n  {weights.url} ({weights.megabytes})" for weights in ALL_WEIGHTS)
    return WeightsUnavailableError(
        f"{reason} Run again online with {FOLDER_VARIABLE} unset, or put these files in a folder and set "
        f"{FOLDER_VARIABLE} to it:{files}"
    )
