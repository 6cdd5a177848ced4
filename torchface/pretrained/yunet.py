"""YuNet (Wu, Peng and Yu, 2023): a face detector of 53,000 weights, which also places five landmarks."""

from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torchface.ops.constants import constant
from torchface.ops.convolution import convolve, max_pool
from torchface.pretrained.network import PretrainedNetwork
from torchface.pretrained.onnx_file import OnnxFile
from torchface.pretrained.weights import YUNET

# The channels through each stage of the backbone. Each stage works at half the resolution of the last.
STAGES = ((16, 16), (16, 16, 32, 32, 64), (64, 64, 64), (64, 64, 64), (64, 64, 64))
# Each of the last three stages divides the picture into cells of this many pixels, and proposes a face at every cell.
STRIDES = (8, 16, 32)
# How many numbers a proposal has for each part: its face score, its box, its object score and its landmarks.
OUTPUTS = (1, 4, 1, 10)


class Proposals(NamedTuple):
    """A possible face at each of K cells, in pixels from the picture's top left corner."""

    scores: Tensor  # (N, K), 0-1
    boxes: Tensor  # (N, K, 4): the centre's x and y, width and height
    landmarks: Tensor  # (N, K, 5, 2): the eyes, the nose and the corners of the mouth, each pair left to right

    def best(self) -> "Proposals":
        """The proposal with the highest score in each picture. The result has no axis K."""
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
        # These are listed in the order in which they run, from the coarsest cells to the finest.
        self.necks = nn.ModuleList(_unit(width, width) for _ in STRIDES)
        self.heads = nn.ModuleList(_unit(width, sum(OUTPUTS), relu=False) for _ in STRIDES)

    def forward(self, x: Tensor) -> Proposals:
        outputs, cells = self._outputs(x)
        return _decoded(outputs, cells)

    def likely(self, x: Tensor, least_score: float) -> tuple[Tensor, Proposals]:
        """The proposals that reach a score, as one flat list, and the index of the picture that each is from.

        Nearly all cells see no face, so this saves working out their boxes and landmarks.
        """
        outputs, cells = self._outputs(x)
        pictures, chosen = (_scores(outputs) >= least_score).nonzero().unbind(1)
        return pictures, _decoded(outputs[pictures, chosen], cells[chosen])

    def _outputs(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The heads' (N, K, 16) outputs, and the x, y and stride of each of the K cells."""
        self.load_pretrained()
        cells = _cells(*x.shape[2:], like=x)
        x = self.stem(x.contiguous(memory_format=torch.channels_last))
        maps: list[Tensor] = []
        for depth, stage in enumerate(self.stages):
            x = stage(max_pool(x) if depth else x)
            maps = [x, *maps][: len(STRIDES)]
        outputs: list[Tensor] = []
        for finer, neck, head in zip(maps, self.necks, self.heads, strict=True):
            x = neck(finer + F.interpolate(x, scale_factor=2.0) if outputs else finer)
            outputs.insert(0, head(x).flatten(2).transpose(1, 2))
        return torch.cat(outputs, dim=1), cells

    def _state_from(self, file: OnnxFile) -> dict[str, Tensor]:
        layers = [[file[name] for name in names] for names in file.convolutions]
        layers[0][0] = layers[0][0].flip(1) * 255  # it was trained on BGR in 0-255
        # At each stride, the file has two layers for each of the four outputs. They are joined here, so that one pair
        # of layers computes all four.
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
        return convolve(x, self.weight, self.bias, self.stride, self.relu)


def _unit(inputs: int, outputs: int, relu: bool = True) -> nn.Module:
    """A pointwise convolution, then a depthwise one."""
    return nn.Sequential(_Convolution(inputs, outputs, size=1), _Convolution(1, outputs, size=3, relu=relu))


@constant
def _cells(height: int, width: int) -> Tensor:
    """(K, 3): each cell's x, y and stride. The network counts from the middle of the first pixel."""
    grids = (torch.cartesian_prod(torch.arange(0, height, step), torch.arange(0, width, step)) for step in STRIDES)
    return torch.cat([F.pad(grid.flip(1) + 0.5, (0, 1), value=step) for grid, step in zip(grids, STRIDES, strict=True)])


def _scores(outputs: Tensor) -> Tensor:
    is_face, _, is_object, _ = outputs.split(OUTPUTS, dim=-1)
    return (is_face.sigmoid() * is_object.sigmoid()).sqrt()[..., 0]


def _decoded(outputs: Tensor, cells: Tensor) -> Proposals:
    """Turns (..., 16) outputs into pixels. They are offsets from their (..., 3) cells, in units of the stride."""
    _, box, _, landmarks = outputs.split(OUTPUTS, dim=-1)
    place, stride = cells[..., :2], cells[..., 2:]
    return Proposals(
        _scores(outputs),
        torch.cat([place + box[..., :2] * stride, box[..., 2:].exp() * stride], dim=-1),
        place[..., None, :] + landmarks.unflatten(-1, (5, 2)) * stride[..., None],
    )
