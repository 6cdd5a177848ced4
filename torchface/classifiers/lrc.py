"""Linear regression classification, or the nearest subspace (Naseem, Togneri and Bennamoun, 2010)."""

import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.classifiers.residual import ResidualClassifier
from torchface.errors import UserError
from torchface.ops.graphs import Graph
from torchface.ops.products import inner

# A direction in which a class's rows have less squared length than this is the rounding error of a copy.
LEAST_EIGENVALUE = 1e-11


class LRC(ResidualClassifier):
    """Linear regression classification: it rebuilds a face from each person's images in turn.

    It takes (N, D) rows, scales them to a length of 1, and gives (N, classes) scores. A class's score is minus the
    distance from the face to the span of that class's rows.

    Attributes
    ----------
    classes : (classes,) tensor
        The label that each column of scores stands for.
    gallery : (N, D) tensor
        The training rows, at a length of 1.

    References
    ----------
    Naseem, Togneri and Bennamoun, "Linear regression for face recognition", 2010.

    Examples
    --------
    >>> from torchface import LRC, FaceDataset
    >>> faces = FaceDataset("demo", size=(28, 23), people=10)
    >>> x, y = faces.load() / 255, faces.targets
    >>> classifier = LRC().fit(x[::2], y[::2])
    >>> classifier.predict(x[[1, 11, 51]])  # three images that it has not seen
    tensor([0, 1, 5])
    """

    spans: Tensor  # (N, D): for each class, orthonormal rows with the same span as its own

    def __init__(self) -> None:
        super().__init__()
        self.learns("spans")

    def prepare(self, gallery: Tensor, graph: Graph, class_products: Tensor) -> None:
        # (X Xᵀ)^(-1/2) X has orthonormal rows. The inverse root of a block keeps its classes apart.
        values, vectors = torch.linalg.eigh(class_products)
        is_kept = values > LEAST_EIGENVALUE
        # The kept eigenvectors have a length of 1, so their squared entries in a class's rows add up to its rank.
        ranks = graph.by_row(graph.linked.double() @ (vectors.square() * is_kept[:, None]).sum(2, keepdim=True))
        if ranks.max() > gallery.shape[1] - 0.5:
            raise UserError(
                f"LRC needs fewer images of a person than the {gallery.shape[1]} numbers that describe a face, or "
                "those images could rebuild any face at all. Keep more components, or use crc."
            )
        scales = values.clamp(min=LEAST_EIGENVALUE).rsqrt() * is_kept
        inverse_root = vectors * scales[:, None] @ vectors.mT * graph.linked
        self.spans = graph.by_row((inverse_root @ gallery[graph.members].double()).to(gallery.dtype))

    def forward(self, x: Tensor) -> Tensor:
        # The rows are orthonormal, so the squared length of the probe's projection is the sum of its squared dot
        # products with them.
        return -self.unexplained(inner(self.spans, F.normalize(x)).square())
