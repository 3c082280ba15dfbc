"""Training rows, validated once for every estimator and study."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from skanycbm._concepts.detection import infer_schema
from skanycbm._concepts.schema import Schema
from skanycbm._concepts.tables import as_table
from skanycbm._data.embeddings import Embeddings
from skanycbm._rows import Rows, check_groups, check_weights
from skanycbm._solvers.blocks import row_blocks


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

    @cached_property
    def usable_rows(self) -> np.ndarray:
        """The rows that have a label and a weight."""
        usable = ~np.isnan(self.labels).all(axis=1)
        return np.flatnonzero(usable if self.weights is None else usable & (self.weights > 0))

    @cached_property
    def varies(self) -> np.ndarray:
        """Whether each concept has more than one observed value."""
        return np.fmax.reduce(self.labels) > np.fmin.reduce(self.labels)

    @cached_property
    def means(self) -> np.ndarray:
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

    @cached_property
    def scales(self) -> np.ndarray:
        """A continuous concept's weighted standard deviation; 1 for any other, or if constant."""
        scales = np.ones(self.labels.shape[1])
        for index in np.flatnonzero(self.schema.continuous & self.varies):
            known = ~np.isnan(self.labels[:, index])
            squares = (self.labels[known, index] - self.means[index]) ** 2
            weights = None if self.weights is None else self.weights[known]
            scales[index] = np.sqrt(np.average(squares, weights=weights))
        return scales


def prepare_examples(
    source: Embeddings,
    rows: Rows,
    table: tuple[Any, str],
    concept_types: Any,
    sample_weight: Any = None,
    groups: Any = None,
) -> Examples:
    """Every row of `source`, of which some are usable. `table` comes with its argument's name."""
    concepts, argument = table
    frame, one_d = as_table(concepts, argument, rows.for_values(concepts))
    schema = infer_schema(frame, one_d, concept_types, argument)
    labels = schema.encode(frame, argument, source.dtype)
    weights = check_weights(sample_weight, rows)
    data = Examples(source, source, labels, schema, weights, check_groups(groups, rows, labels))
    if len(data.usable_rows) == 0:
        which = "every row" if weights is None else "every row that has a weight"
        raise ValueError(f"{argument} is blank in {which}. Label at least a few rows.")
    return data
