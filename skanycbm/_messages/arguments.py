"""The one way to check an argument: a rule says what it accepts, and words the remedy."""

import math
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from skanycbm._messages.wording import choices, parameter


class Rule(NamedTuple):
    accepts: Callable[[Any], bool]
    wanted: str
    """Completes "Pass …"."""

    def or_none(self) -> "Rule":
        return Rule(lambda value: value is None or self.accepts(value), f"{self.wanted}, or None")

    def or_auto(self) -> "Rule":
        return Rule(lambda value: is_auto(value) or self.accepts(value), f"'auto' or {self.wanted}")


def check_value(argument: str, value: Any, rule: Rule) -> None:
    if not rule.accepts(value):
        raise ValueError(parameter(argument, value) + f" is not valid. Pass {rule.wanted}.")


def check_option(argument: str, value: object, options: Sequence[str]) -> None:
    """Refuse a value that is not one of a few strings."""
    if not isinstance(value, str) or value not in options:
        raise ValueError(
            parameter(argument, value) + f" is not an option. {choices(value, options)}"
        )


def as_list(values: Any) -> list[Any]:
    """One value, such as a name, stands for a list of one."""
    return list(values) if np.iterable(values) and not isinstance(values, str) else [values]


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def is_whole(value: Any) -> bool:
    """True and False are integers to Python, and a mistake wherever a number is asked for."""
    return isinstance(value, Integral) and not isinstance(value, bool)


def is_finite(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def whole_number(lowest: int, highest: float = math.inf) -> Rule:
    upper_end = "" if highest == math.inf else f" to {highest}"
    return Rule(
        lambda value: is_whole(value) and lowest <= value <= highest,
        f"a whole number from {lowest}{upper_end}",
    )


COUNT = whole_number(1)
NUMBER = Rule(is_finite, "a finite number")
POSITIVE = Rule(lambda value: is_finite(value) and value > 0, "a positive, finite number")
NON_NEGATIVE = Rule(lambda value: is_finite(value) and value >= 0, "a number from 0")
SHARE = Rule(lambda value: is_finite(value) and 0 <= value <= 1, "a number from 0 to 1")
FRACTION = Rule(lambda value: is_finite(value) and 0 < value < 1, "a number between 0 and 1")
FLAG = Rule(lambda value: isinstance(value, Integral | np.bool_), "True or False")
VERBOSE = FLAG.or_none()
JOBS = Rule(
    lambda value: is_whole(value) and value != 0, "a number of workers, -1 for all cores"
).or_none()
