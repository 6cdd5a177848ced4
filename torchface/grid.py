"""Fitting many chains of stages at once, sharing whatever they have in common."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from torchface.errors import UserError
from torchface.ops.streams import Rows
from torchface.stages.classifier import Classifier
from torchface.stages.stage import FeatureSet, Stage


@dataclass(eq=False)
class _Node:
    stage: Stage
    parent: "_Node | None"
    error: UserError | None = None


def _grouped(nodes: Iterable[_Node], key: Callable[[_Node], Any]) -> Iterable[list[_Node]]:
    groups = defaultdict(list)
    for node in nodes:
        groups[key(node)].append(node)
    return groups.values()


class StageTree:
    """Chains that start alike share those stages. Stages of one kind and depth are fitted by one call.

    A chain is a list of descriptions, the last of a classifier, which `build` turns into stages.
    """

    def __init__(self, chains: Sequence[Sequence[Any]], build: Callable[[Any], Stage]) -> None:
        self._levels: list[dict[Hashable, _Node]] = [{} for _ in range(max(map(len, chains)))]
        self._chains: list[list[_Node]] = []
        for chain in chains:
            nodes: list[_Node] = []
            for level, description in zip(self._levels, chain, strict=False):
                parent = nodes[-1] if nodes else None
                if (key := (parent, repr(description))) not in level:
                    level[key] = _Node(build(description), parent)
                nodes.append(level[key])
            self._chains.append(nodes)

    def fit(self, data: FeatureSet) -> "StageTree":
        """A stage that cannot be fitted fails its own chains only."""
        inputs: dict[_Node | None, FeatureSet] = {None: data}
        for level in self._levels:
            outputs: dict[_Node | None, FeatureSet] = {}
            for nodes in _grouped(
                (node for node in level.values() if node.parent in inputs), lambda node: type(node.stage)
            ):
                results = nodes[0].stage.fit_together(
                    [node.stage for node in nodes], [inputs[node.parent] for node in nodes]
                )
                for node, result in zip(nodes, results, strict=True):
                    if isinstance(result, UserError):
                        node.error = result
                    else:
                        outputs[node] = result
            inputs = outputs
        return self

    def error(self, chain: int) -> UserError | None:
        return next((node.error for node in self._chains[chain] if node.error), None)

    def stages(self, chain: int) -> list[Stage]:
        if error := self.error(chain):
            raise error
        return [node.stage for node in self._chains[chain]]

    def siblings(self, chain: int, depth: int) -> list[Stage]:
        """The fitted stages of the same kind, on the same input, as that chain's stage at `depth`."""
        own = self._chains[chain][depth]
        alike = (node for node in self._levels[depth].values() if node.parent is own.parent and not node.error)
        return [node.stage for node in alike if type(node.stage) is type(own.stage)]

    def predict(self, x: Rows) -> list[Tensor | None]:
        """Each chain's labels, or None for a chain that failed."""
        inputs: dict[_Node | None, Rows] = {None: x}
        labels: dict[_Node, Tensor] = {}
        for level in self._levels:
            outputs: dict[_Node | None, Rows] = {}
            alive = (node for node in level.values() if node.parent in inputs and not node.error)
            for nodes in _grouped(alive, lambda node: (node.parent, type(node.stage))):
                first, rows = nodes[0].stage, inputs[nodes[0].parent]
                stages: list[Any] = [node.stage for node in nodes]
                if isinstance(first, Classifier):
                    labels.update(zip(nodes, first.predict_together(stages, rows), strict=True))
                else:
                    outputs.update(zip(nodes, first.transform_together(stages, rows), strict=True))
            inputs = outputs
        return [labels.get(nodes[-1]) for nodes in self._chains]
