"""A comparison's table, a row for each method: as plain text, Markdown and LaTeX."""

from collections.abc import Callable, Iterator

from torchface.errors import some
from torchface.experiment.comparison import SIGNIFICANCE, Cell, Comparison
from torchface.report.markup import latex_text, markdown_text
from torchface.text import table_lines

BLANK = "–"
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
    tests = []
    if max(counts) > 1:
        what += f": mean ± standard deviation over {max(counts) if len(counts) == 1 else 'the'} splits"
        tests.append("Nadeau and Bengio's corrected resampled t-test")
    if 1 in counts:
        tests.append("McNemar's exact test" + " on a single split" * len(tests))
    return (
        f"{what}. {best}: the best in its column. {tied}: not significantly worse, by {' or '.join(tests)} "
        f"(two-sided, at {SIGNIFICANCE:.0%}, with Holm's adjustment)."
    )


def blank_reasons(comparison: Comparison) -> list[str]:
    return [f"{method} on {name}: {cell.reason}" for (method, name), cell in comparison.cells.items() if cell.reason]


def _rows(
    comparison: Comparison, escape: Callable[[str], str], best: str, tied: str, other: str = "{}"
) -> Iterator[list[str]]:
    """The header, and then each method. The marks are formats, with {} for the rate."""

    def marked(cell: Cell) -> str:
        mark = best if cell.is_best else tied if cell.ties_with_best else other
        return mark.replace("{}", escape(rate_text(cell)))

    yield ["Method", *map(escape, comparison.protocols)]
    for method in comparison.methods:
        yield [escape(method), *(marked(comparison[method, name]) for name in comparison.protocols)]


def plain_lines(comparison: Comparison) -> list[str]:
    header, *rows = _rows(comparison, str, "{} *", "{} ~", "{}  ")
    seconds = (sum(comparison[method, name].seconds for name in comparison.protocols) for method in comparison.methods)
    rows = [[*row, f"{own:.1f}"] for row, own in zip(rows, seconds, strict=True)]
    header = [header[0], *(f"{name}  " for name in header[1:]), "Seconds"]
    return [*table_lines(header, rows), caption(comparison, "*", "~"), *blank_reasons(comparison)]


def markdown_table(comparison: Comparison) -> str:
    header, *rows = _rows(comparison, markdown_text, "**{}**", "*{}*")
    lines = [f"| {' | '.join(row)} |" for row in (header, ["---", *["---:"] * len(comparison.protocols)], *rows)]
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
        r"  \smallskip" + r"\footnotesize\setlength{\tabcolsep}{2pt}" * (len(comparison.protocols) > WIDE_COLUMNS),
        rf"  \begin{{tabular}}{{l{'c' * len(comparison.protocols)}}}",
        *(r"    \hline", header, r"    \hline", *body, r"    \hline"),
        r"  \end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"
