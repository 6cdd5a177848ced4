"""A pretend CUDA GPU, for machines without one.

Its tensors hold real numbers, but like CUDA's they refuse to mix with CPU tensors or to turn into NumPy arrays. As a
real card does, it rounds differently from the CPU, gives eigenvectors other signs, orders the ties of `topk` in
another way, and rounds convolutions to TF32 unless that is switched off.
"""

import weakref
from contextlib import ExitStack, nullcontext
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_map

PRETEND = torch.device("cuda:0")
# What torch's core is told. It would look for a driver if it were told "cuda".
META = torch.device("meta")
aten = torch.ops.aten
_TAKE_CPU_INDICES = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
_READS = (aten._local_scalar_dense, aten.item, aten.is_nonzero, aten.nonzero, aten.equal, aten._unique2)
_PRODUCTS = (aten.mm, aten.addmm, aten.bmm, aten._cdist_forward, aten._euclidean_dist)
_ALLOCATIONS = (aten.empty, aten.new_empty, aten.empty_like, aten.empty_strided)
# These are computed in float64 and then rounded, so their last bits differ from the CPU's, and are no worse.
_ROUNDED_DIFFERENTLY = (
    *_PRODUCTS,
    *(aten.mv, aten.dot, aten.baddbmm, aten.convolution, aten.sum, aten.mean, aten.var, aten.std, aten.cumsum),
    *(aten.linalg_vector_norm, aten.exp, aten.log, aten.tanh, aten.sigmoid, aten.rsqrt, aten._softmax, aten.addcmul),
    *(aten.grid_sampler_2d, aten.upsample_bilinear2d, aten._upsample_bilinear2d_aa, aten.upsample_bicubic2d),
)
_CUDA_FUNCTIONS = {
    "is_available": lambda: True,
    "is_initialized": lambda: True,
    "_lazy_init": lambda: None,
    "device_count": lambda: 1,
    "current_device": lambda: 0,
    "device": lambda _: nullcontext(),
    "synchronize": lambda device=None: None,
    "is_current_stream_capturing": lambda: False,
    "mem_get_info": lambda _: (8 << 30, 8 << 30),
    "memory_reserved": lambda _: 0,
    "memory_allocated": lambda _: 0,
    # It draws from the CPU's generator.
    "manual_seed": lambda _: None,
    "manual_seed_all": lambda _: None,
    "get_rng_state": lambda _: None,
    "set_rng_state": lambda *_: None,
}


class Elsewhere(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    device, is_cuda, is_meta = PRETEND, True, False

    def __new__(cls, values):
        with torch.inference_mode(values.is_inference()):
            tensor = cls._make_wrapper_subclass(
                cls, values.shape, values.stride(), values.storage_offset(), dtype=values.dtype, device=META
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


class _AnswersToCuda(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = {name: value for name, value in (kwargs or {}).items() if name != "pin_memory"}
        if function is torch.Tensor.cuda:
            return args[0].to(META)
        if function is torch.Tensor.to:
            args = tuple(META if _is_cuda(value) else value for value in args)
        if _is_cuda(kwargs.get("device")):
            if function in (torch.tensor, torch.as_tensor):  # no mode would see the numbers
                return function(*args, **kwargs | {"device": "cpu"}).to(META)
            kwargs["device"] = META
        return function(*args, **kwargs)


def _is_cuda(device):
    return isinstance(device, str | torch.device) and str(device).startswith("cuda")


class PretendDevice(TorchDispatchMode):
    """It counts what would cost time on a GPU, and the most memory that was held there at once."""

    def __init__(self):
        super().__init__()
        self._held = 0
        self.reset()

    def __enter__(self):
        self._undo = ExitStack()
        self._undo.enter_context(patch.multiple(torch.cuda, **_CUDA_FUNCTIONS))
        self._undo.enter_context(_AnswersToCuda())
        return super().__enter__()

    def __exit__(self, *error):
        super().__exit__(*error)
        self._undo.close()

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
            self.reads += away and device != META
            away, kwargs["device"] = device == META, torch.device("cpu")
        if away and kwargs.get("generator") is not None:
            raise RuntimeError("a CPU generator was used on the device")
        self.reads += away and operator in _READS

        originals = {id(tensor.held): tensor for tensor in tensors if isinstance(tensor, Elsewhere)}
        args, kwargs = tree_map(lambda value: value.held if isinstance(value, Elsewhere) else value, (args, kwargs))
        result = _as_a_gpu_would(function, args, kwargs) if away else function(*args, **kwargs)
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


def _as_a_gpu_would(function, args, kwargs):
    operator = function.overloadpacket
    if function._schema.is_mutable or not _tensors(args):
        return function(*args, **kwargs)
    if operator in (aten._linalg_eigh, aten.linalg_eigh):
        # With rows and columns in reverse order, the solver takes another path to the same eigenvalues.
        values, vectors = torch.linalg.eigh(args[0].mT.flip(-2, -1))
        return values, vectors.flip(-2) * _other_signs(values)
    if operator is aten._linalg_svd:
        left, values, right = torch.linalg.svd(args[0].flip(-2), full_matrices=False)
        return left.flip(-2) * _other_signs(values), values, right * _other_signs(values)[:, None]
    if operator is aten.linalg_qr:
        q, r = function(*args, **kwargs)
        return -q, -r
    if operator is aten.topk:
        dim = args[2] if len(args) > 2 else -1
        values, indices = function(args[0].flip(dim), *args[1:], **kwargs)
        return values, args[0].shape[dim] - 1 - indices
    floats = {tensor.dtype for tensor in _tensors(args) if tensor.is_floating_point()}
    if operator not in _ROUNDED_DIFFERENTLY or floats != {torch.float32} or kwargs.get("dtype"):
        return function(*args, **kwargs)
    is_tf32 = operator is aten.convolution and torch.backends.cudnn.conv.fp32_precision == "tf32"

    def widened(value):
        if not (isinstance(value, torch.Tensor) and value.is_floating_point()):
            return value
        return ((value.view(torch.int32) >> 13 << 13).view(torch.float32) if is_tf32 else value).double()

    return function(*tree_map(widened, args), **kwargs).float()


def _other_signs(values):
    return torch.where(torch.arange(values.shape[-1]) % 3 == 1, 1, -1).to(values.dtype)


def _tensors(values):
    return [value for value in tree_flatten(values)[0] if isinstance(value, torch.Tensor)]


def _at_home(tensors):
    """Whether any is on the CPU. A single number is passed to a kernel as an argument."""
    return any(not isinstance(tensor, Elsewhere) and tensor.dim() for tensor in tensors)
