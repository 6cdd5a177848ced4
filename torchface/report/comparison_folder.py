"""All the files of a comparison."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from torchface.config import specs, yaml_text
from torchface.config.comparison import METHOD_SECTIONS, PROTOCOL_SECTIONS
from torchface.config.paths import without_folders
from torchface.config.schema import Config
from torchface.data.sets.settings import DEMO
from torchface.experiment.comparison_result import Comparison
from torchface.outputs.folders import OutputFolder
from torchface.report import dashboard, tables
from torchface.report.canvas import NamedFigure, named, styled
from torchface.report.csv_files import write_csv
from torchface.report.figure_events import append_figures
from torchface.report.figure_files import write_figures
from torchface.report.lettering import legible, told_apart
from torchface.report.page import ColumnRuns, write_html
from torchface.report.plots import ERROR_BARS
from torchface.report.score_figures import match_curves
from torchface.report.summary import config_values
from torchface.report.sweep_figure import sweep_axes
from torchface.report.verification_figures import roc_axes
from torchface.report.wording import distortion_words, split_words
from torchface.text import distinct_labels, markdown_block


def write_comparison(comparison: Comparison, folder: str | Path, overwrite: bool = False) -> None:
    """Writes a comparison's tables, report, figures, config and TensorBoard events.

    Parameters
    ----------
    comparison : Comparison
        What `compare` returned.
    folder : str or Path
        Where to write. The table for a paper is `table.tex` in it.
    overwrite : bool, default False
        Whether the folder may hold files already. Only those of an earlier comparison are replaced.

    Examples
    --------
    >>> from torchface import compare, write_comparison
    >>> orl = {"data": {"path": "demo", "people": 10}, "split": {"train_per_person": 3, "repeats": 4}}
    >>> comparison = compare({"methods": {"PCA": "eigenfaces", "CRC": "crc"}, "protocols": {"ORL": orl}})
    >>> write_comparison(comparison, "runs/paper")
    """
    write_comparison_to(comparison, OutputFolder(Path(folder), "compare", overwrite))


def write_comparison_to(comparison: Comparison, output: OutputFolder) -> None:
    output.inputs = [path for column in comparison.config.columns.values() for path in column.setting.input_paths()]
    pictures = draw(comparison)
    every_picture = [picture for of_protocol in pictures.values() for picture in of_protocol]
    texts = {
        "table.md": tables.markdown_table(comparison),
        "table.tex": tables.comparison_latex(comparison),
        "config.yaml": _config_text(comparison, portable=False),
    }
    with output.staged() as staging:
        axis = [comparison.config.sweep.axis] if comparison.config.sweep else []
        write_csv(
            staging / "results.csv", ["protocol", "method", "split", "accuracy", "reason", *axis], _results(comparison)
        )
        for name, text in texts.items():
            (staging / name).write_text(text, "utf-8")
        pngs = write_figures(staging / "figures", every_picture)
        _write_page(staging / "report.html", comparison, pictures, pngs)
        _write_events(staging, comparison)
        append_figures(staging, every_picture, pngs)


def _results(comparison: Comparison) -> Iterator[list[Any]]:
    for (method, name), cell in comparison.cells.items():
        rates = cell.split_accuracies.tolist() or [""] * comparison.split_counts[name]
        protocol, value, _ = comparison.config.columns[name]
        swept = [value if isinstance(value, int | float) else specs.summary(value)] if comparison.config.sweep else []
        yield from ([protocol, method, number, rate, cell.reason or "", *swept] for number, rate in enumerate(rates, 1))


def draw(comparison: Comparison) -> dict[str, list[NamedFigure]]:
    """The figures of each protocol."""
    with styled([*comparison.methods, *comparison.protocols, *comparison.columns]):
        return {name: list(_figures(comparison, name)) for name in comparison.protocols}


def _figures(comparison: Comparison, name: str) -> Iterator[NamedFigure]:
    number, title = comparison.protocols.index(name) + 1, legible(name, 48)
    bars = ERROR_BARS * (max(comparison.split_counts.values()) > 1)
    if comparison.config.sweep:
        caption = "Each method's mean accuracy." + bars
        yield named(sweep_axes(comparison, name), "Sweep", f"sweep_{number}", f"Accuracy: {title}", caption)
        return
    labels, cells = told_apart(comparison.methods, 200), [comparison[method, name] for method in comparison.methods]
    if any(len(cell.cumulative_match) for cell in cells):
        axes = match_curves([(cell.cumulative_match, cell.cumulative_match_spread) for cell in cells], labels)
        caption = "The share of probes whose true person is among the best-scored few (CMC), over all splits." + bars
        yield named(axes, "Match", f"cumulative_match_{number}", f"Match curves: {title}", caption)
    if any(cell.verification for cell in cells):
        axes = roc_axes([cell.verification for cell in cells], labels)
        caption = "Genuine scores (the same person) that pass a threshold, against impostor scores that do."
        yield named(axes, "ROC", f"roc_{number}", f"ROC: {title}", caption)


def _config_text(comparison: Comparison, portable: bool) -> str:
    def entries(configs: dict[str, Config], sections: tuple[str, ...]) -> dict[str, Any]:
        values = {name: config_values(config, portable) for name, config in configs.items()}
        return {
            name: {key: settings[key] for key in sections if settings[key] not in (None, {})}
            for name, settings in values.items()
        }

    config = comparison.config
    sections = {
        "methods": entries(config.methods, METHOD_SECTIONS),
        "protocols": entries(config.protocols, PROTOCOL_SECTIONS),
    }
    if config.sweep:
        axis, values = config.sweep
        sections["sweep"] = {axis: [without_folders(axis, value) for value in values] if portable else values}
    return yaml_text.dump(sections | {"significance": config.significance})


def _write_page(
    path: Path, comparison: Comparison, pictures: dict[str, list[NamedFigure]], pngs: dict[str, bytes]
) -> None:
    protocols = {name: column.setting for name, column in comparison.config.columns.items()}
    write_html(
        path,
        "comparison.html",
        comparison=comparison,
        runs=ColumnRuns.of(comparison.columns, len("100.0 ± 10.0"), comparison.methods),
        splits={
            name: split_words(protocol.split, comparison.split_counts[name]) for name, protocol in protocols.items()
        },
        distortions={name: distortion_words(protocol.distort) for name, protocol in protocols.items()},
        pictures=pictures,
        pngs=pngs,
        config=_config_text(comparison, portable=True),
        uses_demo=any(protocol.data.path == DEMO for protocol in protocols.values()),
    )


def _write_events(folder: Path, comparison: Comparison) -> None:
    """Writes each cell of the table as a TensorBoard run, so that each method gets its own colour in the charts."""
    with dashboard.events_in(folder) as writer:
        writer.add_text("table", markdown_block([*tables.plain_lines(comparison), dashboard.SMOOTHING]))
    methods, columns = (
        dict(zip(names, distinct_labels(names, dashboard.NAME_LENGTH), strict=True))
        for names in (comparison.methods, comparison.columns)
    )
    for (method, name), cell in comparison.cells.items():
        if cell.accuracy is None:
            continue
        config = comparison.config.cell(method, name)
        values = config_values(config, portable=True)
        settings = dashboard.dotted_settings(values, [*values["features"], values["classifier"]])
        chart = dashboard.run_name(columns[name]) or str(comparison.columns.index(name) + 1)
        curves = {
            f"accuracy_by_split/{chart}": cell.split_accuracies,
            f"cumulative_match/{chart}": cell.cumulative_match,
        }
        rates = {"accuracy": cell.accuracy} | ({"verification/eer": cell.verification.eer} if cell.verification else {})
        dashboard.write_session(
            folder, f"{methods[method]},{columns[name]}", settings | {"method": method, "protocol": name}, rates, curves
        )
