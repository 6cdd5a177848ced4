"""What a comparison found: a cell for each method and column."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from torchface.config.comparison import ComparisonConfig
from torchface.errors import Notes, counted, some
from torchface.metrics.verification import Verification
from torchface.text import html_table

SIGNIFICANCE = 0.05
# A method that is behind on every one of this many splits is not marked as a tie. By the sign test, p is then under 5%.
MIN_SPLITS_FOR_SIGN_TEST = 6
BLANK = "–"
T_TESTS = {"corrected": "Nadeau and Bengio's corrected resampled t-test", "paired": "the paired t-test"}


@dataclass(repr=False)
class Cell:
    """One method on one protocol. Rates run from 0 to 1."""

    split_accuracies: np.ndarray = field(default_factory=lambda: np.empty(0))
    reason: str | None = None  # why the method could not be tested, if so
    seconds: float = 0  # to fit and test on all splits, without reading the images
    cumulative_match: np.ndarray = field(default_factory=lambda: np.empty(0))  # at ranks 1 to 20; pairs have none
    cumulative_match_spread: np.ndarray | None = None  # its standard deviation over the splits
    verification: Verification = field(default_factory=Verification)
    is_best: bool = False
    p_value: float | None = None  # of the difference from the best, after Holm's adjustment
    splits_behind: int = 0  # on how many splits the best has a higher rate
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
    def text(self) -> str:
        """The mean and standard deviation in per cent, as a table shows them."""
        if self.accuracy is None:
            return BLANK
        return f"{100 * self.accuracy:.1f}" + ("" if self.spread is None else f" ± {100 * self.spread:.1f}")

    @property
    def ties_with_best(self) -> bool:
        """Whether it is lower than the best, but neither significantly nor on every one of many splits."""
        is_always_behind = self.splits_behind == len(self.split_accuracies) >= MIN_SPLITS_FOR_SIGN_TEST
        return self.p_value is not None and self.p_value >= SIGNIFICANCE and not is_always_behind


@dataclass(repr=False)
class Comparison:
    """What `compare` found. `comparison[method, protocol]` is a Cell, or with a sweep `[method, protocol, value]`."""

    config: ComparisonConfig
    cells: dict[tuple[str, str], Cell] = field(default_factory=dict)  # by method and column
    split_counts: dict[str, int] = field(default_factory=dict)  # by column
    notes: Notes = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"Comparison(methods={self.methods}, protocols={self.protocols})"

    def __getitem__(self, names: tuple[str, str] | tuple[str, str, Any]) -> Cell:
        if len(names) == 2:
            return self.cells[names]
        for heading, column in self.config.columns.items():
            if (column.protocol, column.value) == names[1:]:
                return self.cells[names[0], heading]
        raise KeyError(names)

    @property
    def columns(self) -> list[str]:
        """The headings of the table: the protocols, or with a sweep its values."""
        return list(self.config.columns)

    @property
    def methods(self) -> list[str]:
        return list(self.config.methods)

    @property
    def protocols(self) -> list[str]:
        return list(self.config.protocols)

    def caption(self, best: str, tied: str) -> str:
        """The table's caption. `best` and `tied` name the marks on those cells, such as "Bold" and "Underlined"."""
        counts, significance = set(self.split_counts.values()), self.config.significance
        sentences = [self._measure()]
        if sweep := self.config.sweep:
            where = f" on {self.protocols[0]}" if len(self.protocols) == 1 else ""
            sentences.append(f"The columns are values of {sweep.axis}{where}")
        sentences.append(f"{best}: the best in its column")
        if significance != "none":
            tests = [T_TESTS[significance]] if max(counts) > 1 else []
            if 1 in counts:
                tests.append("McNemar's exact test on a single split" if tests else "McNemar's exact test")
            sign_test = ", and not behind on every split" if max(counts) >= MIN_SPLITS_FOR_SIGN_TEST else ""
            sentences.append(
                f"{tied}: not significantly worse, by {' or '.join(tests)} "
                f"(two-sided, at {SIGNIFICANCE:.0%}, with Holm's adjustment){sign_test}"
            )
        return ". ".join(sentences) + "."

    def _measure(self) -> str:
        """Says what the numbers in the table are."""
        of_pairs = [name for name, protocol in self.config.protocols.items() if protocol.split and protocol.split.pairs]
        if len(of_pairs) == len(self.protocols):
            measure = "Accuracy (%) in judging pairs"
        elif of_pairs:
            measure = f"Rank-1 accuracy (%), or for {some(of_pairs)} that of judging pairs"
        else:
            measure = "Rank-1 accuracy (%)"
        counts = set(self.split_counts.values())
        if max(counts) == 1:
            return measure
        return f"{measure}: mean ± standard deviation over {max(counts) if len(counts) == 1 else 'the'} splits"

    def headline(self) -> str:
        """Says which method is best in the most columns, and on how many splits it beat all the others."""
        wins = {method: sum(self[method, name].is_best for name in self.columns) for method in self.methods}
        if not (most := max(wins.values())):
            return "No method could be tested."
        if len(wins) == 1:
            return f"{self.methods[0]} is the only method."
        where = f" in {most} of {len(self.columns)} columns" if len(self.columns) > 1 else ""
        splits = counted(sum(self.split_counts.values()), "split")
        return " ".join(
            f"{method} has the best accuracy{where}, and is ahead of every other method on "
            f"{self._splits_won(method)} of {splits}."
            for method in self.methods
            if wins[method] == most
        )

    def _splits_won(self, method: str) -> int:
        """On how many splits, in all the columns, this method has a higher rate than every other that was tested."""
        won = 0
        for name in self.columns:
            rates = {other: cell.split_accuracies for other in self.methods if not (cell := self[other, name]).reason}
            if (ours := rates.pop(method, None)) is not None:
                won += int((ours > np.reshape(list(rates.values()), (-1, len(ours)))).all(0).sum())
        return won

    def blank_reasons(self) -> list[str]:
        return [f"{method} on {name}: {cell.reason}" for (method, name), cell in self.cells.items() if cell.reason]

    def marked_rows(self, escape: Callable[[str], str], best: str, tied: str, other: str = "{}") -> list[list[str]]:
        """The table's header, and then a row for each method. The marks are formats, with {} for the rate."""

        def marked(cell: Cell) -> str:
            mark = best if cell.is_best else tied if cell.ties_with_best else other
            return mark.replace("{}", escape(cell.text))

        rows = ([escape(method), *(marked(self[method, name]) for name in self.columns)] for method in self.methods)
        return [["Method", *map(escape, self.columns)], *rows]

    def _repr_html_(self) -> str:
        header, *rows = self.marked_rows(str, "{} *", "{} ~")
        return html_table(header, rows, " ".join([self.headline(), self.caption("*", "~"), *self.blank_reasons()]))
