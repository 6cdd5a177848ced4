"""Reading the tensors of an ONNX file whose weights are stored as 8-bit integers, in blocks."""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor


class Quantised(NamedTuple):
    """Weights as int8 codes. A weight is (code - zero point) x scale, and each block has its own of those two."""

    codes: Tensor  # (..., blocks * block size)
    scales: Tensor  # (..., blocks)
    zero_points: Tensor  # (..., blocks)

    def dequantised(self) -> Tensor:
        blocks = self.codes.unflatten(-1, (self.scales.shape[-1], -1)).to(self.scales.dtype)
        return blocks.sub_(self.zero_points[..., None]).mul_(self.scales[..., None]).flatten(-2)


class OnnxFile:
    """Gives each tensor by the name that it had before quantisation."""

    def __init__(self, path: Path) -> None:
        import onnx

        graph = onnx.load_model_from_string(path.read_bytes()).graph
        self._tensors = {stored.name: torch.tensor(onnx.numpy_helper.to_array(stored)) for stored in graph.initializer}
        # The names of the weight and the bias of each convolution, in the order in which they run.
        self.convolutions = [
            [name.removesuffix("_reshaped").removesuffix("_dequantized") for name in node.input[1:]]
            for node in graph.node
            if node.op_type == "Conv"
        ]

    def quantised(self, name: str) -> Quantised:
        return Quantised(*(self._tensors[f"{name}_{part}"] for part in ("quantized", "scales", "zero_point")))

    def __getitem__(self, name: str) -> Tensor:
        if name in self._tensors:
            return self._tensors[name]
        return self.quantised(name).dequantised().view(self._tensors[f"{name}_shape"].tolist())
