"""The tables of a comparison and of a grid: as plain text, Markdown and LaTeX."""

from collections.abc import Sequence

from torchface.experiment.comparison_result import Comparison
from torchface.experiment.grid_table import GridTable
from torchface.report.markup import latex_text, markdown_text
from torchface.text import table_lines

WIDE_COLUMNS = 4  # at the normal size of type, more columns than this are wider than an article's text
# In small type, this many letters of a table fit across an article's text. A wider table is continued underneath.
ARTICLE_LETTERS = 88


def plain_lines(comparison: Comparison) -> list[str]:
    header, *rows = comparison.marked_rows(str, "{} *", "{} ~", "{}  ")
    seconds = (sum(comparison[method, name].seconds for name in comparison.columns) for method in comparison.methods)
    rows = [[*row, f"{time:.1f}"] for row, time in zip(rows, seconds, strict=True)]
    header = [header[0], *(f"{name}  " for name in header[1:]), "Seconds"]
    return [*table_lines(header, rows), comparison.caption("*", "~"), *comparison.blank_reasons()]


def markdown_table(comparison: Comparison) -> str:
    header, *rows = comparison.marked_rows(markdown_text, "**{}**", "*{}*")
    lines = [f"| {' | '.join(row)} |" for row in (header, ["---", *["---:"] * len(comparison.columns)], *rows)]
    reasons = [f"Blank: {reason}" for reason in comparison.blank_reasons()]
    return "\n\n".join(["\n".join(lines), *map(markdown_text, [comparison.caption("Bold", "Italic"), *reasons])]) + "\n"


def comparison_latex(comparison: Comparison) -> str:
    """The comparison's table in LaTeX. Comments above it say why any cell is blank."""
    rows = comparison.marked_rows(latex_text, r"\textbf{{}}", r"\underline{{}}")
    table = _latex_float(
        rows, comparison.marked_rows(str, "{}", "{}"), comparison.caption("Bold", "Underlined"), "results"
    )
    return "".join(f"% Blank: {latex_text(reason)}\n" for reason in comparison.blank_reasons()) + table


def grid_latex(table: GridTable) -> str:
    def marked(row: int, column: int) -> str:
        text = latex_text(plain[row + 1][column + 1])
        text = rf"\textbf{{{text}}}" if table.highest[row, column] else text
        return rf"\underline{{{text}}}" if (row, column) == table.marked else text

    columns = range(len(table.columns))
    plain = [[table.corner, *table.columns]]
    plain += [[label, *(table.full_text(row, at) for at in columns)] for row, label in enumerate(table.rows)]
    rows = [list(map(latex_text, plain[0]))]
    rows += [[latex_text(label), *(marked(row, at) for at in columns)] for row, label in enumerate(table.rows)]
    return _latex_float(rows, plain, table.caption("underlined"), "grid")


def _latex_float(rows: Sequence[list[str]], plain: Sequence[list[str]], caption: str, label: str) -> str:
    """A table that a paper can include with `\\input`, and that needs no package.

    `plain` has the same rows without any markup, from which their width is estimated.
    """
    label_letters, *cell_letters = (max(map(len, column)) for column in zip(*plain, strict=True))
    step = max(1, (ARTICLE_LETTERS - label_letters) // (1 + max(cell_letters)))
    is_wide = len(cell_letters) > WIDE_COLUMNS or label_letters + sum(cell_letters) > ARTICLE_LETTERS * 2 // 3
    lines = [
        r"\begin{table}[htbp]",
        r"  \centering",
        rf"  \caption{{{latex_text(caption)}}}",
        rf"  \label{{tab:{label}}}",
        r"  \smallskip" + r"\footnotesize\setlength{\tabcolsep}{2pt}" * is_wide,
    ]
    for start in range(1, len(cell_letters) + 1, step):
        header, *body = (f"    {' & '.join([row[0], *row[start : start + step]])} \\\\" for row in rows)
        lines += [r"  \par\medskip"] * (start > 1)
        lines.append(rf"  \begin{{tabular}}{{l{'c' * len(rows[0][start : start + step])}}}")
        lines += [r"    \hline", header, r"    \hline", *body, r"    \hline", r"  \end{tabular}"]
    return "\n".join([*lines, r"\end{table}"]) + "\n"
