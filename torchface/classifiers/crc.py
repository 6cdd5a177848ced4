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
    """Collaborative representation: it rebuilds a face from all the training images, and asks whose help most.

    It takes (N, D) rows, scales them to a length of 1, and gives (N, classes) scores. The code `a` of a face `t`
    minimises `‖t - aX‖² + penalty ‖a‖²`, where X holds the training rows. A class's score is minus the distance from
    the face to that class's part of the mixture, divided by the length of its part of the code.

    Parameters
    ----------
    penalty : float, default 0.001
        A larger one spreads the code more evenly over the training images.

    Attributes
    ----------
    classes : (classes,) tensor
        The label that each column of scores stands for.
    gallery : (N, D) tensor
        The training rows, at a length of 1.

    References
    ----------
    Zhang, Yang and Feng, "Sparse representation or collaborative representation: which helps face recognition?", 2011.

    Examples
    --------
    >>> from torchface import CRC, FaceDataset
    >>> faces = FaceDataset("demo", size=(28, 23), people=10)
    >>> x, y = faces.load() / 255, faces.targets
    >>> classifier = CRC().fit(x[::2], y[::2])
    >>> classifier.predict(x[[1, 11, 51]])  # three images that it has not seen
    tensor([0, 1, 5])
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
