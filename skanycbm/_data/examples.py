"""What goes into a fit and what comes out of it, as both the solvers and the nets see them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypedDict

import numpy as np

from skanycbm._concepts.schema import Schema
from skanycbm._data.embeddings import Embeddings, row_blocks


class Map(TypedDict):
    """Subtract `mean`, then apply affine layers, laid out as in torch, with ReLUs between."""

    mean: np.ndarray
    weights: list[np.ndarray]
    biases: list[np.ndarray]


@dataclass(frozen=True)
class Examples:
    """Validated training rows. `labels` is ``(n_samples, n_concepts)``, NaN where blank."""

    source: Embeddings
    target: Embeddings
    labels: np.ndarray
    schema: Schema
    weights: np.ndarray | None
    groups: np.ndarray | None

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: np.ndarray) -> "Examples":
        """Select rows by sorted, distinct positions."""
        if len(rows) == len(self):
            return self
        return replace(
            self,
            source=self.source.take(rows),
            target=self.target.take(rows),
            labels=self.labels.T.take(rows, axis=1).T,
            weights=None if self.weights is None else self.weights[rows],
            groups=None if self.groups is None else self.groups[rows],
        )

    def usable_rows(self) -> np.ndarray:
        """The rows that have a label and a weight."""
        usable = ~np.isnan(self.labels).all(axis=1)
        return np.flatnonzero(usable if self.weights is None else usable & (self.weights > 0))

    @cached_property
    def varies(self) -> np.ndarray:
        """Whether each concept has more than one observed value."""
        return np.fmax.reduce(self.labels) > np.fmin.reduce(self.labels)

    @cached_property
    def rates(self) -> np.ndarray:
        """Each concept's weighted mean; one that has no label gets an even chance."""
        total, mass = np.zeros((2, self.labels.shape[1]))
        for rows in row_blocks(*self.labels.shape):
            block = self.labels[rows]
            weights = np.ones(len(block)) if self.weights is None else self.weights[rows]
            total += weights @ np.nan_to_num(block)
            mass += weights @ ~np.isnan(block)
        even = np.full(len(total), 0.5)
        for members in self.schema.exclusive:
            even[members] = 1 / (members.stop - members.start)
        return np.divide(total, mass, out=even, where=mass > 0)
