"""The model file: tensors and JSON settings in one safetensors file, which holds no code."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from torchface.errors import UserError
from torchface.model_file.migration import from_format_1, from_format_2
from torchface.outputs.files import OutputFile, locked
from torchface.outputs.folders import remove_staged

FILE_NAME = "model.safetensors"
FORMAT_VERSION = 3


def locate(run: str | Path) -> Path:
    """The model file, given it or its run folder."""
    path = Path(run).expanduser()
    return path / FILE_NAME if path.is_dir() else path


def _existing(run: str | Path) -> Path:
    if not (path := locate(run)).is_file():
        raise UserError(f"There is no model at {path}. Give a run folder or its {FILE_NAME}.")
    return path


def write(run: str | Path, tensors: Mapping[str, Tensor], settings: Mapping[str, Any]) -> None:
    """Writes a model file. If that fails or is interrupted, a model that was there before is left whole."""
    # The tensors are copied, because safetensors refuses tensors that share memory.
    copies = {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    metadata = {"format": "torchface", "format_version": str(FORMAT_VERSION), "settings": json.dumps(settings)}
    OutputFile(locate(run), "a torchface model", _is_model).write(safetensors.torch.save(copies, metadata))


def _is_model(path: Path) -> bool:
    with suppress(safetensors.SafetensorError), safetensors.safe_open(path, "pt") as file:
        return (file.metadata() or {}).get("format") == "torchface"
    return False


def read(run: str | Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    path = _existing(run)
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != "torchface":
                raise UserError(f"{path} is a safetensors file, but not a torchface model.")
            if (version := int(metadata["format_version"])) > FORMAT_VERSION:
                raise UserError(
                    f"{path} has format {version}, newer than this torchface's {FORMAT_VERSION}. Upgrade torchface."
                )
            # The tensors are copied. Otherwise they would keep the file open, and Windows could not replace it.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        settings = json.loads(metadata["settings"])
        if version == 1:
            from_format_1(tensors, settings)
        if version <= 2:
            from_format_2(tensors, settings)
        return tensors, settings
    except UserError:
        raise
    except (safetensors.SafetensorError, LookupError, ValueError, TypeError, AttributeError, RuntimeError):
        raise damaged(path) from None


def enrolled_names(run: str | Path) -> list[Any]:
    """The people who have had faces enrolled in a model. Nobody, if there is no model that can be read."""
    try:
        _, settings = read(run)
        return [settings["names"][int(column)] for column in settings["calibration"]["allowances"]]
    except (UserError, LookupError, TypeError):
        return []


def damaged(path: Path) -> UserError:
    return UserError(f"{path} is cut off, damaged, or not a torchface model. Restore it from a copy, or train again.")


@contextmanager
def editing(run: str | Path) -> Iterator[Path]:
    """Locks the model file against other programs and yields its path. It deletes what a killed run has left."""
    path = _existing(run)
    with locked(path):
        remove_staged(path.parent)
        yield path
