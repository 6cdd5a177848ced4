"""Fitting many chains of stages at once, sharing whatever they have in common."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from torchface.errors import UserError, attempt
from torchface.ops.streams import collect
from torchface.stages import executor
from torchface.stages.feature_set import FeatureSet
from torchface.stages.stage import Stage


@dataclass(eq=False)
class _Node:
    stage: Any
    parent: "_Node | None"
    is_last: bool
    error: UserError | None = None


Inputs = dict[_Node | None, FeatureSet]


class StageTree:
    """Chains that start alike share those stages. Stages of one kind and depth are fitted by one call.

    A chain is a list of descriptions, the last of a classifier, which `build` turns into stages. It is also told
    whether the stage is a chain's last.
    """

    def __init__(self, chains: Sequence[Sequence[Any]], build: Callable[[Any, bool], Stage]) -> None:
        self._levels: list[dict[Hashable, _Node]] = [{} for _ in range(max(map(len, chains)))]
        self._chains: list[list[_Node]] = []
        for chain in chains:
            nodes: list[_Node] = []
            for level, description in zip(self._levels, chain, strict=False):
                parent = nodes[-1] if nodes else None
                is_last = len(nodes) == len(chain) - 1
                if (key := (parent, repr(description), is_last)) not in level:
                    level[key] = _Node(build(description, is_last), parent, is_last)
                nodes.append(level[key])
            self._chains.append(nodes)

    def fit(self, data: FeatureSet) -> "StageTree":
        """A stage that cannot be fitted fails its own chains only."""
        inputs: Inputs = {None: data}
        for level in self._levels:
            for nodes in _grouped(level, inputs, lambda node: type(node.stage)):
                errors = _fit_together([node.stage for node in nodes], [inputs[node.parent] for node in nodes])
                for node, error in zip(nodes, errors, strict=True):
                    node.error = error
            inputs = _outputs(level, inputs, executor.pass_on)
        return self

    @torch.no_grad()
    def predict(self, probes: FeatureSet) -> list[Tensor | None]:
        """Each chain's best column for each probe, or None for a chain that failed."""
        inputs: Inputs = {None: probes}
        columns: dict[_Node, Tensor] = {}
        for level in self._levels:
            for nodes in _grouped(level, inputs, lambda node: (node.parent, type(node.stage))):
                if nodes[0].is_last:
                    x, stages = collect(inputs[nodes[0].parent].floats()), [node.stage for node in nodes]
                    columns.update(zip(nodes, stages[0].best_columns_together(stages, x), strict=True))
            inputs = _outputs(level, inputs, executor.transform)
        return [columns.get(nodes[-1]) for nodes in self._chains]

    def error(self, chain: int) -> UserError | None:
        """Why that chain failed, if it did."""
        return next((node.error for node in self._chains[chain] if node.error), None)

    def stages(self, chain: int) -> list[Stage]:
        return [node.stage for node in self._chains[chain]]

    def following(self, start: Sequence[Any]) -> list[Stage]:
        """The fitted stages that come straight after those with these descriptions."""
        parent = None
        for level, description in zip(self._levels, start, strict=False):
            if (parent := level.get((parent, repr(description), False))) is None:
                return []
        nodes = self._levels[len(start)].values() if len(start) < len(self._levels) else ()
        return [node.stage for node in nodes if node.parent is parent and not node.error]


def _grouped(level: dict[Hashable, _Node], inputs: Inputs, key: Callable[[_Node], Any]) -> Iterable[list[_Node]]:
    """The nodes of chains that have not failed, by `key`."""
    groups = defaultdict(list)
    for node in level.values():
        if node.parent in inputs and not node.error:
            groups[key(node)].append(node)
    return groups.values()


def _fit_together(stages: list[Stage], data: list[FeatureSet]) -> list[UserError | None]:
    if isinstance(stages[0], executor.Composite) or not executor.learns(stages[0]):
        results = [attempt(executor.fit, stage, training) for stage, training in zip(stages, data, strict=True)]
        return [result if isinstance(result, UserError) else None for result in results]
    return executor.fit_together(stages, data)


def _outputs(level: dict[Hashable, _Node], inputs: Inputs, step: executor.Step) -> Inputs:
    outputs: Inputs = {}
    for nodes in _grouped(level, inputs, lambda node: (node.parent, type(node.stage))):
        if not nodes[0].is_last:
            stages, data = [node.stage for node in nodes], inputs[nodes[0].parent]
            results = stages[0].transform_together(stages, lambda stage, data=data: step(stage, data))
            outputs.update(zip(nodes, results, strict=True))
    return outputs
