"""All the files of a run or an evaluation."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from torchface.errors import UserError, notify, some
from torchface.experiment.grid_table import GridTable
from torchface.experiment.result import Result
from torchface.model_file import storage
from torchface.outputs.files import locked
from torchface.outputs.folders import OutputFolder
from torchface.recognizer.saving import UnsavableError
from torchface.report import summary
from torchface.report.canvas import NamedFigure, styled
from torchface.report.dashboard import write_dashboard
from torchface.report.face_figures import face_figures
from torchface.report.feature_figures import feature_figures
from torchface.report.figure_files import write_figures
from torchface.report.grid_figures import grid_figures
from torchface.report.outcome_sheets import failure_lists, outcome_sheets
from torchface.report.page import ColumnRuns, write_html
from torchface.report.result_files import write_numbers
from torchface.report.score_figures import frequent_confusions, score_figures
from torchface.report.tables import grid_latex
from torchface.report.verification_figures import verification_figures

SECTIONS = ("Grid", "Outcomes", "Errors", "Verification", "Faces", "Features", "Training")


def draw(result: Result) -> list[NamedFigure]:
    table = result.grid and GridTable.of(result.grid)
    grid_labels = [*table.rows, *table.columns, table.row_axis, table.column_axis] if table else []
    files = [result.samples[probe.sample].source for _, shown in result.diagnostics.probes.values() for probe in shown]
    with styled([*result.classes, *grid_labels, *files]):
        return [
            *(grid_figures(table) if table else ()),
            *score_figures(result),
            *verification_figures(result.verification),
            *face_figures(result),
            *outcome_sheets(result),
            *feature_figures(result),
        ]


class ModelAtStakeError(UserError):
    """A run has no model that can be saved, so writing it would delete a model and leave none in its place."""


@dataclass
class TrainingFolder(OutputFolder):
    """The output folder of `train`.

    People may have been enrolled in its model since the training. Replacing that model needs `discard_enrolled`.
    """

    discard_enrolled: bool = False

    changing_files = (storage.FILE_NAME,)

    def check(self) -> None:
        super().check()
        if self.path and not self.discard_enrolled and (names := storage.enrolled_names(self.path)):
            raise UserError(
                f"The model in {self.path} has faces that were enrolled after training, and would be lost: those of "
                f"{some(names, 20)}. Give another folder, or add --discard-enrolled."
            )

    def move_in(self, staging: Path, out: Path) -> None:
        with locked(out / storage.FILE_NAME):  # `enroll` and `forget` wait meanwhile
            if (out / storage.FILE_NAME).exists() and not (staging / storage.FILE_NAME).exists():
                raise ModelAtStakeError(f"{out} holds a model, and this run has none to replace it with.")
            super().move_in(staging, out)


def write_run(result: Result, folder: str | Path, overwrite: bool = False, discard_enrolled: bool = False) -> None:
    """Writes a result's run folder: the model, its config, metrics, figures, report and TensorBoard events.

    If a stage of your own cannot be saved, everything else is written, and a warning says why.

    Parameters
    ----------
    result : Result
        What `run_experiment` or `evaluate` returned.
    folder : str or Path
        Where to write.
    overwrite : bool, default False
        Whether the folder may hold files already. Only those of an earlier run are replaced.
    discard_enrolled : bool, default False
        Whether to replace a model in which people were enrolled after its training.

    Examples
    --------
    >>> from torchface import Recognizer, run_experiment, write_run
    >>> result = run_experiment({"data": {"path": "demo", "people": 5}, "split": {"test": "9-10"}, "reject": None})
    >>> write_run(result, "runs/first")
    >>> Recognizer.load("runs/first").names
    ['s1', 's2', 's3', 's4', 's5']
    """
    if result.config:
        write_run_to(result, TrainingFolder(Path(folder), "train", overwrite, discard_enrolled=discard_enrolled))
    else:
        write_run_to(result, OutputFolder(Path(folder), "evaluate", overwrite))


def write_run_to(result: Result, output: OutputFolder) -> None:
    output.inputs, pictures = result.inputs, draw(result)
    with output.staged() as staging:
        if config := summary.config_text(result):
            _save_model(result, staging)
            (staging / "config.yaml").write_text(config, "utf-8")
        write_numbers(staging, result)
        if result.grid:
            (staging / "grid.tex").write_text(grid_latex(GridTable.of(result.grid)), "utf-8")
        pngs = write_figures(staging / "figures", pictures)
        _write_page(staging / "report.html", result, pictures, pngs)
        write_dashboard(staging, result, pictures, pngs)


def _save_model(result: Result, folder: Path) -> None:
    try:
        result.model.save(folder / storage.FILE_NAME)
    except UnsavableError as error:  # the results may have taken hours, and are worth having without the model
        result.notes[sentence := str(error).rstrip(".")] = []
        notify(sentence)


def _write_page(path: Path, result: Result, pictures: list[NamedFigure], pngs: dict[str, bytes]) -> None:
    by_section = defaultdict(list)
    for picture in pictures:
        by_section[picture.section].append(picture)
    table = result.grid and GridTable.of(result.grid)
    write_html(
        path,
        "run.html",
        result=result,
        method=summary.method_sentence(result),
        sentences=summary.sentences(result),
        outcomes=result.outcomes,
        open_set=result.open_set,
        table=table,
        runs=table and ColumnRuns.of(table.columns, len("100.0"), table.rows),
        pngs=pngs,
        failures=list(failure_lists(result)),
        confusions=frequent_confusions(result),
        sections={section: by_section[section] for section in SECTIONS if section in by_section},
        classes=result.class_accuracies,
        config=summary.config_text(result, portable=True),
        uses_demo=result.is_demo,
    )
