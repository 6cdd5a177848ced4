"""Non-negative matrix factorisation (Lee and Seung, 1999)."""

from functools import partial
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.errors import UserError
from torchface.features.pca import PCA
from torchface.features.projection import directions_shown
from torchface.ops import admm
from torchface.ops.products import inner
from torchface.settings import Count, Positive, checked
from torchface.stages.diagnostics import Inspection, Pictures
from torchface.stages.inputs import rows_like, training_rows
from torchface.stages.stage import Stage

DEFAULT_COMPONENTS = 50
# In training, each half of a round takes a few ADMM steps from where it last stopped (Huang et al., 2016).
STEPS_A_ROUND, ROUNDS_BETWEEN_CHECKS = 4, 10
# ADMM's rho there, as a share of each part's or code's squared length.
STEP_SHARE = 0.3
# A new row is coded from nothing, in a fixed number of steps, so that ONNX can hold them.
CODING_STEPS = 60
_negative_part = partial(torch.clamp, max=0)


class NMF(Stage):
    """Non-negative matrix factorisation, which describes a face as a sum of parts.

    Neither the parts nor their amounts may be negative, and both are chosen to rebuild the training rows with the least
    squared error. It takes (N, D) rows, and gives the (N, components) amounts.

    Parameters
    ----------
    components : int or None, default None
        How many parts to find. None takes 50, or as many as the data allows.
    iterations : int, default 200
        The most rounds of training.
    tolerance : float, default 0.0003
        Training ends once a round lowers the error by less than this share.

    Attributes
    ----------
    basis : (components, D) tensor
        The parts, as rows of length 1.

    References
    ----------
    Lee and Seung, "Learning the parts of objects by non-negative matrix factorization", 1999.

    Examples
    --------
    >>> from torchface import NMF, FaceDataset
    >>> x = FaceDataset("demo", size=(28, 23), people=10).load() / 255
    >>> amounts = NMF(components=8).fit(x)(x)
    >>> amounts.shape, bool((amounts >= 0).all())
    (torch.Size([100, 8]), True)
    """

    basis: Tensor
    coder: Tensor
    hat: Tensor

    @checked
    def __init__(self, components: Count | None = None, iterations: Count = 200, tolerance: Positive = 3e-4) -> None:
        super().__init__()
        self.components = components
        self.iterations = iterations
        self.tolerance = tolerance
        self.learns("basis", "coder", "hat")

    def learned_rows(self) -> Tensor:
        return self.basis

    @property
    def worked_out(self) -> dict[str, Any]:
        return {"components": len(self.basis)}

    def fit(self, x: Any, y: Any = None) -> Self:
        x = training_rows(x, self.device)
        if x.min() < 0:
            raise UserError("Negative values in data: NMF takes numbers that are never negative. Put it before pca.")
        if not x.any():
            raise UserError("NMF cannot find parts in training data that is all 0.")
        most = min(x.shape)
        count = min(DEFAULT_COMPONENTS, most)
        if self.components:
            count = self.limit("components", self.components, most, f"the training data is {len(x)} x {x.shape[1]}")
        self.require_room(x, besides=x.numel() + 8 * count * sum(x.shape))
        self.basis = self._parts(x, count)
        # ADMM is quickest with rho midway between the extreme eigenvalues, on a logarithmic scale.
        values = torch.linalg.eigvalsh(inner(self.basis, self.basis).double())
        coder = admm.ridge_coder(self.basis, float(values.clamp(min=1e-3).log().mean().exp()))
        self.coder, self.hat = coder.to(x.dtype), (coder @ self.basis.double().T).to(x.dtype)
        return self

    def _parts(self, x: Tensor, count: int) -> Tensor:
        """Solves for the codes and for the parts in turn, each with the other held."""
        parts = _first_parts(x, count).T.contiguous()
        code_state, part_state = x.new_zeros((len(x), count)), parts
        total, error = float(x.square().sum(dtype=torch.float64)), torch.inf
        for done in range(1, self.iterations + 1):
            code_state = _improved(code_state, inner(x, parts.T), parts.T @ parts)
            codes = code_state.clamp(min=0)
            products, code_products = inner(codes.T, x.T).T.contiguous(), codes.T @ codes
            part_state = _improved(part_state, products, code_products)
            parts = part_state.clamp(min=0)
            if done % ROUNDS_BETWEEN_CHECKS == 0:
                explained = (parts * (2 * products - parts @ code_products)).sum(dtype=torch.float64)
                before, error = error, max(0, total - float(explained)) ** 0.5
                if before - error <= ROUNDS_BETWEEN_CHECKS * self.tolerance * error:
                    break
        return F.normalize(parts.T).contiguous()

    def forward(self, x: Tensor) -> Tensor:
        ridge_codes = inner(x, self.coder)
        smooth = partial(inner, b=self.hat)
        return admm.take_steps(ridge_codes, ridge_codes, smooth, _negative_part, CODING_STEPS).clamp(min=0)

    def reconstruct(self, z: Any) -> Tensor:
        """(N, D) rows from their codes."""
        return rows_like(z, self.hat, "NMF") @ self.basis

    def diagnostics(self, inspection: Inspection) -> list[Pictures]:
        return directions_shown(self.basis, inspection, "NMF parts", "The first of the parts that a face is made of.")


def _first_parts(x: Tensor, count: int) -> Tensor:
    """The mean row and the positive side of each principal component, which need fewer rounds than a random start."""
    parts = F.normalize(x.mean(0, keepdim=True)).repeat(count, 1)
    if count > 1 and (x != x[0]).any():
        pca = PCA(count - 1)
        pca.clamp_to_data = True
        sides = pca.fit(x).basis.clamp(min=0)
        parts[1 : 1 + len(sides)] = F.normalize(sides)
    return parts


def _improved(state: Tensor, targets: Tensor, products: Tensor) -> Tensor:
    """A few ADMM steps towards the non-negative rows `a` that minimise `½ a products aᵀ - targets·a`.

    Each column gets a rho in proportion to its own entry of `products`, as the parts differ widely in length.
    """
    products = products.double()
    steps = (STEP_SHARE * products.diagonal()).clamp(min=1e-9 * products.diagonal().max() + 1e-30)
    inverse = torch.linalg.inv_ex(products + steps.diag()).inverse
    smooth = partial(inner, b=(inverse @ products).to(state.dtype))
    return admm.take_steps(state, inner(targets, inverse.to(state.dtype)), smooth, _negative_part, STEPS_A_ROUND)
