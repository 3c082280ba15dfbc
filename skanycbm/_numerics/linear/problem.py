"""Which fits are solved together, and the design and columns that they share.

Concepts that are labelled on the same rows get an eigenbasis in each fit, if they are many beside
its size or the whole job is small. All others are columns over one shared copy of the features.
`benchmarks.speed.regressions` times the rule on layers of many shapes.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from skanycbm._numerics import blocks
from skanycbm._numerics.backend import Array, Backend, row_dot
from skanycbm._numerics.blocks import LazyMatrix, is_light
from skanycbm._numerics.linear.bases import Eigenbasis, SharedBasis, decompose, share
from skanycbm._numerics.linear.design import Design
from skanycbm._numerics.linear.lbfgs import Logistic, Loss, Squared
from skanycbm._numerics.threads import ParallelMap

AXES_PER_CONCEPT = 12
"""The size of eigenbasis that one concept's cheaper iterations repay."""

SMALL_JOB, LEAST_AXES = 512, 64
"""The axes of all a small job's eigenbases. Each counts as `LEAST_AXES` or more, for its set-up."""

FEW_CONCEPTS = 24
"""Fewer are bound by reading the features, so all their fits share each pass over them."""

Result = TypeVar("Result")

Split = tuple[np.ndarray, np.ndarray]
"""Training rows and test rows."""

Penalty = float | np.ndarray | list[Split]
"""One C, a C for each concept, or the splits on which to choose them."""

SEVERAL = 32
"""From this many columns, a batch is bound by arithmetic and not by reading the features."""


class Fit(NamedTuple):
    """A fit of every concept on some `rows`, which are sorted. Splits are positions in those."""

    rows: np.ndarray
    penalty: Penalty


class Data(NamedTuple):
    """`labels` is ``(n_concepts, n_samples)``, NaN where blank. `weights` are positive."""

    X: LazyMatrix
    labels: np.ndarray
    continuous: np.ndarray
    weights: np.ndarray | None


class Group(NamedTuple):
    """Some fits of some concepts, in an eigenbasis or else over a shared copy."""

    fits: np.ndarray
    concepts: np.ndarray
    has_eigenbasis: bool


def plan(members: np.ndarray, known: np.ndarray, n_features: int) -> list[Group]:
    """`members` marks each fit's rows and `known` each concept's, both with rows last."""
    patterns = row_codes(known)
    alike = [np.flatnonzero(patterns == code) for code in range(patterns.max() + 1)]
    n_rows = np.array([np.count_nonzero(members & known[same[0]], axis=1) for same in alike])
    n_axes = n_rows.clip(max=n_features).clip(min=LEAST_AXES)
    is_small_job = n_axes.sum() <= SMALL_JOB and blocks.is_light(n_rows.max(), n_features)
    groups, others = [], []
    for concepts, sizes, axes in zip(alike, n_rows, n_axes, strict=True):
        is_repaid = axes.mean() <= AXES_PER_CONCEPT * len(concepts)
        if (is_small_job or is_repaid) and sizes.max() * n_features <= blocks.MEMORY_SIZE:
            groups += [Group(fit, concepts, True) for fit in np.argwhere(sizes)]
        else:
            others += concepts.tolist()
    shared = np.sort(np.array(others, dtype=int))
    has_rows = (members & known[shared].any(axis=0)).any(axis=1)
    if len(shared) >= FEW_CONCEPTS:
        groups += [Group(fit, shared, False) for fit in np.argwhere(has_rows)]
    elif has_rows.any():
        groups.append(Group(np.flatnonzero(has_rows), shared, False))
    return groups


def row_codes(masks: np.ndarray) -> np.ndarray:
    """A code from 0 for each row, equal where the rows are."""
    keys = [row.tobytes() for row in np.packbits(masks, axis=1)]
    return pd.factorize(np.array(keys, dtype=object))[0]


class Batch(NamedTuple):
    """Columns that are solved together."""

    loss: Loss
    columns: np.ndarray


class Targets(NamedTuple):
    """Labels and weights as ``(n_columns, n_samples)`` on a device; a blank has weight 0."""

    labels: Array
    weights: Array | None
    mean: np.ndarray
    varies: np.ndarray
    mass: np.ndarray

    def take(self, index: Array) -> tuple[Array, Array | None]:
        """Copies, which the solver may reorder."""
        return self.labels[index], None if self.weights is None else self.weights[index]


@dataclass(frozen=True)
class Problem:
    """A column is one of `concepts` in one of `fits`. `data` has the design's `rows` alone."""

    design: Design
    basis: Eigenbasis | SharedBasis
    data: Data
    rows: np.ndarray
    members: np.ndarray
    """The rows of each fit."""
    fits: np.ndarray
    concepts: np.ndarray
    is_one_of_several: bool
    """Whether the job has other fits than these."""

    def over_batches(
        self, work: Callable[["Problem", Batch], Result]
    ) -> Iterable[tuple[Batch, Result]]:
        """Threads take whole batches if there are enough, and else the features' rows."""
        features, n_samples, width = self.design.features, len(self.design), self.design.width
        by_batch = features.is_held and features.backend.device is None
        by_batch &= len(self.concepts) >= SEVERAL or is_light(n_samples, width)
        # A study runs its light fits side by side, so each is best left in one piece.
        is_halved = by_batch and not (self.is_one_of_several and is_light(n_samples, width))
        tall = 64 if is_halved and width <= 1024 else 256
        continuous = self.data.continuous[self.concepts]
        batches = list(_batches(continuous, n_samples, 2 if is_halved else 1, tall))
        if not by_batch or len(batches) == 1:
            return ((batch, work(self, batch)) for batch in batches)
        on_one_thread = replace(self.design, features=replace(features, parallel=map))
        alone = replace(self, design=on_one_thread)
        return features.parallel(lambda batch: (batch, work(alone, batch)), batches)

    def known(self, columns: np.ndarray) -> np.ndarray:
        """The rows that each column is fitted on."""
        labels = self.data.labels[self.concepts[columns]]
        return ~np.isnan(labels) & self.members[self.fits[columns]]

    def centres(self, batch: Batch) -> np.ndarray:
        """What is subtracted from quantities, since a large offset would round the signal away."""
        if isinstance(batch.loss, Logistic):
            return np.zeros(len(batch.columns))
        labels = self.data.labels[self.concepts[batch.columns]].astype(float)
        known = self.known(batch.columns)
        return labels.sum(axis=1, where=known) / known.sum(axis=1).clip(min=1)

    def targets(self, batch: Batch, counts: np.ndarray, rows: np.ndarray | None = None) -> Targets:
        """`counts` says how often each column sees each of `rows`, by default of all."""
        dtype, backend, weights = self.design.dtype, self.design.backend, self.data.weights
        labels = self.data.labels[self.concepts[batch.columns]]
        if rows is not None:
            labels, weights = labels.take(rows, axis=1), None if weights is None else weights[rows]
        if isinstance(batch.loss, Squared):
            labels = labels - self.centres(batch)[:, None]
        labels, is_plain = labels.astype(dtype, copy=False), bool((counts == 1).all())
        if not is_plain:
            labels[counts == 0] = np.nan
        varies = np.fmax.reduce(labels, axis=1) > np.fmin.reduce(labels, axis=1)
        blank = np.isnan(labels)
        if is_plain and weights is None and not blank.any():
            totals = np.full(len(labels), float(labels.shape[1]))
            return Targets(backend.put(labels), None, labels.mean(axis=1), varies, totals)
        labels[blank] = 0
        mass = (~blank * counts).astype(dtype)
        mass *= 1 if weights is None else weights.astype(dtype)
        totals = mass.sum(axis=1)
        mean = row_dot(mass, labels) / totals.clip(min=1e-30)
        return Targets(backend.put(labels), backend.put(mass), mean, varies, totals)

    def start(self, loss: Loss, targets: Targets) -> np.ndarray:
        """The coefficients that predict each column's mean."""
        start = np.zeros((len(targets.mean), self.design.width + 1), self.design.dtype)
        start[:, -1] = loss.link(targets.mean.astype(float))
        return start


def make_problem(
    data: Data,
    members: np.ndarray,
    group: Group,
    backend: Backend,
    dtype: Any,
    parallel: ParallelMap,
) -> Problem:
    """`members` marks the rows of every fit."""
    known = ~np.isnan(data.labels[group.concepts])
    is_one_of_several = len(group.fits) < len(members)
    rows = np.flatnonzero(members[group.fits].any(axis=0) & known.any(axis=0))
    weights = None if data.weights is None else data.weights[rows]
    labels = data.labels[group.concepts].take(rows, axis=1)
    X = data.X if len(rows) == len(data.X) else data.X.take(rows)
    part = Data(X, labels, data.continuous[group.concepts], weights)
    members, known = members[group.fits].take(rows, axis=1), known.take(rows, axis=1)
    fits, concepts = np.divmod(np.arange(len(members) * len(known)), len(known))
    basis: Eigenbasis | SharedBasis
    if group.has_eigenbasis:
        design, basis = decompose(X, weights, backend, dtype, parallel)
    else:
        patterns = row_codes(known)
        distinct = known[np.unique(patterns, return_index=True)[1]]
        sets = (members[:, None] & distinct).reshape(-1, len(rows))
        of_columns = fits * len(distinct) + patterns[concepts]
        design, basis = share(X, sets, of_columns, weights, backend, dtype, parallel)
    return Problem(design, basis, part, rows, members, fits, concepts, is_one_of_several)


def _batches(continuous: np.ndarray, n_samples: int, multiple: int, tall: int) -> Iterable[Batch]:
    """A `multiple` of batches: small enough for the cache, and `tall` enough for fast products."""
    size = max((1 << 18) // n_samples, min(tall, (1 << 25) // multiple // n_samples), 1)
    for loss, columns in (Logistic(), ~continuous), (Squared(), continuous):
        if count := int(columns.sum()):
            n_batches = -(-count // size)
            if count * n_samples > 1 << 15:
                n_batches = min(n_batches + -n_batches % multiple, count)
            for batch in np.array_split(np.flatnonzero(columns), n_batches):
                yield Batch(loss, batch)
