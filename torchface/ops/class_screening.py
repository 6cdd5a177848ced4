"""Each class's nearest member, from float32 products. The classes that may be among the best are measured exactly."""

import torch
from torch import Tensor

from torchface.ops.devices import rows_per_tile
from torchface.ops.products import inner
from torchface.ops.rough_squares import RoughSquares, exact_distances

PIECE = 16


class ClassScreen:
    """Finds each class's nearest row from quick, approximate distances, and measures exactly only where it matters.

    Each class is cut into pieces of up to `PIECE` rows, and pieces of the same size are stored together. The smallest
    distance in every piece is then one `amin` over an axis, which is many times faster than going through the rows.
    """

    def __init__(self, gallery: Tensor, labels: Tensor) -> None:
        self.gallery = gallery
        labels, order = labels.sort(stable=True)
        counts = torch.bincount(labels)
        turn = torch.arange(len(labels), device=labels.device) - (counts.cumsum(0) - counts)[labels]
        sizes, by_size = (counts[labels] - turn // PIECE * PIECE).clamp(max=PIECE).sort(stable=True)
        self.order = order[by_size]
        self.starts = (turn[by_size] % PIECE == 0).nonzero()[:, 0]
        self.sizes, self.labels = sizes[self.starts], labels[by_size[self.starts]]
        self.rough = RoughSquares(gallery, self.order)
        by_size_rows = enumerate(self.rough.rows.split(torch.bincount(sizes).tolist()))
        self.runs = [(size, rows) for size, rows in by_size_rows if len(rows)]
        self.query_rows = max(256, 4 * rows_per_tile(len(self.starts), gallery.device))

    def _by_piece(self, probes: Tensor) -> Tensor:
        """The smallest approximate squared distance from each query to each piece: (pieces, Q)."""
        least, done = probes.new_empty((len(self.starts), len(probes))), 0
        tile_rows = rows_per_tile(2 * len(probes), probes.device)
        for size, rows in self.runs:
            for tile in rows.split(size * max(1, tile_rows // size)):
                squares = inner(tile, probes).view(-1, size, len(probes))
                torch.amin(squares, dim=1, out=least[done : done + len(squares)])
                done += len(squares)
        return least

    def search(self, queries: Tensor, exact: int, out: Tensor) -> bool:
        """Fills the (Q, classes) tensor `out` with distances. The `exact` smallest in each row are measured exactly.

        It returns False if the approximate distances ruled out too few rows to save any time. `out` must then not be
        used.
        """
        probes = self.rough.probes(queries)
        by_piece, lengths = self._by_piece(probes), probes[:, -1]
        by_class = out.new_full(out.shape[::-1], torch.inf)
        out.copy_(by_class.scatter_reduce_(0, self.labels[:, None].expand_as(by_piece), by_piece, "amin").T)
        last = out.topk(min(exact, out.shape[1]), dim=1, largest=False).values[:, -1]
        pieces, index = (by_piece <= self.rough.reach(last, lengths)).nonzero().T
        holds_nearest = by_piece[pieces, index] <= self.rough.reach(out[index, self.labels[pieces]], lengths[index])
        pieces, index = torch.stack([pieces, index])[:, holds_nearest]
        # A sum that is not finite means that squares overflowed.
        if len(pieces) > max(4 * exact * len(queries), by_piece.numel() // 32) or not by_piece.sum().isfinite():
            return False
        places = index * out.shape[1] + self.labels[pieces]
        measured = self._measure(queries, index, pieces)
        out.clamp_(min=0).sqrt_().view(-1).scatter_reduce_(0, places, measured, "amin", include_self=False)
        return True

    def _measure(self, queries: Tensor, index: Tensor, pieces: Tensor) -> Tensor:
        """The exact distance from each given query to the nearest row of its piece, computed in float64."""
        steps = torch.arange(self.runs[-1][0], device=pieces.device).minimum(self.sizes[pieces, None] - 1)
        members = self.order[self.starts[pieces, None] + steps]
        return exact_distances(queries[index], self.gallery, members).amin(1)
