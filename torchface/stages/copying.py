"""Deep copies of a user's module, including the two kinds of attribute that `copy.deepcopy` gets wrong."""

import copy
from collections.abc import Iterator
from contextlib import suppress
from types import CellType, FunctionType
from typing import Any, TypeVar

from torch import nn

Module = TypeVar("Module", bound=nn.Module)


def copy_of(module: Module) -> Module:
    """A module that shares no layer or tensor with this one."""
    duplicate = object.__new__(type(module))
    copy_attributes(module, duplicate)
    return duplicate


def copy_attributes(source: nn.Module, target: nn.Module) -> None:
    """Replaces everything that `target` holds with a deep copy of what `source` holds.

    A function that refers to the source or to one of its layers, as a forward hook often does, is remade to refer to
    the copy. An object that cannot be copied, such as an open file, is shared.
    """
    layers = {id(layer) for layer in source.modules()}
    held = list(_held_values(source))
    remade = {
        value: _with_new_cells(value, layers)
        for value in held
        if isinstance(value, FunctionType) and any(_content_id(cell) in layers for cell in value.__closure__ or ())
    }
    # `deepcopy` looks each object up in this table by its id, and uses what it finds there in place of a copy.
    replacements: dict[int, Any] = {id(source): target} | {id(old): new for old, new in remade.items()}
    try:
        attributes = copy.deepcopy(vars(source), copies := dict(replacements))
    except Exception:  # each type that cannot be copied raises its own error
        shared = {id(value): value for value in held if not _is_container(value) and not _can_be_copied(value)}
        attributes = copy.deepcopy(vars(source), copies := replacements | shared)
    for old, new in remade.items():
        for old_cell, new_cell in zip(old.__closure__ or (), new.__closure__ or (), strict=True):
            if new_cell is not old_cell:
                new_cell.cell_contents = copies[id(old_cell.cell_contents)]
    vars(target).clear()
    vars(target).update(attributes)


def _held_values(module: nn.Module) -> Iterator[Any]:
    """The attributes of a module and its layers, and the items of their lists and dicts, where hooks are kept."""
    for layer in module.modules():
        for value in vars(layer).values():
            yield value
            if isinstance(value, dict | list | tuple):
                yield from value.values() if isinstance(value, dict) else value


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


def _with_new_cells(function: FunctionType, layers: set[int]) -> FunctionType:
    """The same function, with an empty cell in place of each captured variable that holds one of the `layers`."""
    cells = tuple(CellType() if _content_id(cell) in layers else cell for cell in function.__closure__ or ())
    remade = FunctionType(function.__code__, function.__globals__, function.__name__, function.__defaults__, cells)
    remade.__kwdefaults__ = function.__kwdefaults__
    return remade
