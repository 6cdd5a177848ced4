"""The commands `identify`, `enroll` and `forget`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from torchface.cli.options import Device, Model
from torchface.cli.terminal import say
from torchface.errors import UserError, counted, suggest
from torchface.outputs.library_layout import INDEX
from torchface.text import command_line

if TYPE_CHECKING:
    from torchface.recognizer.model import Recognizer

Name = Annotated[str, Argument(metavar="NAME")]


def identify(
    model: Model,
    paths: Annotated[list[str], Argument(metavar="PATH...", help="Images, folders, videos, or a camera's index.")],
    as_json: Annotated[bool, Option("--json", help="Print a line of JSON for each face.")] = False,
    false_accept_rate: Annotated[
        float | None,
        Option(help="The share of strangers' faces that may be given a name. With 1, every face gets one."),
    ] = None,
    margin: Annotated[
        float | None, Option(help="Give a name only if its score leads the second best by this much.")
    ] = None,
    annotate: Annotated[Path | None, Option(metavar="DIR", help="Write copies with the faces marked.")] = None,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Also write a row for each face to this file.")] = None,
    only: Annotated[list[str] | None, Option(metavar="NAME", help="Give only this person's faces. Repeatable.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace earlier marked copies, or the CSV file.")] = False,
    device: Device = "auto",
) -> None:
    """Name the faces in photos and videos, and refuse strangers."""
    from torchface.cli.identifying import identify_paths
    from torchface.recognizer.model import Recognizer

    recognizer = Recognizer.load(model, device)
    recognizer.set_rejection(false_accept_rate, margin)
    labels = [_known_as(recognizer, name) for name in only or ()]
    for label in labels:
        if label not in recognizer.names:
            known = map(str, recognizer.names)
            raise UserError(f"--only: the model knows nobody named {label}. {suggest(label, known)}")
    identify_paths(recognizer, paths, as_json=as_json, only=labels, csv=csv, annotate=annotate, overwrite=overwrite)


def _known_as(recognizer: "Recognizer", name: str) -> Any:
    """The model's label for a typed name. A model fitted in Python may have numbers for labels."""
    from torchface.filenames import clean_name, respeller

    if not name.strip():
        raise UserError("NAME is empty.")
    labels = {str(label): label for label in recognizer.names}
    known = respeller(labels)(name)
    return labels.get(known, clean_name(name).strip())


def enroll(
    model: Model,
    name: Name,
    paths: Annotated[list[str], Argument(metavar="PATH...", help="Photos of the person, or folders of them.")],
    force: Annotated[bool, Option("--force", help="Enrol the faces even if they do not look like NAME.")] = False,
    device: Device = "auto",
) -> None:
    """Add a person to a model, or add photos to a person, without retraining."""
    from torchface.cli.paths import photos_in
    from torchface.model_file import storage
    from torchface.recognizer.model import Recognizer

    with storage.editing(model) as path:
        recognizer = Recognizer.load(path, device)
        label = _known_as(recognizer, name)
        enrolment = recognizer.enroll(label, photos_in(paths), force)
        recognizer.save(path)
    faces = counted(enrolment.added, "face")
    say(
        f"Enrolled {label} as a new person, from {faces}."
        if enrolment.is_new
        else f"Added {faces} to {label}, who was already known."
    )


def forget(
    model: Annotated[
        Path, Option("--library", "--model", metavar="RUN", help="A run folder, a model file, or a library.")
    ],
    name: Name,
) -> None:
    """Remove a person's name and templates from a model, or from a library that cluster keeps."""
    from torchface.library.library import Library
    from torchface.model_file import storage
    from torchface.recognizer.model import Recognizer
    from torchface.stages.executor import learns_anything

    if (model / INDEX).is_file():
        Library(model).forget(name)
        say(
            f"Forgot {name}: the library no longer has their name, embeddings or crops.",
            f"To take the names that tag wrote out of the sidecars, run: {command_line(['torchface', 'tag', model])}",
        )
        return
    with storage.editing(model) as path:
        recognizer = Recognizer.load(path, "cpu")
        label = _known_as(recognizer, name)
        recognizer.forget(label)
        recognizer.save(path)
    say(
        f"Forgot {label}: the model no longer has their name or templates, and the image cache is cleared.",
        "This may remain:",
        "  An ONNX export or another copy of the model still has their name and templates. Delete it, or export again.",
        "  If they were in the training set, the run's report, figures, predictions, metrics, config.yaml and",
        "  TensorBoard events may show their name and face. Delete all but the model.",
    )
    if learns_anything(recognizer.features) or not recognizer.classifier.matches_templates:
        say("  The model's means, bases or weights were learned from everyone. Only retraining removes that.")
