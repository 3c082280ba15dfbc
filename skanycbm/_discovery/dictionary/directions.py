"""Concepts as directions in a layer, read in its rows and in the samples that those belong to."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, vstack

from skanycbm._data.embeddings import Embeddings, gather
from skanycbm._data.files.contents import Tokens
from skanycbm._data.rows import Rows, check_groups
from skanycbm._numerics.blocks import block_length, row_blocks
from skanycbm._numerics.solvers.spherical import normalise
from skanycbm._numerics.threads import one_thread_each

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
    both = first @ units.T, second @ units.T
    first, second = (normalise(cosines - cosines.mean(axis=1, keepdims=True)) for cosines in both)
    return (first @ second.T).clip(-1, 1)


class Strongest(NamedTuple):
    """For each sample and concept, the highest value and the row that has it."""

    values: np.ndarray
    rows: np.ndarray


@dataclass(frozen=True)
class DictionaryReading:
    """Samples are counted in the order of their numbers. Without `tokens`, each is one row."""

    directions: Directions
    layer: Embeddings
    rows: Rows
    tokens: Tokens | None

    @cached_property
    def sample_of_row(self) -> np.ndarray:
        if self.tokens is None:
            return np.arange(len(self.layer))
        return np.unique(self.tokens.column("sample"), return_inverse=True)[1]

    @cached_property
    def _by_sample(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows in the order of their samples, and the bounds of each sample among those."""
        order = np.argsort(self.sample_of_row, kind="stable")
        return order, np.r_[0, np.bincount(self.sample_of_row).cumsum()]

    @property
    def first_rows(self) -> np.ndarray:
        order, bounds = self._by_sample
        return order[bounds[:-1]]

    def rows_of_sample(self, sample: int) -> np.ndarray:
        order, bounds = self._by_sample
        return order[bounds[sample] : bounds[sample + 1]]

    def groups(self, groups: Any) -> np.ndarray:
        """Each sample's group; by default one of its own."""
        codes = check_groups(groups, self.rows)
        return np.arange(len(self.first_rows)) if codes is None else codes[self.first_rows]

    def index(self, ids: Any) -> pd.Index | None:
        """What names the samples, given what names the rows."""
        return None if ids is None else pd.Index(ids)[self.first_rows]

    def values(self) -> np.ndarray:
        parts = ((rows, self._values(cosines)) for rows, cosines in self._blocks())
        return gather(parts, len(self.layer))

    def present(self) -> csr_array:
        """A 1 wherever a row has a concept."""
        thresholds = self.directions.thresholds
        parts = [csr_array(cosines >= thresholds, dtype=float) for _, cosines in self._blocks()]
        return csr_array(vstack(parts))

    def values_at(self, rows: np.ndarray, concept: int) -> np.ndarray:
        direction = self.directions.take([concept])
        values = direction.values(direction.cosines(self.layer[rows]))[:, 0]
        return values if self.tokens is None else np.where(self.tokens.is_special(rows), 0, values)

    @cached_property
    def strongest(self) -> Strongest:
        if self.tokens is None:
            values = self.values()
            return Strongest(values, np.broadcast_to(self.sample_of_row[:, None], values.shape))
        (order, bounds), n_concepts = self._by_sample, len(self.directions.components)
        shape = len(bounds) - 1, n_concepts
        strongest = Strongest(np.empty(shape, self.layer.dtype), np.empty(shape, np.int32))

        def read(samples: tuple[int, int]) -> None:
            edges = bounds[samples[0] : samples[1] + 1]
            rows = order[edges[0] : edges[-1]]
            cosines = self._cosines(rows, self.layer[rows])
            best = [
                start + cosines[start:end].argmax(0) for start, end in pairwise(edges - edges[0])
            ]
            strongest.rows[slice(*samples)] = rows[best]
            strongest.values[slice(*samples)] = self._values(cosines[best, np.arange(n_concepts)])

        # Blocks are cut between samples.
        blocks = bounds[:-1] // block_length(4 * max(self.layer.width, n_concepts))
        firsts = np.unique(blocks, return_index=True)[1]
        with one_thread_each() as parallel:
            list(parallel(read, pairwise([*firsts, shape[0]])))
        return strongest

    def _blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        for rows, block in self.layer.blocks(width=len(self.directions.components)):
            yield rows, self._cosines(rows, block)

    def _cosines(self, rows: slice | np.ndarray, block: np.ndarray) -> np.ndarray:
        """A special token has none, and gets −2, which is below every cosine."""
        cosines = self.directions.cosines(block)
        if self.tokens is not None:
            cosines[self.tokens.is_special(rows)] = -2
        return cosines

    def _values(self, cosines: np.ndarray) -> np.ndarray:
        return np.where(cosines == -2, 0, self.directions.values(cosines))
