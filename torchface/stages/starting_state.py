"""Remembering how a user's stage was before it was fitted, so that every split and fold can start from there."""

import zlib
from typing import Any

import torch
from torch import Tensor, nn

from torchface.stages.copying import copy_attributes, copy_of


class StartingState:
    """A copy of a stage from before torchface fitted it.

    A network that went on from its fitted weights would already know the people whom a fold holds out, and one that
    was constructed again would lose the weights that its user loaded. Going back to this copy does neither.
    """

    def __init__(self, stage: nn.Module) -> None:
        self._before_fit = copy_of(stage)
        self._fitted_attributes: dict[str, dict[str, Any]] = {}
        self._fitted_checksums: dict[str, int] = {}

    def note_fitted(self, stage: nn.Module) -> None:
        """Records what the fit left, so that later changes can be recognised as the user's own."""
        self._fitted_attributes = {path: _attributes(layer) for path, layer in stage.named_modules()}
        self._fitted_checksums = {name: _checksum(tensor) for name, tensor in _tensors(stage).items()}

    def untouched(self, fitted: nn.Module) -> list[str]:
        """The names of the tensors that the fit left as they were given, such as those of a frozen backbone."""
        before = {name: _checksum(tensor) for name, tensor in _tensors(self._before_fit).items()}
        return [name for name, tensor in _tensors(fitted).items() if _checksum(tensor) == before.get(name)]

    def restore(self, fitted: nn.Module, target: nn.Module) -> None:
        """Makes `target` what `fitted` was before its fit. The two may be the same object.

        Any attribute or weight that the user has changed since the fit keeps its new value.
        """
        changed_attributes = [
            (path, name, value)
            for path, layer in fitted.named_modules()
            for name, value in _attributes(layer).items()
            if value is not self._fitted_attributes.get(path, {}).get(name)
        ]
        changed_tensors = {
            name: tensor
            for name, tensor in _tensors(fitted).items()
            if _checksum(tensor) != self._fitted_checksums.get(name)
        }
        copy_attributes(self._before_fit, target)
        layers, tensors = dict(target.named_modules()), _tensors(target)
        for path, name, value in changed_attributes:
            if path in layers:
                vars(layers[path])[name] = value
        for name in changed_tensors.keys() & tensors.keys():
            if tensors[name].shape == changed_tensors[name].shape:
                tensors[name].data = changed_tensors[name].detach().to(tensors[name].device, copy=True)


def _attributes(layer: nn.Module) -> dict[str, Any]:
    """Those that a user might set, such as a number of epochs."""
    internal = ("training", "starting_state")
    return {name: value for name, value in vars(layer).items() if name[0] != "_" and name not in internal}


def _tensors(stage: nn.Module) -> dict[str, Tensor]:
    """Its tensors that have values, by name. Those of a lazy layer have none until it first runs."""
    named = [*stage.named_parameters(), *stage.named_buffers()]
    for path, layer in stage.named_modules():
        named += [(f"{path}.{name}".lstrip("."), v) for name, v in vars(layer).items() if isinstance(v, Tensor)]
    return {name: tensor for name, tensor in named if not nn.parameter.is_lazy(tensor)}


def _checksum(tensor: Tensor) -> int:
    values = tensor.detach().cpu().to_dense().flatten().contiguous()
    return zlib.crc32(values.view(torch.uint8).numpy().data) if values.numel() else 0
