"""A linear support vector machine for each class, against all the others."""

from functools import partial
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.errors import notify
from torchface.ops import admm
from torchface.ops.devices import rows_per_tile
from torchface.ops.products import gram, inner
from torchface.settings import Positive, checked
from torchface.stages.classifier import Classifier, without_row

# The default cost, for rows whose mean squared length is 1.
UNIT_COST = 100.0
# ADMM's rho, as a share of the rows' mean squared distance from their mean.
STEP_SHARE = 0.3
# Training ends when no row's score is further than this from where the optimum needs it. The margin is 1.
TOLERANCE = 2e-4
STEPS_BETWEEN_CHECKS, MAX_CHECKS = 20, 500
# Newton's method takes at most this many steps at a time, on at most this many support vectors of a class.
NEWTON_STEPS, MAX_SUPPORT = 10, 512


class SVM(Classifier):
    """A linear support vector machine for each class, against all the others.

    It takes (N, D) rows, and gives (N, classes) scores. Each machine minimises `½ (‖w‖² + b²) + cost Σ max(0, 1 - y
    (w·x + b))²`, as scikit-learn's `LinearSVC` does. After KernelPCA, it is a kernel SVM.

    Parameters
    ----------
    cost : float or None, default None
        How much a training row inside the margin counts. None takes 100, with the rows scaled to a mean squared length
        of 1, so that their scale does not matter.

    Attributes
    ----------
    classes : (classes,) tensor
        The label that each column of scores stands for.
    weight : (classes, D) tensor
        The direction of each machine.
    bias : (classes,) tensor
        Its offset.

    References
    ----------
    Cortes and Vapnik, "Support-vector networks", 1995.

    Examples
    --------
    >>> from torchface import SVM, FaceDataset
    >>> faces = FaceDataset("demo", size=(28, 23), people=10)
    >>> x, y = faces.load() / 255, faces.targets
    >>> classifier = SVM().fit(x[::2], y[::2])
    >>> classifier.predict(x[[1, 11, 51]])  # three images that it has not seen
    tensor([0, 1, 5])
    """

    weight: Tensor
    bias: Tensor

    @checked
    def __init__(self, cost: Positive | None = None) -> None:
        super().__init__()
        self.cost = cost
        self.learns("weight", "bias")

    def learned_rows(self) -> Tensor:
        return self.weight

    def fit(self, x: Any, y: Any = None) -> Self:
        x, columns = self.training_set(x, y)
        # Training holds, in float64, a few copies of the rows, ADMM's state, and three matrices of dot products.
        self.require_room(x, besides=8 * (x.numel() + 2 * len(x) * len(self.classes) + 3 * min(x.shape) ** 2))
        scale = 1 if self.cost else float(x.square().sum(1).mean().sqrt()) or 1
        rows = F.pad(x.double() / scale, (0, 1), value=1)  # the bias is the weight of a constant feature
        signs = 2 * (torch.arange(len(self.classes), device=x.device)[:, None] == columns).double() - 1
        weight = _solve(rows, signs, self.cost or UNIT_COST)
        self.weight, self.bias = (weight[:, :-1] / scale).to(x.dtype), weight[:, -1].to(x.dtype).contiguous()
        return self

    def forward(self, x: Tensor) -> Tensor:
        return inner(x, self.weight) + self.bias

    def remove(self, column: int) -> None:
        self.weight, self.bias = without_row(self.weight, column), without_row(self.bias, column)


def _solve(rows: Tensor, signs: Tensor, cost: float) -> Tensor:
    """The (classes, D) weights for (classes, N) signs, from the dual problem.

    There the weights are `a X`, and `a` minimises `½ a X Xᵀ aᵀ - y·a + ‖a‖² / (4 cost)` with each entry on the side
    of its sign y. All the classes share X, so ADMM solves them together. Its first steps nearly find the support
    vectors, but its last digits come slowly, so Newton's method is tried now and then to finish a class exactly.
    """
    softness = 1 / (2 * cost)
    step = STEP_SHARE * float(rows.var(0, correction=0).sum()) + softness
    coder = admm.ridge_coder(rows, step)
    hat = admm.hat_matrix(rows, coder)
    smooth = partial(admm.times_hat, hat=hat, atoms=rows, coder=coder)
    # The classes share many support vectors. Where an N x N matrix is affordable, all the rows' products are kept.
    all_products = gram(rows) if hat.numel() else None

    def excess(state: Tensor) -> Tensor:
        return torch.addcmul(state, (state * signs).clamp_(min=0), signs, value=-step / (step + softness))

    weight, unsettled = rows.new_empty((len(signs), rows.shape[1])), torch.arange(len(signs), device=rows.device)
    state = ridge_solution = (signs - smooth(signs)) / step
    for check in range(1, MAX_CHECKS + 1):
        before = admm.take_steps(state, ridge_solution, smooth, excess, STEPS_BETWEEN_CHECKS - 1)
        state = admm.take_steps(before, ridge_solution, smooth, excess, 1)
        # Of ADMM's two estimates of `a`, that of the quadratic part errs far less in the directions that X magnifies.
        reflected = state - 2 * excess(state)
        estimate = (ridge_solution + reflected - smooth(reflected)) @ rows
        is_settled = step * (state - before).abs().amax(1) < TOLERANCE
        if check.bit_count() == 1:  # at checks 1, 2, 4, 8 and so on
            exact, is_exact = _newton(rows, all_products, signs, estimate, softness)
            estimate, is_settled = torch.where(is_exact[:, None], exact, estimate), is_settled | is_exact
        weight[unsettled] = estimate
        if is_settled.all():
            return weight
        unsettled, signs, state, ridge_solution = (x[~is_settled] for x in (unsettled, signs, state, ridge_solution))
    notify("The SVM had not converged when its training ended. Lower svm.cost, or leave it at its default")
    return weight


def _newton(
    rows: Tensor, all_products: Tensor | None, signs: Tensor, weight: Tensor, softness: float
) -> tuple[Tensor, Tensor]:
    """Improves the weights, and says for each class whether they are now the exact optimum (Keerthi and DeCoste, 2005).

    Only the support vectors, the rows inside the margin, have any loss, and it is a squared error. So a step is ridge
    regression on those rows. Once a step leaves the same rows inside the margin, it has found the optimum.
    """
    weight, is_support = weight.clone(), signs * inner(weight, rows) < 1
    is_exact = torch.zeros_like(is_support[:, 0])
    for _ in range(NEWTON_STEPS):
        counts = is_support.sum(1)
        if not len(classes := (~is_exact & (counts <= MAX_SUPPORT)).nonzero()[:, 0]):
            break
        most = max(1, int(counts[classes].max()))
        mixes = torch.zeros_like(signs)
        width = max(most, rows.shape[1]) if all_products is None else most
        for part in classes.split(rows_per_tile(most * width, rows.device)):
            # A class with fewer support vectors is padded with rows of zeros, which change nothing.
            counted, chosen = is_support[part].to(rows.dtype).topk(most)
            products = _products_among(chosen, rows, all_products).mul_(counted[:, :, None] * counted[:, None])
            products.diagonal(dim1=1, dim2=2).add_(softness)
            mixes[part[:, None], chosen] = torch.linalg.solve_ex(
                products, signs[part].gather(1, chosen) * counted
            ).result
        weight[classes] = mixes[classes] @ rows
        inside = signs[classes] * inner(weight[classes], rows) < 1
        is_exact[classes] = (inside == is_support[classes]).all(1) & weight[classes].isfinite().all(1)
        is_support[classes] = inside
    return weight, is_exact


def _products_among(chosen: Tensor, rows: Tensor, all_products: Tensor | None) -> Tensor:
    """For each of some lists of M row numbers, the M x M dot products of those rows."""
    if all_products is not None:
        return all_products[chosen[:, :, None], chosen[:, None]]
    support = rows[chosen]
    return support @ support.mT
