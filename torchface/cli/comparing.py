"""The `compare` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from torchface.cli.options import Device, Out, Overwrite, Settings, SkipDamaged, overrides
from torchface.cli.terminal import say, say_where_to_look, tell_notes
from torchface.errors import UserError


def compare(
    config: Annotated[
        str, Option(metavar="FILE", help="A YAML file of methods and protocols. For an example, give classics.")
    ],
    device: Device = "auto",
    out: Out = None,
    settings: Settings = None,
    overwrite: Overwrite = False,
    skip_damaged: SkipDamaged = False,
) -> None:
    """Test several methods on the same splits of the data, and write a table for a paper."""
    from torchface.experiment import comparison as experiment
    from torchface.outputs.folders import OutputFolder
    from torchface.report.comparison_folder import write_comparison_to
    from torchface.report.tables import plain_lines

    output = OutputFolder(out, "compare", overwrite, name=Path(config).stem)
    output.check()
    comparison = experiment.compare(config, device, overrides(settings, skip_damaged=skip_damaged))
    write_comparison_to(comparison, output)
    tell_notes(comparison.notes)
    say(
        *plain_lines(comparison),
        "",
        comparison.headline(),
        "",
        f"Tables:      {output.written / 'table.tex'}, table.md and results.csv",
    )
    say_where_to_look(output.written)
    if all(cell.reason for cell in comparison.cells.values()):
        raise UserError("Every cell is blank, for the reasons above.")
