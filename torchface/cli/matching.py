"""`verify`: comparing two faces with each other, which needs no names."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from torchface.cli.options import AnyModel, Device
from torchface.cli.terminal import say
from torchface.text import exact_percent

if TYPE_CHECKING:
    from torchface.detection.detector import Box
    from torchface.recognizer.model import Recognizer


def _recognizer(model: Path | None, device: str) -> "Recognizer":
    from torchface.recognizer.model import Recognizer

    return Recognizer.load(model, device) if model else Recognizer.from_config("deep", device)


def verify(
    a: Annotated[Path, Argument(metavar="A", help="A photo.")],
    b: Annotated[Path, Argument(metavar="B", help="The photo to compare it with.")],
    model: AnyModel = None,
    false_accept_rate: Annotated[
        float, Option(help="The share of pairs of different people that may be taken for one person.")
    ] = 0.001,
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
