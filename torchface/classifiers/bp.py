"""A three-layer back-propagation network."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import batched
from typing import Any, Literal, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from torchface.classifiers.bp_training import Schedule, train_networks
from torchface.errors import UserError, notify
from torchface.ops.delta_rule import Layers, NetworkStack
from torchface.ops.devices import generator, tile_elements
from torchface.ops.streams import MAX_HELD_BYTES
from torchface.settings import Count, Fraction, NonNegative, Positive, Share, Whole, checked
from torchface.stages.classifier import Classifier, without_row
from torchface.stages.diagnostics import Inspection, TrainingHistory
from torchface.stages.feature_set import FeatureSet

_LAYERS = ("hidden_weight", "hidden_bias", "output_weight", "output_bias")


class BPNetwork(Classifier):
    """A back-propagation network, with one hidden layer of sigmoid units and a linear output for each class.

    It takes (N, D) rows, and gives (N, classes) scores. It is trained by gradient descent with momentum.

    Parameters
    ----------
    hidden : int, default 100
        How many hidden units it has.
    epochs : int, default 150
        How many times training goes through the training set.
    batch_size : int or None, default 32
        How many rows make one step. None takes all of them.
    learning_rate : float or None, default None
        The size of a step. None takes 0.05, or 10 / hidden if that is less, since wider networks need smaller steps.
    momentum : float, default 0.9
        The share of the last step that is added to the next.
    loss : "cross_entropy" or "squared", default "cross_entropy"
        The error that training lowers: the cross-entropy of a softmax, or the squared error of the textbooks.
    noise : float, default 0
        The standard deviation of noise that is added to the standardised inputs in training.
    tolerance : float or None, default None
        If it is set, training ends once every output for every training row is this near to its target.
    vogl : bool, default False
        Whether to use Vogl's method. It takes full batches, raises the learning rate after a good step, and undoes a
        bad one.
    standardize : bool, default True
        Whether the inputs are centred and scaled first.
    seed : int, default 0
        Seeds the first weights, the order of the rows and the noise. In a config, it follows the config's own `seed`
        unless you set it.

    Attributes
    ----------
    classes : (classes,) tensor
        The label that each column of scores stands for.
    hidden_weight : (hidden, D) parameter
        The weights of the hidden layer. Its biases are in `hidden_bias`.
    output_weight : (classes, hidden) parameter
        The weights of the output layer. Its biases are in `output_bias`.
    history : (epochs, 2) tensor
        The mean loss and the accuracy on the training set, after each epoch.

    References
    ----------
    Rumelhart, Hinton and Williams, "Learning representations by back-propagating errors", 1986.

    Vogl, Mangis, Rigler, Zink and Alkon, "Accelerating the convergence of the back-propagation method", 1988.

    Examples
    --------
    >>> from torchface import PCA, BPNetwork, FaceDataset
    >>> faces = FaceDataset("demo", size=(28, 23), people=10)
    >>> x, y = faces.load() / 255, faces.targets
    >>> z = PCA(20, whiten=True).fit(x[::2])(x)
    >>> network = BPNetwork(hidden=30).fit(z[::2], y[::2])
    >>> network.predict(z[[1, 11, 51]])  # three images that it has not seen
    tensor([0, 1, 5])
    """

    trains_in_stacks = True

    mean: Tensor
    scale: Tensor
    history: Tensor
    hidden_weight: nn.Parameter
    hidden_bias: nn.Parameter
    output_weight: nn.Parameter
    output_bias: nn.Parameter

    @checked
    def __init__(
        self,
        hidden: Count = 100,
        epochs: Count = 150,
        batch_size: Count | None = 32,
        learning_rate: Positive | None = None,
        momentum: Fraction = 0.9,
        loss: Literal["cross_entropy", "squared"] = "cross_entropy",
        noise: NonNegative = 0.0,
        tolerance: Share | None = None,
        vogl: bool = False,
        standardize: bool = True,
        seed: Whole = 0,
    ) -> None:
        super().__init__()
        self.hidden = hidden
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.momentum = momentum
        self.loss = loss
        self.noise = noise
        self.tolerance = tolerance
        self.vogl = vogl
        self.standardize = standardize
        self.seed = seed
        self.learns("mean", "scale", "history")
        self._set_layers([torch.empty(0)] * 4)

    @property
    def rate(self) -> float:
        """The learning rate. A wider hidden layer makes the error curve more sharply, and so needs smaller steps."""
        return self.learning_rate or min(0.05, 10 / self.hidden)

    @property
    def worked_out(self) -> dict[str, Any]:
        return {"learning_rate": self.rate}

    @property
    def schedule(self) -> Schedule:
        return Schedule(self.epochs, self.batch_size, self.momentum, self.noise, self.tolerance, self.vogl, self.seed)

    def output_width(self, x: Tensor) -> int:
        return self.hidden

    def learned_rows(self) -> Tensor:
        return self.mean

    def diagnostics(self, inspection: Inspection) -> list[TrainingHistory]:
        return [TrainingHistory(*self.history.T)]

    def forward(self, x: Tensor) -> Tensor:
        hidden = F.linear((x - self.mean) / self.scale, self.hidden_weight, self.hidden_bias)
        return F.linear(hidden.sigmoid(), self.output_weight, self.output_bias)

    def fit(self, x: Any, y: Any = None) -> Self:
        (error,) = _train([self], [self._inputs(x, y)])
        if error:
            raise error
        return self

    @classmethod
    def fit_together(cls, stages: Sequence[Self], data: Sequence[FeatureSet]) -> list[UserError | None]:
        """Trains networks with the same schedule and loss as one stack. Their sizes, rates and data may differ."""
        errors: list[UserError | None] = [None] * len(stages)
        inputs, stacks = {}, defaultdict(list)
        for index, (stage, training) in enumerate(zip(stages, data, strict=True)):
            try:
                inputs[index] = stage._inputs(training.floats(), training.y)
            except UserError as error:
                errors[index] = error
            else:
                stacks[stage.schedule, stage.loss].append(index)
        for indices in stacks.values():
            indices.sort(key=lambda index: (stages[index].hidden, len(stages[index].mean)))
            # A stack is kept small enough for the cache. Networks of similar sizes are put together, since each is
            # padded to the largest.
            largest = max(stages[i].hidden * (len(stages[i].mean) + len(stages[i].classes)) for i in indices)
            step = 2 * max(1, tile_elements(stages[indices[0]].device) // (4 * largest))
            for similar in batched(indices, step):
                part = sorted(similar, key=lambda index: -len(data[index].y))
                for index, failure in zip(
                    part, _train([stages[i] for i in part], [inputs[i] for i in part]), strict=True
                ):
                    errors[index] = failure
        return errors

    def folds_at_once(self, rows: int) -> int:
        return max(1, MAX_HELD_BYTES // (rows * self.mean.nbytes))

    def _inputs(self, x: Any, y: Any) -> tuple[Tensor, Tensor]:
        """Learns how to scale the inputs, and gives them scaled, with their columns."""
        x, columns = self.training_set(x, y)
        if len(self.classes) < 2:
            raise UserError(
                "A BP network needs two classes or more. Add a person, or use a knn or centroid classifier."
            )
        # Training holds four copies of the weights: the initial ones, the current ones, the momentum and the update.
        self.require_room(x, besides=4 * self.hidden * (x.shape[1] + len(self.classes)))
        self.mean, variance = x.mean(0), x.var(0, correction=0)
        overall = variance.mean().clamp(min=torch.finfo(x.dtype).tiny)
        variance = variance.clamp(min=1e-6 * overall) if self.standardize else overall.expand_as(variance)
        # With thousands of correlated inputs at a variance of 1, a single step would push the sigmoids to where they
        # are flat and cannot learn. So more than 256 inputs are scaled down further.
        self.scale = (variance * max(1, x.shape[1] / 256)).sqrt()
        return (x - self.mean) / self.scale, columns

    def initial_layers(self, inputs: int, classes: int) -> Layers:
        """Glorot's uniform weights, and zero biases."""
        random = generator(self.seed)

        def weights(rows: int, columns: int) -> Tensor:
            bound = math.sqrt(6 / (rows + columns))
            return torch.empty((rows, columns), dtype=torch.float32).uniform_(-bound, bound, generator=random)

        return (
            weights(self.hidden, inputs),
            torch.zeros(self.hidden),
            weights(classes, self.hidden),
            torch.zeros(classes),
        )

    def _set_layers(self, layers: Sequence[Tensor]) -> None:
        for name, values in zip(_LAYERS, layers, strict=True):
            setattr(self, name, nn.Parameter(values.detach().clone(memory_format=torch.contiguous_format)))

    def _verdict(self, x: Tensor, columns: Tensor) -> UserError | None:
        """Whether training failed. A network that only had too little time gets a warning."""
        losses = self.history[:, 0]
        sound = all(bool(tensor.isfinite().all()) for tensor in (losses, *self.parameters()))
        chance = float(torch.bincount(columns.cpu()).max()) / len(columns)
        accuracy = (
            float((self.predict(x * self.scale + self.mean) == self.classes[columns]).float().mean()) if sound else 0
        )
        at_chance = accuracy <= chance + 0.1 * min(chance * 10, 1 - chance)
        # An untrained network's loss is about this.
        untrained = math.log(len(self.classes)) if self.loss == "cross_entropy" else 0.5 * len(self.classes)
        if not sound or (losses.max() if at_chance else losses[-1]) > 3 * untrained:
            return UserError(
                f"The BP network diverged at learning_rate {self.rate:g} and momentum {self.momentum:g}. "
                f"Lower them, as with --set bp.learning_rate={min(self.rate / 5, 0.05):g}."
            )
        if at_chance and not self.clamp_to_data:
            notify(
                f"A BP network ended near chance, at {accuracy:.0%} of its training set. "
                "Raise bp.epochs or bp.hidden, or change bp.learning_rate"
            )
        return None

    def remove(self, column: int) -> None:
        outputs = [without_row(values, column) for values in (self.output_weight, self.output_bias)]
        self._set_layers([self.hidden_weight, self.hidden_bias, *outputs])


def _train(networks: Sequence[BPNetwork], inputs: Sequence[tuple[Tensor, Tensor]]) -> list[UserError | None]:
    rows, columns = zip(*inputs, strict=True)
    first, example = networks[0], rows[0]
    starts = [network.initial_layers(len(network.mean), len(network.classes)) for network in networks]
    stack = NetworkStack(starts, softmax=first.loss == "cross_entropy", like=example)
    rates = torch.tensor([network.rate for network in networks], dtype=example.dtype).to(example.device)
    histories = train_networks(stack, rows, columns, rates.view(-1, 1, 1), first.schedule)
    for index, network in enumerate(networks):
        network._set_layers(stack.layers(index))
        network.history = histories[index]
    return [network._verdict(*training_set) for network, training_set in zip(networks, inputs, strict=True)]
