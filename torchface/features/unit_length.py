"""Scaling each row to one length."""

from torch import Tensor

from torchface.settings import Positive, checked
from torchface.stages.inputs import as_float
from torchface.stages.stage import Stage


class UnitLength(Stage):
    """Scales each image or row to a squared length of `weight`, and keeps its shape.

    At the end of a branch, `weight` is that branch's share in cosines and squared distances.
    """

    @checked
    def __init__(self, weight: Positive = 1.0) -> None:
        super().__init__()
        self.weight = weight

    def forward(self, x: Tensor) -> Tensor:
        rows = as_float(x).flatten(1)
        return (rows * (self.weight**0.5 / rows.norm(dim=1, keepdim=True).clamp(min=1e-12))).view(x.shape)
