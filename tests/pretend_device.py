"""A device that is not the CPU, for machines without a GPU.

Its tensors hold real numbers, but like CUDA's they refuse to mix with CPU tensors or to turn into NumPy arrays.
"""

import weakref

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_map

PRETEND = torch.device("meta")
aten = torch.ops.aten
_TAKE_CPU_INDICES = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
_READS = (aten._local_scalar_dense, aten.item, aten.is_nonzero, aten.nonzero, aten.equal, aten._unique2)
_PRODUCTS = (aten.mm, aten.addmm, aten.bmm, aten._cdist_forward, aten._euclidean_dist)
_ALLOCATIONS = (aten.empty, aten.new_empty, aten.empty_like, aten.empty_strided)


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
    """It counts what would cost time on a GPU, and the most memory that was held there at once."""

    def __init__(self):
        super().__init__()
        self._held = 0
        self.reset()

    def reset(self):
        self.reads = 0  # each would make the host wait for a GPU
        self.uploads = 0
        self.launches = 0  # operators that compute or copy; a solver counts as one
        self.peak, self._floor = 0, self._held  # bytes, above what is held now
        self.product_types = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs, operator = dict(kwargs or {}), function.overloadpacket
        tensors = given = _tensors((args, kwargs))
        away = any(isinstance(tensor, Elsewhere) for tensor in tensors)
        if any(tensor.is_meta and not isinstance(tensor, Elsewhere) for tensor in tensors):
            # torch makes these, as from a list of indices, where no mode can see the numbers.
            raise NotImplementedError(f"{function} got a tensor made from Python numbers. Make it on the CPU")
        if operator in _TAKE_CPU_INDICES:
            if away and not isinstance(args[0], Elsewhere):
                raise RuntimeError("a CPU tensor was indexed with a device tensor")
            tensors = [args[0], *(value for value in args[2:] if isinstance(value, torch.Tensor))]
            # How many a mask picks must be read before the result can be made.
            self.reads += any(isinstance(index, Elsewhere) and index.dtype == torch.bool for index in args[1])
        if away and _at_home(tensors) and operator is not aten.copy_:
            raise RuntimeError(f"{function} mixes devices")
        if (device := kwargs.get("device")) is not None:
            self.reads += away and device != PRETEND
            away, kwargs["device"] = device == PRETEND, torch.device("cpu")
        if away and kwargs.get("generator") is not None:
            raise RuntimeError("a CPU generator was used on the device")
        self.reads += away and operator in _READS

        originals = {id(tensor.held): tensor for tensor in tensors if isinstance(tensor, Elsewhere)}
        args, kwargs = tree_map(lambda value: value.held if isinstance(value, Elsewhere) else value, (args, kwargs))
        result = function(*args, **kwargs)
        if operator is aten.copy_:
            away = id(result) in originals
        if away:
            self._count(function, given, _tensors(result))

        def wrap(value):
            if not (away and isinstance(value, torch.Tensor)):
                return value
            return originals[id(value)] if id(value) in originals else Elsewhere(value)

        return tree_map(wrap, result)

    def _count(self, function, inputs, outputs):
        self.uploads += _at_home(inputs)
        used = {getattr(tensor, "held", tensor).untyped_storage().data_ptr() for tensor in inputs}
        made = [tensor.untyped_storage() for tensor in outputs if tensor.untyped_storage().data_ptr() not in used]
        self.launches += (bool(made) or function._schema.is_mutable) and function.overloadpacket not in _ALLOCATIONS
        for storage in made:
            self._hold(storage.nbytes())
            weakref.finalize(storage, self._hold, -storage.nbytes())
        if function.overloadpacket in _PRODUCTS:
            self.product_types.add(outputs[0].dtype)

    def _hold(self, size):
        self._held += size
        self.peak = max(self.peak, self._held - self._floor)


def _tensors(values):
    return [value for value in tree_flatten(values)[0] if isinstance(value, torch.Tensor)]


def _at_home(tensors):
    """Whether any is on the CPU. A single number is passed to a kernel as an argument."""
    return any(not isinstance(tensor, Elsewhere) and tensor.dim() for tensor in tensors)
