"""Scaling each row to one length."""

from torch import Tensor

from torchface.settings import Positive, checked
from torchface.stages.inputs import as_float
from torchface.stages.stage import Stage


class UnitLength(Stage):
    """Scales each image or row to the same length, so that its brightness no longer counts.

    It keeps the shape, and learns nothing.

    Parameters
    ----------
    weight : float, default 1
        The squared length that each one gets. At the end of a branch, this is the branch's share in cosines and squared
        distances.

    Examples
    --------
    >>> from torchface import FaceDataset, UnitLength
    >>> x = FaceDataset("demo", size=(28, 23), people=10).load() / 255
    >>> round(float(UnitLength()(x)[0].norm()), 4)
    1.0
    """

    @checked
    def __init__(self, weight: Positive = 1.0) -> None:
        super().__init__()
        self.weight = weight

    def forward(self, x: Tensor) -> Tensor:
        rows = as_float(x).flatten(1)
        return (rows * (self.weight**0.5 / rows.norm(dim=1, keepdim=True).clamp(min=1e-12))).view(x.shape)
