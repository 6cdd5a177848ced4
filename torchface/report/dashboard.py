"""A result as TensorBoard events."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from tensorboard.compat.proto.summary_pb2 import Summary
from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams

from torchface.config import specs
from torchface.experiment.result import Result
from torchface.report import summary
from torchface.report.canvas import RenderedFigure
from torchface.report.grid_table import GridTable
from torchface.stages.diagnostics import TrainingHistory
from torchface.text import markdown_block, printable

THUMBNAIL = 48
MAX_CURVES = 100


def write_dashboard(folder: Path, result: Result, pictures: list[RenderedFigure]) -> None:
    with SummaryWriter(str(folder), max_queue=10_000) as writer:
        events = writer._get_file_writer()
        for picture in pictures:
            image = Summary.Image(
                height=picture.height, width=picture.width, colorspace=3, encoded_image_string=picture.png
            )
            events.add_summary(
                Summary(value=[Summary.Value(tag=f"{picture.section.lower()}/{picture.name}", image=image)]), 0
            )

        rates = {} if result.accuracy is None else {"accuracy": result.accuracy}
        if open_set := result.open_set:
            rates["strangers/false_accept_rate"] = open_set.false_accept_rate
            rates["strangers/false_accept_rate_asked"] = open_set.asked or 1
            rates["strangers/identification_rate"] = open_set.identification_rate
        for tag, rate in rates.items():
            writer.add_scalar(tag, rate, 0)
        # Written here, as `add_hparams` would make a second run of them.
        for message in hparams(dict(_settings(result)), rates):
            events.add_summary(message)

        for history in result.diagnostics.offered(TrainingHistory):
            for epoch, (loss, accuracy) in enumerate(zip(history.loss, history.accuracy, strict=True), 1):
                writer.add_scalar("bp/loss", loss, epoch)
                writer.add_scalar("bp/accuracy", accuracy, epoch)
        if result.grid:
            table = GridTable.of(result.grid)
            _add_curves(writer, table)
            writer.add_text("grid/table", markdown_block(table.lines()))
        sentences = [
            summary.data_sentence(result),
            summary.accuracy_sentence(result),
            *summary.further_sentences(result),
        ]
        writer.add_text("summary", markdown_block([*sentences, *result.notes]))
        if config := summary.config_text(result, portable=True):
            writer.add_text("config", markdown_block(config.splitlines()))
        _add_embedding(writer, result)


def _settings(result: Result) -> Iterator[tuple[str, Any]]:
    chain = specs.describe_chain(result.model.stages)[0]
    settings = {f"{name}.{key}": value for name, _, own in specs.walk(chain) for key, value in own.items()}
    settings |= {"data": result.data_name, "recipe": summary.recipe(result)} | (
        {"seed": result.config.seed} if result.config else {}
    )
    for key, value in settings.items():
        yield key, value if isinstance(value, int | float) else printable(specs.summary(value))


def _add_curves(writer: SummaryWriter, table: GridTable) -> None:
    """Steps are the column's values, such as the dimension; or, if those are not whole, their places."""
    whole = table.positions and all(isinstance(position, int) for position in table.positions)
    steps = table.positions if table.positions and whole else range(len(table.columns))
    for row, rates in enumerate(table.rates[:MAX_CURVES]):
        for step, rate in sorted(zip(steps, rates.tolist(), strict=True)):
            if not math.isnan(rate):
                writer.add_scalar(
                    f"grid/{table.row_title(row).replace('/', '|')} by {table.column_axis}", rate / 100, int(step)
                )
    writer.add_custom_scalars({"Grid": {f"Recognition rate by {table.column_axis}": ["Multiline", ["grid/.*"]]}})


def _add_embedding(writer: SummaryWriter, result: Result) -> None:
    diagnostics = result.diagnostics
    if diagnostics.embedding is None or diagnostics.embedded_classes is None or diagnostics.embedding.shape[1] < 2:
        return
    labels = [printable(result.classes[index]).strip() or "?" for index in diagnostics.embedded_classes]
    thumbnails = None
    if diagnostics.thumbnails is not None:  # they must be square floats
        images = (
            Image.fromarray(np.repeat(image, 3 // len(image), axis=0).transpose(1, 2, 0))
            for image in diagnostics.thumbnails
        )
        squares = [np.asarray(ImageOps.pad(image, (THUMBNAIL, THUMBNAIL), color="white")) for image in images]
        thumbnails = torch.from_numpy(np.stack(squares)).permute(0, 3, 1, 2) / 255
    writer.add_embedding(diagnostics.embedding, labels, thumbnails, global_step=0, tag="faces")
