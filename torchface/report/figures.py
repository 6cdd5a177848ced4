"""The report's figures, for a notebook or a script."""

from matplotlib.figure import Figure

from torchface.errors import UserError
from torchface.experiment.comparison_result import Comparison
from torchface.experiment.result import Result
from torchface.report import comparison_folder, run_folder


def figures(results: Result | Comparison) -> dict[str, Figure]:
    """Gives every figure of a result or a comparison as a Matplotlib figure.

    Each call makes new figures, which you can change and save. They do not belong to pyplot, so none needs closing.

    Parameters
    ----------
    results : Result or Comparison
        What `run_experiment`, `evaluate` or `compare` returned.

    Returns
    -------
    dict of Figure
        The figures, under the names that their files have.

    Examples
    --------
    >>> from torchface import figures, run_experiment
    >>> result = run_experiment({"data": {"path": "demo", "people": 5}, "split": {"test": "9-10"}, "reject": None})
    >>> figures(result)["confusion"].savefig("confusion.pdf")
    """
    if isinstance(results, Comparison):
        drawn = [figure for of_protocol in comparison_folder.draw(results).values() for figure in of_protocol]
    elif isinstance(results, Result):
        drawn = run_folder.draw(results)
    else:
        raise UserError("figures takes what run_experiment, evaluate or compare returned.")
    return {figure.name: figure.figure for figure in drawn}
