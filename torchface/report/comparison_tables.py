"""A comparison's table, a row for each method: as plain text, Markdown and LaTeX."""

from collections.abc import Callable, Iterator

import numpy as np

from torchface.errors import counted, some
from torchface.experiment.comparison import MIN_SPLITS_FOR_SIGN_TEST, SIGNIFICANCE, Cell, Comparison
from torchface.report.markup import latex_text, markdown_text
from torchface.text import table_lines

BLANK = "–"
T_TESTS = {"corrected": "Nadeau and Bengio's corrected resampled t-test", "paired": "the paired t-test"}
WIDE_COLUMNS = 4  # more than these overrun an article's text at the normal size


def rate_text(cell: Cell) -> str:
    if cell.accuracy is None:
        return BLANK
    return f"{100 * cell.accuracy:.1f}" + ("" if cell.spread is None else f" ± {100 * cell.spread:.1f}")


def caption(comparison: Comparison, best: str, tied: str) -> str:
    """`best` and `tied` say how those cells are marked."""
    counts = set(comparison.split_counts.values())
    of_pairs = [name for name, own in comparison.config.protocols.items() if own.split and own.split.pairs]
    what = f"Rank-1 accuracy (%), or for {some(of_pairs)} that of judging pairs" if of_pairs else "Rank-1 accuracy (%)"
    what = "Accuracy (%) in judging pairs" if len(of_pairs) == len(comparison.protocols) else what
    config, tests = comparison.config, []
    if max(counts) > 1:
        what += f": mean ± standard deviation over {max(counts) if len(counts) == 1 else 'the'} splits"
        tests.append(T_TESTS.get(config.significance, ""))
    if 1 in counts:
        tests.append("McNemar's exact test" + " on a single split" * len(tests))
    if config.sweep:
        what += f". The columns are values of {config.sweep.axis}" + f" on {comparison.protocols[0]}" * (
            len(config.protocols) == 1
        )
    if config.significance == "none":
        return f"{what}. {best}: the best in its column."
    return (
        f"{what}. {best}: the best in its column. {tied}: not significantly worse, by {' or '.join(tests)} "
        f"(two-sided, at {SIGNIFICANCE:.0%}, with Holm's adjustment)"
        + ", and not behind on every split" * (max(counts) >= MIN_SPLITS_FOR_SIGN_TEST)
        + "."
    )


def headline(comparison: Comparison) -> str:
    """Who won: the method that is best in the most columns, and the splits on which it beat all the others."""
    wins = {
        method: sum(comparison[method, name].is_best for name in comparison.columns) for method in comparison.methods
    }
    if not (most := max(wins.values())):
        return "No method could be tested."
    if len(wins) == 1:
        return f"{comparison.methods[0]} is the only method."
    sentences = []
    for winner in (method for method, count in wins.items() if count == most):
        ahead = 0
        for name in comparison.columns:
            rates = {method: comparison[method, name].split_accuracies for method in comparison.methods}
            if len(own := rates.pop(winner)):
                ahead += int((own > np.max([np.full_like(own, -1), *filter(len, rates.values())], axis=0)).sum())
        where = f" in {most} of {len(comparison.columns)} columns" if len(comparison.columns) > 1 else ""
        splits = counted(sum(comparison.split_counts.values()), "split")
        sentences.append(
            f"{winner} has the best accuracy{where}, and is ahead of every other method on {ahead} of {splits}."
        )
    return " ".join(sentences)


def blank_reasons(comparison: Comparison) -> list[str]:
    return [f"{method} on {name}: {cell.reason}" for (method, name), cell in comparison.cells.items() if cell.reason]


def _rows(
    comparison: Comparison, escape: Callable[[str], str], best: str, tied: str, other: str = "{}"
) -> Iterator[list[str]]:
    """The header, and then each method. The marks are formats, with {} for the rate."""

    def marked(cell: Cell) -> str:
        mark = best if cell.is_best else tied if cell.ties_with_best else other
        return mark.replace("{}", escape(rate_text(cell)))

    yield ["Method", *map(escape, comparison.columns)]
    for method in comparison.methods:
        yield [escape(method), *(marked(comparison[method, name]) for name in comparison.columns)]


def plain_lines(comparison: Comparison) -> list[str]:
    header, *rows = _rows(comparison, str, "{} *", "{} ~", "{}  ")
    seconds = (sum(comparison[method, name].seconds for name in comparison.columns) for method in comparison.methods)
    rows = [[*row, f"{own:.1f}"] for row, own in zip(rows, seconds, strict=True)]
    header = [header[0], *(f"{name}  " for name in header[1:]), "Seconds"]
    return [*table_lines(header, rows), caption(comparison, "*", "~"), *blank_reasons(comparison)]


def markdown_table(comparison: Comparison) -> str:
    header, *rows = _rows(comparison, markdown_text, "**{}**", "*{}*")
    lines = [f"| {' | '.join(row)} |" for row in (header, ["---", *["---:"] * len(comparison.columns)], *rows)]
    reasons = [f"Blank: {reason}" for reason in blank_reasons(comparison)]
    return (
        "\n\n".join(["\n".join(lines), *map(markdown_text, [caption(comparison, "Bold", "Italic"), *reasons])]) + "\n"
    )


def latex_table(comparison: Comparison) -> str:
    """A float for `\\input`, which needs no package. The reasons for blank cells are comments."""
    rows = _rows(comparison, latex_text, r"\textbf{{}}", r"\underline{{}}")
    header, *body = (f"    {' & '.join(row)} \\\\" for row in rows)
    lines = [
        *(f"% Blank: {latex_text(reason)}" for reason in blank_reasons(comparison)),
        r"\begin{table}[htbp]",
        r"  \centering",
        rf"  \caption{{{latex_text(caption(comparison, 'Bold', 'Underlined'))}}}",
        r"  \label{tab:results}",
        r"  \smallskip" + r"\footnotesize\setlength{\tabcolsep}{2pt}" * (len(comparison.columns) > WIDE_COLUMNS),
        rf"  \begin{{tabular}}{{l{'c' * len(comparison.columns)}}}",
        *(r"    \hline", header, r"    \hline", *body, r"    \hline"),
        r"  \end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
