"""The faces that a model named, refused or got wrong: a sheet for each outcome, and a list for the page."""

import io
from collections.abc import Iterator
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
from PIL import ImageOps

from torchface.experiment.probes_shown import ShownProbe, even_sample
from torchface.experiment.result import Result
from torchface.metrics.predictions import NOBODY
from torchface.report.canvas import INK, MUTED, ORANGE, NamedFigure, as_rgb, named
from torchface.report.face_figures import Tile, in_rows, montage
from torchface.report.lettering import legible, told_apart
from torchface.report.wording import distortion_words

# Each outcome's section, title, and what the faces are.
OUTCOMES = {
    "named": ("Outcomes", "Named rightly", "known faces that identify names rightly"),
    "refused": ("Outcomes", "Refused", "known faces that identify refuses"),
    "misnamed": ("Outcomes", "Misnamed", "known faces that identify gives someone else's name"),
    "let_in": ("Outcomes", "Strangers let in", "strangers' faces that identify gives a name"),
    "mistakes": ("Errors", "Rank-1 errors", "faces whose best match is someone else, refused or not"),
}
# A sheet of this many pairs fills a page of A4. The report lists the others under it.
PAIRS_ON_A_SHEET, PAIRS_ACROSS = 21, 3
NAME_LENGTH, THUMBNAIL = 18, 64


class ListedFace(NamedTuple):
    """A failure, as the page lists it."""

    file: str
    truth: str
    verdict: str
    split: int  # from 1
    jpegs: list[bytes]  # two small pictures: the probe, and a training image of its best match


def _file_name(result: Result, probe: ShownProbe) -> str:
    """The file's name and the folder that it is in. The rest of its path is private, and reports get shared."""
    return "/".join(PurePath(result.samples[probe.sample].source.replace("\\", "/")).parts[-2:])


def _verdict(outcome: str, probe: ShownProbe, names: list[str]) -> str:
    if probe.taken_for == NOBODY:
        return "refused: no face"
    return f"refused: {names[probe.taken_for]}?" if outcome == "refused" else f"→ {names[probe.taken_for]}"


def _tile(outcome: str, probe: ShownProbe, names: list[str], file: str) -> Tile:
    lookalike = probe.lookalike
    if outcome == "refused" and lookalike is not None:  # it is faded, as the match was not accepted
        lookalike = lookalike // 3 + 170
    verdict = legible(_verdict(outcome, probe, names), NAME_LENGTH + 2), INK if outcome == "named" else ORANGE
    file = legible(file if len(file) <= NAME_LENGTH else "…" + file[1 - NAME_LENGTH :])
    return [(names[probe.truth], INK), verdict, (file, MUTED)], [probe.face, lookalike]


def outcome_sheets(result: Result) -> Iterator[NamedFigure]:
    names = told_apart(result.classes, NAME_LENGTH)
    splits = " in all the splits" if result.spread is not None else ""
    tested = "distorted, as they were tested" if distortion_words(result.distortion) else "as they were tested"
    for outcome, (total, probes) in result.diagnostics.probes.items():
        section, title, what = OUTCOMES[outcome]
        places = even_sample(len(probes), PAIRS_ON_A_SHEET)
        tiles = [_tile(outcome, probes[place], names, _file_name(result, probes[place])) for place in places]
        count = f"{total:,}" if len(tiles) == total else f"{len(tiles)} of {total:,}"
        caption = (
            f"{'The' if len(tiles) == total else f'{len(tiles)} of the'} {total:,} {what}{splits}, {tested}. "
            "To the right of each is a training image of its best match."
        )
        yield named(montage(in_rows(tiles, PAIRS_ACROSS), 83), section, outcome, f"{title}: {count}", caption)


def _jpeg(pixels: np.ndarray) -> bytes:
    ImageOps.contain(as_rgb(pixels), (THUMBNAIL, THUMBNAIL)).save(file := io.BytesIO(), "JPEG", quality=80)
    return file.getvalue()


def failure_lists(result: Result) -> Iterator[tuple[str, str, int, list[ListedFace]]]:
    """For each kind of failure: its section, its title, how many there are, and those that are listed."""
    for outcome, (total, probes) in result.diagnostics.probes.items():
        if outcome != "named":
            faces = [
                ListedFace(
                    _file_name(result, probe),
                    result.classes[probe.truth],
                    _verdict(outcome, probe, result.classes),
                    probe.split + 1,
                    [_jpeg(image) for image in (probe.face, probe.lookalike) if image is not None],
                )
                for probe in probes
            ]
            yield *OUTCOMES[outcome][:2], total, faces
