"""Locality preserving projections: on faces, Laplacianfaces (He and Niyogi, 2003; He et al., 2005)."""

from collections.abc import Callable

import torch
from torch import Tensor

from torchface.features.graph_embedding import GraphEmbedding
from torchface.features.projection import directions_shown
from torchface.ops.graphs import Graph, cosine_weights
from torchface.ops.products import class_sums, symmetric_product
from torchface.stages.diagnostics import Inspection, Pictures


class LPP(GraphEmbedding):
    """Locality preserving projections, which on faces give Laplacianfaces.

    It links images that belong together, with their cosine as the weight of the link, and finds the directions along
    which linked images stay closest. It takes (N, D) rows, and gives (N, components) scores.

    Parameters
    ----------
    components : int or None, default None
        How many directions to keep. None keeps one fewer than there are classes, or 50 with `neighbors`.
    ridge : float or None, default None
        It is added to the diagonal of the eigenproblem, which keeps a few images from being fitted too closely. None
        takes 0.01 times the mean squared length of the rows, so that their scale does not matter.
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
    He, Yan, Hu, Niyogi and Zhang, "Face recognition using Laplacianfaces", 2005.

    Examples
    --------
    >>> from torchface import LPP, FaceDataset
    >>> faces = FaceDataset("demo", size=(28, 23), people=10)
    >>> x, y = faces.load() / 255, faces.targets
    >>> LPP().fit(x, y)(x).shape
    torch.Size([100, 9])
    """

    unit_ridge = 0.01  # as in Cai's code

    def problem(self, graph: Graph, x: Tensor, centred: Tensor) -> tuple[Callable[[Tensor], Tensor], Tensor]:
        # The matrix of weights has to be symmetric, so it is H + Hᵀ. A link that both ends make has half in each.
        halves = cosine_weights(graph, x) / (1 + self._is_mutual(graph))
        incoming = class_sums(halves.sum(1).view(-1, 1), graph.members.flatten(), len(x))[:, 0]

        def numerator(rows: Tensor) -> Tensor:
            if not self.neighbors:  # every link is mutual, so H is symmetric already
                return 2 * symmetric_product(rows, graph.times(halves, rows))
            half = rows.T @ graph.times(halves, rows)
            return half + half.T

        return numerator, graph.by_row(halves.sum(2)) + incoming

    def _is_mutual(self, graph: Graph) -> Tensor:
        if not self.neighbors:
            return torch.ones_like(graph.linked)
        return (graph.members[graph.members] == graph.members[:, :1, None]).any(2)[:, None]

    def diagnostics(self, inspection: Inspection) -> list[Pictures]:
        return directions_shown(self.basis, inspection, "Laplacianfaces")
