"""Changing the settings of a stage that the user made, without losing what they did to it after constructing it."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torchface.config.user_stages import arguments_of, construct
from torchface.errors import notify
from torchface.stages.classifier import Classifier
from torchface.stages.stage import Stage
from torchface.stages.wrapping import unwrapped

_MISSING = object()
_MODULE_INTERNALS = set(vars(nn.Module())) - {"training"}
_NOT_CARRIED = _MODULE_INTERNALS | set(vars(Stage))


def with_settings(given: Stage, settings: dict[str, Any], seed: int = 0) -> Stage:
    """An unfitted stage like `given`, with these constructor arguments, as a grid or a search asks for.

    The constructor must run again, because it may size its layers by its arguments. Running it with the old arguments
    too shows what the change affects. Everything else, such as a backbone whose weights were loaded, is carried over.
    """
    cls, given_settings = type(unwrapped(given)), arguments_of(given) or {}
    if all(_are_same(value, given_settings.get(name, _MISSING)) for name, value in settings.items()):
        return given.clone()
    old, new = (
        construct(cls, arguments, seed, isinstance(given, Classifier))
        for arguments in (given_settings, given_settings | settings)
    )
    if lost := _carry_over(given.clone(), old, new):
        notify(
            f"Other settings of {cls.__name__} change these tensors, so with those settings they start as the "
            "constructor makes them, and not as they were given",
            lost,
        )
    return new


def _carry_over(given: nn.Module, old: nn.Module, new: nn.Module, path: str = "") -> list[str]:
    """Copies into `new` each part of `given` that the changed settings do not affect.

    A part is unaffected if it is the same in `old` and `new`. This returns the names of the user's tensors that had to
    be left behind.
    """
    lost = []
    for name in (*(vars(given).keys() - _NOT_CARRIED), *given._parameters, *given._buffers, *given._modules):
        as_given, before, after = (getattr(module, name, _MISSING) for module in (given, old, new))
        if isinstance(as_given, nn.Module) and type(as_given) is type(before) is type(after):
            lost += _carry_over(as_given, before, after, f"{path}{name}.")
        elif not _are_same(before, after):
            lost += [path + name] * (isinstance(as_given, Tensor) and not _are_same(as_given, before))
        elif isinstance(as_given, nn.Parameter) and isinstance(after, nn.Parameter):
            if not nn.parameter.is_lazy(as_given):  # in place, as an optimizer may already hold the parameter
                after.data, after.requires_grad = as_given.data, as_given.requires_grad
        elif name in given._buffers:
            new.register_buffer(name, given._buffers[name], name not in given._non_persistent_buffers_set)
        else:
            setattr(new, name, as_given)
    return lost


def _are_same(a: Any, b: Any) -> bool:
    if type(a) is not type(b) and not (isinstance(a, list | tuple) and isinstance(b, list | tuple)):
        return False
    if isinstance(a, Tensor):
        return nn.parameter.is_lazy(a) or torch.equal(a.cpu(), b.cpu())
    if isinstance(a, np.ndarray):
        return np.array_equal(a, b)
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(_are_same, a, b))
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(_are_same(a[key], b[key]) for key in a)
    return repr(a) == repr(b) if isinstance(a, nn.Module) else a is b or (a == b) is True
