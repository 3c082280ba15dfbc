"""What choosing C and solving share: the decomposed features, the batches and the threads."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import numpy as np

from skanycbm._solvers.backend import Array, Backend, row_dot
from skanycbm._solvers.blocks import Matrix, precision
from skanycbm._solvers.design import Basis, Design, Streamed, decompose
from skanycbm._solvers.losses import Logistic, Loss, Squared
from skanycbm._solvers.threads import ParallelMap, one_thread_each

THREADED_RANK = 1536
"""Up to this side of the Gram matrix, the solver runs its own threads."""

SINGLE_PRECISION_C = 200.0
"""Above this C, a separable concept's ``1 - p`` is too small for single precision."""

SEARCH_COST = 4
"""About how many fits' worth of iterations the search for C takes, with the final fit."""


class Batch(NamedTuple):
    """Concepts that are solved together."""

    loss: Loss
    concepts: np.ndarray


class Problem(NamedTuple):
    """`labels` is ``(n_samples, n_concepts)``, NaN where blank. `map` runs over `batches`."""

    design: Design
    basis: Basis
    labels: np.ndarray
    weights: np.ndarray | None
    batches: list[Batch]
    map: ParallelMap

    def centred_labels(self, batch: Batch) -> tuple[np.ndarray, np.ndarray | float]:
        """A batch's ``(n_concepts, n_samples)`` labels, and what was subtracted from them."""
        labels = self.labels.T[batch.concepts]
        if isinstance(batch.loss, Logistic):
            return labels, 0.0
        # Centred in double precision, or a large offset would round the signal away.
        mean = np.nansum(labels, axis=1) / np.isfinite(labels).sum(axis=1).clip(min=1)
        return labels - mean[:, None], mean


@contextmanager
def linear_problem(
    X: Matrix,
    labels: np.ndarray,
    weights: np.ndarray | None,
    continuous: np.ndarray,
    backend: Backend,
    largest_C: float | None,
) -> Iterator[Problem]:
    """Set up the fits, for positive sample `weights`. `largest_C` is None if C will be chosen."""
    effective_C = (largest_C or 1.0) * (1 if weights is None else weights.mean())
    dtype = np.float64 if effective_C > SINGLE_PRECISION_C else precision(X.dtype)
    # A GPU is parallel by itself, and a large decomposition needs all of BLAS's threads.
    own_threads = backend.device is None and min(X.shape) <= THREADED_RANK
    threads = one_thread_each() if own_threads else nullcontext(map)
    with backend.full_precision(), threads as parallel:
        design, basis = decompose(X, weights, backend, dtype, parallel)
        if labels.shape[1] * (SEARCH_COST if largest_C is None else 1) > X.shape[1]:
            design = design.rotated(parallel)
        # A streamed design gives threads its blocks of rows instead, so that each is read once.
        streamed = isinstance(design.features, Streamed)
        batches = list(_batches(continuous, len(X), 2 if own_threads and not streamed else 1))
        yield Problem(design, basis, labels, weights, batches, map if streamed else parallel)


def _batches(continuous: np.ndarray, n_samples: int, multiple: int) -> Iterator[Batch]:
    """Batches of concepts: small enough for the cache, and tall enough for fast products."""
    size = max((1 << 18) // n_samples, min(64, (1 << 25) // multiple // n_samples), 1)
    for loss, concepts in (Logistic(), ~continuous), (Squared(), continuous):
        if count := int(concepts.sum()):
            n_batches = -(-count // size)
            if count * n_samples > 1 << 15:
                n_batches = min(n_batches + -n_batches % multiple, count)
            for batch in np.array_split(np.flatnonzero(concepts), n_batches):
                yield Batch(loss, batch)


class Targets(NamedTuple):
    """Labels and weights as ``(n_concepts, n_samples)`` on a device; a blank has weight 0."""

    labels: Array
    weights: Array | None
    start: np.ndarray
    """The coefficients that predict each concept's mean."""
    varies: np.ndarray
    observed: np.ndarray

    def take(self, backend: Backend, concepts: np.ndarray) -> tuple[Array, Array | None]:
        """Copies, which the solver may reorder."""
        index = backend.put(concepts)
        return self.labels[index], None if self.weights is None else self.weights[index]


def make_targets(
    design: Design, loss: Loss, labels: np.ndarray, sample_weight: np.ndarray | None
) -> Targets:
    labels = labels.astype(design.dtype, order="C")
    varies = np.fmax.reduce(labels, axis=1) > np.fmin.reduce(labels, axis=1)
    blank = np.isnan(labels)
    if sample_weight is None and not blank.any():
        weights, mean = None, labels.mean(axis=1)
    else:
        labels[blank] = 0
        weights = (~blank).astype(design.dtype)
        weights *= 1 if sample_weight is None else sample_weight.astype(design.dtype)
        mean = row_dot(weights, labels) / weights.sum(axis=1).clip(min=1e-30)
        weights = design.backend.put(weights)
    start = np.zeros((len(labels), len(design.spectrum)), design.dtype)
    start[:, -1] = loss.link(mean.astype(float))
    return Targets(design.backend.put(labels), weights, start, varies, ~blank.all(axis=1))
