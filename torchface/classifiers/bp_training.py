"""The epochs of back-propagation: shuffled batches or Vogl's accelerated full batches, and when to stop."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from torchface.ops.delta_rule import NetworkStack
from torchface.ops.devices import generator, rows_per_tile, upload
from torchface.progress import track

VOGL_GROWTH, VOGL_CUT, VOGL_ALLOWED_RISE = 1.05, 0.7, 1.04
# Asking whether to stop makes the host wait for a GPU, so it is not done every epoch.
EPOCHS_BETWEEN_CHECKS = 25


@dataclass(frozen=True)
class Schedule:
    epochs: int
    batch_size: int | None
    momentum: float
    noise: float
    tolerance: float | None
    vogl: bool
    seed: int


def train_networks(
    stack: NetworkStack, inputs: list[Tensor], y: Tensor, rates: Tensor, schedule: Schedule
) -> list[Tensor]:
    """Trains in place. Gives each network's (epochs, 2) history of mean loss and accuracy."""
    with torch.inference_mode():
        training = _Training(stack, inputs, y, rates.clone(), schedule)
        lengths = torch.zeros(len(inputs), dtype=torch.int64, device=y.device)
        history = []
        for epoch in track(range(schedule.epochs), "Training"):
            lengths += training.active.flatten()
            history.append(training.vogl_epoch() if schedule.vogl else training.epoch())
            if schedule.tolerance is not None:
                training.stop_the_learnt(schedule.tolerance)
            if (epoch + 1) % EPOCHS_BETWEEN_CHECKS == 0 and not (
                training.active.flatten() & history[-1][0].isfinite()
            ).any():
                break
        by_network = torch.stack(history).permute(2, 0, 1) / len(y)
    return [own[:length].clone() for own, length in zip(by_network, lengths.tolist(), strict=True)]


class _Training:
    def __init__(self, stack: NetworkStack, inputs: list[Tensor], y: Tensor, rates: Tensor, schedule: Schedule) -> None:
        self.stack, self.x, self.y, self.rates, self.schedule = stack, stack.pad(inputs), y, rates, schedule
        # Rows of a flat table are picked several times faster than those of a stack.
        self.starts = torch.arange(len(inputs), device=y.device)[:, None] * len(y)
        self.active = torch.ones_like(rates, dtype=torch.bool)
        self.batch_size = min(len(y), (not schedule.vogl and schedule.batch_size) or len(y))
        self.shuffles = generator(schedule.seed)
        # Each network has its own noise, so that it trains the same alone as in a stack.
        self.noises = [(generator(schedule.seed + 1), x.shape[1]) for x in inputs]
        self.totals = self.measure()[0] if schedule.vogl else None

    def _chunks(self, order: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Inputs, labels and one-hot targets for many batches at once, but not for so many as to fill the memory."""
        batches = max(1, 4 * rows_per_tile(self.stack.classes + self.stack.width, self.y.device) // self.batch_size)
        for rows in order.split(batches * self.batch_size):
            y = self.y[rows]
            targets = self.x.new_zeros((len(y), self.stack.classes)).scatter_(1, y[:, None], 1)
            yield (
                self.x.flatten(0, 1).index_select(0, (self.starts + rows).flatten()).view(len(self.x), len(y), -1),
                y,
                targets,
            )

    def _totals(self, output: Tensor, y: Tensor, targets: Tensor) -> Tensor:
        """The summed loss, and the number right: (2, networks)."""
        own = output.gather(2, y.expand(len(output), -1)[:, :, None])[:, :, 0]
        right = (own >= output.amax(2)).sum(1, dtype=output.dtype)
        return torch.stack([self.stack.losses(output, own, targets), right])

    def epoch(self) -> Tensor:
        """One pass in a fresh order. The totals are those met on the way."""
        order = upload(torch.randperm(len(self.y), generator=self.shuffles), self.y.device)
        totals = []
        for x, y, targets in self._chunks(order):
            if self.schedule.noise:
                for own, (random, width) in zip(x, self.noises, strict=True):
                    noise = torch.randn((len(y), width), generator=random, dtype=torch.float32)
                    own[:, 1 : 1 + width].add_(upload(noise, x.device), alpha=self.schedule.noise)
            outputs = self.stack.descend(x, targets, self.batch_size, self.rates, self.schedule.momentum)
            totals.append(self._totals(outputs, y, targets))
        return sum(totals[1:], totals[0])

    def measure(self) -> tuple[Tensor, Tensor]:
        """The totals for the weights as they stand, and each network's worst miss."""
        totals, misses = [], []
        for x, y, targets in self._chunks(torch.arange(len(self.y), device=self.y.device)):
            output = self.stack.outputs(x)
            totals.append(self._totals(output, y, targets))
            misses.append((output - targets).abs().amax((1, 2)))
        return sum(totals[1:], totals[0]), torch.stack(misses).amax(0)

    def vogl_epoch(self) -> Tensor:
        """The rate grows while the error falls. A step that raises it much is undone, with its momentum."""
        assert self.totals is not None
        layers = (self.stack.hidden, self.stack.output)
        before = [weights.clone() for weights in layers]
        self.epoch()
        totals = self.measure()[0]
        kept = totals[0] <= VOGL_ALLOWED_RISE * self.totals[0]
        undone, fell = ~kept.view(-1, 1, 1), (totals[0] < self.totals[0]).view(-1, 1, 1)
        for weights, old in zip(layers, before, strict=True):
            weights.copy_(torch.where(undone, old, weights))
        self.stack.drop_momentum(undone)
        grown = torch.where(fell, self.rates * VOGL_GROWTH, self.rates).clamp_(max=1e6)
        self.rates = torch.where(undone, self.rates * VOGL_CUT, grown)
        self.totals = torch.where(kept, totals, self.totals)
        return self.totals

    def stop_the_learnt(self, tolerance: float) -> None:
        """A network with no rate and no momentum stands still while the others go on."""
        self.active &= ~(self.measure()[1] <= tolerance).view(-1, 1, 1)
        self.rates = self.rates * self.active
        self.stack.drop_momentum(~self.active)
