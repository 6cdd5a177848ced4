"""Collaborative representation (Zhang, Yang and Feng, 2011)."""

import torch.nn.functional as F
from torch import Tensor

from torchface.classifiers.residual import ResidualClassifier
from torchface.ops.admm import ridge_coder
from torchface.ops.graphs import Graph
from torchface.ops.products import inner
from torchface.settings import Positive, checked

# A class that has no part in the code would score minus infinity.
LEAST_CODE_LENGTH = 1e-4


class CRC(ResidualClassifier):
    """Collaborative representation: (N, D) -> (N, classes) scores.

    The code `a` of a probe `t` minimises `‖t - aX‖² + penalty ‖a‖²`, and a class's score is `-‖t - a_c X_c‖ / ‖a_c‖`.
    Rows are scaled to unit length first.
    """

    coder: Tensor

    @checked
    def __init__(self, penalty: Positive = 1e-3) -> None:
        super().__init__()
        self.penalty = penalty
        self.learns("coder")

    def prepare(self, gallery: Tensor, graph: Graph, class_products: Tensor) -> None:
        self.coder = ridge_coder(gallery, self.penalty).to(gallery.dtype)

    def forward(self, x: Tensor) -> Tensor:
        probes = F.normalize(x)
        codes = inner(self.coder, probes)
        lengths = self.by_class(codes.square()).clamp(min=LEAST_CODE_LENGTH**2).sqrt()
        return -self.residuals(probes, codes.T) / lengths
