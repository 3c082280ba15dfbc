"""Concepts as directions in a layer, and the scale on which they are read."""

import math
from typing import NamedTuple

import numpy as np

from skanycbm._solvers.blocks import row_blocks
from skanycbm._solvers.spherical import normalise

PRESENT = 0.5

TYPICAL_SCORE = 4 / 3
"""The score whose value is 0.9, which a concept's typical row gets."""

LOWEST_THRESHOLD = 0.5**0.5
"""Of a typical row's cosine: the direction then explains half as much of the row."""

LEAST_SHARE = 1 / 64
"""A large dictionary cuts one thing into several concepts, each of which should still cover it."""

NARROWEST = 1e-3
"""The least gap between a threshold and a typical cosine, which keeps rounding from deciding."""


class Directions(NamedTuple):
    """A row's cosine with each of `components` is taken about `mean`.

    A concept's value is 0.5 at its cosine in `thresholds`, and 0.9 at that in `typical`.
    """

    mean: np.ndarray
    components: np.ndarray
    thresholds: np.ndarray
    typical: np.ndarray

    def cosines(self, block: np.ndarray) -> np.ndarray:
        """The block is overwritten."""
        block -= self.mean
        return normalise(block) @ self.components.T.astype(block.dtype, copy=False)

    def values(self, cosines: np.ndarray) -> np.ndarray:
        """An algebraic sigmoid, whose slow tails keep rows in order where a logistic's tie."""
        scores = TYPICAL_SCORE * (cosines - self.thresholds) / (self.typical - self.thresholds)
        return (0.5 + 0.5 * scores / np.sqrt(1 + scores**2)).astype(cosines.dtype, copy=False)

    def take(self, concepts: np.ndarray | list[int]) -> "Directions":
        return Directions(self.mean, *(part[concepts] for part in self[1:]))


def with_scale(
    mean: np.ndarray, components: np.ndarray, units: np.ndarray
) -> tuple[Directions, np.ndarray]:
    """Also gives each concept's number of rows among `units`, which are centred and normalised.

    A concept is present in as many rows as are nearer to it than to any other, or in `LEAST_SHARE`
    of them, but never in those that are far from its typical row.
    """
    blocks = list(row_blocks(len(units), len(components)))
    nearest = np.hstack([(units[rows] @ components.T).argmax(axis=1) for rows in blocks])
    sizes = np.bincount(nearest, minlength=len(components))
    thresholds, typical = np.empty((2, len(components)), units.dtype)
    for concepts in row_blocks(len(components), len(units)):
        for concept, cosines in enumerate(components[concepts] @ units.T, concepts.start):
            thresholds[concept], typical[concept] = _scale(cosines, sizes[concept])
    return Directions(mean, components, thresholds, typical), sizes


def _scale(cosines: np.ndarray, size: int) -> tuple[float, float]:
    n_present = min(max(size, math.ceil(LEAST_SHARE * len(cosines))), len(cosines) // 2)
    highest = np.sort(np.partition(cosines, -n_present - 1)[-n_present - 1 :])[::-1]
    # A direction that no row has any of stays below its threshold.
    typical = max(highest[min(size, n_present) // 2], 2 * NARROWEST)
    threshold = max(highest[-2:].mean(), LOWEST_THRESHOLD * typical)
    return min(threshold, typical - NARROWEST), typical


def agreement(first: np.ndarray, second: np.ndarray, units: np.ndarray) -> np.ndarray:
    """The correlation over `units` of each pair of directions' cosines, ``(n_first, n_second)``."""
    first, second = (own @ units.T for own in (first, second))
    first, second = (normalise(own - own.mean(axis=1, keepdims=True)) for own in (first, second))
    return (first @ second.T).clip(-1, 1)
