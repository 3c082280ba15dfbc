"""A dictionary's concepts in a layer's rows, and in the samples that those belong to."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, vstack

from skanycbm._data.embeddings import Embeddings, gather
from skanycbm._dictionary.directions import Directions
from skanycbm._io.contents import Tokens
from skanycbm._rows import Rows, check_groups
from skanycbm._solvers.blocks import block_length
from skanycbm._solvers.threads import one_thread_each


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
        own = self.directions.take([concept])
        values = own.values(own.cosines(self.layer[rows]))[:, 0]
        return values if self.tokens is None else np.where(self.tokens.is_special(rows), 0, values)

    @cached_property
    def strongest(self) -> Strongest:
        if self.tokens is None:
            values = self.values()
            return Strongest(values, np.broadcast_to(self.sample_of_row[:, None], values.shape))
        (order, bounds), n_concepts = self._by_sample, len(self.directions.components)
        shape = len(bounds) - 1, n_concepts
        found = Strongest(np.empty(shape, self.layer.dtype), np.empty(shape, np.int32))

        def read(samples: tuple[int, int]) -> None:
            own = bounds[samples[0] : samples[1] + 1]
            rows = order[own[0] : own[-1]]
            cosines = self._cosines(rows, self.layer[rows])
            best = [start + cosines[start:end].argmax(0) for start, end in pairwise(own - own[0])]
            found.rows[slice(*samples)] = rows[best]
            found.values[slice(*samples)] = self._values(cosines[best, np.arange(n_concepts)])

        # Blocks are cut between samples.
        blocks = bounds[:-1] // block_length(4 * max(self.layer.width, n_concepts))
        firsts = np.unique(blocks, return_index=True)[1]
        with one_thread_each() as parallel:
            list(parallel(read, pairwise([*firsts, shape[0]])))
        return found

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
