"""The three kinds of concept, and what a fitted model remembers of each one's training labels.

Methods take the kind's own concepts on the last axis: all binary ones at once, all continuous ones
at once, or the levels of one category.
"""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple, TypedDict

import numpy as np
import pandas as pd
from scipy.special import entr, log_expit

from skanycbm._data.concepts import tables
from skanycbm._messages.wording import brief, choices, parameter
from skanycbm._numerics.backend import Array, library_of

SEPARATOR = "::"

NEGLIGIBLE = 0.01
"""An answer less probable than this is not worth simulating."""

DROP_IDS = parameter("concepts", text="drop it if it holds ids")

DECILES = np.linspace(0, 1, 11)


class Column(TypedDict):
    """`labels` are a categorical column's levels, or a binary column's own no and yes."""

    name: str
    kind: str
    labels: list[Any]


class Profile(NamedTuple):
    """Each array has one entry per concept on its last axis."""

    mean: np.ndarray
    scale: np.ndarray
    """A continuous concept's standard deviation; 1 for any other."""
    deciles: np.ndarray
    """A continuous concept's minimum, nine deciles and maximum; 0 for any other."""
    varies: np.ndarray
    """Whether more than one value was observed."""
    error: np.ndarray
    """The RMS error with which the concept is read from new rows, in units of `scale`."""

    def take(self, concepts: slice | np.ndarray | list[int]) -> "Profile":
        return Profile(*(array[..., concepts] for array in self))


def deciles_of(values: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """As `numpy.quantile` gives them if each value is repeated as often as it weighs."""
    known = np.flatnonzero(~np.isnan(values))
    if len(known) == 0:
        return np.zeros(len(DECILES))
    order = known[np.argsort(values[known])]
    counts = np.ones(len(order)) if weights is None else weights[order] / min(weights.min(), 1)
    ends = np.cumsum(counts)
    positions = np.column_stack([ends - counts, ends - 1]).ravel()
    return np.interp(DECILES * positions[-1], positions, values[order].repeat(2))


class Kind(ABC):
    """The defaults are those of one concept per column, with a probability as its value."""

    bounds: ClassVar = 0.0, 1.0

    def names(self, column: Column) -> list[str]:
        """The concepts that a column stands for."""
        return [column["name"]]

    def encode(self, column: Column, entries: pd.Series, argument: str) -> np.ndarray:
        """A column's ``(n_samples, n_concepts)`` numbers, NaN where it is blank."""
        if tables.is_numeric(entries.dtype):
            return entries.to_numpy(float, na_value=np.nan)[:, None]
        codes, distinct = tables.factorize(entries)
        if words := [value for value in _used(codes, distinct) if tables.as_number(value) is None]:
            raise ValueError(
                f"{argument} has {brief(words[0])} for the {column['kind']} concept "
                f"{column['name']!r}. Use numbers, booleans or yes/no, and leave unlabelled cells "
                "blank."
            )
        return np.array([*map(tables.as_number, distinct), None], dtype=float)[codes, None]

    def labels(self, column: Column, values: np.ndarray) -> np.ndarray:
        """The column's own labels for these values: the reverse of `encode`."""
        text = any(isinstance(label, str) for label in column["labels"])
        picked = values.argmax(axis=1) if column["kind"] == "categorical" else values[:, 0] > 0.5
        return np.array(column["labels"], object if text else None)[picked.astype(int)]

    def contrasts(self, profile: Profile) -> np.ndarray:
        """A low and a high value of each concept, ``(2, n_concepts)``."""
        return np.outer([0.0, 1.0], np.ones(len(profile.mean)))

    def log_odds(self, scores: np.ndarray, against_rest: bool) -> np.ndarray:
        """Numbers in the order of `link`'s, without the ties of probabilities that round to 1."""
        return scores

    @abstractmethod
    def link(self, scores: Array, against_rest: bool) -> Array:
        """Values from an encoder's scores. `against_rest` says that each was fitted alone."""

    @abstractmethod
    def harden(self, values: np.ndarray) -> np.ndarray:
        """The nearest values that a person could give."""

    @abstractmethod
    def uncertainty(self, values: np.ndarray, profile: Profile) -> np.ndarray:
        """Each concept's part in the entropy of its concept group's answer."""

    @abstractmethod
    def answers(self, values: np.ndarray, profile: Profile) -> np.ndarray:
        """Two answers that a person may give and their chances, ``(2, 2, *values.shape)``."""


class Binary(Kind):
    def encode(self, column: Column, entries: pd.Series, argument: str) -> np.ndarray:
        values = super().encode(column, entries, argument)
        # Beside a 0, -1 may mean "not labelled", so it stays and is refused.
        says_no = is_signed(column) and 0 not in values
        return np.where(values == -1, 0, values) if says_no else values

    def link(self, scores: Array, against_rest: bool) -> Array:
        return library_of(scores).sigmoid(scores)

    def harden(self, values: np.ndarray) -> np.ndarray:
        return (values >= 0.5).astype(float)

    def uncertainty(self, values: np.ndarray, profile: Profile) -> np.ndarray:
        return entr(values) + entr(1 - values)

    def answers(self, values: np.ndarray, profile: Profile) -> np.ndarray:
        yes, in_doubt = np.ones_like(values), np.minimum(values, 1 - values) > NEGLIGIBLE
        return np.array([[yes, values * in_doubt], [1 - yes, (1 - values) * in_doubt]])


class Categorical(Kind):
    def names(self, column: Column) -> list[str]:
        return [f"{column['name']}{SEPARATOR}{level}" for level in column["labels"]]

    def encode(self, column: Column, entries: pd.Series, argument: str) -> np.ndarray:
        codes, distinct = tables.factorize(entries)
        position = {str(level): index for index, level in enumerate(column["labels"])}
        if unknown := [value for value in _used(codes, distinct) if str(value) not in position]:
            raise ValueError(
                f"{argument} has the level {brief(unknown[0])} for {column['name']!r}, which the "
                f"training table did not. {choices(unknown[0], column['labels'])} A pd.Categorical "
                "or a LayerStack keeps rare levels in every fold."
            )
        levels = np.array([position.get(str(value), -1) for value in distinct] + [-1])[codes, None]
        return np.where(levels < 0, np.float32("nan"), levels == np.arange(len(position)))

    def link(self, scores: Array, against_rest: bool) -> Array:
        library = library_of(scores)
        return library.softmax(library.log_sigmoid(scores) if against_rest else scores, 1)

    def log_odds(self, scores: np.ndarray, against_rest: bool) -> np.ndarray:
        logits = log_expit(scores) if against_rest else scores
        # The log-sum-exp of the other levels: of those before each, and of those after it.
        padded = np.pad(logits, ((0, 0), (1, 1)), constant_values=-1e4)
        before = np.logaddexp.accumulate(padded, axis=1)[:, :-2]
        after = np.logaddexp.accumulate(padded[:, ::-1], axis=1)[:, -3::-1]
        return logits - np.logaddexp(before, after)

    def harden(self, values: np.ndarray) -> np.ndarray:
        return (values.argmax(axis=1)[:, None] == np.arange(values.shape[1])).astype(float)

    def uncertainty(self, values: np.ndarray, profile: Profile) -> np.ndarray:
        return entr(values)

    def answers(self, values: np.ndarray, profile: Profile) -> np.ndarray:
        answers = Binary().answers(values, profile)
        answers[1, 1] = 0  # A level's "no" is some other level's "yes".
        return answers


class Continuous(Kind):
    """A quantity in its own units."""

    bounds: ClassVar = -np.finfo(float).max, np.finfo(float).max

    def labels(self, column: Column, values: np.ndarray) -> np.ndarray:
        return values[:, 0]

    def contrasts(self, profile: Profile) -> np.ndarray:
        return low_and_high(profile.deciles)

    def link(self, scores: Array, against_rest: bool) -> Array:
        return scores

    def harden(self, values: np.ndarray) -> np.ndarray:
        return values

    def uncertainty(self, values: np.ndarray, profile: Profile) -> np.ndarray:
        """The entropy of a yes-or-no question with the same share of its variance unexplained.

        That share is ``4 p (1 - p)``, so a quantity that cannot be read counts as a fair coin.
        """
        chance = (1 - np.sqrt(1 - profile.error.clip(max=1) ** 2)) / 2
        return np.broadcast_to(Binary().uncertainty(chance, profile), values.shape)

    def answers(self, values: np.ndarray, profile: Profile) -> np.ndarray:
        step, half = profile.error * profile.scale, np.full_like(values, 0.5)
        return np.array([[values + step, half], [values - step, half]])


KINDS: dict[str, Kind] = {
    "binary": Binary(),
    "categorical": Categorical(),
    "continuous": Continuous(),
}


def low_and_high(deciles: np.ndarray) -> np.ndarray:
    """The 10th and 90th percentiles or, where one value fills both, the minimum and maximum."""
    return np.where(deciles[1] < deciles[9], deciles[[1, 9]], deciles[[0, -1]])


def is_signed(column: Column) -> bool:
    """Whether a binary column says no with -1."""
    return column["kind"] == "binary" and tables.as_number(column["labels"][0]) == -1


def encode_column(column: Column, entries: pd.Series, argument: str) -> np.ndarray:
    return KINDS[column["kind"]].encode(column, entries, argument)


def _used(codes: np.ndarray, distinct: list[Any]) -> list[Any]:
    return [distinct[code] for code in np.unique(codes[codes >= 0])]
