"""All the files of a run or an evaluation."""

import json
from pathlib import Path

from torchface.experiment.result import Result
from torchface.model_file import storage
from torchface.report import summary
from torchface.report.canvas import RenderedFigure, styled, write_figures
from torchface.report.csv_files import write_pairs, write_predictions
from torchface.report.dashboard import write_dashboard
from torchface.report.face_figures import face_figures
from torchface.report.feature_figures import feature_figures
from torchface.report.grid_figures import grid_figures
from torchface.report.grid_table import GridTable
from torchface.report.output_folder import staged
from torchface.report.page import write_page
from torchface.report.score_figures import score_figures
from torchface.report.verification_figures import verification_figures


def draw(result: Result) -> list[RenderedFigure]:
    table = result.grid and GridTable.of(result.grid)
    with styled(
        [*result.classes, *([*table.rows, *table.columns, table.row_axis, table.column_axis] if table else [])]
    ):
        return [
            *(grid_figures(table) if table else ()),
            *score_figures(result),
            *verification_figures(result.verification),
            *face_figures(result),
            *feature_figures(result),
        ]


def write_run(result: Result, folder: str | Path, overwrite: bool = False, discard_enrolled: bool = False) -> None:
    """Writes a result's run folder: the model, its config, metrics, figures, report and TensorBoard events.

    A folder that is not empty needs `overwrite`. One whose model has had people enrolled needs `discard_enrolled` too.
    """
    pictures = draw(result)
    with staged(Path(folder), overwrite, discard_enrolled or not result.config) as staging:
        if config := summary.config_text(result):
            result.model.save(staging / storage.FILE_NAME)
            (staging / "config.yaml").write_text(config, "utf-8")
        metrics = json.dumps(summary.metrics(result), indent=1, ensure_ascii=False)
        (staging / "metrics.json").write_text(metrics + "\n", "utf-8", errors="backslashreplace")
        write_predictions(staging / "predictions.csv", result)
        if result.pairs:
            write_pairs(staging / "pairs.csv", result)
        write_figures(staging, pictures)
        write_page(staging / "report.html", result, pictures)
        write_dashboard(staging, result, pictures)
