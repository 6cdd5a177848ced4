"""The base of classifiers that rebuild a probe from the training images, and ask whose images do that best."""

from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.classifiers.gallery import GalleryClassifier
from torchface.ops.graphs import Graph, class_graph
from torchface.ops.products import class_sums, inner


class ResidualClassifier(GalleryClassifier):
    """Codes a probe t as a mixture `a X` of the training rows, all at unit length. A subclass finds the code.

    A class's residual is `‖t - a_c X_c‖`: how far the probe is from the part of the mixture that its rows make.
    """

    matches_templates = True

    # The fields of the `class_graph`, and the dot products of the rows that it links.
    members: Tensor
    places: Tensor
    class_products: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.learns("members", "places", "class_products")

    def fit(self, x: Any, y: Any = None) -> Self:
        x, columns = self.training_set(x, y)
        self._learn(F.normalize(x), columns)
        return self

    def add(self, x: Tensor, column: int) -> None:
        rows = F.normalize(self.checked_input(x))
        self._learn(torch.cat([self.gallery, rows]), F.pad(self.columns, (0, len(rows)), value=column))

    def remove(self, column: int) -> None:
        super().remove(column)
        self._learn(self.gallery, self.columns)

    def _learn(self, gallery: Tensor, columns: Tensor) -> None:
        largest = int(columns.unique(return_counts=True)[1].max())
        # In float64: the rows a few times over, the classes' blocks, and the smaller Gram matrix with its inverse.
        self.require_room(gallery, besides=8 * (gallery.numel() + 2 * len(gallery) * largest + min(gallery.shape) ** 2))
        graph = class_graph(columns)
        products = graph.products(gallery.double()) * graph.linked
        self.prepare(gallery, graph, products)
        self.gallery, self.columns = gallery, columns
        self.members, self.places, self.class_products = graph.members, graph.places, products.to(gallery.dtype)

    def prepare(self, gallery: Tensor, graph: Graph, class_products: Tensor) -> None:
        """Computes whatever `forward` needs to find codes."""
        raise NotImplementedError

    def rows_at_once(self, x: Tensor) -> int:
        return max(64, min(4096, (1 << (19 if x.is_cpu else 25)) // max(1, len(self.gallery))))

    def residuals(self, probes: Tensor, codes: Tensor) -> Tensor:
        """(Q, D) probes of unit length and their (Q, N) codes -> (Q, classes).

        It is `‖t‖² - 2 a_c X_c t + a_c X_c X_cᵀ a_cᵀ` under the root, so no rebuilt image is ever formed.
        """
        by_row = codes.T.contiguous()
        # Each row is picked by its block and its seat there, since torch 2.11 cannot export flattening the blocks.
        seats = self.members.shape[1]
        mixed = (self.class_products @ by_row[self.members])[self.places // seats, self.places % seats]
        return self.unexplained(by_row * (2 * inner(self.gallery, probes) - mixed))

    def unexplained(self, explained: Tensor) -> Tensor:
        """The (Q, classes) residuals, from the (N, Q) share of each probe's squared length that each row explains.

        A blank probe has nothing to explain. It counts as having unit length, so that it matches nobody.
        """
        return (1 - self.by_class(explained)).clamp(min=1e-12).sqrt()

    def by_class(self, values: Tensor) -> Tensor:
        """(N, Q) -> (Q, classes) sums."""
        return class_sums(values, self.columns, len(self.classes)).T
