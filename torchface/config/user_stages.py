"""Constructing a user's stage from settings, and reading them back, even if its class does not check or keep them."""

import copy
import functools
import inspect
from collections.abc import Mapping
from inspect import Parameter
from typing import Any

import numpy as np
from pydantic import PydanticUndefinedAnnotation, PydanticUserError
from torch import nn

from torchface.errors import UserError, suggest
from torchface.ops.randomness import seeded
from torchface.settings import SettingError, checked, parameters_of
from torchface.stages.executor import Composite
from torchface.stages.stage import Stage, parameter_names
from torchface.stages.wrapping import as_classifier, as_stage, unwrapped


def construct(cls: Any, settings: Mapping[str, Any], seed: int = 0, is_classifier: bool = False) -> Stage:
    """Constructs the class as a stage that remembers its arguments. Its random weights depend only on `seed`."""
    arguments = _validated(cls, settings)
    try:
        with seeded(seed):
            made = cls(**copy.deepcopy(arguments))
        stage = as_classifier(made) if is_classifier else as_stage(made)
    except UserError:
        raise
    except (TypeError, ValueError, LookupError, AssertionError, ArithmeticError, RuntimeError) as error:
        raise UserError(f"{cls.__name__} cannot be made with the settings {dict(settings)}: {error}") from error
    stage.constructed_with = _defaults_of(cls) | arguments
    return stage


def _defaults_of(cls: Any) -> dict[str, Any]:
    parameters = parameters_of(cls.__init__).values()
    return {parameter.name: parameter.default for parameter in parameters if parameter.default is not parameter.empty}


def arguments_of(stage: Stage) -> dict[str, Any] | None:
    """The constructor's arguments for this stage, or None if the stage has not kept them under their own names."""
    module = unwrapped(stage)
    if stage.constructed_with is not None:
        return stage.constructed_with
    names = parameter_names(type(module).__init__)
    is_open = isinstance(stage, Composite) or _takes(type(module), Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    if is_open or not all(hasattr(module, name) for name in names):
        return None
    return {name: getattr(module, name) for name in names}


def plain_settings(stage: Stage) -> dict[str, Any] | None:
    """The stage's arguments as values that YAML and JSON can hold, or None if that is not possible.

    An argument that has its default value need not be written, so it may be of any type.
    """
    if (arguments := arguments_of(stage)) is None:
        return None
    defaults, settings = _defaults_of(type(unwrapped(stage))), {}
    for name, value in arguments.items():
        try:
            settings[name] = _plain(value)
        except TypeError:
            if value is not defaults.get(name):
                return None
    return settings


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if type(value) in (list, tuple):
        return list(map(_plain, value))
    if type(value) is dict and all(type(key) is str for key in value):
        return {key: _plain(inner) for key, inner in value.items()}
    if value is None or type(value) in (bool, int, str) or (type(value) is float and np.isfinite(value)):
        return value
    raise TypeError(f"{type(value).__name__} is not a plain value")


def _takes(cls: Any, *kinds: Any) -> bool:
    """Whether its constructor has a parameter of these kinds. That of `nn.Module` has both, and refuses them."""
    parameters = parameters_of(cls.__init__).values()
    return cls.__init__ is not nn.Module.__init__ and any(parameter.kind in kinds for parameter in parameters)


def _validated(cls: Any, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings, checked against the constructor's annotations as if it were `@checked`."""
    names, defaults = parameter_names(cls.__init__), _defaults_of(cls)
    if not _takes(cls, Parameter.VAR_KEYWORD) and (unknown := [key for key in settings if key not in names]):
        raise SettingError(f"{unknown[0]} is not a setting. {suggest(unknown[0], names)}")
    # A default may be at odds with its own annotation, as in `rank: int = None`.
    given = {key: value for key, value in settings.items() if key not in defaults or repr(value) != repr(defaults[key])}

    @functools.wraps(inspect.unwrap(cls.__init__))
    def keep(_: None, /, **values: Any) -> None:
        given.update(values)

    try:
        checked(keep)(None, **given)
    except (NameError, PydanticUserError, PydanticUndefinedAnnotation):
        return given  # its annotations cannot be read, so the checks are left to the constructor
    return given
