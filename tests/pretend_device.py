"""A device that is not the CPU, for machines without a GPU.

Its tensors hold real numbers, but like CUDA's they refuse to mix with CPU tensors or to turn into NumPy arrays.
"""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_map

PRETEND = torch.device("meta")
aten = torch.ops.aten
_TAKE_CPU_INDICES = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)


class Elsewhere(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        with torch.inference_mode(values.is_inference()):
            tensor = cls._make_wrapper_subclass(
                cls, values.shape, values.stride(), values.storage_offset(), dtype=values.dtype, device=PRETEND
            )
        tensor.held = values
        return tensor

    def tolist(self):
        return self.cpu().tolist()

    def __repr__(self):
        return f"Elsewhere({self.held})"

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        raise RuntimeError("a pretend tensor was used outside PretendDevice")


class PretendDevice(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.reads = 0  # each would make the host wait for a GPU

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        tensors = [value for value in tree_flatten((args, kwargs))[0] if isinstance(value, torch.Tensor)]
        away = any(isinstance(tensor, Elsewhere) for tensor in tensors)
        if function.overloadpacket in _TAKE_CPU_INDICES:
            if away and not isinstance(args[0], Elsewhere):
                raise RuntimeError("a CPU tensor was indexed with a device tensor")
            tensors = [args[0], *(value for value in args[2:] if isinstance(value, torch.Tensor))]
        home = [tensor for tensor in tensors if not isinstance(tensor, Elsewhere) and tensor.dim()]
        if away and home and function.overloadpacket is not aten.copy_:
            raise RuntimeError(f"{function} mixes devices")
        if (device := kwargs.get("device")) is not None:
            self.reads += away and device != PRETEND
            away, kwargs["device"] = device == PRETEND, torch.device("cpu")
        if away and kwargs.get("generator") is not None:
            raise RuntimeError("a CPU generator was used on the device")
        self.reads += away and function.overloadpacket in (
            aten._local_scalar_dense,
            aten.item,
            aten.is_nonzero,
            aten.nonzero,
        )

        originals = {id(tensor.held): tensor for tensor in tensors if isinstance(tensor, Elsewhere)}
        args, kwargs = tree_map(lambda value: value.held if isinstance(value, Elsewhere) else value, (args, kwargs))
        result = function(*args, **kwargs)
        if function.overloadpacket is aten.copy_:
            away = id(result) in originals

        def wrap(value):
            if not (away and isinstance(value, torch.Tensor)):
                return value
            return originals[id(value)] if id(value) in originals else Elsewhere(value)

        return tree_map(wrap, result)
