"""The files of a table's PCA."""

from pathlib import Path

import numpy as np

from torchface.experiment.table_pca import TableResult
from torchface.report.canvas import named, styled
from torchface.report.csv_files import write_csv
from torchface.report.feature_figures import MAX_LEGEND, scatter, spectrum
from torchface.report.figure_files import write_figures
from torchface.text import percent

MAX_POINTS = 20_000


def write_table_files(folder: Path, result: TableResult) -> None:
    table = result.table
    names = [f"PC{number}" for number in range(1, len(result.explained) + 1)]
    labels = list(zip(*table.labels.values(), strict=True)) or [()] * len(result.scores)
    for file, header, values in (
        ("scores", names, result.scores),
        ("reconstruction", table.columns, result.reconstruction),
    ):
        write_csv(
            folder / f"{file}.csv",
            [*table.labels, *header],
            ([*row_labels, *row.tolist()] for row_labels, row in zip(labels, values, strict=True)),
        )
    write_csv(
        folder / "loadings.csv",
        ["column", *names],
        ([name, *row.tolist()] for name, row in zip(table.columns, result.loadings, strict=True)),
    )
    shares = zip(
        names, result.variances.tolist(), result.explained.tolist(), result.explained.cumsum().tolist(), strict=True
    )
    write_csv(folder / "explained_variance.csv", ["component", "variance", "share", "cumulative"], shares)

    # The first label column with few enough values colours the scatter.
    colouring = next(
        (cells for cells in table.labels.values() if len(set(cells)) <= min(3 * MAX_LEGEND, len(cells) - 1)),
        [""] * len(labels),
    )
    kinds, groups = np.unique(colouring, return_inverse=True)
    axis_names = [f"{name} ({percent(share)})" for name, share in zip(names[:2], result.explained, strict=False)]
    points = result.scores[:, :2]
    if len(names) == 1:
        points, axis_names = np.column_stack([points, np.arange(1, len(points) + 1)]), [*axis_names, "Row"]
    step = -(-len(points) // MAX_POINTS)
    with styled(kinds):
        figures = {
            "scree": ("Scree plot", spectrum(result.spectrum, len(names))),
            "scatter": ("Scores", scatter(points[::step], groups[::step], kinds.tolist(), axis_names)),
        }
        write_figures(folder, [named(axes, "", name, title, "") for name, (title, axes) in figures.items()])
