"""The epochs of back-propagation: shuffled batches or Vogl's accelerated full batches, and when to stop."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from torchface.ops.delta_rule import Batch, NetworkStack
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
    stack: NetworkStack, inputs: Sequence[Tensor], labels: Sequence[Tensor], rates: Tensor, schedule: Schedule
) -> list[Tensor]:
    """Trains in place, each network on its own rows, and those with the most come first.

    Gives each network's (epochs, 2) history of mean loss and accuracy.
    """
    with torch.inference_mode():
        training = _Training(stack, inputs, labels, rates.clone(), schedule)
        lengths = torch.zeros(len(inputs), dtype=torch.int64, device=rates.device)
        history, at_once = [], training.epochs_at_once()
        for done in track(range(0, schedule.epochs, at_once), "Training"):
            epochs = min(at_once, schedule.epochs - done)
            lengths.add_(training.active.flatten(), alpha=epochs)
            history.append(training.vogl_epoch() if schedule.vogl else training.epochs(epochs))
            if schedule.tolerance is not None:
                training.stop_the_learnt(schedule.tolerance)
            is_due = (done + epochs) % EPOCHS_BETWEEN_CHECKS == 0
            if is_due and not (training.active.flatten() & history[-1][0, :, -1].isfinite()).any():
                break
        by_network = torch.cat(history, dim=2).permute(1, 2, 0)
    return [history[:length] / len(y) for history, length, y in zip(by_network, lengths.tolist(), labels, strict=True)]


class _Training:
    """Totals are (2, networks, epochs): the summed loss, and the number right."""

    def __init__(
        self, stack: NetworkStack, inputs: Sequence[Tensor], labels: Sequence[Tensor], rates: Tensor, schedule: Schedule
    ) -> None:
        self.stack, self.rates, self.schedule = stack, rates, schedule
        self.x, self.y = stack.pad(inputs), pad_sequence(list(labels), batch_first=True)
        self.counts = [len(y) for y in labels]
        self.rows = self.counts[0]
        # On a CPU, larger temporaries would be given back to the system, and paged in again, at every turn.
        spread = 3 if self.x.is_cpu else 1
        self.rows_at_once = rows_per_tile(spread * len(inputs) * (stack.classes + stack.width), self.x.device)
        self.active = torch.ones_like(rates, dtype=torch.bool)
        self.batch_size = size = min(self.rows, (not schedule.vogl and schedule.batch_size) or self.rows)
        self.batches = [
            Batch(min(size, self.rows - start), sum(count > start for count in self.counts))
            for start in range(0, self.rows, size)
        ]
        # Each row counts by one over the size of its batch, which makes a step follow the batch's mean gradient.
        # Padding rows count 0.
        places, counts = torch.arange(self.rows), torch.tensor(self.counts)[:, None]
        sizes = (counts - places // size * size).clamp(1, size).to(self.x.dtype)
        self.shares = upload((places < counts) / sizes, self.x.device)[:, None]
        self.is_padding = self.shares == 0
        # Each network has its own order and noise, so that it trains the same alone as in a stack.
        self.shuffles = {count: generator(schedule.seed) for count in self.counts}
        self.noises = [(generator(schedule.seed + 1), x.shape[1]) for x in inputs]
        self.totals = self.measure()[0] if schedule.vogl else None

    def epochs_at_once(self) -> int:
        """Small epochs are prepared and summed up together, unless something is to be done between them."""
        if self.schedule.vogl or self.schedule.noise or self.schedule.tolerance is not None:
            return 1
        room = min(max(1, self.rows_at_once // (len(self.batches) * self.batch_size)), EPOCHS_BETWEEN_CHECKS)
        return max(count for count in range(1, 1 + room) if EPOCHS_BETWEEN_CHECKS % count == 0)

    def _spans(self) -> Iterator[tuple[slice, list[Batch]]]:
        """Places in an epoch, for many batches at once, but not for so many as to fill the memory."""
        step = max(1, self.rows_at_once // self.batch_size)
        for first in range(0, len(self.batches), step):
            yield slice(first * self.batch_size, (first + step) * self.batch_size), self.batches[first : first + step]

    def _shuffled(self, epochs: int) -> Tensor:
        """(networks, epochs, rows) indices into all the networks' rows: a flat table is several times faster."""
        orders = {count: torch.arange(self.rows).repeat(epochs, 1) for count in self.shuffles}
        for count, random in self.shuffles.items():
            for order in orders[count]:
                order[:count] = torch.randperm(count, generator=random)
        flat = torch.stack([orders[count] + index * self.rows for index, count in enumerate(self.counts)])
        return upload(flat, self.x.device)

    def _totals(self, output: Tensor, y: Tensor, span: slice) -> Tensor:
        """The summed loss and the number of right answers, from the (networks, rows, classes) outputs of some epochs.

        The targets are subtracted from the outputs in place.
        """
        true_output = output.gather(2, y)
        right = true_output >= output.amax(2, keepdim=True)
        output.scatter_(2, y, true_output - 1)
        if self.stack.softmax:
            losses = -true_output.clamp(min=torch.finfo(true_output.dtype).tiny).log()
        else:
            losses = output.square().sum(2, keepdim=True) / 2
        is_padding = self.is_padding[:, :, span]
        both = torch.stack([losses, right.to(losses.dtype)]).view(2, len(y), -1, is_padding.shape[2])
        return both.masked_fill_(is_padding, 0).sum(3)

    def epochs(self, count: int) -> Tensor:
        """Trains for some epochs, each in a new random order. The totals are measured during those steps."""
        order, totals, networks = self._shuffled(count), [], len(self.x)
        for span, batches in self._spans():
            rows = order[:, :, span].flatten()
            x = self.x.flatten(0, 1).index_select(0, rows).view(networks, -1, self.stack.width)
            y = self.y.take(rows).view(networks, -1, 1)
            if self.schedule.noise:
                for inputs, real, (random, width) in zip(x, self.counts, self.noises, strict=True):
                    noise = torch.randn((len(range(real)[span]), width), generator=random, dtype=torch.float32)
                    inputs[: len(noise), 1 : 1 + width].add_(upload(noise, x.device), alpha=self.schedule.noise)
            rates = (self.shares[:, :, span].expand(-1, count, -1) * self.rates).view(y.shape)
            outputs = self.stack.descend(x, y, rates, batches * count, self.schedule.momentum)
            totals.append(self._totals(outputs, y, span))
        return sum(totals[1:], totals[0])

    def measure(self) -> tuple[Tensor, Tensor]:
        """The totals for the current weights, and each network's largest gap between an output and its target."""
        totals, misses = [], []
        for span, _ in self._spans():
            output = self.stack.outputs(self.x[:, span])
            totals.append(self._totals(output, self.y[:, span, None], span))
            misses.append(output.abs_().amax(2).masked_fill_(self.is_padding[:, 0, span], 0).amax(1))
        return sum(totals[1:], totals[0]), torch.stack(misses).amax(0)

    def vogl_epoch(self) -> Tensor:
        """The rate grows while the error falls. A step that raises it much is undone, with its momentum."""
        assert self.totals is not None
        layers = (self.stack.hidden, self.stack.output)
        before = [weights.clone() for weights in layers]
        self.epochs(1)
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
