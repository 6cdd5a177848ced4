"""Back-propagation for a stack of three-layer networks, written out: small steps are all overhead under autograd."""

import torch
import torch.nn.functional as F
from torch import Tensor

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
        self.classes = len(networks[0][3])
        self.hidden = like.new_zeros((len(networks), self.width, units))
        self.output = like.new_zeros((len(networks), units, self.classes))
        self.hidden[:, 0] = -SATURATED
        self.hidden[:, 0, 0] = SATURATED
        for index, layers in enumerate(networks):
            for place, values in zip(self.layers(index), layers, strict=True):
                place.copy_(values.to(like))
        self.hidden_move, self.output_move = torch.zeros_like(self.hidden), torch.zeros_like(self.output)
        self._output_transposed = self.output.mT

    def layers(self, index: int) -> Layers:
        """Views of one network's weights."""
        units, inputs = (slice(1, 1 + size) for size in self.sizes[index])
        hidden, output = self.hidden[index], self.output[index]
        return hidden[inputs, units].T, hidden[0, units], output[units].T, output[0]

    def pad(self, inputs: list[Tensor]) -> Tensor:
        """Each network's (N, D) inputs as one (networks, N, width) tensor."""
        return torch.stack([F.pad(F.pad(x, (1, 0), value=1), (0, self.width - 1 - x.shape[1])) for x in inputs])

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The hidden activations and the outputs."""
        hidden = torch.bmm(x, self.hidden).sigmoid_()
        output = torch.bmm(hidden, self.output)
        return hidden, output.softmax(2) if self.softmax else output

    def step(self, x: Tensor, targets: Tensor, rates: Tensor, momentum: float) -> Tensor:
        """w(t+1) = w(t) - rate ∂E/∂w + momentum (w(t) - w(t-1)), with E averaged over the batch.

        x: (networks, N, width); targets: (N, classes); rates: (networks, 1, 1). Returns the outputs before the step.
        """
        hidden, output = self.forward(x)
        # Linear outputs with squared error, and softmax with cross-entropy, have the same delta.
        delta = (targets - output).mul_(rates)
        hidden_delta = torch.ops.aten.sigmoid_backward.default(torch.bmm(delta, self._output_transposed), hidden)
        share = 1 / x.shape[1]
        self.output.add_(self.output_move.baddbmm_(hidden.mT, delta, beta=momentum, alpha=share))
        self.hidden.add_(self.hidden_move.baddbmm_(x.mT, hidden_delta, beta=momentum, alpha=share))
        return output

    def losses(self, output: Tensor, own: Tensor, targets: Tensor) -> Tensor:
        """Each network's error, summed over the samples. `own` is each sample's output for its own class."""
        if self.softmax:
            return -own.clamp(min=torch.finfo(output.dtype).tiny).log().sum(1)
        return (output - targets).square().sum((1, 2)) / 2

    def drop_momentum(self, which: Tensor) -> None:
        """`which` is a (networks, 1, 1) mask."""
        self.hidden_move.masked_fill_(which, 0)
        self.output_move.masked_fill_(which, 0)
