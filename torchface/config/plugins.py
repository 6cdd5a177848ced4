"""The user's own stages by name. They come from `register`, a plugin file or an installed package, and nowhere else."""

import re
import sys
import traceback
from functools import cache
from importlib import metadata
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn

from torchface.config.registry import BY_FULL_NAME, STAGES
from torchface.config.sections import SECTIONS
from torchface.errors import UserError, notify
from torchface.stages.estimators import is_estimator
from torchface.stages.stage import parameter_names
from torchface.stages.wrapping import refuse_uncalled_fit

ENTRY_POINT_GROUP = "torchface.stages"
# In a spec, this word stands for a user's module that was never registered. Its `index` says which of them it is.
UNREGISTERED = "module"


_registered: dict[str, type[Any]] = {}


def register[StageClass: type[Any]](name: str, cls: StageClass) -> StageClass:
    """Makes a name stand for a class of your own, in configs, grids and saved models.

    Parameters
    ----------
    name : str
        The name. Registering it again replaces its class.
    cls : class
        A Stage, a Classifier, a scikit-learn transformer or classifier, or any other `nn.Module`, which is then frozen.
        The arguments of its constructor are its settings.

    Returns
    -------
    class
        The same class.

    Examples
    --------
    >>> import torch
    >>> from torchface import Recognizer, register
    >>> _ = register("pool", torch.nn.AvgPool2d)
    >>> model = Recognizer.from_config({"features": [{"pool": {"kernel_size": 4}}]})
    >>> model.features(torch.zeros(1, 1, 28, 24)).shape
    torch.Size([1, 1, 7, 6])
    """
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w-]*", name):
        raise UserError(f"A stage's name is made of letters, digits, _ and -, as in two_d_pca; got {name!r}.")
    if name in (*BY_FULL_NAME, *SECTIONS, UNREGISTERED):
        raise UserError(f"{name} already has a meaning in configs. Register yours under another, such as my_{name}.")
    if not (isinstance(cls, type) and (issubclass(cls, nn.Module) or is_estimator(cls))):
        raise UserError(
            "register takes the class itself, of a Stage, a Classifier, an nn.Module or a scikit-learn estimator; "
            f"got {cls!r} for {name}."
        )
    refuse_uncalled_fit(cls)
    if "name" in parameter_names(cls.__init__):
        raise UserError(f"{cls.__name__} has an argument called name, which configs use to label a stage. Rename it.")
    _registered[name] = cls
    return cls


def stage_class(name: str) -> type[Any] | None:
    """The class that a name stands for."""
    return BY_FULL_NAME.get(name) or users_class(name) or STAGES.get(name)


def users_class(name: str) -> type[Any] | None:
    """The user's class of this name. An installed package is imported only when one of its stages is asked for."""
    # Listing the packages takes too long to repeat for every use of a built-in name.
    if name not in _registered and (entry := _entry_points(may_be_stale=name in STAGES).get(name)):
        try:
            register(name, entry.load())
        except Exception as error:
            raise UserError(f"The stage {name} cannot be loaded from its package ({entry.value}): {error}") from error
    return _registered.get(name)


def stage_name(cls: type[Any]) -> str | None:
    """The name that stands for a class of the user's, if any does."""
    return next((name for name in (*_registered, *_installed_names(cls.__name__)) if stage_class(name) is cls), None)


def users_names() -> list[str]:
    """The names of all stages that are not built in."""
    return [name for name in {**_registered, **_entry_points()} if name not in BY_FULL_NAME]


def how_to_supply(name: str) -> str:
    return (
        f'give the file that has torchface.register("{name}", ...) with --plugin FILE.py, '
        "run that line first in Python, or install the package that provides it."
    )


def load_file(file: str | Path) -> None:
    """Runs a Python file for the stages that it registers. It can import the files beside it."""
    path = Path(file).expanduser().resolve()
    if not path.is_file():
        raise UserError(f"There is no plugin file {file}.")
    module = ModuleType(f"torchface_plugin_{path.stem}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # pydantic, dataclasses and pickle look a class's module up there
    sys.path.append(str(path.parent))
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        place = f" at line {lines[-1]}" if lines else ""
        raise UserError(f"The plugin {file} failed{place}: {type(error).__name__}: {error}") from error
    if not _registered:
        notify(f'The plugin {file} registers no stage. End it with torchface.register("my_stage", MyStage)')


def _entry_points(may_be_stale: bool = False) -> dict[str, metadata.EntryPoint]:
    # `python -m` puts the current folder on the import path. A package that only lies there was never installed, so it
    # is skipped.
    is_run_as_module = getattr(sys.modules["__main__"], "__package__", None) == "torchface" and not sys.flags.safe_path
    if not may_be_stale:
        _entry_points_in.cache_clear()
    return _entry_points_in(tuple(filter(None, sys.path[is_run_as_module:])))


@cache
def _entry_points_in(folders: tuple[str, ...]) -> dict[str, metadata.EntryPoint]:
    packages = metadata.distributions(path=list(folders))
    entries = [entry for package in packages for entry in package.entry_points.select(group=ENTRY_POINT_GROUP)]
    return {entry.name: entry for entry in reversed(entries)}


@cache
def _installed_names(class_name: str) -> list[str]:
    """The entry points that may lead to a class, among packages that are imported already."""
    entries = _entry_points().values()
    return [entry.name for entry in entries if entry.attr == class_name and entry.module in sys.modules]
