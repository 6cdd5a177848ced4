"""Sparse representation (Wright, Yang, Ganesh, Sastry and Ma, 2009)."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.classifiers.residual import ResidualClassifier
from torchface.ops import admm
from torchface.ops.graphs import Graph
from torchface.ops.precision import full_precision
from torchface.ops.products import inner
from torchface.ops.streams import map_rows
from torchface.settings import Positive, checked
from torchface.stages.inputs import as_tensor

# ADMM's rho is the penalty over this number. A step then shrinks each entry of a code by this much.
SHRINKAGE = 0.02
# A probe is done once a step moves its state by less than this length. Probes have unit length.
TOLERANCE = 3e-4
# The steps shrink steadily, so a class whose residual leads by this many times the last step's length keeps its lead.
SAFE_LEAD = 100
# That does not hold for shorter rows than this. They have many codes that are nearly as good, and drift among those.
MIN_WIDTH_FOR_LEAD = 100
STEPS_BETWEEN_CHECKS, MAX_CHECKS = 10, 500


class SRC(ResidualClassifier):
    """Sparse representation: it rebuilds a face from as few training images as it can, and asks whose they are.

    It takes (N, D) rows, scales them to a length of 1, and gives (N, classes) scores. The code `a` of a face `t`
    minimises `½ ‖t - aX‖² + penalty ‖a‖₁`, where X holds the training rows. A class's score is minus the distance from
    the face to that class's part of the mixture. No gradient flows through it.

    Parameters
    ----------
    penalty : float, default 0.001
        A larger one makes the code use fewer training images.

    Attributes
    ----------
    classes : (classes,) tensor
        The label that each column of scores stands for.
    gallery : (N, D) tensor
        The training rows, at a length of 1.

    References
    ----------
    Wright, Yang, Ganesh, Sastry and Ma, "Robust face recognition via sparse representation", 2009.

    Examples
    --------
    >>> from torchface import SRC, FaceDataset
    >>> faces = FaceDataset("demo", size=(28, 23), people=10)
    >>> x, y = faces.load() / 255, faces.targets
    >>> classifier = SRC().fit(x[::2], y[::2])
    >>> classifier.predict(x[[1, 11, 51]])  # three images that it has not seen
    tensor([0, 1, 5])
    """

    why_not_exportable = (
        "it takes as many steps as each face needs, and an ONNX export has a fixed number. crc can be exported"
    )

    coder: Tensor
    hat: Tensor

    @checked
    def __init__(self, penalty: Positive = 1e-3) -> None:
        super().__init__()
        self.penalty = penalty
        self.learns("coder", "hat")

    def prepare(self, gallery: Tensor, graph: Graph, class_products: Tensor) -> None:
        coder = admm.ridge_coder(gallery, self.penalty / SHRINKAGE)
        self.coder, self.hat = coder.to(gallery.dtype), admm.hat_matrix(gallery, coder).to(gallery.dtype)

    def codes(self, probes: Tensor, only_the_winner: bool = False) -> Tensor:
        """The sparse (Q, N) codes of (Q, D) probes of unit length.

        Each probe stops by itself, so its code does not depend on the others in the batch. With `only_the_winner`, it
        stops as soon as one class is so far ahead that the remaining steps would not change the name.
        """
        smooth = partial(admm.times_hat, hat=self.hat, atoms=self.gallery, coder=self.coder)
        excess = partial(torch.clamp, min=-SHRINKAGE, max=SHRINKAGE)
        state = ridge_codes = inner(probes, self.coder)
        finished, unfinished = torch.empty_like(state), torch.arange(len(state), device=state.device)
        for _ in range(MAX_CHECKS):
            before = admm.take_steps(state, ridge_codes, smooth, excess, STEPS_BETWEEN_CHECKS - 1)
            finished[unfinished] = state = admm.take_steps(before, ridge_codes, smooth, excess, 1)
            step = torch.linalg.vector_norm(state - before, dim=1)
            is_moving = step > TOLERANCE
            if only_the_winner and len(self.classes) > 1 and probes.shape[1] >= MIN_WIDTH_FOR_LEAD:
                best, second = self.residuals(probes[unfinished], state - excess(state)).topk(2, largest=False).values.T
                is_moving &= second - best < SAFE_LEAD * step
            if not len(moving := is_moving.nonzero()[:, 0]):
                break
            state, ridge_codes, unfinished = state[moving], ridge_codes[moving], unfinished[moving]
        return finished - excess(finished)

    def forward(self, x: Tensor) -> Tensor:
        probes = F.normalize(x.detach())
        return -self.residuals(probes, self.codes(probes))

    def best_columns(self, x: Any) -> Tensor:
        def winners(rows: Tensor) -> Tensor:
            probes = F.normalize(self.checked_input(rows).detach())
            return self.residuals(probes, self.codes(probes, only_the_winner=True)).argmin(1)

        x = as_tensor(x, self.device)
        return map_rows(full_precision(winners), x, self.rows_at_once(x))
