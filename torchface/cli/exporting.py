"""The `export` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from torchface.cli.options import Model
from torchface.cli.terminal import say
from torchface.errors import counted


def export(
    model: Model,
    file: Annotated[Path, Argument(metavar="FILE.onnx", help="Where to write. An earlier export is replaced.")],
    overwrite: Annotated[bool, Option("--overwrite", help="Not needed, as no other file is ever replaced.")] = False,
) -> None:
    """Write a model as one ONNX file, which scores cropped faces without torchface."""
    from torchface.export import export_onnx
    from torchface.recognizer.model import Recognizer

    recognizer = Recognizer.load(model, "cpu")
    export_onnx(recognizer, file, overwrite)
    channels, height, width = recognizer.preprocessor.shape
    detection = "finding and cropping faces, " if recognizer.preprocessor.detector else ""
    say(
        f"Wrote {file}, with {counted(len(recognizer.names), 'name')} and their thresholds in its metadata.",
        f"Its input, faces, is (N, {channels}, {height}, {width}) floats in 0-1. Its output, scores, has a column for "
        "each name.",
        f"It leaves out {detection}resizing, and the check for pictures that are not faces.",
    )
