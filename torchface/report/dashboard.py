"""A result as TensorBoard events."""

import hashlib
import math
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import ImageOps
from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams

from torchface.config import building, specs
from torchface.config.paths import without_folders
from torchface.errors import note_sentence
from torchface.experiment.grid_table import GridTable
from torchface.experiment.result import Result
from torchface.report import summary
from torchface.report.canvas import NamedFigure, as_rgb
from torchface.report.figure_events import append_figures
from torchface.stages.diagnostics import TrainingHistory
from torchface.text import markdown_block, printable, shortened

THUMBNAIL = 48
MAX_CURVES, MAX_OVERLAID = 100, 16
NAME_LENGTH = 48
SMOOTHING = (
    "Set Smoothing to 0 in TensorBoard's settings. Its default averages neighbouring rates, and so misdraws them."
)


def write_dashboard(folder: Path, result: Result, pictures: list[NamedFigure], pngs: Mapping[str, bytes]) -> None:
    rates = _rates(result)
    write_session(folder, "settings", _run_settings(result), rates)
    with events_in(folder) as writer:
        for tag, rate in rates.items():
            writer.add_scalar(tag, rate, 0)
        for history in result.diagnostics.offered(TrainingHistory):
            for epoch, (loss, accuracy) in enumerate(zip(history.loss, history.accuracy, strict=True), 1):
                writer.add_scalar("bp/loss", loss, epoch)
                writer.add_scalar("bp/training_accuracy", accuracy, epoch)
        if result.grid:
            table = GridTable.of(result.grid)
            _add_curves(writer, folder, table)
            writer.add_text("grid/table", markdown_block(table.lines()))
        notes = (note_sentence(*note) for note in result.notes.items())
        writer.add_text("summary", markdown_block([*summary.sentences(result), *notes, SMOOTHING]))
        if config := summary.config_text(result, portable=True):
            writer.add_text("config", markdown_block(config.splitlines()))
        _add_embedding(writer, result)
    append_figures(folder, pictures, pngs)


def events_in(folder: Path) -> SummaryWriter:
    return SummaryWriter(str(folder), max_queue=10_000)


def run_name(text: str) -> str:
    """Turns a user's text into a folder name that every operating system allows."""
    name = re.sub(r"[^\w=+,.-]+", "_", text.replace(" = ", "="))
    return name.encode()[:120].decode(errors="ignore").strip("._")


def write_session(
    folder: Path,
    name: str,
    settings: Mapping[str, Any],
    rates: Mapping[str, float],
    curves: Mapping[str, np.ndarray] | None = None,
) -> None:
    """Writes a run that appears as one row in TensorBoard's HPARAMS tab.

    Each of the `curves` has a value for every step, starting at step 1. The run's name includes a hash of the settings,
    because a running TensorBoard never reads a run's settings a second time.
    """
    plain = {
        key: value if isinstance(value, int | float) else printable(specs.summary(value))
        for key, value in settings.items()
    }
    digest = hashlib.sha256(ascii((name, plain)).encode()).hexdigest()[:8]
    with events_in(folder / f"{run_name(name)}-{digest}") as writer:
        # The first message would fix the tab's columns as those of this run. Without it, the tab shows the settings of
        # all the runs.
        for message in hparams(plain, {})[1:]:
            writer._get_file_writer().add_summary(message)
        for tag, rate in rates.items():
            writer.add_scalar(tag, rate, 0)
        for tag, values in (curves or {}).items():
            for step, value in enumerate(values, 1):
                writer.add_scalar(tag, value, step)


def _rates(result: Result) -> dict[str, float]:
    rates = {"accuracy": result.accuracy, "identified": result.identified}
    if result.verification:
        rates["verification/eer"] = result.verification.eer
    if open_set := result.open_set:
        rates["strangers/false_accept_rate"] = open_set.false_accept_rate
        rates["strangers/false_accept_rate_asked"] = open_set.asked or 1
        rates["strangers/identification_rate"] = open_set.identification_rate
    return {tag: rate for tag, rate in rates.items() if rate is not None}


def _run_settings(result: Result) -> dict[str, Any]:
    """Every setting that bears on the result, by dotted name."""
    model = result.model
    sections = summary.config_values(result.config, portable=True) if result.config else {}
    sections |= {
        "image": model.preprocessor.settings.model_dump(mode="json"),
        "reject": model.calibration.settings and model.calibration.settings.model_dump(),
        "distort": result.distortion.model_dump(),
    }
    chain = without_folders("", building.describe_chain(model.stages)[0])
    settings = dotted_settings(sections, chain)
    settings |= {key: value for key, value in result.worked_out.items() if key in settings and settings[key] is None}
    return settings | {"data": result.data_name, "recipe": summary.recipe(result)}


def dotted_settings(sections: Mapping[str, Any], chain: list[specs.Spec]) -> dict[str, Any]:
    """Every setting under its dotted name, such as `pca.components`. A second PCA would be called `pca#2`."""
    groups = {
        name: section for name, section in sections.items() if name not in ("features", "classifier", "report", "grid")
    }
    if sections.get("choose_on_folds"):
        groups["grid"] = sections["grid"]
    seen: Counter[str] = Counter()
    for name, _, group in specs.walk(chain):
        seen[name] += 1
        groups[name + f"#{seen[name]}" * (seen[name] > 1)] = group or True
    settings: dict[str, Any] = {}
    for name, group in groups.items():
        settings |= (
            {f"{name}.{key}": value for key, value in group.items()} if isinstance(group, dict) else {name: group}
        )
    return settings


def _steps(table: GridTable) -> tuple[list[int], str]:
    """The step at which to plot each column of the grid, and a label that says what the steps mean.

    TensorBoard's x axis can only show whole numbers, so fractions are multiplied by a power of ten.
    """
    for digits in range(13):
        scaled = [value * 10**digits for value in table.positions or ()]
        if scaled and all(math.isclose(value, round(value), rel_tol=1e-4) and abs(value) < 2**53 for value in scaled):
            return list(map(round, scaled)), table.column_axis + f" x {10**digits}" * bool(digits)
    key = shortened(", ".join(f"{step}={column}" for step, column in enumerate(table.columns)), 120)
    return list(range(len(table.columns))), f"{table.column_axis} ({key.replace('/', '|')})"


def _add_curves(writer: SummaryWriter, folder: Path, table: GridTable) -> None:
    steps, axis = _steps(table)

    def add(writer: SummaryWriter, title: str, rates: np.ndarray) -> None:
        for step, rate in sorted(zip(steps, rates.tolist(), strict=True)):
            if not math.isnan(rate):
                writer.add_scalar(f"grid/{title.replace('/', '|')} by {axis}", rate / 100, step)

    for row, rates in enumerate(table.rates[:MAX_CURVES]):
        add(writer, table.row_title(row), rates)
    # TensorBoard gives one colour to each run, so each curve that shares a chart must be written as a separate run.
    if 1 < len(rows := table.distinct_rows()) <= MAX_OVERLAID:
        for number, (title, row) in enumerate(rows.items(), 1):
            with events_in(folder / f"grid{number}_{run_name(title)}") as row_writer:
                add(row_writer, "all rows", table.rates[row])


def _add_embedding(writer: SummaryWriter, result: Result) -> None:
    diagnostics = result.diagnostics
    if diagnostics.embedding is None or diagnostics.embedded_classes is None or diagnostics.embedding.shape[1] < 2:
        return
    labels = [printable(result.classes[index]).strip() or "?" for index in diagnostics.embedded_classes]
    thumbnails = None
    if diagnostics.thumbnails is not None:  # the projector needs square images, as floats
        images = map(as_rgb, diagnostics.thumbnails)
        squares = [np.asarray(ImageOps.pad(image, (THUMBNAIL, THUMBNAIL), color="white")) for image in images]
        thumbnails = torch.from_numpy(np.stack(squares)).permute(0, 3, 1, 2) / 255
    writer.add_embedding(diagnostics.embedding, labels, thumbnails, global_step=0, tag="faces")
