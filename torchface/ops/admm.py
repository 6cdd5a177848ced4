"""The alternating direction method of multipliers (ADMM), for many problems that share one matrix.

Each row `a` minimises `½ a G aᵀ - q·a + g(a)`, where `G = X Xᵀ` holds the dot products of some atoms X. The term `g` is
simple to minimise on its own: the L1 penalty of sparse codes, the ban on negative codes, or the constraint of an SVM.
ADMM alternates between the two parts. The quadratic part takes one product with a matrix that is inverted once, so a
step for all the rows is one matrix product. See Boyd et al., "Distributed optimization and statistical learning", 2011.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from torchface.ops.products import gram, inner

# Each step goes this many times as far as plain ADMM would, which nearly halves their number.
OVER_RELAXATION = 1.8


def ridge_coder(atoms: Tensor, ridge: float) -> Tensor:
    """`(G + ridge I)⁻¹ X` in float64, (N, D). A row's products with it are its ridge-regression code in the atoms."""
    atoms = atoms.double()
    is_wide = len(atoms) <= atoms.shape[1]
    matrix = gram(atoms if is_wide else atoms.T)
    # The second term is the smallest ridge that rounding does not swallow. It keeps the matrix invertible.
    matrix.diagonal().add_(ridge + 1e-13 * matrix.diagonal().sum())
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(matrix))
    return inverse @ atoms if is_wide else atoms @ inverse


def hat_matrix(atoms: Tensor, coder: Tensor) -> Tensor:
    """`G (G + ρ I)⁻¹`, from the `ridge_coder` for ρ. It is empty if a product with its two factors is cheaper."""
    return coder @ atoms.to(coder).T if len(atoms) < 2 * atoms.shape[1] else coder.new_empty(0)


def times_hat(rows: Tensor, hat: Tensor, atoms: Tensor, coder: Tensor) -> Tensor:
    return inner(rows, hat) if hat.numel() else inner(inner(rows, atoms.T), coder)


def take_steps(
    state: Tensor,
    ridge_solution: Tensor,
    smooth: Callable[[Tensor], Tensor],
    excess: Callable[[Tensor], Tensor],
    count: int,
) -> Tensor:
    """Moves `state` on by so many steps. The solution so far is then `state - excess(state)`.

    The state is the solution plus the scaled dual variable. `ridge_solution` is `q (G + ρ I)⁻¹`, and `smooth`
    multiplies rows by the hat matrix. `excess` gives what minimising `g(a) + ρ/2 ‖a - state‖²` takes from the state.
    """
    for _ in range(count):
        dual = excess(state)
        change = smooth(torch.add(state, dual, alpha=-2)).add_(dual).sub_(ridge_solution)
        state = torch.add(state, change, alpha=-OVER_RELAXATION)
    return state
