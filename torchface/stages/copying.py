"""Deep copies of a user's module, including the two kinds of attribute that `copy.deepcopy` gets wrong."""

import copy
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import CellType, FunctionType
from typing import Any

from torch import nn


def copy_of[Module: nn.Module](module: Module) -> Module:
    """A module that shares no layer or tensor with this one."""
    duplicate = object.__new__(type(module))
    copy_attributes(module, duplicate)
    return duplicate


def copy_attributes(source: nn.Module, target: nn.Module) -> None:
    """Replaces everything that `target` holds with a deep copy of what `source` holds.

    A function that refers to the source or to one of its layers, as a forward hook often does, is remade to refer to
    the copy. An object that cannot be copied, such as an open file, is shared.
    """
    # `deepcopy` looks each object up in this table by its id, and uses what it finds there in place of a copy. It adds
    # every copy that it makes.
    copies: dict[int, Any] = {id(source): target}
    try:
        attributes = copy.deepcopy(vars(source), copies)
    except Exception:  # each type that cannot be copied raises its own error
        uncopyable = [value for value in _held_values(source) if not (_is_container(value) or _can_be_copied(value))]
        copies = {id(source): target} | {id(value): value for value in uncopyable}
        attributes = copy.deepcopy(vars(source), copies)
    vars(target).clear()
    vars(target).update(attributes)
    copied_layers = {id(layer): copies[id(layer)] for layer in source.modules() if id(layer) in copies}
    for layer in copied_layers.values():
        _redirect_functions(vars(layer), copied_layers)


def _held_values(module: nn.Module) -> Iterator[Any]:
    """The attributes of a module and its layers, and the items of their lists and dicts, where hooks are kept."""
    for layer in module.modules():
        for value in vars(layer).values():
            yield value
            yield from _items_of(value)


def _items_of(value: Any) -> Iterable[Any]:
    """What a dict, list or tuple holds. Any other value holds nothing."""
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, list | tuple) else ()


def _is_container(value: Any) -> bool:
    return isinstance(value, dict | list | tuple | nn.Module)


def _can_be_copied(value: Any) -> bool:
    with suppress(Exception):
        copy.deepcopy(value)
        return True
    return False


def _content_id(cell: CellType) -> int | None:
    with suppress(ValueError):  # the variable has not been given a value yet
        return id(cell.cell_contents)
    return None


def _redirect_functions(attributes: dict[str, Any], copied_layers: dict[int, nn.Module]) -> None:
    """Points the functions among a layer's attributes, and in its dicts, lists and tuples, at the copied layers."""
    redirected = partial(_redirected, copied_layers=copied_layers)
    for name, value in attributes.items():
        if not any(isinstance(item, FunctionType) for item in (value, *_items_of(value))):
            continue
        if isinstance(value, dict):
            value.update({key: redirected(item) for key, item in value.items()})
        elif isinstance(value, list):
            value[:] = map(redirected, value)
        elif isinstance(value, tuple):
            attributes[name] = tuple.__new__(type(value), map(redirected, value))  # a named tuple keeps its class
        else:
            attributes[name] = redirected(value)


def _redirected(value: Any, copied_layers: dict[int, nn.Module]) -> Any:
    """A function is remade to use the copy of each layer that it has captured. Any other value is left as it is.

    A function keeps each variable that it captures in a cell. `copied_layers` has the copies, by their originals' ids.
    """
    cells = (value.__closure__ or ()) if isinstance(value, FunctionType) else ()
    ids = list(map(_content_id, cells))
    if not any(key in copied_layers for key in ids):
        return value
    closure = tuple(
        CellType(copied_layers[key]) if key in copied_layers else cell for key, cell in zip(ids, cells, strict=True)
    )
    remade = FunctionType(value.__code__, value.__globals__, value.__name__, value.__defaults__, closure)
    remade.__kwdefaults__ = value.__kwdefaults__
    return remade
