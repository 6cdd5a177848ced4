"""`compare`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from torchface.cli.options import Device, Out, Overwrite, Settings, SkipDamaged, overrides
from torchface.cli.terminal import say, say_where_to_look, tell_notes
from torchface.errors import UserError


def compare(
    config: Annotated[
        str, Option(metavar="FILE", help="A YAML file of methods and protocols, or classics for an example.")
    ],
    device: Device = "auto",
    out: Out = None,
    settings: Settings = None,
    overwrite: Overwrite = False,
    skip_damaged: SkipDamaged = False,
) -> None:
    """Test methods on the same splits of some protocols, and write a paper's table."""
    from torchface.experiment import comparison as experiment
    from torchface.report.comparison_folder import write_comparison
    from torchface.report.comparison_tables import plain_lines
    from torchface.report.output_folder import check_output, new_folder

    check_output(out, overwrite)
    comparison = experiment.compare(config, device, overrides(settings, skip_damaged=skip_damaged))
    out = out or new_folder(Path(config).stem)
    write_comparison(comparison, out, overwrite)
    tell_notes(comparison.notes)
    say(*plain_lines(comparison), "", f"Tables:      {out / 'table.tex'}, table.md and results.csv")
    say_where_to_look(out)
    if all(cell.reason for cell in comparison.cells.values()):
        raise UserError("Every cell is blank, for the reasons above.")
