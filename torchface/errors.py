"""The error that a user can put right, the notice of what they should know, and helpers for wording both."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches
from typing import Any

# Sentences without their full stop, each with the files or names that it is about.
Notes = dict[str, list[str]]

_notes: ContextVar[Notes | None] = ContextVar("notes", default=None)


class UserError(ValueError):
    """A mistake in a file, a setting or an argument. The message names the cause and the remedy.

    It is a ValueError.

    Examples
    --------
    >>> from torchface import PCA, UserError
    >>> try:
    ...     PCA(components=5).fit([[1.0, 2.0], [3.0, 5.0], [4.0, 4.0]])
    ... except UserError as error:
    ...     print(error)
    components is 5, but the training data has rank 2. Lower it to 2 or less.
    """


class TooLargeError(UserError):
    """Settings that would take all the memory there is."""


class MissingExtraError(UserError):
    """An optional package is not installed. The message names the extra that brings it."""


def attempt[T](work: Callable[..., T], *arguments: Any) -> T | UserError:
    """The result of some work, or the user's mistake that stopped it, where that must not stop other work."""
    try:
        return work(*arguments)
    except UserError as error:
        return error


def notify(sentence: str, items: Iterable[object] = ()) -> None:
    """Tells the user something: in the notes of the run that is under way, or else as a warning."""
    texts = list(map(str, items))
    if (notes := _notes.get()) is None:
        warnings.warn(note_sentence(sentence, texts), stacklevel=2)
    else:
        notes[sentence] = list(dict.fromkeys([*notes.get(sentence, ()), *texts]))


@contextmanager
def collecting_notes() -> Iterator[Notes]:
    """Gathers what is passed to `notify` meanwhile."""
    notes: Notes = {}
    token = _notes.set(notes)
    try:
        yield notes
    finally:
        _notes.reset(token)


def note_sentence(sentence: str, items: list[str]) -> str:
    return f"{sentence}{': ' + some(items, 3) if items else ''}".rstrip(".") + "."


def suggest(word: object, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or all of them when none is near."""
    choices = list(choices)
    nearest = get_close_matches(str(word), choices, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {some(choices, 25) or 'nothing'}."


def some(items: Iterable[object], limit: int = 5) -> str:
    """The first few items, and how many more there are."""
    texts = [str(item) for item in items]
    rest = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest


def counted(count: int, singular: str, plural: str | None = None) -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"
