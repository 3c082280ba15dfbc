"""The wording of errors and warnings."""

import inspect
import re
import warnings
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from typing import Any, NamedTuple, Self

import numpy as np

SPLIT_PIPELINE = (
    "If a pipeline encodes or imputes its input, use pipeline[:-1].transform(X) as X and "
    "pipeline[-1] as the head."
)


class Parameter(NamedTuple):
    """A parameter that a message mentions, and its `text` for a caller in Python."""

    name: str
    value: Any
    """``...`` where the message gives none."""
    text: str


class Message(str):
    """Text that remembers the parameters in it, so that the command line can spell them as flags.

    Join messages with ``+``. An f-string keeps their text and forgets the parameters.
    """

    parts: tuple[str | Parameter, ...]

    @classmethod
    def of(cls, *pieces: str | Parameter) -> Self:
        parts = tuple(part for piece in pieces for part in getattr(piece, "parts", [piece]))
        message = cls("".join(part if isinstance(part, str) else part.text for part in parts))
        message.parts = parts
        return message

    def __add__(self, other: str) -> "Message":
        return Message.of(self, other)

    def __radd__(self, other: str) -> "Message":
        return Message.of(other, self)

    def spelt(self, spell: Callable[[Parameter], str]) -> str:
        return "".join(part if isinstance(part, str) else spell(part) for part in self.parts)


def parameter(name: str, value: Any = ..., *, text: str | None = None) -> Message:
    """Mention a parameter: as ``name=value``, as ``name=``, or in other words."""
    usual = f"{name}=" if value is ... else f"{name}={brief(value)}"
    return Message.of(Parameter(name, value, usual if text is None else text))


def message_of(error: BaseException) -> Message:
    """The text of an exception or a warning, with any parameters that it carries."""
    first = next(iter(error.args), None)
    return first if isinstance(first, Message) else Message.of(str(error))


def warn(message: str) -> None:
    """Issue a `UserWarning` at the first line outside this package."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "skanycbm":
        frame, level = frame.f_back, level + 1
    warnings.warn(UserWarning(message), stacklevel=level)


def brief(value: object, limit: int = 100) -> str:
    """A value's `repr` on one line, with the middle of a long one left out."""
    text = repr(value.item() if isinstance(value, np.generic) else value)
    text = re.sub(r"\n\s*", " ", text)
    return text if len(text) <= limit else f"{text[: limit - 30]} … {text[-27:]}"


def shortened(error: Exception, limit: int = 400) -> str:
    """Another library's message, without any array that it prints."""
    text = re.sub(r":\narray=\[.*\]\.\n", ". ", str(error), flags=re.DOTALL)
    return text if len(text) <= limit else f"{text[:limit]} …"


def listing(items: Iterable[object], limit: int = 8, quote: Callable[[Any], str] = brief) -> str:
    """Quote the first few items and count the rest."""
    items = list(items)
    rest = f" and {len(items) - limit} more" if len(items) > limit else ""
    return ", ".join(map(quote, items[:limit])) + rest


def counted(number: int, noun: str) -> str:
    """As in "1 layer" and "2 layers"."""
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def percent(share: float) -> str:
    """Near 0 and 100 a decimal matters, and nothing is rounded to either."""
    if 0 < share < 0.0005 or 0.9995 <= share < 1:
        return "under 0.1%" if share < 0.5 else "over 99.9%"
    return f"{share:.1%}".replace(".0%", "%") if not 0.1 <= share <= 0.99 else f"{share:.0%}"


def printable(text: object) -> str:
    """With a space for each control character, which no plot, LaTeX or XML can hold."""
    return "".join(sign if sign.isprintable() else " " for sign in str(text))


def choices(wrong: object, known: Iterable[object]) -> str:
    """Say what would work in place of an unknown name, closest matches first."""
    known = list(known)
    close = get_close_matches(str(wrong), [str(name) for name in known], n=3)
    guess = f"Did you mean {' or '.join(map(repr, close))}? " if close else ""
    return f"{guess}Choose from {listing(known)}."
