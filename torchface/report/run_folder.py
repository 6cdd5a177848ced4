"""All the files of a run or an evaluation."""

from collections import defaultdict
from pathlib import Path

from torchface.experiment.result import Result
from torchface.model_file import storage
from torchface.report import summary
from torchface.report.canvas import RenderedFigure, styled, write_figures
from torchface.report.dashboard import write_dashboard
from torchface.report.face_figures import face_figures
from torchface.report.feature_figures import feature_figures
from torchface.report.grid_figures import grid_figures
from torchface.report.grid_table import GridTable
from torchface.report.output_folder import staged
from torchface.report.page import write_html
from torchface.report.result_files import write_numbers
from torchface.report.score_figures import score_figures
from torchface.report.verification_figures import verification_figures

SECTIONS = ("Grid", "Outcomes", "Errors", "Verification", "Faces", "Features", "Training")


def draw(result: Result) -> list[RenderedFigure]:
    table = result.grid and GridTable.of(result.grid)
    grid_labels = [*table.rows, *table.columns, table.row_axis, table.column_axis] if table else []
    with styled([*result.classes, *grid_labels]):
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
        write_numbers(staging, result)
        write_figures(staging, pictures)
        _write_page(staging / "report.html", result, pictures)
        write_dashboard(staging, result, pictures)


def _write_page(path: Path, result: Result, pictures: list[RenderedFigure]) -> None:
    by_section = defaultdict(list)
    for picture in pictures:
        by_section[picture.section].append(picture)
    write_html(
        path,
        "run.html",
        result=result,
        method=summary.method_sentence(result),
        sentences=summary.sentences(result),
        outcomes=result.outcomes,
        open_set=result.open_set,
        table=result.grid and GridTable.of(result.grid),
        sections={section: by_section[section] for section in SECTIONS if section in by_section},
        classes=result.class_accuracies,
        config=summary.config_text(result, portable=True),
        uses_demo=result.is_demo,
    )
