"""Neighbourhood preserving embedding (He, Cai, Yan and Zhang, 2005)."""

from collections.abc import Callable

import torch
from torch import Tensor

from torchface.features.graph_embedding import GraphEmbedding
from torchface.features.projection import directions_shown
from torchface.ops.graphs import Graph, rebuilding_weights
from torchface.stages.diagnostics import Inspection, Pictures

# Just enough to give copies of one image a single best set of weights.
REBUILDING_RIDGE = 1e-8


class NPE(GraphEmbedding):
    """Neighbourhood preserving embedding.

    It writes each image as a mixture of the images that it is linked to, and finds the directions along which those
    mixtures still fit best. It takes (N, D) rows, and gives (N, components) scores.

    Parameters
    ----------
    components : int or None, default None
        How many directions to keep. None keeps one fewer than there are classes, or 50 with `neighbors`.
    ridge : float or None, default None
        It is added to the diagonal of the eigenproblem, which keeps a few images from being fitted too closely. None
        takes 0.00001 times the mean squared length of the rows, so that their scale does not matter.
    neighbors : int or None, default None
        If it is set, each image is linked to so many nearest images, and no labels are needed. None links the images of
        each person.

    Attributes
    ----------
    mean : (D,) tensor
        The mean of the training rows.
    basis : (components, D) tensor
        The directions, as rows of length 1.
    eigenvalues : (components,) tensor
        The eigenvalue of each direction, falling.

    References
    ----------
    He, Cai, Yan and Zhang, "Neighborhood preserving embedding", 2005.

    Examples
    --------
    >>> from torchface import NPE, FaceDataset
    >>> x = FaceDataset("demo", size=(28, 23), people=10).load() / 255
    >>> NPE(components=15, neighbors=5).fit(x)(x).shape
    torch.Size([100, 15])
    """

    # Under changing light, a person's images rebuild each other in the directions of the light too. Those vary most, so
    # Cai's ridge of 0.01 makes them the leading ones, and Yale B's rate falls as the training images grow in number.
    unit_ridge = 1e-5

    def problem(self, graph: Graph, x: Tensor, centred: Tensor) -> tuple[Callable[[Tensor], Tensor], Tensor]:
        weights = rebuilding_weights(graph, centred, REBUILDING_RIDGE)

        def numerator(rows: Tensor) -> Tensor:
            # YᵀY - (Y - WY)ᵀ(Y - WY), multiplied out so that it takes one product.
            rebuilt = graph.times(weights, rows)
            half = (rows - rebuilt / 2).T @ rebuilt
            return half + half.T

        return numerator, torch.ones_like(x[:, 0])

    def diagnostics(self, inspection: Inspection) -> list[Pictures]:
        return directions_shown(self.basis, inspection, "NPE faces")
