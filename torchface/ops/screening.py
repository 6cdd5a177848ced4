"""The CPU's fast path to exact Euclidean neighbours: rule most of the gallery out with a cheap product.

Gallery rows are sorted by length and cut into groups. The largest inner product of a query with a group bounds the
distance to all of its members from below, with allowance for every rounding error. Only the groups whose bound
beats the k-th best distance known are then measured exactly, so the answer is that of a full search.
"""

from functools import cached_property

import torch
from torch import Tensor

from torchface.ops.codings import Centred, coarse_coding
from torchface.ops.products import inner

GROUP = 16
SCREEN_ROWS = 1 << 17  # gallery rows screened at once
TILE_ROWS = 1024
MAX_BOUNDS = 1 << 22  # groups times queries held at once


def worth_screening(queries: Tensor, gallery: Tensor, k: int) -> bool:
    on_cpu = gallery.device.type == "cpu" and gallery.dtype == torch.float32
    return len(queries) >= 32 and min(len(gallery), SCREEN_ROWS // 2) >= max(2048, 32 * GROUP * k) and on_cpu


class Screen:
    """A gallery in a cheaper coding. Rows of similar length form groups, which are ruled out as a whole."""

    def __init__(self, gallery: Tensor, coding: Centred) -> None:
        self.gallery, self.coding, self.shrink = gallery, coding, 1 - coding.rounding
        codes, squares, errors = map(torch.cat, zip(*map(coding, gallery.split(4096)), strict=True))
        order = squares.argsort()
        # The last group is filled up with its last member, whose repeats are dropped from the answer.
        self.members = torch.cat([order, order[-1:].expand(-len(order) % GROUP**2)]).view(-1, GROUP)
        self.codes = codes.index_select(0, self.members.flatten())
        self.squares = (squares[self.members[:, :1]].double() * self.shrink).to(squares.dtype)
        self.errors = errors[self.members].amax(1)

    def _bounds(self, codes: Tensor) -> Tensor:
        """For each group and query, a lower bound on the squared distance of the codes, less the query's square."""
        bounds = self.squares.new_empty((len(self.members), len(codes)))
        for tile, best in zip(self.codes.split(TILE_ROWS), bounds.split(TILE_ROWS // GROUP), strict=True):
            torch.amax(inner(tile, codes).view(-1, GROUP, len(codes)), dim=1, out=best)
        return torch.sub(self.squares, bounds, alpha=2, out=bounds)

    def _measure(self, queries: Tensor, query_index: Tensor, groups: Tensor) -> Tensor:
        """The distances from the given queries to the members of the paired groups: (pairs, GROUP)."""
        result = queries.new_empty((len(groups), GROUP))
        step = max(1, (1 << 18) // (GROUP * queries.shape[1]))
        pairs = zip(query_index.split(step), self.members[groups].split(step), result.split(step), strict=True)
        for index, members, out in pairs:
            rows = self.gallery.index_select(0, members.flatten()).view(len(index), GROUP, queries.shape[1])
            torch.linalg.vector_norm(rows.sub_(queries.index_select(0, index)[:, None]), dim=2, out=out)
        return result

    def search(self, queries: Tensor, k: int) -> tuple[Tensor, Tensor] | None:
        """The exact neighbours, or None if too little can be ruled out."""
        codes, squares, errors = self.coding(queries)
        everyone = torch.arange(len(queries))
        # The groups are themselves gathered into bundles, since choosing among a few numbers is much faster than among
        # many.
        bounds = self._bounds(codes).view(-1, GROUP, len(queries))
        bundle_bounds = bounds.amin(1)

        # Any k rows bound the k-th distance from above. The most promising groups give a tight bound.
        bundles = bundle_bounds.T.topk(k, dim=1, largest=False, sorted=False).indices.flatten()
        query_index = everyone.repeat_interleave(k)
        groups = bundles * GROUP + bounds[bundles, :, query_index].argmin(1)
        first = self._measure(queries, query_index, groups)
        first[groups[:, None] * GROUP + torch.arange(GROUP) >= len(self.gallery)] = torch.inf
        reach = first.view(len(queries), -1).topk(k, dim=1, largest=False).values[:, -1] * (1 + 1e-4)

        def limit(group_errors: Tensor, index: Tensor) -> Tensor:
            farthest = reach[index] / self.coding.step + errors[index] + group_errors
            return farthest.square() - squares[index] * self.shrink

        bundle_errors = self.errors.view(-1, GROUP)
        bundles, open_index = (bundle_bounds <= limit(bundle_errors.amax(1, keepdim=True), everyone)).nonzero().T
        pair, member = (
            (bounds[bundles, :, open_index] <= limit(bundle_errors[bundles], open_index[:, None])).nonzero().T
        )
        if len(pair) > bounds.numel() * self.coding.worthwhile_share:
            return None
        more_index, more_groups = open_index[pair], bundles[pair] * GROUP + member
        unmeasured = (groups.view(-1, k)[more_index] != more_groups[:, None]).all(1)
        more_index, more_groups = more_index[unmeasured], more_groups[unmeasured]
        found = torch.cat([first, self._measure(queries, more_index, more_groups)])
        query_index, groups = torch.cat([query_index, more_index]), torch.cat([groups, more_groups])

        pair, member = (found <= reach[query_index, None]).nonzero().T
        place = groups[pair] * GROUP + member
        real = place < len(self.gallery)
        return self._rank(queries, query_index[pair[real]], self.members.flatten()[place[real]], k)

    def _rank(self, queries: Tensor, query_index: Tensor, rows: Tensor, k: int) -> tuple[Tensor, Tensor] | None:
        """The best k of each query's candidates, measured in float64 so that both paths round alike."""
        counts = torch.bincount(query_index, minlength=len(queries))
        if counts.min() < k:  # only when squares overflow
            return None
        step = max(1, (1 << 18) // queries.shape[1])
        pairs = zip(query_index.split(step), rows.split(step), strict=True)
        exact = torch.cat([(self.gallery[row].double() - queries[index]).norm(dim=1) for index, row in pairs]).float()
        order = rows.add(exact.view(torch.int32), alpha=1 << 32).argsort()
        order = order[query_index[order].argsort(stable=True)]
        best = order[(counts.cumsum(0) - counts)[:, None] + torch.arange(k)]
        return exact[best], rows[best]


class Screens:
    """Searches with a coarse coding first, if one suits. If that rules out too few rows, it uses the finest."""

    def __init__(self, gallery: Tensor, query_count: int) -> None:
        self.gallery = gallery
        self.query_rows = max(32, min(2048, MAX_BOUNDS * GROUP // len(gallery)))
        self.sample = gallery[:: max(1, len(gallery) // 2048)]
        coding = coarse_coding(self.sample, query_count)
        self.coarse = Screen(gallery, coding) if coding else None

    @cached_property
    def fine(self) -> Screen:
        return Screen(self.gallery, Centred(self.sample))

    def search(self, queries: Tensor, k: int) -> tuple[Tensor, Tensor] | None:
        if self.coarse and (found := self.coarse.search(queries, k)):
            return found
        self.coarse = None
        return self.fine.search(queries, k)
