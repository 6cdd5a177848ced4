"""The base of projections that keep the images that a graph links close together (Yan et al., 2007)."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

from torch import Tensor

from torchface.errors import UserError
from torchface.features.nested import Nested
from torchface.features.projection import Projection
from torchface.ops.eigen import fix_signs, generalized_eigenpairs
from torchface.ops.graphs import Graph, class_graph, neighbor_graph
from torchface.settings import Count, NonNegative, checked
from torchface.stages.inputs import training_labels, training_rows

# Without labels, there is no number of classes to go by.
UNLABELLED_COMPONENTS = 50


class GraphEmbedding(Nested, Projection):
    """Projects centred rows Z on the leading solutions of `ZᵀAZ v = λ (ZᵀDZ + ridge · mean(D) · I) v`, at unit length.

    A subclass makes the matrix A and the diagonal matrix D from the graph.
    """

    # The default ridge, for rows whose mean squared length is 1.
    unit_ridge: ClassVar[float]

    @checked
    def __init__(
        self, components: Count | None = None, ridge: NonNegative | None = None, neighbors: Count | None = None
    ) -> None:
        super().__init__()
        self.components = components
        self.ridge = ridge
        self.neighbors = neighbors
        self.learns("eigenvalues")

    def problem(self, graph: Graph, x: Tensor, centred: Tensor) -> tuple[Callable[[Tensor], Tensor], Tensor]:
        """A function from any (N, M) rows Y to `YᵀAY`, and the (N,) diagonal of D."""
        raise NotImplementedError

    def fit(self, x: Any, y: Any = None) -> Self:
        """`y` is not needed if `neighbors` is set."""
        x = training_rows(x, self.device)
        graph, usual_count = self._graph(x, y)
        # In float64: the rows a few times over, the blocks, and the matrices of the eigenproblem.
        blocks = graph.members.numel() * (x.shape[1] + 4 * graph.members.shape[1])
        self.require_room(x, besides=2 * (4 * x.numel() + blocks + 6 * min(x.shape) ** 2))

        rows = x.double()
        mean, centred = rows.mean(0), rows - rows.mean(0)
        numerator, degrees = self.problem(graph, rows, centred)
        ridge = self.unit_ridge * float(rows.norm()) ** 2 / len(rows) if self.ridge is None else self.ridge
        wanted = self.components or usual_count
        values, directions = generalized_eigenpairs(centred, numerator, degrees, ridge * float(degrees.mean()), wanted)
        if not len(values):
            raise UserError(f"{type(self).__name__} finds no direction in which the linked images differ.")
        if self.components:
            self.limit("components", wanted, len(values), f"the training data gives only {len(values)}")
        basis = fix_signs(directions / directions.norm(dim=1, keepdim=True))
        self.mean, self.basis, self.eigenvalues = mean.to(x.dtype), basis.to(x.dtype), values.to(x.dtype)
        return self

    def _graph(self, x: Tensor, y: Any) -> tuple[Graph, int]:
        """The graph, and the number of components that suits it."""
        if len(x) < 2:
            raise UserError(f"{type(self).__name__} needs two training images or more.")
        if self.neighbors:
            count = self.limit("neighbors", self.neighbors, len(x) - 1, f"there are only {len(x)} training images")
            return neighbor_graph(x, count), UNLABELLED_COMPONENTS
        labels = training_labels(y, len(x), x.device)
        if (classes := len(labels.unique())) == len(x):
            raise UserError(
                f"{type(self).__name__} links the images of one person, but nobody has two. "
                "Set neighbors, such as 5, to link the nearest images instead."
            )
        largest = int(labels.unique(return_counts=True)[1].max())
        self.require_room(x, besides=8 * len(x) * largest)
        return class_graph(labels), max(1, classes - 1)
