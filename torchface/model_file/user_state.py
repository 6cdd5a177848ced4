"""Saving what a `state_dict` misses in a user's modules: plain attributes, and the tensors and layers made by `fit`."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torchface.model_file.estimators import decode_estimator, encode_estimator
from torchface.stages.estimators import is_estimator
from torchface.stages.executor import learns
from torchface.stages.stage import Stage

_CONTAINERS: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "size": torch.Size, "dict": dict}
_CONTAINER_NAMES = {cls: name for name, cls in _CONTAINERS.items()}
_BOOKKEEPING = {*vars(nn.Module()), *vars(Stage)}


def gather(model: nn.Module, tensors: dict[str, Tensor]) -> tuple[dict[str, Any], list[str]]:
    """Collects the state of the user's modules as plain values, and names the attributes that cannot be saved.

    Any tensors that it finds are added to `tensors`.
    """
    state: dict[str, Any] = {}
    unsaved = []
    for path, module, is_fitted in _users_modules(model):
        declared = [(name, "parameter") for name, _ in module.named_parameters(recurse=False)]
        declared += [(name, "buffer") for name, _ in module.named_buffers(recurse=False)]
        held = {name: value for name, value in vars(module).items() if name not in _BOOKKEEPING}
        held |= {name: getattr(module, name) for name, _ in declared if f"{path}.{name}" not in tensors}
        attributes = {}
        for name, value in held.items():
            # A module that is never fitted gets its plain values back from its constructor, so only its arrays are
            # saved.
            if is_fitted or isinstance(value, Tensor | np.ndarray):
                found: dict[str, Tensor] = {}
                try:
                    attributes[name] = _encode(value, f"{path}.{name}", found)
                    tensors |= found
                except TypeError:
                    unsaved.append(f"{type(module).__name__}.{name} (a {type(value).__name__})")
        learned = {name: kind for name, kind in declared if is_fitted and name not in held}
        state[path] = {"attributes": attributes, "learned": learned}
        if is_fitted:
            state[path]["layers"] = {
                name: [type(layer).__module__, type(layer).__qualname__]
                for name, layer in module._modules.items()
                if layer is not None
            }
            # Loading makes some layers without their constructor. They must then be told of their parameters that are
            # None, such as a bias that is switched off.
            state[path]["unset"] = [name for name, t in (module._parameters | module._buffers).items() if t is None]
    return state, unsaved


def restore(
    model: nn.Module, state: dict[str, Any], tensors: dict[str, Tensor], device: torch.device, code_is_given: bool
) -> None:
    """Restores the saved attributes, and makes empty parameters and buffers for `load_state_dict` to fill.

    The tensors that belong to attributes are removed from `tensors`. `code_is_given` says whether the user has supplied
    the classes of all the model's stages that are not built in.
    """
    for path, saved in state.items():
        module = model.get_submodule(path)
        if "layers" in saved and code_is_given:
            _make_layers(module, saved["layers"])
        for name in saved.get("unset", ()):
            if not hasattr(module, name):
                module.register_parameter(name, None)
        for name, kind in saved["learned"].items():
            blank = torch.empty_like(tensors[f"{path}.{name}"])
            if isinstance(present := getattr(module, name, None), nn.Parameter) and not nn.parameter.is_lazy(present):
                present.data = blank  # the same parameter, which its constructor may have frozen or tied to another
                continue
            if hasattr(module, name):
                delattr(module, name)  # it may have stood as a plain None
            if kind == "buffer":
                module.register_buffer(name, blank)
            else:
                module.register_parameter(name, nn.Parameter(blank, blank.is_floating_point()))
        for name, value in saved["attributes"].items():
            if name in _BOOKKEEPING or name.startswith("__"):
                raise ValueError(f"{name} is not an attribute that is ever saved")
            setattr(module, name, _decode(value, tensors, device, code_is_given))


def _make_layers(module: nn.Module, layers: dict[str, list[str]]) -> None:
    """Adds the layers that `fit` made, such as a head with an output for each person. They are filled in later."""
    present = dict(module._modules)
    module._modules.clear()
    for name, (home, class_name) in layers.items():
        layer = present.get(name)
        if type(layer).__qualname__ != class_name:
            layer = object.__new__(_layer_class(home, class_name))
            nn.Module.__init__(layer)
        vars(module).pop(name, None)  # it may have stood as a plain None
        module._modules[name] = layer


def _layer_class(home: str, name: str) -> type[nn.Module]:
    """The class of this name, among those already imported, since a model file must never cause an import.

    The same class can have another `home` module, as when its file is given as a plugin one day and imported the next.
    """
    found, waiting = [], [nn.Module]
    while waiting:
        waiting += (cls := waiting.pop()).__subclasses__()
        # torch has other modules besides its layers, and some of those hold code as text.
        is_allowed = cls.__module__.startswith("torch.nn.modules.") or not cls.__module__.startswith("torch.")
        found += [cls] * (cls.__qualname__ == name and is_allowed)
    if not found:
        raise LookupError(f"its layer {name} is not defined. Import {home} first")
    # The search meets the most recently defined class first. If a notebook's cell was run twice, that is the one that
    # is meant.
    return next((cls for cls in found if cls.__module__ == home), found[0])


def _users_modules(model: nn.Module) -> Iterator[tuple[str, nn.Module, bool]]:
    """The modules whose state is the user's doing, with their paths, and whether `fit` may have changed them."""
    fitted: set[nn.Module] = set()
    for path, module in model.named_modules(remove_duplicate=False):
        if isinstance(module, Stage) and not module.is_built_in and learns(module):
            fitted.update(module.modules())
        if path and (module in fitted or type(module).__module__.partition(".")[0] not in ("torch", "torchface")):
            yield path, module, module in fitted


def _encode(value: Any, key: str, tensors: dict[str, Tensor]) -> Any:
    """Turns a value into one that JSON can hold. A plain value stays, and any other becomes {type: content}."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, Tensor) and value.layout is torch.strided:
        tensors[key] = value
        return {"tensor": key}
    if type(value) is np.ndarray or isinstance(value, np.generic):
        tensors[key] = torch.from_numpy(np.array(value, order="C"))
        return {"array": key}
    if is_estimator(value) and not isinstance(value, type):
        tensors[key] = encode_estimator(value)
        return {"estimator": key}
    if type(value) not in _CONTAINER_NAMES:
        raise TypeError(f"cannot save a {type(value).__name__}")
    items = value.items() if isinstance(value, dict) else value
    return {_CONTAINER_NAMES[type(value)]: [_encode(item, f"{key}.{n}", tensors) for n, item in enumerate(items)]}


def _decode(value: Any, tensors: dict[str, Tensor], device: torch.device, code_is_given: bool) -> Any:
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "tensor":
        return tensors.pop(content).to(device)
    if kind == "array":
        return tensors.pop(content).numpy()[()]  # without axes, it was a NumPy scalar
    if kind == "estimator":
        return decode_estimator(tensors.pop(content), code_is_given)
    return _CONTAINERS[kind]([_decode(item, tensors, device, code_is_given) for item in content])
