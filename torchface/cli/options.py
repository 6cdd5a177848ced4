"""The options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from torchface.errors import UserError

Device = Annotated[
    str, Option(metavar="auto|cpu|cuda|cuda:N", help="Where to compute. auto takes a GPU if there is one.")
]
Model = Annotated[Path, Option(metavar="RUN", help="A run folder, or its model file.")]
AnyModel = Annotated[
    Path | None, Option(metavar="RUN", help="A run folder, or its model file. By default, the pretrained deep recipe.")
]
Out = Annotated[Path | None, Option(metavar="DIR", help="Where to write. By default, a new folder under runs/.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what this command wrote in --out before.")]
Plugins = Annotated[
    list[Path] | None, Option(metavar="FILE.py", help="Run this file first, for the stages it registers. Repeatable.")
]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="Change a setting of the config, as in pca.components=50. Repeatable."),
]
SkipDamaged = Annotated[bool, Option("--skip-damaged", help="Go on without the images that cannot be read.")]

# The values of these settings are taken exactly as typed, because YAML would give a meaning to a colon, a bracket or a
# hash in them.
_VERBATIM = (
    "data.path data.pattern data.test_folder data.labels_file data.images_variable data.labels_variable "
    "split.train_list split.test_list split.pairs"
).split()


def with_plugins(command: Callable[..., None]) -> Callable[..., None]:
    """The command with `--plugin` added, if it takes a `config` or a `model`."""
    signature = inspect.signature(command)
    if signature.parameters.keys().isdisjoint({"config", "model"}):
        return command

    @functools.wraps(command)
    def run(plugin: list[Path] | None = None, **arguments: Any) -> None:
        from torchface.config.plugins import load_file

        for file in plugin or []:
            load_file(file)
        command(**arguments)

    option = inspect.Parameter("plugin", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Plugins)
    run.__signature__ = signature.replace(parameters=[*signature.parameters.values(), option])  # type: ignore[attr-defined]
    return run


def overrides(settings: list[str] | None, data: str | None = None, skip_damaged: bool = False) -> dict[str, Any]:
    from torchface.config.yaml_text import parse

    values: dict[str, Any] = {}
    for setting in settings or []:
        key, equals, text = (part.strip() for part in setting.partition("="))
        if not key or not equals:
            raise UserError(f"--set {setting} should be NAME=VALUE, as in --set pca.components=50.")
        verbatim = key in _VERBATIM and text != "null" and text[:1] not in "'\""
        values.pop(key, None)  # a setting that is given twice moves to the end, so that its last value counts
        values[key] = text if verbatim else parse(text, f"--set {key}")
    if data is not None:
        values["data.path"] = data
    if skip_damaged:
        values["data.skip_damaged"] = True
    return values
