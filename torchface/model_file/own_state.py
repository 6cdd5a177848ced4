"""What the user's modules hold that a `state_dict` misses: plain attributes, and tensors that only `fit` declares."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from torchface.stages.executor import learns
from torchface.stages.stage import Stage

_CONTAINERS: dict[str, Any] = {"list": list, "tuple": tuple, "set": set, "size": torch.Size, "dict": dict}
_CONTAINER_NAMES = {cls: name for name, cls in _CONTAINERS.items()}
_BOOKKEEPING = {*vars(nn.Module()), *vars(Stage)}


def gather(model: nn.Module, tensors: dict[str, Tensor]) -> tuple[dict[str, Any], list[str]]:
    """The state as plain values, by module, and the attributes that cannot be saved. Tensors join `tensors`."""
    state: dict[str, Any] = {}
    unsaved = []
    for path, module, is_fitted in _own_modules(model):
        declared = [(name, "parameter") for name, _ in module.named_parameters(recurse=False)]
        declared += [(name, "buffer") for name, _ in module.named_buffers(recurse=False)]
        held = {name: value for name, value in vars(module).items() if name not in _BOOKKEEPING and _is_own(module)}
        held |= {name: getattr(module, name) for name, _ in declared if f"{path}.{name}" not in tensors}
        attributes = {}
        for name, value in held.items():
            # What is not fitted has had its plain values from its constructor.
            if is_fitted or isinstance(value, Tensor | np.ndarray):
                found: dict[str, Tensor] = {}
                try:
                    attributes[name] = _encode(value, f"{path}.{name}", found)
                    tensors |= found
                except TypeError:
                    unsaved.append(f"{type(module).__name__}.{name} (a {type(value).__name__})")
        learned = {name: kind for name, kind in declared if is_fitted and name not in held}
        state[path] = {"attributes": attributes, "learned": learned, "training": module.training}
    return state, unsaved


def restore(model: nn.Module, state: dict[str, Any], tensors: dict[str, Tensor], device: torch.device) -> None:
    """Sets the attributes, whose tensors leave `tensors`, and makes room for the rest, ready for `load_state_dict`."""
    for path, own in state.items():
        module = model.get_submodule(path)
        module.training = bool(own["training"])
        for name, kind in own["learned"].items():
            blank = torch.empty_like(tensors[f"{path}.{name}"])
            if hasattr(module, name):
                delattr(module, name)  # it may have stood as a plain None
            if kind == "buffer":
                module.register_buffer(name, blank)
            else:
                module.register_parameter(name, nn.Parameter(blank, blank.is_floating_point()))
        for name, value in own["attributes"].items():
            if name in _BOOKKEEPING or name.startswith("__"):
                raise ValueError(f"{name} is not an attribute that is ever saved")
            setattr(module, name, _decode(value, tensors, device))


def _own_modules(model: nn.Module) -> Iterator[tuple[str, nn.Module, bool]]:
    """The modules whose state is the user's doing, with their paths, and whether `fit` may have changed them."""
    fitted: set[nn.Module] = set()
    for path, module in model.named_modules():
        if _is_own(module) and isinstance(module, Stage) and learns(module):
            fitted.update(module.modules())
        if path and (_is_own(module) or module in fitted):
            yield path, module, module in fitted


def _is_own(module: nn.Module) -> bool:
    return type(module).__module__.partition(".")[0] not in ("torch", "torchface")


def _encode(value: Any, key: str, tensors: dict[str, Tensor]) -> Any:
    """A value as JSON can hold it: a plain one as it is, and any other as {its type: its content}."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, Tensor) and value.layout is torch.strided:
        tensors[key] = value
        return {"tensor": key}
    if type(value) is np.ndarray or isinstance(value, np.generic):
        tensors[key] = torch.from_numpy(np.array(value, order="C"))
        return {"array": key}
    if type(value) not in _CONTAINER_NAMES:
        raise TypeError(f"cannot save a {type(value).__name__}")
    items = value.items() if isinstance(value, dict) else value
    return {_CONTAINER_NAMES[type(value)]: [_encode(item, f"{key}.{n}", tensors) for n, item in enumerate(items)]}


def _decode(value: Any, tensors: dict[str, Tensor], device: torch.device) -> Any:
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "tensor":
        return tensors.pop(content).to(device)
    if kind == "array":
        return tensors.pop(content).numpy()[()]  # without axes, it was a NumPy scalar
    return _CONTAINERS[kind]([_decode(item, tensors, device) for item in content])
