"""`verify` and `cluster`: comparing faces with each other, which needs no names."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from torchface.cli.options import Device, Out, Overwrite
from torchface.cli.terminal import command_line, say, tell
from torchface.errors import UserError, counted
from torchface.text import exact_percent

if TYPE_CHECKING:
    from torchface.detection.detector import Box
    from torchface.recognizer.model import Recognizer

AnyModel = Annotated[
    Path | None, Option(metavar="RUN", help="A run folder, or its model file. By default, the pretrained deep recipe.")
]


def _recognizer(model: Path | None, device: str) -> "Recognizer":
    from torchface.recognizer.model import Recognizer

    return Recognizer.load(model, device) if model else Recognizer.from_config("deep", device)


def verify(
    a: Annotated[Path, Argument(metavar="A", help="A photo.")],
    b: Annotated[Path, Argument(metavar="B", help="Another.")],
    model: AnyModel = None,
    false_accept_rate: Annotated[float, Option(help="The share of strangers' pairs to take for one person.")] = 0.001,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    device: Device = "auto",
) -> None:
    """Say whether the largest faces in two photos are of one person."""
    verdict = _recognizer(model, device).verify(a.expanduser(), b.expanduser(), false_accept_rate)
    other, has_several = verdict.other_match, max(verdict.face_counts) > 1
    if as_json:
        which = {"boxes": verdict.boxes, "other_match": other and other._asdict()}
        print(json.dumps(verdict._asdict() | (which if has_several else {})))
        return
    say(
        f"{'The same person' if verdict.same else 'Not the same person'}: the score is {verdict.score:.3f}, and "
        f"the threshold {verdict.threshold:.3f} for a false-accept rate of {exact_percent(false_accept_rate)}."
    )

    def places(boxes: tuple["Box | None", ...]) -> str:
        return " and ".join(
            f"at {','.join(map(str, box or ()))} in {file}" for box, file in zip(boxes, (a, b), strict=True)
        )

    if has_several:
        say(f"There are several faces, and the largest were compared: those {places(verdict.boxes)}.")
    if other:
        say(f"Another pair does match, with a score of {other.score:.3f}: the faces {places(other.boxes)}.")


def cluster(
    paths: Annotated[list[str], Argument(metavar="PATH...", help="Photos, or folders of them.")],
    model: AnyModel = None,
    out: Out = None,
    overwrite: Overwrite = False,
    device: Device = "auto",
) -> None:
    """Group the faces in unlabelled photos by person. No photo is moved or changed."""
    from torchface.cli.paths import photos_in
    from torchface.experiment.clustering import cluster_photos
    from torchface.outputs.folders import OutputFolder
    from torchface.report.cluster_folder import CROPS_FOLDER, write_clusters

    files = photos_in(paths)
    output = OutputFolder(out, "cluster", overwrite, files)
    output.check()
    found = cluster_photos(_recognizer(model, device), files)
    for file, reason in found.unreadable.items():
        tell(f"Cannot read {file}: {reason}.")
    photos = counted(len(files) - len(found.unreadable), "readable photo")
    if not found.faces:
        raise UserError(f"No face was found in {photos}.")
    with output.staged() as staging:
        write_clusters(staging, found)
    out = output.written
    alone = sum(face.group is None for face in found.faces)
    say(
        f"{counted(len(found.faces), 'face')} in {photos}, of which {len(found.faceless):,} show none: "
        f"{counted(found.group_count, 'group')}, and {alone:,} on their own.",
        f"Contact sheets: {out / 'index.html'}",
        f"Every face:     {out / 'faces.csv'}",
    )
    if found.group_count:
        train = command_line(["torchface", "train", "--data", out / CROPS_FOLDER])
        say(f"Rename the folders in {out / CROPS_FOLDER} after their people, and then run: {train}")
