"""YuNet (Wu, Peng and Yu, 2023): a face detector of 53,000 weights, which also places five landmarks."""

from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torchface.ops.convolution import convolve, max_pool
from torchface.pretrained.network import PretrainedNetwork
from torchface.pretrained.onnx_file import OnnxFile
from torchface.pretrained.weights import YUNET

# The channels through each stage of the backbone. Each stage works at half the resolution of the last.
STAGES = ((16, 16), (16, 16, 32, 32, 64), (64, 64, 64), (64, 64, 64), (64, 64, 64))
# The last three stages each propose a face at every cell, and their cells are this many pixels apart.
STRIDES = (8, 16, 32)
# The channels of a proposal: class, box, objectness and landmarks.
OUTPUTS = (1, 4, 1, 10)


class Proposals(NamedTuple):
    """A possible face at each of K cells, in pixels from the picture's top left corner."""

    scores: Tensor  # (N, K), 0-1
    boxes: Tensor  # (N, K, 4): the centre's x and y, width and height
    landmarks: Tensor  # (N, K, 5, 2): the eyes, the nose and the corners of the mouth, each pair left to right

    def best(self) -> "Proposals":
        """The surest in each picture, without the axis K."""
        rows, cells = torch.arange(self.scores.shape[0], device=self.scores.device), self.scores.argmax(1)
        return Proposals(*(values[rows, cells] for values in self))


class YuNet(PretrainedNetwork):
    """(N, 3, H, W) RGB in 0-1, with H and W multiples of 32 -> `Proposals`."""

    weights = YUNET

    def __init__(self) -> None:
        super().__init__()
        self.stem = _Convolution(3, STAGES[0][0], size=3, stride=2, relu=True)
        self.stages = nn.ModuleList(nn.Sequential(*(_unit(*pair) for pair in pairwise(stage))) for stage in STAGES)
        width = STAGES[-1][-1]
        # From the coarsest cells to the finest, as they run.
        self.necks = nn.ModuleList(_unit(width, width) for _ in STRIDES)
        self.heads = nn.ModuleList(_unit(width, sum(OUTPUTS), relu=False) for _ in STRIDES)

    def forward(self, x: Tensor) -> Proposals:
        self.load_pretrained()
        x = self.stem(x.contiguous(memory_format=torch.channels_last))
        maps: list[Tensor] = []
        for depth, stage in enumerate(self.stages):
            x = stage(max_pool(x) if depth else x)
            maps = [x, *maps][: len(STRIDES)]
        outputs: list[Proposals] = []
        for finer, neck, head, stride in zip(maps, self.necks, self.heads, STRIDES[::-1], strict=True):
            x = neck(finer + F.interpolate(x, scale_factor=2.0) if outputs else finer)
            outputs.insert(0, _decoded(head(x), stride))
        return Proposals(*(torch.cat(parts, dim=1) for parts in zip(*outputs, strict=True)))

    def _state_from(self, file: OnnxFile) -> dict[str, Tensor]:
        layers = [[file[name] for name in names] for names in file.convolutions]
        layers[0][0] = layers[0][0].flip(1) * 255  # it was trained on BGR in 0-255
        # The file has two layers for each output at each stride. Side by side, a stride's outputs run as one.
        step = 2 * len(STRIDES)
        layers, heads = layers[: -step * len(OUTPUTS)], layers[-step * len(OUTPUTS) :]
        for start in reversed(range(0, step, 2)):
            layers += [[torch.cat(parts) for parts in zip(*heads[at::step], strict=True)] for at in (start, start + 1)]
        tensors = [tensor for layer in layers for tensor in layer]
        return dict(zip(dict(self.named_buffers()), tensors, strict=True))


class _Convolution(nn.Module):
    weight: Tensor
    bias: Tensor

    def __init__(self, inputs: int, outputs: int, size: int, stride: int = 1, relu: bool = False) -> None:
        super().__init__()
        self.stride, self.relu = stride, relu
        self.register_buffer("weight", torch.zeros(outputs, inputs, size, size))
        self.register_buffer("bias", torch.zeros(outputs))

    def forward(self, x: Tensor) -> Tensor:
        x = convolve(x, self.weight, self.bias, self.stride)
        return x.relu_() if self.relu else x


def _unit(inputs: int, outputs: int, relu: bool = True) -> nn.Module:
    """A pointwise convolution, then a depthwise one."""
    return nn.Sequential(_Convolution(inputs, outputs, size=1), _Convolution(1, outputs, size=3, relu=relu))


def _decoded(outputs: Tensor, stride: int) -> Proposals:
    """From a head's (N, 16, h, w), which measures in cells from each cell."""
    rows, columns = (torch.arange(side, dtype=outputs.dtype, device=outputs.device) for side in outputs.shape[2:])
    # The network counts from the middle of the first pixel.
    cells = torch.stack(torch.meshgrid(columns, rows, indexing="xy"), dim=2).flatten(0, 1) * stride + 0.5
    is_face, box, is_object, landmarks = outputs.flatten(2).transpose(1, 2).split(OUTPUTS, dim=2)
    return Proposals(
        (is_face.sigmoid() * is_object.sigmoid()).sqrt()[..., 0],
        torch.cat([cells + box[..., :2] * stride, box[..., 2:].exp() * stride], dim=2),
        cells[:, None] + landmarks.unflatten(2, (5, 2)) * stride,
    )
