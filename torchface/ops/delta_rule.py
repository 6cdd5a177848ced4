"""Back-propagation for a stack of three-layer networks, written out: small steps are all overhead under autograd."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from torchface.ops.step_kernels import TorchKernels, kernels_for

# A bias of this size holds a sigmoid at exactly 0 or 1, where its gradient is exactly 0.
SATURATED = 1e4

Layers = tuple[Tensor, Tensor, Tensor, Tensor]  # hidden weight and bias, output weight and bias, as in nn.Linear


class Batch(NamedTuple):
    size: int  # rows
    # How many of the networks take part in this batch. The later ones have smaller training sets, which have run out.
    networks: int


class NetworkStack:
    """Networks of any sizes, padded to one size so that each product serves them all.

    Biases are weights like the others: input 0 is a constant 1, and hidden unit 0 is held at 1. Padding inputs are 0,
    and padding units and outputs are held at 0, so none of them changes a network's answers or its steps.
    """

    def __init__(self, networks: list[Layers], softmax: bool, like: Tensor) -> None:
        self.softmax = softmax
        self.sizes = [(*layers[0].shape, len(layers[3])) for layers in networks]
        units, inputs, self.classes = map(max, zip(*self.sizes, strict=True))
        units, self.width = 1 + units, 1 + inputs
        if len(networks) > 1:
            # A multiple of 16 fills the processor's vector registers, which makes the products faster.
            units += -units % 16
        hidden = torch.zeros((len(networks), self.width, units), dtype=like.dtype)
        self.hidden, self.output = hidden, hidden.new_zeros((len(networks), units, self.classes))
        self.hidden[:, 0] = -SATURATED
        self.hidden[:, 0, 0] = SATURATED
        self.output[:, 0] = -SATURATED * softmax
        for index, layers in enumerate(networks):
            for place, values in zip(self.layers(index), layers, strict=True):
                place.copy_(values)
        self.hidden, self.output = self.hidden.to(like.device), self.output.to(like.device)
        self.hidden_move, self.output_move = torch.zeros_like(self.hidden), torch.zeros_like(self.output)

    def layers(self, index: int) -> Layers:
        """Views of one network's weights."""
        units, inputs = (slice(1, 1 + size) for size in self.sizes[index][:2])
        hidden, output = self.hidden[index], self.output[index, :, : self.sizes[index][2]]
        return hidden[inputs, units].T, hidden[0, units], output[units].T, output[0]

    def pad(self, inputs: Sequence[Tensor]) -> Tensor:
        """Each network's (N, D) inputs as one (networks, largest N, width) tensor."""
        return pad_sequence([F.pad(F.pad(x, (1, 0), value=1), (0, self.width - 1 - x.shape[1])) for x in inputs], True)

    def outputs(self, x: Tensor) -> Tensor:
        return self._forward(TorchKernels, x, self.hidden, self.output)[1]

    def _forward(self, kernels: type[TorchKernels], x: Any, hidden: Any, output: Any) -> tuple[Any, Any]:
        activations = kernels.sigmoid(kernels.product(x, hidden))
        answers = kernels.product(activations, output)
        return activations, kernels.softmax(answers) if self.softmax else answers

    def descend(self, x: Tensor, y: Tensor, rates: Tensor, batches: Sequence[Batch], momentum: float) -> Tensor:
        """One step a batch: w(t+1) = w(t) - Σ rate ∂E/∂w + momentum (w(t) - w(t-1)), summed over its rows.

        x: (networks, N, width); y and rates: (networks, N, 1). Gives the outputs met on the way.
        """
        kernels = kernels_for(self.hidden, batches[0].size)
        state = self.hidden, self.output, self.hidden_move, self.output_move
        everyone = [kernels.view(part) for part in state]
        targets = x.new_zeros((*x.shape[:2], self.classes)).scatter_(2, y, rates)
        sizes, met = [batch.size for batch in batches], []
        split = (kernels.batches(kernels.view(rows), sizes) for rows in (x, targets, rates))
        with kernels.running():
            for (_, count), inputs, wanted, rate in zip(batches, *split, strict=True):
                hidden, output, hidden_move, output_move = everyone
                activations, answers = self._forward(kernels, inputs, hidden, output)
                met.append(answers)
                # Linear outputs with squared error, and softmax with cross-entropy, have the same delta.
                delta = kernels.delta(wanted, answers, rate)
                if count < len(x):
                    inputs, activations, delta = inputs[:count], activations[:count], delta[:count]
                    hidden, output, hidden_move, output_move = (part[:count] for part in everyone)
                hidden_delta = kernels.back_through_sigmoid(delta, output, activations)
                kernels.accumulate(output_move, momentum, activations, delta)
                kernels.accumulate(hidden_move, momentum, inputs, hidden_delta)
                kernels.add((hidden, output), (hidden_move, output_move))
        return kernels.joined(met)

    def drop_momentum(self, which: Tensor) -> None:
        """`which` is a (networks, 1, 1) mask."""
        self.hidden_move.masked_fill_(which, 0)
        self.output_move.masked_fill_(which, 0)
