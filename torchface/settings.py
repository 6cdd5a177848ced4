"""Types for settings, and their validation, shared by config sections and stage constructors."""

import functools
import inspect
import re
import reprlib
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, cast

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, validate_call

from torchface.errors import UserError, suggest

MAX_IMAGE_NUMBER = 1_000_000


def _not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


def _expand_ranges(value: Any) -> list[int]:
    """Reads 3, [1, 2, 3], "1-7, 14" and ["1-7", 14] alike."""
    numbers: set[int] = set()
    for part in ",".join(map(str, value if isinstance(value, list | tuple | range) else [value])).split(","):
        match = re.fullmatch(r"\s*(\d{1,9})\s*(?:-\s*(\d{1,9})\s*)?", part)
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (0, 0)
        if not 1 <= first <= last <= MAX_IMAGE_NUMBER - len(numbers):
            raise ValueError("should be image numbers from 1, such as [1, 2, 3] or 1-7")
        numbers.update(range(first, last + 1))
    return sorted(numbers)


Count = Annotated[int, Field(ge=1, lt=2**31), BeforeValidator(_not_boolean)]
Whole = Annotated[int, Field(ge=0, lt=2**63), BeforeValidator(_not_boolean)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(_not_boolean)]
NonNegative = Annotated[float, Field(ge=0), BeforeValidator(_not_boolean)]
Share = Annotated[float, Field(gt=0, le=1), BeforeValidator(_not_boolean)]
Fraction = Annotated[float, Field(ge=0, le=1), BeforeValidator(_not_boolean)]
ImageNumbers = Annotated[list[int], BeforeValidator(_expand_ranges)]


class SettingError(UserError):
    """A bad setting. The message starts with its key, so that callers can put their own name in front."""

    def within(self, section: str) -> "SettingError":
        return SettingError(f"{section}.{self}")


class Section(BaseModel):
    """A group of settings that refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True)

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise _explain(error, type(self).model_fields) from None


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    """A function's parameters by name, even if an annotation names a type that is imported only for type checkers."""
    if sys.version_info < (3, 14):
        return inspect.signature(function).parameters
    from annotationlib import Format

    return inspect.signature(function, annotation_format=Format.FORWARDREF).parameters


def checked[Constructor: Callable[..., None]](constructor: Constructor) -> Constructor:
    """Validates a constructor's arguments against its annotations, which makes the signature a config schema."""
    names = list(parameters_of(constructor))[1:]
    config = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False)
    validator = functools.cache(lambda: validate_call(config=config)(constructor))

    @functools.wraps(constructor)
    def construct(self: Any, /, *args: Any, **kwargs: Any) -> None:
        if len(args) > len(names):
            raise TypeError(f"{type(self).__name__} takes at most {len(names)} arguments")
        try:
            validator()(self, **dict(zip(names, args, strict=False)), **kwargs)
        except ValidationError as error:
            raise _explain(error, names) from None

    return cast(Constructor, construct)


def _explain(error: ValidationError, known: Iterable[str]) -> SettingError:
    problems = error.errors()
    unknown = [problem for problem in problems if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument")]
    first = (unknown or problems)[0]
    cause = first.get("ctx", {}).get("error")
    if not first["loc"]:
        return SettingError(str(cause or first["msg"]))
    key = str(first["loc"][0])
    if isinstance(cause, SettingError):
        return cause.within(key)
    if unknown:
        return SettingError(f"{key} is not a setting. {suggest(key, known)}")
    if first["type"] in ("missing", "missing_argument") and len(first["loc"]) == 1:
        return SettingError(f"{key} is missing.")

    # A union gives one complaint for each of its members.
    complaints = [problem["msg"] for problem in problems if problem["loc"][0] == key]
    wanted = dict.fromkeys(re.sub(r"^(Value error, |Input )|, unable to parse.*", "", text) for text in complaints)
    message = f"{key} {', or '.join(wanted)}; got {reprlib.repr(first['input'])}."
    if first["type"] == "literal_error":
        message += " " + suggest(first["input"], re.findall(r"'(.*?)'", first["msg"]))
    return SettingError(message)
