"""The error that a user can put right, and helpers for wording it."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """A mistake in a file, setting or argument. The message names the cause and the remedy."""


class MissingExtraError(UserError):
    """An optional package is not installed. The message names the extra that brings it."""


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
