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
    """Projects rows on the directions in which neighbours best rebuild each image: (N, D) -> (N, components).

    An image's neighbours are that person's other images. With `neighbors`, they are that many nearest ones instead,
    and no labels are needed. The other settings, and what it has after `fit`, are those of `LPP`, but the default
    `ridge` is 0.00001 times the rows' mean squared length.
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
