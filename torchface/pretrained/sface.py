"""SFace (Zhong et al., 2021): a MobileNet that embeds an aligned face in 128 numbers."""

from functools import partial
from itertools import islice
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torchface.ops.convolution import convolve
from torchface.ops.precision import cpu_precision
from torchface.ops.products import linear
from torchface.ops.threads import in_groups, in_threads
from torchface.pretrained.network import PretrainedNetwork
from torchface.pretrained.onnx_file import OnnxFile, Quantised
from torchface.pretrained.weights import SFACE

FACE_SIDE = 112
EMBEDDING_SIZE = 128
STEM_CHANNELS = 32
# The channels and stride of each pair of a depthwise and a pointwise convolution.
BLOCKS = ((64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), *[(512, 1)] * 5, (1024, 2), (1024, 1))
LAST_SIDE = 7
# In the published file, each block of this many weights shares one scale.
QUANTISATION_BLOCK = 64
# The small number that batch normalisation adds to the variance, after a convolution and around the linear layer.
CONVOLUTION_EPSILON, HEAD_EPSILON = 1e-3, 2e-5
# The early layers have large feature maps and few weights, and the later layers have the opposite. To stay within a
# CPU's cache, each thread takes one face at a time through the early layers, and a whole batch through the rest.
EARLY_LAYERS = 12
CPU_BATCH, GPU_BATCH = 16, 256


class SFace(PretrainedNetwork):
    """(N, 3, 112, 112) aligned RGB faces in 0-1 -> (N, 128) embeddings, to be compared by their cosine.

    Its `state_dict` keeps the weights in int8, as they are published. `forward` computes in float32, and so does
    `embed`, except on a CPU that is fast at bfloat16.
    """

    weights = SFACE

    def __init__(self) -> None:
        super().__init__()
        layers, inputs = [_Convolution(3, STEM_CHANNELS, size=3)], STEM_CHANNELS
        for outputs, stride in BLOCKS:
            layers += [_Convolution(1, inputs, size=3, stride=stride), _Convolution(inputs, outputs, size=1)]
            inputs = outputs
        self.layers = nn.Sequential(*layers)
        self.head = _Head(inputs)

    def forward(self, x: Tensor) -> Tensor:
        self.load_pretrained()
        return self._late(self._early(x))

    @torch.no_grad()
    def embed(self, faces: Tensor) -> Tensor:
        """Gives what `forward` gives for any number of faces, in batches that suit the device."""
        self.load_pretrained()
        if torch.compiler.is_compiling():  # an exported graph cannot loop over a size that is left open
            return self(faces)
        if not len(faces):
            return faces.new_zeros(0, EMBEDDING_SIZE)
        if not faces.is_cpu:
            return torch.cat([self(batch) for batch in faces.split(GPU_BATCH)])
        return torch.cat(in_threads(partial(self._embed_on_cpu, cpu_precision()), in_groups(faces, CPU_BATCH)))  # type: ignore[arg-type]

    @torch.no_grad()
    def _embed_on_cpu(self, precision: torch.dtype, faces: Tensor) -> Tensor:
        maps = [self._early(few, precision) for few in faces.split(torch.get_num_threads())]
        return self._late(torch.cat(maps))

    def _early(self, x: Tensor, precision: torch.dtype = torch.float32) -> Tensor:
        x = self.layers[0](((x * 255 - 127.5) / 128).contiguous(memory_format=torch.channels_last)).to(precision)
        for layer in islice(self.layers, 1, EARLY_LAYERS):
            x = layer(x)
        return x

    def _late(self, x: Tensor) -> Tensor:
        for layer in islice(self.layers, EARLY_LAYERS, None):
            x = layer(x)
        return self.head(x.float())

    def _state_from(self, file: OnnxFile) -> dict[str, Tensor]:
        state: dict[str, Tensor] = {}
        for index, (weight,) in enumerate(file.convolutions):
            name = weight.removesuffix("_conv2d_weight")
            layer = _folded(file.quantised(weight), *_batch_norm(file, f"{name}_batchnorm", CONVOLUTION_EPSILON))
            layer["slope"] = file[f"{name}_relu_gamma"].flatten()
            state |= {f"layers.{index}.{key}": tensor for key, tensor in layer.items()}
        gain, shift = _batch_norm(file, "fc1", HEAD_EPSILON)
        head = _folded(file.quantised("pre_fc1_weight"), gain, shift + gain * file["pre_fc1_bias"])
        head["gain"], head["shift"] = _batch_norm(file, "bn1", HEAD_EPSILON)
        return state | {f"head.{key}": tensor for key, tensor in head.items()}


class _QuantisedLayer(nn.Module):
    """A layer whose weight is saved in int8. It computes with a float copy, which it makes on loading."""

    codes: Tensor
    scales: Tensor
    zero_points: Tensor
    bias: Tensor
    weight: Tensor

    def __init__(self, outputs: int, inputs: int, size: int) -> None:
        super().__init__()
        self.size, length = size, inputs * size * size
        blocks = max(1, length // QUANTISATION_BLOCK)
        self.register_buffer("codes", torch.empty(outputs, length, dtype=torch.int8))
        self.register_buffer("scales", torch.empty(outputs, blocks))
        self.register_buffer("zero_points", torch.empty(outputs, blocks, dtype=torch.int8))
        self.register_buffer("bias", torch.empty(outputs))
        self.register_buffer("weight", torch.empty(0), persistent=False)
        self._in_bfloat16: tuple[Tensor, ...] = ()  # copies for a CPU, made when they are first needed

    def _load_from_state_dict(self, *args: Any) -> None:
        super()._load_from_state_dict(*args)
        self._in_bfloat16 = ()
        with torch.inference_mode(False):  # the weight is kept, so it must also be usable outside inference mode
            weight = Quantised(self.codes, self.scales, self.zero_points).dequantised()
            self.weight = weight.unflatten(1, (-1, self.size, self.size)).contiguous(memory_format=torch.channels_last)


class _Convolution(_QuantisedLayer):
    """A convolution, its batch norm and a PReLU."""

    slope: Tensor

    def __init__(self, inputs: int, outputs: int, size: int, stride: int = 1) -> None:
        super().__init__(outputs, inputs, size)
        self.stride = stride
        self.register_buffer("slope", torch.empty(outputs))

    def forward(self, x: Tensor) -> Tensor:
        weight, bias, slope = self.weight, self.bias, self.slope
        if x.dtype == torch.bfloat16:
            self._in_bfloat16 = self._in_bfloat16 or tuple(tensor.bfloat16() for tensor in (weight, bias, slope))
            weight, bias, slope = self._in_bfloat16
        return F.prelu(convolve(x, weight, bias, self.stride), slope)


class _Head(_QuantisedLayer):
    """A linear layer over the whole last map, between two batch norms."""

    gain: Tensor
    shift: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__(EMBEDDING_SIZE, channels, LAST_SIDE)
        self.register_buffer("gain", torch.empty(channels))
        self.register_buffer("shift", torch.empty(channels))

    def forward(self, x: Tensor) -> Tensor:
        # The input and the weight both have their channels last in memory, so flattening them in that order copies
        # neither.
        x = torch.addcmul(self.shift, x.permute(0, 2, 3, 1), self.gain)
        return linear(x.flatten(1), self.weight.permute(0, 2, 3, 1).flatten(1), self.bias)


def _batch_norm(file: OnnxFile, name: str, epsilon: float) -> tuple[Tensor, Tensor]:
    """A trained batch norm as a gain and a shift for each channel."""
    gain = file[f"{name}_gamma"] / (file[f"{name}_moving_var"] + epsilon).sqrt()
    return gain, file[f"{name}_beta"] - gain * file[f"{name}_moving_mean"]


def _folded(weight: Quantised, gain: Tensor, shift: Tensor) -> dict[str, Tensor]:
    """Merges a batch norm into the layer before it. Only the scales change, so no weight is rounded a second time."""
    return weight._replace(scales=weight.scales * gain[:, None])._asdict() | {"bias": shift}
