"""Testing several methods on several protocols, as for the results table of a paper."""

import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from torchface.config import building, specs
from torchface.config.comparison import ComparisonConfig, RecognizerSections, Significance, load_comparison
from torchface.config.schema import Config
from torchface.errors import Notes, UserError, attempt, collecting_notes
from torchface.experiment import notes
from torchface.experiment.comparison_result import Cell, Comparison
from torchface.experiment.method import Method
from torchface.experiment.plan import Plan
from torchface.experiment.protocol import Protocol
from torchface.experiment.run import sections_of
from torchface.experiment.runner import Runner
from torchface.metrics.predictions import Predictions
from torchface.metrics.significance import corrected_t_test, holm, mcnemar_test, paired_t_test
from torchface.ops.devices import resolve_device
from torchface.progress import track
from torchface.recognizer.model import Recognizer

# This matches the folders of an absolute path. They are cut from error messages, because results get shared.
_FOLDERS = re.compile(r"(?<![\w.:/\\])(?:[A-Za-z]:)?[/\\](?=\S)(?:[^/\\\n'\",:]+[/\\])+")


def compare(
    config: str | Path | Mapping[str, Any],
    device: str | torch.device = "auto",
    overrides: Mapping[str, Any] | None = None,
) -> Comparison:
    """Tests every method on the same splits of every protocol. It writes nothing; `write_comparison` does that.

    A method that fails does not stop the others. Its cell has the `reason`.

    Parameters
    ----------
    config : str, Path or mapping
        A YAML file, the name of a shipped comparison, or a mapping with `methods` and `protocols`. In a mapping, a
        method may be a Recognizer, and copies of its stages are then fitted.
    device : str or torch.device, default "auto"
        Where to compute: "cpu", "cuda", "cuda:N", or "auto" for a GPU if there is one.
    overrides : mapping or None, default None
        Settings to change in all the protocols, by their dotted names.

    Returns
    -------
    Comparison
        `comparison[method, protocol]` has the `accuracy`, `spread`, `split_accuracies` and `p_value` of one cell.

    Examples
    --------
    >>> from torchface import compare
    >>> orl = {"data": {"path": "demo", "people": 10}, "split": {"train_per_person": 3, "repeats": 4}}
    >>> comparison = compare({"methods": {"PCA": "eigenfaces", "CRC": "crc"}, "protocols": {"ORL": orl}})
    >>> len(comparison["CRC", "ORL"].split_accuracies)
    4
    """
    config, given = _described(config)
    comparison, device = Comparison(load_comparison(config, overrides)), resolve_device(device)
    groups = _column_groups(comparison.config)
    # Every protocol is listed and split first, so that a mistake in the last one does not show up only after hours of
    # work.
    plans: dict[str, Plan] = {}
    for name, headings in groups.items():
        with collecting_notes() as noted:
            plans[name] = _planned(name, comparison.config.columns[headings[0]].setting, list(plans.values()))
        comparison.split_counts |= dict.fromkeys(headings, len(plans[name].splits))
        _add_notes(comparison, name, noted)

    for name in track(list(groups), "Protocols"):
        plan = plans.pop(name)  # its images are let go once no other plan needs them
        read: dict[str, Protocol] = {}
        for method in track(comparison.methods, "Methods"):
            try:
                configs = [comparison.config.cell(method, heading) for heading in groups[name]]
                if (key := repr(configs[0].image)) not in read:
                    read[key] = protocol = _same_images(Protocol(configs[0], device, plan), read.values())
                    _add_notes(comparison, name, notes.file_notes(protocol.faces, protocol.used))
                    _add_notes(comparison, name, notes.protocol_notes(protocol))
                cells, noted = _measured_together(read[key], configs, given.get(method))
                _add_notes(comparison, f"{method} on {name}", noted)
            except Exception as error:  # a stage of the user's may raise anything, and must not cost the other cells
                cells = [Cell(reason=_reason(error)) for _ in groups[name]]
            comparison.cells |= {(method, heading): cell for heading, cell in zip(groups[name], cells, strict=True)}
        for heading in groups[name]:
            _mark_best(
                [comparison[method, heading] for method in comparison.methods], plan, comparison.config.significance
            )
    return comparison


def _described(config: str | Path | Mapping[str, Any]) -> tuple[Any, dict[str, building.Given]]:
    """Replaces each Recognizer in the config by sections that describe it. It also gives each method's user stages."""
    if not isinstance(config, Mapping) or not isinstance(config.get("methods"), Mapping):
        return config, {}
    methods, given = dict(config["methods"]), {}
    for name, method in methods.items():
        if isinstance(method, Recognizer):
            sections, given[str(name)] = sections_of(method)
            methods[name] = RecognizerSections(sections)
    return {**config, "methods": methods}, given


def _column_groups(config: ComparisonConfig) -> dict[str, list[str]]:
    """Groups the columns that have the same images and splits. Each group has a name for use in messages."""
    groups: dict[str, list[str]] = {}
    for heading, column in config.columns.items():
        name = column.protocol
        if config.sweep and not config.sweeps_components:
            name += f", {config.sweep.axis}={specs.summary(column.value)}"
        groups.setdefault(name, []).append(heading)
    return groups


def _planned(name: str, config: Config, earlier: list[Plan]) -> Plan:
    try:
        plan = Plan(config, earlier)
    except UserError as error:
        raise UserError(f"protocols: {name}: {error}") from None
    if not plan.splits:
        raise UserError(f"protocols: {name}: split is missing. Add one, as in split: {{folds: 5}}.")
    return plan


def _same_images(protocol: Protocol, others: Iterable[Protocol]) -> Protocol:
    if not all(np.array_equal(protocol.used, other.used) for other in others):
        raise UserError("Its image settings skip other images as damaged than those of the first method do.")
    return protocol


def _measured_together(
    protocol: Protocol, configs: list[Config], given: building.Given | None
) -> tuple[list[Cell], Notes]:
    """Measures a cell for each of one method's configs. They may differ only in their number of components."""
    if all(config.chain == configs[0].chain for config in configs):
        cell, noted = _measured(protocol, configs[0], given)
        return [replace(cell, seconds=cell.seconds / len(configs)) for _ in configs], noted
    if configs[0].choose_on_folds or not all(split.has_one_training_set for split in protocol.splits):
        results = [attempt(_measured, protocol, config, given) for config in configs]
        pairs = [
            (Cell(reason=_reason(outcome)), {}) if isinstance(outcome, UserError) else outcome for outcome in results
        ]
        return [cell for cell, _ in pairs], {text: items for _, noted in pairs for text, items in noted.items()}

    start, cells, method = time.perf_counter(), [Cell() for _ in configs], Method(protocol, configs[0], configs, given)
    with collecting_notes() as noted:
        for split in track(protocol.splits, "Splits"):
            gallery = method.gallery(split.train)[0]
            tree = method.tree(configs, gallery, protocol.clamp_to_data)
            for index, correct in enumerate(method.correct(tree, configs, gallery, split.test)):
                if correct is None:
                    cells[index].reason = _reason(tree.error(index))
                else:
                    cells[index].correct.append(correct)
    for cell in cells:
        cell.seconds = (time.perf_counter() - start) / len(cells)
        cell.split_accuracies = np.array([] if cell.reason else [correct.mean() for correct in cell.correct])
    return cells, noted


def _measured(protocol: Protocol, config: Config, given: building.Given | None) -> tuple[Cell, Notes]:
    start = time.perf_counter()
    records = Runner(Method(protocol, config, [config.at(cell) for cell in config.cells()], given)).test()
    seconds = time.perf_counter() - start
    cell = Cell(records.rates, seconds=seconds, verification=records.verification, correct=records.correct)
    if records.first:
        found, classes = Predictions.join(records.known), len(records.first.model.names)
        cell.cumulative_match = found.cumulative_match(classes)
        cell.cumulative_match_spread = found.cumulative_match_spread(classes)
    return cell, records.notes


def _reason(error: Exception | None) -> str:
    reason = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
    return " ".join(_FOLDERS.sub("", reason).split())


def _add_notes(comparison: Comparison, about: str, noted: Notes) -> None:
    comparison.notes |= {f"{about}: {sentence}": items for sentence, items in noted.items()}


def _mark_best(cells: list[Cell], plan: Plan, significance: Significance) -> None:
    if not (cells := [cell for cell in cells if not cell.reason]):
        return
    best = max(cells, key=lambda cell: cell.split_accuracies.mean())
    for cell in cells:
        cell.is_best = bool(np.isclose(cell.split_accuracies.mean(), best.split_accuracies.mean(), rtol=0, atol=1e-12))
        cell.splits_behind = int((cell.split_accuracies < best.split_accuracies).sum())
    others = [cell for cell in cells if not cell.is_best and significance != "none"]
    p_values = holm(np.array([_p_value(best, cell, plan, significance) for cell in others]))
    for cell, p_value in zip(others, p_values, strict=True):
        cell.p_value = float(p_value)


def _p_value(best: Cell, other: Cell, plan: Plan, significance: Significance) -> float:
    if len(plan.splits) == 1:
        return mcnemar_test(best.correct[0], other.correct[0])
    tested = np.mean([len(correct) for correct in best.correct])
    if significance == "paired":
        return paired_t_test(best.split_accuracies - other.split_accuracies, float(tested))
    trained = np.mean(
        [
            len(split.other_pairs.folds) if split.other_pairs else len(split.train) + len(split.background)
            for split in plan.splits
        ]
    )
    return corrected_t_test(best.split_accuracies - other.split_accuracies, float(tested), float(trained))
