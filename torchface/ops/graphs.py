"""Graphs that link each row to a few others, held as a stack of small dense blocks.

An N x N matrix of weights would be nearly all zeros. With blocks, one batched product does the work of a loop over the
classes or the images, on any device.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from torchface.ops.neighbors import nearest


class Graph(NamedTuple):
    """Block b has the rows `members[b]`. The first S of them get their links from this block, to any of its members."""

    members: Tensor  # (blocks, M) indices of rows
    linked: Tensor  # (blocks, S, M): whether a member is linked to another. Each is also linked to itself.
    places: Tensor  # (N,): where each row is among the blocks * S members that get links

    def times(self, weights: Tensor, rows: Tensor) -> Tensor:
        """`W @ rows`, for the N x N matrix W that has these (blocks, S, M) weights and is zero elsewhere."""
        return self.by_row(weights @ rows[self.members])

    def by_row(self, values: Tensor) -> Tensor:
        """From the order of the blocks to that of the rows: (blocks, S, ...) -> (N, ...)."""
        return values.flatten(0, 1)[self.places]

    def products(self, rows: Tensor) -> Tensor:
        """The (blocks, M, M) dot products among the members of each block."""
        grouped = rows[self.members]
        return grouped @ grouped.mT

    def linked_to_others(self) -> Tensor:
        return self.linked & ~torch.eye(*self.linked.shape[1:], dtype=torch.bool, device=self.linked.device)


def class_graph(labels: Tensor) -> Graph:
    """Links all the rows that have one label.

    Small classes share a block, so that one large class does not blow all the others up to its size.
    """
    _, classes, counts = labels.cpu().unique(return_inverse=True, return_counts=True)
    sorted_classes, order = classes.sort(stable=True)
    # In sorted order, a class belongs to the block in whose stretch of rows it starts.
    blocks = ((counts.cumsum(0) - counts) // counts.max())[sorted_classes]
    seats = torch.arange(len(order), device="cpu") - torch.searchsorted(blocks, blocks)
    shape = int(blocks[-1]) + 1, int(seats.max()) + 1

    # An empty seat repeats row 0, under a label of its own, so that no real row is linked to it.
    members = order.new_zeros(shape).index_put_((blocks, seats), order)
    owners = (-1 - torch.arange(shape[1], device="cpu")).repeat(shape[0], 1).index_put_((blocks, seats), sorted_classes)
    members, owners, places = (
        part.to(labels.device) for part in (members, owners, (blocks * shape[1] + seats)[order.argsort()])
    )
    return Graph(members, owners[:, :, None] == owners[:, None], places)


def neighbor_graph(rows: Tensor, k: int) -> Graph:
    """Links each row to the k others that are nearest to it. The links need not be mutual."""
    itself = torch.arange(len(rows), device=rows.device)
    found = nearest(rows, rows, k + 1)[1]
    # A row is usually its own nearest, but an exact copy may come before it.
    others = found.gather(1, (found == itself[:, None]).int().argsort(dim=1, stable=True)[:, :k])
    members = torch.cat([itself[:, None], others], dim=1)
    return Graph(members, torch.ones_like(members, dtype=torch.bool)[:, None], itself)


def cosine_weights(graph: Graph, rows: Tensor) -> Tensor:
    """The cosine of each link between two different rows. Rows that point apart are not drawn together, so get 0."""
    grouped, sources = rows[graph.members], slice(graph.linked.shape[1])
    lengths = torch.linalg.vector_norm(grouped, dim=2, keepdim=True).clamp(min=1e-12)
    cosines = grouped[:, sources] @ grouped.mT / (lengths[:, sources] * lengths.mT)
    return cosines.clamp(min=0) * graph.linked_to_others()


def rebuilding_weights(graph: Graph, rows: Tensor, ridge: float) -> Tensor:
    """For each row, the weights that sum to 1 and best rebuild it from the others that it is linked to.

    The error of row i is Σ r_j x_j, where r_i = 1 and the other r_j are minus the weights, so r sums to 0. The r with
    the least error is row i of the inverse of the group's centred dot products, scaled to make r_i = 1. So one inverse
    serves a whole class. `ridge` keeps it finite for rows that are copies, as a share of the usual squared distance.
    """
    size = graph.members.shape[1]
    averaging = graph.linked.expand(-1, size, -1).to(rows.dtype)
    in_group, averaging = averaging, averaging / averaging.sum(2, keepdim=True)
    identity = torch.eye(size, dtype=rows.dtype, device=rows.device)
    centring = identity - averaging
    centred = centring @ (graph.products(rows) * in_group) @ centring
    scale = graph.by_row(centred.diagonal(dim1=1, dim2=2)[:, : graph.linked.shape[1]]).mean()
    # Centring leaves the direction of all ones empty. It is filled for the inverse, and then taken out again.
    inverse = centring @ torch.linalg.inv(centred / scale.clamp(min=1e-300) + averaging + ridge * identity)
    inverse = inverse[:, : graph.linked.shape[1]]
    return -inverse / inverse.diagonal(dim1=1, dim2=2)[:, :, None].clamp(min=1e-300) * graph.linked_to_others()
