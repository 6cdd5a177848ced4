"""The base of every step between an image and its scores."""

import copy
import inspect
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import chain
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from torchface.errors import UserError, attempt
from torchface.ops.devices import rows_per_tile
from torchface.ops.memory import require_room
from torchface.ops.precision import full_precision
from torchface.ops.streams import collect
from torchface.settings import SettingError, parameters_of
from torchface.stages.copying import copy_of
from torchface.stages.diagnostics import Diagnostic, Inspection
from torchface.stages.feature_set import FeatureSet
from torchface.stages.inputs import as_float, as_tensor, rows_like
from torchface.stages.starting_state import StartingState

_NOTHING_YET = torch.empty(0)
_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


@cache
def parameter_names(method: Callable[..., Any]) -> tuple[str, ...]:
    parameters = list(parameters_of(method).values())[1:]
    return tuple(parameter.name for parameter in parameters if parameter.kind in _NAMED)


def shortened(value: Any) -> str:
    """Its repr, if that fits in a part of a line, and otherwise its type."""
    text = repr(value)
    return text if len(text) <= 80 and "\n" not in text else f"{type(value).__name__}(...)"


def checked_output(module: nn.Module, x: Tensor, output: Any) -> Tensor:
    """What the `forward` of a user's module gave for `x`, as floats with a row for each row of `x`."""
    output = as_tensor(output, x.device) if isinstance(output, np.ndarray) else output
    if not isinstance(output, Tensor) or output.dim() < 2 or output.shape[0] != x.shape[0]:
        got = f"the shape {tuple(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
        raise UserError(
            f"The forward of {type(module).__name__} should give a tensor with a row for each of the {x.shape[0]} "
            f"images, such as ({x.shape[0]}, D); got {got}."
        )
    return output if output.dtype == torch.uint8 else as_float(output)


class _OverridableProperty[T]:
    """A property that gives way to an attribute of the same name, as in the usual `self.device = device`."""

    def __init__(self, getter: Callable[[Any], T]) -> None:
        self.getter, self.__doc__ = getter, getter.__doc__

    def __get__(self, stage: Any, owner: Any = None) -> T:
        return self if stage is None else self.getter(stage)  # type: ignore[return-value]


class Stage(nn.Module):
    """One step on the way from images to scores: an `nn.Module` that may also learn.

    To write your own, subclass it. Its `forward` takes one tensor with a row for each image, and its `fit` learns from
    the training set. In a Recognizer, the first stage is given (N, C, H, W) floats in 0-1. Keep each argument of the
    constructor in the attribute of the same name, and keep what is learned in the buffers that `learns` declares. The
    stage can then be copied, moved to a GPU and saved.

    Examples
    --------
    >>> from torchface import FaceDataset, Stage
    >>> x = FaceDataset("demo", size=(28, 23), people=10).load() / 255
    >>> class Centre(Stage):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.learns("mean")
    ...
    ...     def fit(self, x, y=None):
    ...         self.mean = x.mean(0)
    ...         return self
    ...
    ...     def forward(self, x):
    ...         return x - self.mean
    >>> bool(Centre().fit(x)(x).mean().abs() < 1e-6)
    True
    """

    # The traits that a stage declares. Calibration reads these, and never looks at its class or its methods.

    # False promises that what `fit` learns says nothing of who is in the set, so that calibration may reuse it.
    refit_in_folds: ClassVar[bool] = True
    # True says that it was trained beforehand to recognise other people's faces.
    is_pretrained: bool = False

    # True says that it holds the training images themselves, so that nobody among them can be forgotten.
    keeps_training_images: ClassVar[bool] = False
    # If it cannot go into an ONNX file, the end of a sentence that says why.
    why_not_exportable: ClassVar[str | None] = None

    # Whether `fit` takes an iterable of batches, so that a large set need not be gathered in memory.
    fits_from_batches: ClassVar[bool] = False
    # Whether all of its code is torchface's. The executor takes more care with any other stage.
    is_built_in: ClassVar[bool] = True
    # Each key is a shortcut that does the work of the listed methods without calling them. A subclass that overrides
    # one of those methods must therefore lose the shortcut.
    _shortcuts: ClassVar[dict[str, tuple[str, ...]]] = {
        "fit_together": ("fit",),
        "fits_from_batches": ("fit",),
        "transform_together": ("fit", "forward"),
    }

    # Set in a fold, where a count that the smaller training set cannot give is lowered and not refused.
    clamp_to_data = False
    # What a config calls it, for messages.
    name: str | None = None
    # Set when a stage of the user's is made from settings, as its class need not keep them.
    registered_as: str | None = None
    constructed_with: dict[str, Any] | None = None
    # Set once the executor has fitted a stage of the user's.
    starting_state: StartingState | None = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "is_built_in" not in vars(cls):
            cls.is_built_in = cls.__module__.startswith("torchface.")
        # A subclass of PCA that overrides `fit` must not inherit PCA's `fit_together`, which never calls `fit`.
        for shortcut, methods in cls._shortcuts.items():
            owners = [base for base in cls.__mro__ if shortcut in vars(base)]
            subclasses = cls.__mro__[: cls.__mro__.index(owners[0])]
            if not cls.is_built_in and any(method in vars(base) for base in subclasses for method in methods):
                setattr(cls, shortcut, vars(owners[-1])[shortcut])
        if "fit" in vars(cls):
            cls.fit = full_precision(cls.fit)  # type: ignore[method-assign]

    def fit(self, x: Any, y: Any = None) -> Self:
        """Learns from the training rows `x` and their (N,) labels `y`, and returns this stage.

        An override that has a `weights` argument is also given how much each row counts, or None if all count alike.
        """
        return self

    @classmethod
    def fit_together(cls, stages: Sequence[Self], data: Sequence[FeatureSet]) -> list[UserError | None]:
        """Fits each stage to its data, and gives why any of them failed. Override it where one fit can serve many."""

        def fit(stage: Self, training: FeatureSet) -> None:
            x, y = training.floats() if cls.fits_from_batches else collect(training.floats()), training.y
            if not cls.is_built_in and isinstance(x, Tensor):  # it may work in place, and later splits use these rows
                x, y = x.clone(memory_format=torch.contiguous_format), y.clone()
            stage.fit(x, y, **({"weights": training.weights} if "weights" in parameter_names(cls.fit) else {}))

        return [attempt(fit, stage, training) for stage, training in zip(stages, data, strict=True)]

    @classmethod
    def transform_together(cls, stages: Sequence[Self], transform: Callable[[Self], FeatureSet]) -> list[FeatureSet]:
        """The outputs of stages that were fitted together. Override it where one's output holds another's."""
        return list(map(transform, stages))

    def diagnostics(self, inspection: Inspection) -> Iterable[Diagnostic]:
        """What the report should show of this fitted stage."""
        return ()

    # What comes in

    @full_precision
    def __call__(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        return super().__call__(self.checked_input(x), *args, **kwargs)

    def checked_forward(self, x: Tensor) -> Tensor:
        """`forward`, as torchface calls it outside `fit`: a user's stage runs in eval mode, on a copy of `x`."""
        if self.is_built_in:
            return self(x)
        self.eval()
        return checked_output(self, x, self(x.clone(memory_format=torch.contiguous_format)))

    def checked_input(self, x: Any) -> Tensor:
        """A caller's array or tensor, as `forward` takes it."""
        learned = self.learned_rows()
        return as_tensor(x, self.device) if learned is None else rows_like(x, learned, type(self).__name__)

    def learned_rows(self) -> Tensor | None:
        """A learned tensor whose width, type and device the input rows must have. It is None if any input will do."""
        return None

    def rows_at_once(self, x: Tensor) -> int:
        """How many rows of `x` to give `forward` in one batch."""
        return max(512, rows_per_tile(x.shape[1:].numel(), x.device))

    def output_width(self, x: Tensor) -> int:
        """How many numbers it makes for each row of `x`. Override it if a setting could make that far too many."""
        return 0

    def require_room(self, x: Tensor, besides: int = 0) -> None:
        """Refuses at once if its output for `x`, and some numbers `besides`, would not fit in memory."""
        require_room(self.name or type(self).__name__, x.device, x.shape[0], self.output_width(x), besides)

    # Settings and state

    @_OverridableProperty
    def settings(self) -> dict[str, Any]:
        """The constructor's arguments."""
        return self.constructed_with or {name: getattr(self, name) for name in parameter_names(type(self).__init__)}

    @_OverridableProperty
    def worked_out(self) -> dict[str, Any]:
        """After `fit`, the values that it used for settings which may be left to a rule or to the data."""
        return {}

    @property
    def changed_settings(self) -> dict[str, Any]:
        """The settings that are not at their defaults."""
        parameters = parameters_of(type(self).__init__)
        kept = {name: getattr(self, name) for name in parameter_names(type(self).__init__) if hasattr(self, name)}
        given, defaults = (
            self.constructed_with or kept,
            {name: parameter.default for name, parameter in parameters.items()},
        )
        return {name: value for name, value in given.items() if (value == defaults.get(name)) is not True}

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={shortened(value)}" for name, value in self.changed_settings.items())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.extra_repr()})"

    def clone(self, clamp_to_data: bool = False) -> Self:
        """A copy to be fitted anew. A user's stage is copied as it was given, with any weights that were loaded."""
        if self.is_built_in:  # its settings are all that it has before `fit`
            duplicate = type(self)(**copy.deepcopy(self.settings))
            duplicate.name, duplicate.registered_as = self.name, self.registered_as
        elif self.starting_state:
            duplicate = object.__new__(type(self))
            self.starting_state.restore(self, duplicate)
        else:
            duplicate = copy_of(self)
        duplicate.clamp_to_data = clamp_to_data
        return duplicate

    def learns(self, *names: str) -> None:
        """Declares the buffers that `fit` fills, so that they are moved and saved."""
        for name in names:
            self._buffers[name] = _NOTHING_YET

    @_OverridableProperty
    def device(self) -> torch.device:
        """Where its buffers and parameters are."""
        for tensor in chain(self._buffers.values(), self.parameters(), self.buffers()):
            if tensor is not None:
                return tensor.device
        return torch.device("cpu")

    def limit(self, setting: str, wanted: int, available: int, reason: str) -> int:
        """The `wanted` count, if the data allows so many.

        If it does not, this is an error that gives the `reason`. In a fold, which has fewer images than the setting was
        chosen for, the count is lowered to what is `available`.
        """
        if wanted > available and not self.clamp_to_data:
            key = f"{self.name}.{setting}" if self.name else setting
            raise SettingError(f"{key} is {wanted}, but {reason}. Lower it to {available} or less.")
        return min(wanted, available)

    def _load_from_state_dict(self, state: Any, prefix: str, *args: Any, **kwargs: Any) -> None:  # type: ignore[override]
        # What is learned has the shape and type of the data, which a new stage does not know.
        for name, current in (*self._buffers.items(), *self._parameters.items()):
            if current is not None and prefix + name in state:
                saved = state[prefix + name]
                if (
                    not self.is_built_in
                    and (current.shape, current.dtype) == (saved.shape, saved.dtype)
                    and current.numel()
                ):
                    continue  # it is filled in place, as an optimizer may already hold it
                blank = torch.empty(saved.shape, dtype=saved.dtype, device=current.device)
                setattr(self, name, nn.Parameter(blank) if isinstance(current, nn.Parameter) else blank)
        super()._load_from_state_dict(state, prefix, *args, **kwargs)


class Augmentation(Stage):
    """A stage that passes its input on as it is, and in training adds altered copies."""

    def forward(self, x: Tensor) -> Tensor:
        return x

    def augment(self, data: FeatureSet) -> FeatureSet:
        """What the next stage trains on."""
        raise NotImplementedError
