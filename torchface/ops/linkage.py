"""Average-linkage clustering, in memory that grows with the rows and not with their pairs.

The mean squared distance between two clusters follows from each one's mean row and mean squared length. Two clusters
that are each other's nearest would be merged by the one-at-a-time algorithm too, so all such pairs merge at once.
"""

import torch
from torch import Tensor

from torchface.ops.devices import rows_per_tile
from torchface.ops.products import inner
from torchface.progress import track


def average_linkage(x: Tensor, limit: float, by_dot_product: bool = False) -> Tensor:
    """(N, D) rows -> (N,) clusters, each named by its first row.

    Clusters merge while the mean squared distance between their rows is at most `limit`. With `by_dot_product`, that
    distance is taken to be 2 - 2 a·b, as it is between unit vectors, however long the rows are.
    """
    if not len(x):
        return x.new_zeros(0, dtype=torch.int64)
    # Distances do not change if the mean is subtracted, and smaller numbers lose less to rounding.
    means = x.clone() if by_dot_product else x - x.mean(0)
    sizes = torch.ones_like(means[:, 0])
    squares = sizes.clone() if by_dot_product else means.square().sum(1)
    cluster_of = alive = stale = torch.arange(len(x), device=x.device)
    nearest, distance = torch.zeros_like(alive), torch.zeros_like(sizes)
    while len(alive) > 1:
        distance[stale], nearest[stale] = _nearest(means, squares, stale, alive)
        # A merged cluster is never nearer than the nearer of its two parts was. So a cluster that has no other within
        # the limit now will never have one.
        alive = alive[distance[alive] <= limit]
        first = alive[(nearest[nearest[alive]] == alive) & (alive < nearest[alive])]
        if not len(first):  # equal distances can lead round in a ring
            first = alive[distance[alive].argsort()[:1]]
        second = nearest[first]

        share = sizes[second] / (sizes[first] + sizes[second])
        means[first] = means[first].lerp(means[second], share[:, None])
        squares[first] = squares[first].lerp(squares[second], share)
        sizes[first] += sizes[second]
        cluster_of = torch.arange(len(x), device=x.device).index_copy_(0, second, first)[cluster_of]
        alive = alive[~torch.isin(alive, second)]
        is_gone = ~torch.isin(nearest[alive], alive)
        stale = alive[is_gone | torch.isin(nearest[alive], first) | torch.isin(alive, first)]
    return cluster_of


def _nearest(means: Tensor, squares: Tensor, wanted: Tensor, among: Tensor) -> tuple[Tensor, Tensor]:
    """For each wanted cluster, the least mean squared distance to another, and which that is."""
    others, their_squares, distances, partners = means[among], squares[among], [], []
    for part in track(wanted.split(max(256, rows_per_tile(len(among), means.device))), "Grouping"):
        apart = torch.add(their_squares, inner(means[part], others), alpha=-2)
        least, place = apart.scatter_(1, torch.searchsorted(among, part)[:, None], torch.inf).min(1)
        distances.append(least + squares[part])
        partners.append(among[place])
    return torch.cat(distances), torch.cat(partners)
