"""The commands `check`, `pca` and `cache`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from torchface.cli.options import Device, Out, Overwrite, Settings, overrides
from torchface.cli.terminal import say, tell
from torchface.errors import UserError, counted, note_sentence, some
from torchface.text import percent, table_lines


def check(
    path: Annotated[str, Argument(metavar="PATH", help="A folder of faces, a list, an array file, or demo.")],
    settings: Settings = None,
    out: Out = None,
    overwrite: Overwrite = False,
) -> None:
    """Show what a data set holds, and what is wrong with it."""
    from torchface.config.loading import load_config
    from torchface.data.sets.dataset import IMAGE_KEYWORDS, FaceDataset
    from torchface.experiment.inventory import take_inventory
    from torchface.outputs.folders import OutputFolder
    from torchface.report.canvas import styled
    from torchface.report.face_figures import contact_sheet
    from torchface.report.figure_files import write_figures

    config = load_config({}, overrides(settings, path))
    output = OutputFolder(out, "check", overwrite, config.input_paths())
    output.check()
    image = config.image.model_dump(include=IMAGE_KEYWORDS)
    found = take_inventory(FaceDataset(**dict(config.data), **image))
    count = len(found.counts)
    classes = counted(count, "person", "people") if config.data.classes == "people" else counted(count, "group")
    say(f"{classes}, {counted(sum(found.counts.values()), 'readable image')}", "")
    say(*table_lines(["name", "images"], ([name, str(count)] for name, count in found.counts.items())), "")
    for note, items in found.notes.items():
        say(note_sentence(note, items))
    sizes = (f"{width}x{height} ({count:,})" for (height, width), count in found.sizes.most_common())
    say(f"Sizes (width x height): {some(sizes, 10)}")
    problems = {
        "Unreadable files": found.damaged,
        "The same image under two names": [" = ".join(files) for files in found.conflicts],
        "Duplicates": [" = ".join(files) for files in found.duplicates],
        "Ignored files": found.ignored,
    }
    for title, items in problems.items():
        say(f"{title}: {len(items) or 'none'}", *(f"  {item}" for item in items))
    if found.sheet and config.report.faces:
        with output.staged() as staging, styled(found.sheet):
            write_figures(staging, [contact_sheet(found.sheet)])
        say(f"Contact sheet: {output.written / 'contact_sheet.png'}")


def pca(
    table: Annotated[Path, Argument(metavar="TABLE", help="A CSV or array file, with one sample a row.")],
    components: Annotated[
        float | None, Option(metavar="N", help="How many components to keep, or a share of the variance, such as 0.95.")
    ] = None,
    standardize: Annotated[bool, Option("--standardize", help="Scale each column to unit variance.")] = False,
    label: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Copy this column to the results without analysing it. Repeatable."),
    ] = None,
    keep: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Analyse this column even if it looks like row numbers. Repeatable."),
    ] = None,
    decimal: Annotated[
        str | None, Option(metavar=".|,", help="The decimal mark, for numbers such as 1.200 that could have either.")
    ] = None,
    header: Annotated[
        bool | None, Option("--header/--no-header", help="Whether a first row of numbers is a header.")
    ] = None,
    variable: Annotated[str | None, Option(metavar="NAME", help="The matrix to read from a .mat or .npz file.")] = None,
    device: Device = "auto",
    out: Out = None,
    overwrite: Overwrite = False,
) -> None:
    """Principal component analysis of a table of numbers."""
    from torchface.data.tables.arrays import read_array_table
    from torchface.data.tables.delimited import read_csv_table
    from torchface.data.variables import ARRAY_SUFFIXES
    from torchface.experiment.table_pca import analyse_table
    from torchface.ops.devices import resolve_device
    from torchface.outputs.folders import OutputFolder
    from torchface.report.table_files import write_table_files

    output = OutputFolder(out, "pca", overwrite, [table])
    output.check()
    if decimal not in (None, ".", ","):
        raise UserError("--decimal should be a point or a comma.")
    if not table.is_file():
        raise UserError(f"There is no file {table}.")
    if table.suffix.lower() in ARRAY_SUFFIXES:
        data = read_array_table(table, variable)
    else:
        data = read_csv_table(table, decimal, label or (), header, keep or ())
    kept = int(components) if components and components.is_integer() else components
    result = analyse_table(data, kept, standardize, resolve_device(device))
    with output.staged() as staging:
        write_table_files(staging, result)
    if result.constant:
        tell(f"Note: constant columns have no part in any component: {some(result.constant)}.")
    labels = f"; labels: {some(data.labels)}" if data.labels else ""
    say(f"{counted(len(data.values), 'row')}, {counted(len(data.columns), 'column')} of numbers{labels}")
    first = some(f"{name} = {value:g}" for name, value in zip(data.columns, data.values[0], strict=True))
    say(f"First row: {first}" + ("; the rows are on lines {} to {}".format(*data.lines) if data.lines else ""), "")
    shares = zip(result.variances[:20], result.explained, result.explained.cumsum(), strict=False)
    rows = (
        [f"PC{number}", f"{variance:.6g}", percent(share), percent(total)]
        for number, (variance, share, total) in enumerate(shares, 1)
    )
    say(*table_lines(["component", "variance", "share", "cumulative"], rows), "", f"Files: {output.written}")


def cache(clear: Annotated[bool, Option("--clear", help="Delete it.")] = False) -> None:
    """Show where decoded images are cached, or clear the cache."""
    from torchface.data.images import cache as image_cache

    path = image_cache.cache_file()
    if clear:
        image_cache.clear()
    say(f"{path}: {path.stat().st_size / 1e6:,.1f} MB" if path.exists() else f"{path}: empty")
