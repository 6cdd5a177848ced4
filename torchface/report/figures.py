"""The report's figures, for a notebook or a script."""

from matplotlib.figure import Figure

from torchface.errors import UserError
from torchface.experiment.comparison_result import Comparison
from torchface.experiment.result import Result
from torchface.report import comparison_folder, run_folder


def figures(results: Result | Comparison) -> dict[str, Figure]:
    """Every figure of a result or a comparison as a Matplotlib figure, under the name that its files have.

    Each call makes new figures, which you can change and save. They are not pyplot's, so none needs closing.
    """
    if isinstance(results, Comparison):
        drawn = [figure for of_protocol in comparison_folder.draw(results).values() for figure in of_protocol]
    elif isinstance(results, Result):
        drawn = run_folder.draw(results)
    else:
        raise UserError("figures takes what run_experiment, evaluate or compare returned.")
    return {figure.name: figure.figure for figure in drawn}
