"""Pieces of error messages that several modules share."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

SPLIT_PIPELINE = (
    "If a pipeline encodes or imputes its input, use pipeline[:-1].transform(X) as X and "
    "pipeline[-1] as the head."
)


def listing(items: Iterable[object], limit: int = 8) -> str:
    """Quote the first few items and count the rest."""
    quoted = [repr(item) for item in items]
    rest = f" and {len(quoted) - limit} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + rest


def choices(wrong: object, known: Iterable[object]) -> str:
    """Say what would work in place of an unknown name, closest matches first."""
    known = list(known)
    close = get_close_matches(str(wrong), [str(name) for name in known], n=3)
    guess = f"Did you mean {' or '.join(map(repr, close))}? " if close else ""
    return f"{guess}Choose from {listing(known)}."


def check_option(argument: str, value: object, options: Sequence[str]) -> None:
    """Refuse a value that is not one of a few strings."""
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{argument}={value!r} is not an option. {choices(value, options)}")
