"""SFace (Zhong et al., 2021): a MobileNet that embeds an aligned face in 128 numbers."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torchface.ops.convolution import convolve, mix_channels
from torchface.ops.products import linear
from torchface.pretrained.network import PretrainedNetwork
from torchface.pretrained.onnx_file import OnnxFile, Quantised
from torchface.pretrained.weights import SFACE

FACE_SIDE = 112
EMBEDDING_SIZE = 128
STEM_CHANNELS = 32
# The channels and stride of each pair of a depthwise and a pointwise convolution.
BLOCKS = ((64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), *[(512, 1)] * 5, (1024, 2), (1024, 1))
LAST_SIDE = 7
# The file's weights share a scale in runs of this many.
QUANTISATION_BLOCK = 64
# What its batch norms add to the variance: after a convolution, and around the linear layer.
CONVOLUTION_EPSILON, HEAD_EPSILON = 1e-3, 2e-5
# The first layers have large maps and few weights, and the rest the reverse. So a CPU's cache is best used by taking
# one face for each thread through these, and a batch through the rest.
EARLY_LAYERS = 12
CPU_BATCH, GPU_BATCH = 16, 256


class SFace(PretrainedNetwork):
    """(N, 3, 112, 112) aligned RGB faces in 0-1 -> (N, 128) embeddings, to be compared by their cosine.

    Its `state_dict` keeps the weights in int8, as they are published. It computes in float32.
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
        """`forward` for any number of faces, in batches that suit the device."""
        self.load_pretrained()
        if torch.compiler.is_compiling():  # an exported graph cannot loop over a size that is left open
            return self(faces)
        if not len(faces):
            return faces.new_zeros(0, EMBEDDING_SIZE)
        early, late = (torch.get_num_threads(), CPU_BATCH) if faces.device.type == "cpu" else (GPU_BATCH, GPU_BATCH)
        maps = (torch.cat([self._early(few) for few in batch.split(early)]) for batch in faces.split(late))
        return torch.cat([self._late(batch) for batch in maps])

    def _early(self, x: Tensor) -> Tensor:
        return self.layers[:EARLY_LAYERS](((x * 255 - 127.5) / 128).contiguous(memory_format=torch.channels_last))

    def _late(self, x: Tensor) -> Tensor:
        return self.head(self.layers[EARLY_LAYERS:](x))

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
    """Saves its weight in int8, and works with a float copy that it makes on loading."""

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

    def _load_from_state_dict(self, *args: Any) -> None:
        super()._load_from_state_dict(*args)
        with torch.inference_mode(False):  # the weight outlives the call that first needed it
            weight = Quantised(self.codes, self.scales, self.zero_points).dequantised()
            weight = weight.unflatten(1, (-1, self.size, self.size)).contiguous(memory_format=torch.channels_last)
            # oneDNN's product reads a pointwise layer's weights as they lie, if the outputs run fastest.
            self.weight = weight.transpose(0, 1).contiguous().transpose(0, 1) if self.size == 1 else weight


class _Convolution(_QuantisedLayer):
    """A convolution, its batch norm and a PReLU."""

    slope: Tensor

    def __init__(self, inputs: int, outputs: int, size: int, stride: int = 1) -> None:
        super().__init__(outputs, inputs, size)
        self.stride = stride
        self.register_buffer("slope", torch.empty(outputs))

    def forward(self, x: Tensor) -> Tensor:
        if self.size == 1:
            return F.prelu(mix_channels(x, self.weight, self.bias), self.slope)
        return F.prelu(convolve(x, self.weight, self.bias, self.stride), self.slope)


class _Head(_QuantisedLayer):
    """A linear layer over the whole last map, between two batch norms."""

    gain: Tensor
    shift: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__(EMBEDDING_SIZE, channels, LAST_SIDE)
        self.register_buffer("gain", torch.empty(channels))
        self.register_buffer("shift", torch.empty(channels))

    def forward(self, x: Tensor) -> Tensor:
        # Both are stored channels last, so in that order neither is copied.
        x = torch.addcmul(self.shift, x.permute(0, 2, 3, 1), self.gain)
        return linear(x.flatten(1), self.weight.permute(0, 2, 3, 1).flatten(1), self.bias)


def _batch_norm(file: OnnxFile, name: str, epsilon: float) -> tuple[Tensor, Tensor]:
    """A trained batch norm as a gain and a shift for each channel."""
    gain = file[f"{name}_gamma"] / (file[f"{name}_moving_var"] + epsilon).sqrt()
    return gain, file[f"{name}_beta"] - gain * file[f"{name}_moving_mean"]


def _folded(weight: Quantised, gain: Tensor, shift: Tensor) -> dict[str, Tensor]:
    """A layer with the batch norm that follows it. That changes only the scales, so nothing is rounded again."""
    return weight._replace(scales=weight.scales * gain[:, None])._asdict() | {"bias": shift}
