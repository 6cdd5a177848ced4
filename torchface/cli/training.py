"""The commands `train` and `evaluate`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from torchface.cli.options import Device, Model, Out, Overwrite, Settings, SkipDamaged, overrides
from torchface.cli.terminal import say, say_where_to_look, tell, tell_notes
from torchface.errors import UserError, attempt, collecting_notes
from torchface.text import command_line

if TYPE_CHECKING:
    from torchface.experiment.result import Result
    from torchface.outputs.folders import OutputFolder

Data = Annotated[
    str | None, Option(metavar="PATH|demo", help="A folder of faces, a list of files, an array file, or demo.")
]


def train(
    config: Annotated[str | None, Option(metavar="FILE", help="A YAML file, or the name of a shipped config.")] = None,
    data: Data = None,
    device: Device = "auto",
    out: Out = None,
    settings: Settings = None,
    overwrite: Overwrite = False,
    discard_enrolled: Annotated[
        bool, Option("--discard-enrolled", help="With --overwrite, replace a model in which people were enrolled.")
    ] = False,
    skip_damaged: SkipDamaged = False,
) -> None:
    """Train a recognizer, test it, and write the model and its report."""
    from torchface.config.loading import load_config
    from torchface.data.sets.dataset import MissingDataError
    from torchface.experiment.run import run_experiment
    from torchface.ops.devices import resolve_device
    from torchface.ops.processes import joined, process_rank
    from torchface.report.run_folder import TrainingFolder

    changes = overrides(settings, data, skip_damaged)
    output = TrainingFolder(out, "train", overwrite, discard_enrolled=discard_enrolled)
    output.check()
    try:
        with joined(resolve_device(device)) as assigned_device:
            config = config or _default_config(changes)
            loaded = load_config(config, changes)
            output.name, output.inputs = Path(config).stem, loaded.input_paths()
            output.check()
            result = run_experiment(loaded, device=assigned_device)
            if process_rank():
                return
    except MissingDataError as error:
        raise UserError(f"{error}\nTo try it on the demo faces instead:\n  {_on_demo()}") from None
    _finish(result, output)


def _default_config(changes: dict[str, Any]) -> str:
    """Looks at a sample of the pictures, picks the shipped config that suits them, and tells the user why."""
    from torchface.config.loading import load_config
    from torchface.data.sets.dataset import FaceDataset
    from torchface.experiment.recipe import finds_faces, kind_of_pictures
    from torchface.pretrained.weights import require_weights

    data = load_config({}, {key: value for key, value in changes.items() if key.partition(".")[0] == "data"}).data
    dataset = FaceDataset(**dict(data))
    kind, missing = "crops" if "image.box" in changes else kind_of_pictures(dataset), None
    if kind != "crops":
        missing = attempt(require_weights)
    if kind == "colour crops" and not missing and finds_faces(dataset):
        tell("The pictures are cropped faces in colour, so this uses --config deep. For a studio set, try robust.")
        return "deep"
    if kind != "photos":
        tell(
            "The pictures are cropped faces, so this uses --config robust.",
            *(str(missing).split("\n") if missing else ()),
        )
        return "robust"
    if missing:
        tell(
            "The pictures are uncropped photos, but the pretrained weights are not at hand, so this uses --config "
            "photos. On everyday photos, that names about four in ten known faces, where deep names nearly all.",
            *str(missing).split("\n"),
        )
        return "photos"
    tell("The pictures are uncropped photos, so this uses --config deep.")
    return "deep"


def _on_demo() -> str:
    """The command that was typed, with the demo faces for its data."""
    program, *words = sys.argv
    if "--data" in words:
        del words[words.index("--data") : words.index("--data") + 2]
    start = ["python", program] if Path(program).name == "train.py" else ["torchface"]
    return command_line([*start, *(word for word in words if not word.startswith("--data=")), "--data", "demo"])


def evaluate(
    model: Model,
    data: Data = None,
    device: Device = "auto",
    out: Out = None,
    settings: Settings = None,
    overwrite: Overwrite = False,
    skip_damaged: SkipDamaged = False,
) -> None:
    """Score a saved model on its run's test set again, or on all of --data."""
    from torchface.experiment import evaluation
    from torchface.outputs.folders import OutputFolder
    from torchface.recognizer.model import Recognizer

    output = OutputFolder(out, "evaluate", overwrite, [Path(data)] if data else [])
    output.check()
    result = evaluation.evaluate(Recognizer.load(model, device), data, overrides(settings, skip_damaged=skip_damaged))
    _finish(result, output)


def _finish(result: "Result", output: "OutputFolder") -> None:
    from torchface.experiment.grid_table import GridTable
    from torchface.report import summary
    from torchface.report.run_folder import ModelAtStakeError, write_run_to

    with collecting_notes():  # the result keeps these notes, and they are printed below
        try:
            write_run_to(result, output)
        except ModelAtStakeError as error:
            tell(f"Note: {error} That folder is left as it was, and the results go to a new one.")
            output.path = None
            write_run_to(result, output)
    tell_notes(result.notes)
    say(*summary.setting_sentences(result), "")
    if result.grid:
        say(*GridTable.of(result.grid).lines(), "")
    say(summary.accuracy_sentence(result), *summary.further_sentences(result), "")
    say_where_to_look(output.written)
