"""The base of every step between an image and its scores."""

import copy
import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from torchface.errors import UserError
from torchface.ops.devices import rows_per_tile
from torchface.ops.streams import Rows, collect, map_rows, select_rows
from torchface.settings import SettingError
from torchface.stages.inputs import as_tensor

# A mask, on the CPU, over the original rows to learn from; or None for the real fit on all of them.
Fold = Tensor | None

_NOTHING_YET = torch.empty(0)


@dataclass(frozen=True, eq=False)
class FeatureSet:
    """Training rows on their way through the stages. Augmented copies follow the originals."""

    x: Rows
    y: Tensor
    originals: int
    weights: Tensor | None = None

    def among(self, fold: Fold) -> "FeatureSet":
        if fold is None:
            return self
        keep = fold.repeat(len(self.y) // len(fold))
        weights = None if self.weights is None else self.weights[keep]
        return FeatureSet(select_rows(self.x, keep), self.y[keep], int(keep[: self.originals].sum()), weights)

    def without_copies(self) -> "FeatureSet":
        count = self.originals
        return self if len(self.y) == count else FeatureSet(collect(self.x)[:count], self.y[:count], count)


@cache
def parameter_names(constructor: Callable[..., None]) -> tuple[str, ...]:
    parameters = list(inspect.signature(constructor).parameters.values())[1:]
    return tuple(parameter.name for parameter in parameters if parameter.kind is parameter.POSITIONAL_OR_KEYWORD)


class Stage(nn.Module):
    """An nn.Module with `fit` and `forward`. Each constructor argument is kept in the attribute of the same name."""

    # Whether `forward` takes uint8 images as they are. Otherwise a chain gives it floats in 0-1.
    takes_uint8: ClassVar[bool] = False
    # Whether what it learns depends on who is in the training set, so that a fold must fit it again.
    refit_in_folds: ClassVar[bool] = False
    # The size of its temporaries beside its input's, if large: batches then shrink to stay in the cache.
    expansion: ClassVar[int] = 0
    # In a fold, a count that the smaller training set cannot give is lowered and not refused.
    clamp_to_data = False
    # What a config calls it, for messages.
    name: str | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        # A grid makes hundreds of stages, and nn.Module's checks are slow for plain settings.
        if type(value) in (int, float, str, bool) and name not in self.__dict__.get("_buffers", ()):
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    def fit(self, x: Any, y: Any = None) -> Self:
        return self

    @property
    def settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in parameter_names(type(self).__init__)}

    @property
    def rule(self) -> str | None:
        """A convention that other programs may not share, for the caption of a grid."""
        return None

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self.settings.items())

    def clone(self, clamp_to_data: bool = False) -> Self:
        """A stage with the same settings, to be fitted anew."""
        known = all(hasattr(self, name) for name in parameter_names(type(self).__init__))
        twin = type(self)(**self.settings) if known else copy.deepcopy(self)
        twin.clamp_to_data, twin.name = clamp_to_data, self.name
        return twin

    def learns(self, *names: str) -> None:
        """Declares the buffers that `fit` fills."""
        for name in names:
            self._buffers[name] = _NOTHING_YET

    @property
    def device(self) -> torch.device:
        return next((buffer.device for buffer in self._buffers.values() if buffer is not None), torch.device("cpu"))

    def limit(self, setting: str, wanted: int, available: int, reason: str) -> int:
        if wanted > available and not self.clamp_to_data:
            key = f"{self.name}.{setting}" if self.name else setting
            raise SettingError(f"{key} is {wanted}, but {reason}. Lower it to {available} or less.")
        return min(wanted, available)

    def rows_like(self, x: Any, learned: Tensor) -> Tensor:
        """`x` as rows of the width, type and device of `learned`."""
        if not learned.numel():
            raise UserError(f"This {type(self).__name__} has learned nothing yet. Call fit first.")
        rows = x if type(x) is Tensor and x.is_cpu and learned.is_cpu else as_tensor(x, learned.device)
        if rows.dim() > 2:
            rows = rows.flatten(1)
        if rows.shape[1:] != learned.shape[-1:]:
            raise UserError(f"{type(self).__name__} takes (N, {learned.shape[-1]}) rows; got {tuple(rows.shape)}.")
        return rows.to(learned.device, learned.dtype)

    def centred(self, x: Any, mean: Tensor) -> Tensor:
        rows = self.rows_like(x, mean)
        # Pixels have just been copied into floats, and that copy is free to change.
        return rows.sub_(mean) if type(x) is Tensor and x.dtype == torch.uint8 else rows - mean

    def _load_from_state_dict(self, state: Any, prefix: str, *args: Any, **kwargs: Any) -> None:  # type: ignore[override]
        # What is learned has the shape and type of the data, which a new stage does not know.
        for name, own in (*self._buffers.items(), *self._parameters.items()):
            if own is not None and prefix + name in state:
                saved = state[prefix + name]
                blank = torch.empty(saved.shape, dtype=saved.dtype, device=own.device)
                setattr(self, name, nn.Parameter(blank) if isinstance(own, nn.Parameter) else blank)
        super()._load_from_state_dict(state, prefix, *args, **kwargs)

    # The rest is how chains, grids and folds drive a stage.

    def fed(self, x: Tensor) -> Tensor:
        return x / 255 if x.dtype == torch.uint8 and not self.takes_uint8 else x

    def rows_at_once(self, x: Rows) -> int:
        if isinstance(x, Tensor):
            width, device = x.shape[1:].numel(), x.device
            return (
                rows_per_tile(width * self.expansion, device)
                if self.expansion
                else max(512, rows_per_tile(width, device))
            )
        return 32 if self.expansion else 4096

    def transform(self, x: Rows) -> Rows:
        """`forward` in batches."""
        return map_rows(lambda batch: self(self.fed(batch)), x, self.rows_at_once(x))

    def training_input(self, data: FeatureSet) -> Rows:
        if isinstance(data.x, Tensor):
            return self.fed(data.x)
        return map_rows(self.fed, data.x, len(data.x))

    def learn(self, data: FeatureSet) -> None:
        if type(self).fit is not Stage.fit:
            self.fit(self.training_input(data), data.y)

    def pass_on(self, data: FeatureSet) -> FeatureSet:
        """What the next stage trains on. Augmentation overrides this."""
        return replace(data, x=self.transform(data.x))

    def train_on(self, data: FeatureSet, folds: Sequence[Fold], keep_copies: bool = True) -> Iterator[FeatureSet]:
        """For each fold, learns from its rows and passes on all. Only the fold None changes this stage."""
        for fold in folds:
            stage = self.clone(clamp_to_data=True) if self.refit_in_folds and fold is not None else self
            if self.refit_in_folds or fold is None:
                stage.learn(data.among(fold))
            yield stage.pass_on(data if keep_copies else data.without_copies())

    @classmethod
    def fit_together(cls, stages: Sequence[Self], data: Sequence[FeatureSet]) -> list[FeatureSet | UserError]:
        """Fits each stage to its data, and gives what it passes on, or why it failed.

        Override it where one fit can serve many settings.
        """
        results: list[FeatureSet | UserError] = []
        for stage, examples in zip(stages, data, strict=True):
            try:
                results.append(next(stage.train_on(examples, [None])))
            except UserError as error:
                results.append(error)
        return results

    @classmethod
    def transform_together(cls, stages: Sequence[Self], x: Rows) -> list[Rows]:
        """The outputs of stages that `fit_together` fitted to the same data."""
        return [stage.transform(x) for stage in stages]
