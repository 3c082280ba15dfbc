"""What a fitted model remembers of its training labels."""

from typing import NamedTuple

import numpy as np

DECILES = np.linspace(0, 1, 11)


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
