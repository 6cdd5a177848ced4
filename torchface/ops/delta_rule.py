"""Back-propagation for a stack of three-layer networks, written out: small steps are all overhead under autograd."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from torchface.ops.step_kernels import TorchKernels, kernels_for

# A bias of this size holds a sigmoid at exactly 0 or 1, where its gradient is exactly 0.
SATURATED = 1e4

Layers = tuple[Tensor, Tensor, Tensor, Tensor]  # hidden weight and bias, output weight and bias, as in nn.Linear


class NetworkStack:
    """Networks of any sizes, padded to one size so that each product serves them all.

    Biases are weights like the others: input 0 is a constant 1, and hidden unit 0 is held at 1. Padding inputs are 0,
    and padding units are held at 0, so neither changes a network's answers or its steps.
    """

    def __init__(self, networks: list[Layers], softmax: bool, like: Tensor) -> None:
        self.softmax = softmax
        self.sizes = [tuple(layers[0].shape) for layers in networks]
        units, self.width = (1 + max(sizes) for sizes in zip(*self.sizes, strict=True))
        if len(networks) > 1:
            units += -units % 16  # whole vector registers
        self.classes = len(networks[0][3])
        self.hidden = like.new_zeros((len(networks), self.width, units))
        self.output = like.new_zeros((len(networks), units, self.classes))
        self.hidden[:, 0] = -SATURATED
        self.hidden[:, 0, 0] = SATURATED
        for index, layers in enumerate(networks):
            for place, values in zip(self.layers(index), layers, strict=True):
                place.copy_(values.to(like))
        self.hidden_move, self.output_move = torch.zeros_like(self.hidden), torch.zeros_like(self.output)

    def layers(self, index: int) -> Layers:
        """Diagnostics of one network's weights."""
        units, inputs = (slice(1, 1 + size) for size in self.sizes[index])
        hidden, output = self.hidden[index], self.output[index]
        return hidden[inputs, units].T, hidden[0, units], output[units].T, output[0]

    def pad(self, inputs: list[Tensor]) -> Tensor:
        """Each network's (N, D) inputs as one (networks, N, width) tensor."""
        return torch.stack([F.pad(F.pad(x, (1, 0), value=1), (0, self.width - 1 - x.shape[1])) for x in inputs])

    def outputs(self, x: Tensor) -> Tensor:
        return self._forward(TorchKernels, x, self.hidden, self.output)[1]

    def _forward(self, kernels: type[TorchKernels], x: Any, hidden: Any, output: Any) -> tuple[Any, Any]:
        activations = kernels.sigmoid(kernels.product(x, hidden))
        answers = kernels.product(activations, output)
        return activations, kernels.softmax(answers) if self.softmax else answers

    def descend(self, x: Tensor, targets: Tensor, batch_size: int, rates: Tensor, momentum: float) -> Tensor:
        """One step a batch: w(t+1) = w(t) - rate ∂E/∂w + momentum (w(t) - w(t-1)), with E averaged over the batch.

        x: (networks, N, width); targets: (N, classes); rates: (networks, 1, 1). Gives the outputs met on the way.
        """
        kernels = kernels_for(self.hidden, batch_size)
        state = self.hidden, self.output, self.hidden_move, self.output_move
        hidden, output, hidden_move, output_move = map(kernels.view, state)
        batches = [kernels.batches(kernels.view(rows), batch_size) for rows in (x, targets)]
        full, last = (kernels.view(rates / size) for size in (batch_size, (len(targets) - 1) % batch_size + 1))
        met = []
        with kernels.running():
            for inputs, wanted, rate in zip(*batches, [full] * (len(batches[0]) - 1) + [last], strict=True):
                activations, answers = self._forward(kernels, inputs, hidden, output)
                # Linear outputs with squared error, and softmax with cross-entropy, have the same delta.
                delta = wanted - answers
                delta *= rate
                hidden_delta = kernels.back_through_sigmoid(delta, output, activations)
                output += kernels.accumulate(output_move, momentum, activations, delta)
                hidden += kernels.accumulate(hidden_move, momentum, inputs, hidden_delta)
                met.append(answers)
        return kernels.joined(met)

    def losses(self, output: Tensor, own: Tensor, targets: Tensor) -> Tensor:
        """Each network's error, summed over the samples. `own` is each sample's output for its own class."""
        if self.softmax:
            return -own.clamp(min=torch.finfo(output.dtype).tiny).log().sum(1)
        return (output - targets).square().sum((1, 2)) / 2

    def drop_momentum(self, which: Tensor) -> None:
        """`which` is a (networks, 1, 1) mask."""
        self.hidden_move.masked_fill_(which, 0)
        self.output_move.masked_fill_(which, 0)
