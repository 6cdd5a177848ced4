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
    """Projects rows on the directions in which linked images stay closest: (N, D) -> (N, components).

    Images of one person are linked, with their cosine as the weight. With `neighbors`, each image is linked to that
    many nearest ones instead, and no labels are needed. `components` is by default one fewer than the classes, or 50
    with `neighbors`. `ridge` is by default 0.01 times the rows' mean squared length, so their scale does not matter.

    After `fit` it has `mean` (D,), `basis` (components, D) with rows of unit length, and `eigenvalues`.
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
