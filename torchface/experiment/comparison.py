"""Methods by protocols, as in a paper's results section."""

import re
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from torchface.config.comparison import ComparisonConfig, load_comparison
from torchface.config.schema import Config
from torchface.errors import Notes, UserError, collecting_notes
from torchface.experiment import notes
from torchface.experiment.method import Method
from torchface.experiment.plan import Plan
from torchface.experiment.protocol import Protocol
from torchface.experiment.runner import Runner
from torchface.metrics.predictions import Predictions
from torchface.metrics.significance import corrected_t_test, holm, mcnemar_test
from torchface.metrics.verification import Verification
from torchface.ops.devices import resolve_device
from torchface.progress import track

SIGNIFICANCE = 0.05
# The folders of an absolute path. Results are made to be passed on.
_FOLDERS = re.compile(r"(?<![\w.:/\\])(?:[A-Za-z]:)?[/\\](?=\S)(?:[^/\\\n'\",:]+[/\\])+")


@dataclass(repr=False)
class Cell:
    """One method on one protocol. Rates run from 0 to 1."""

    split_accuracies: np.ndarray = field(default_factory=lambda: np.empty(0))
    reason: str | None = None  # why there are none
    seconds: float = 0  # to fit and test on all splits, without reading the images
    cumulative_match: np.ndarray = field(default_factory=lambda: np.empty(0))  # at ranks 1 to 20; pairs have none
    verification: Verification = field(default_factory=Verification)
    is_best: bool = False
    p_value: float | None = None  # of the difference from the best, after Holm's adjustment
    correct: list[np.ndarray] = field(default_factory=list)  # by split, for each probe or pair

    def __repr__(self) -> str:
        return (
            f"Cell(reason={self.reason!r})" if self.reason else f"Cell(accuracy={self.accuracy}, spread={self.spread})"
        )

    @property
    def accuracy(self) -> float | None:
        """The mean over the splits."""
        return None if self.reason else float(self.split_accuracies.mean())

    @property
    def spread(self) -> float | None:
        """The standard deviation over the splits."""
        return float(self.split_accuracies.std(ddof=1)) if len(self.split_accuracies) > 1 else None

    @property
    def ties_with_best(self) -> bool:
        """Whether it is lower than the best, but not significantly."""
        return self.p_value is not None and self.p_value >= SIGNIFICANCE


@dataclass(repr=False)
class Comparison:
    """What `compare` found. `comparison[method, protocol]` is a Cell."""

    config: ComparisonConfig
    cells: dict[tuple[str, str], Cell] = field(default_factory=dict)
    split_counts: dict[str, int] = field(default_factory=dict)  # by protocol
    notes: Notes = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"Comparison(methods={self.methods}, protocols={self.protocols})"

    def __getitem__(self, names: tuple[str, str]) -> Cell:
        return self.cells[names]

    @property
    def methods(self) -> list[str]:
        return list(self.config.methods)

    @property
    def protocols(self) -> list[str]:
        return list(self.config.protocols)


def compare(
    config: str | Path | Mapping[str, Any],
    device: str | torch.device = "auto",
    overrides: Mapping[str, Any] | None = None,
) -> Comparison:
    """Tests every method on the same splits of every protocol. A method that fails gets a cell with its `reason`.

    `config` is a YAML file, a shipped comparison's name, or a mapping with `methods` and `protocols`. `overrides` are
    dotted settings for all the protocols. Nothing is written: see `write_comparison`.
    """
    comparison, device = Comparison(load_comparison(config, overrides)), resolve_device(device)
    # All are listed and split first, so that a mistake in the last does not come after hours of work.
    plans: dict[str, Plan] = {}
    for name, own in comparison.config.protocols.items():
        with collecting_notes() as noted:
            plans[name] = _planned(name, own, list(plans.values()))
        comparison.split_counts[name] = len(plans[name].splits)
        _add_notes(comparison, name, noted)

    for name in track(comparison.protocols, "Protocols"):
        plan = plans.pop(name)  # its images are let go once no other plan needs them
        read: dict[str, Protocol] = {}
        for method in track(comparison.methods, "Methods"):
            try:
                own = comparison.config.cell(method, name)
                if (key := repr(own.image)) not in read:
                    read[key] = protocol = _same_images(Protocol(own, device, plan), read.values())
                    _add_notes(comparison, name, notes.file_notes(protocol.faces, protocol.used))
                    _add_notes(comparison, name, notes.protocol_notes(protocol))
                comparison.cells[method, name], noted = _measured(read[key], own)
                _add_notes(comparison, f"{method} on {name}", noted)
            except Exception as error:  # a stage of the user's may raise anything, and must not cost the other cells
                comparison.cells[method, name] = Cell(reason=_reason(error))
        _mark_best([comparison[method, name] for method in comparison.methods], plan)
    return comparison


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


def _measured(protocol: Protocol, config: Config) -> tuple[Cell, Notes]:
    start = time.perf_counter()
    records = Runner(Method(protocol, config, [config.at(cell) for cell in config.cells()])).test()
    seconds = time.perf_counter() - start
    cell = Cell(records.rates, seconds=seconds, verification=records.verification, correct=records.correct)
    if records.first:
        cell.cumulative_match = Predictions.join(records.known).cumulative_match(len(records.first.model.names))
    return cell, records.notes


def _reason(error: Exception) -> str:
    reason = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
    return " ".join(_FOLDERS.sub("", reason).split())


def _add_notes(comparison: Comparison, about: str, noted: Notes) -> None:
    comparison.notes |= {f"{about}: {sentence}": items for sentence, items in noted.items()}


def _mark_best(cells: list[Cell], plan: Plan) -> None:
    if not (cells := [cell for cell in cells if not cell.reason]):
        return
    best = max(cells, key=lambda cell: cell.split_accuracies.mean())
    for cell in cells:
        cell.is_best = bool(np.isclose(cell.split_accuracies.mean(), best.split_accuracies.mean(), rtol=0, atol=1e-12))
    others = [cell for cell in cells if not cell.is_best]
    for cell, p_value in zip(others, holm(np.array([_p_value(best, cell, plan) for cell in others])), strict=True):
        cell.p_value = float(p_value)


def _p_value(best: Cell, other: Cell, plan: Plan) -> float:
    if len(plan.splits) == 1:
        return mcnemar_test(best.correct[0], other.correct[0])
    tested = np.mean([len(own) for own in best.correct])
    trained = np.mean(
        [len(own.other_pairs.folds) if own.other_pairs else len(own.train) + len(own.background) for own in plan.splits]
    )
    return corrected_t_test(best.split_accuracies - other.split_accuracies, float(tested), float(trained))
