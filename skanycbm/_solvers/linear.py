"""Logistic and ridge fits of every concept at once, with C given or chosen on held-out rows."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from skanycbm._data.embeddings import MEMORY_CELLS, Embeddings
from skanycbm._data.folds import Split
from skanycbm._solvers import lbfgs
from skanycbm._solvers.backend import Array, Backend, row_dot
from skanycbm._solvers.design import Design, Streamed, decompose
from skanycbm._solvers.losses import Logistic, Loss, Squared
from skanycbm._solvers.threads import one_thread_each

C_GRID = 10.0 ** np.arange(-4, 3)
"""The values that ``C="auto"`` tries."""

TOLERANCE = 8e-4
"""How far above its optimum a final logistic objective may be, as a share of it."""

SEARCH_TOLERANCE = 3e-2
"""The same while C is searched, where only the order of the held-out losses matters."""

RACE_MARGIN = 0.1
"""A value of C whose held-out loss is this far behind after one fold is not tried again."""

THREADED_RANK = 1536
"""Up to this side of the Gram matrix, the solver runs its own threads."""

SINGLE_PRECISION_C = 200.0
"""Above this C, a separable concept's ``1 - p`` is too small for single precision."""


class LinearFit(NamedTuple):
    """``scores = (x - mean) @ slopes.T + offsets``."""

    mean: np.ndarray
    slopes: np.ndarray
    offsets: np.ndarray
    C: np.ndarray
    n_iter: int


class _Labels(NamedTuple):
    """Labels and weights as ``(n_concepts, n_samples)`` on a device; a blank has weight 0."""

    targets: Array
    weights: Array | None
    start: np.ndarray
    varies: np.ndarray
    observed: np.ndarray

    def take(self, backend: Backend, concepts: np.ndarray) -> tuple[Array, Array | None]:
        """Copies, which the solver may reorder."""
        index = backend.put(concepts)
        return self.targets[index], None if self.weights is None else self.weights[index]


def fit_linear(
    embeddings: Embeddings,
    labels: np.ndarray,
    weights: np.ndarray | None,
    continuous: np.ndarray,
    C: float | np.ndarray | list[Split],
    backend: Backend,
    progress: Callable[[int], object] = lambda n_done: None,
) -> LinearFit:
    """Fit ``(n_samples, n_concepts)`` labels with NaN blanks, on standardised features.

    Each concept minimises ``C * sum_i w_i loss_i + |slopes|² / 2``, as `LogisticRegression` does,
    with the squared loss where `continuous`. `C` is a number, one per concept, or a list of
    splits on which to choose it. Sample `weights` are positive.
    """
    n_concepts = labels.shape[1]
    splits = _affordable(C, embeddings) if isinstance(C, list) else []
    chosen = np.full(n_concepts, 1.0 if splits else C, dtype=float)
    largest = chosen.max() * (1 if weights is None else weights.mean())
    dtype = np.float64 if largest > SINGLE_PRECISION_C else embeddings.dtype
    centre, n_iter = np.zeros(n_concepts), np.zeros(n_concepts, dtype=int)

    def solve(job: tuple[Loss, np.ndarray]) -> int:
        loss, batch = job
        values = labels.T[batch]
        if isinstance(loss, Squared):
            # Centred in double precision, or a large offset would round the signal away.
            centre[batch] = np.nansum(values, 1) / np.isfinite(values).sum(1).clip(min=1)
            values = values - centre[batch, None]
        if splits:
            chosen[batch] = _search(design, loss, values, weights, splits)
        cells = _prepare(design, loss, values, weights)
        coef[batch], live = cells.start, np.flatnonzero(cells.varies)
        tol = TOLERANCE if isinstance(loss, Logistic) else np.finfo(dtype).eps ** 0.9
        problem = *cells.take(backend, live), 1 / chosen[batch[live]], cells.start[live]
        del values, cells
        coef[batch[live]], n_iter[batch[live]] = lbfgs.minimise(design, loss, *problem, tol)
        return len(batch)

    # A GPU is parallel by itself, and a large decomposition needs all of BLAS's threads.
    own_threads = backend.device is None and min(len(embeddings), embeddings.width) <= THREADED_RANK
    with one_thread_each() if own_threads else nullcontext(map) as spread:
        design, basis = decompose(embeddings, weights, backend, dtype, spread)
        if n_concepts * (4 if splits else 1) > embeddings.width:
            design = design.rotated(spread)
        coef = np.zeros((n_concepts, len(design.spectrum)), dtype)
        # A streamed design spreads its blocks of rows instead, so that each is read only once.
        streamed = isinstance(design.features, Streamed)
        jobs = _batches(continuous, len(embeddings), 2 if own_threads and not streamed else 1)
        for n_done in (map if streamed else spread)(solve, jobs):
            progress(n_done)
        slopes = basis.slopes(coef)
    if n_stuck := int((n_iter == lbfgs.MAX_ITERATIONS).sum()):
        warnings.warn(
            f"The linear solver did not converge for {n_stuck} of {n_concepts} concepts in "
            f"{lbfgs.MAX_ITERATIONS} iterations. Use a smaller C, or C='auto'.",
            ConvergenceWarning,
            stacklevel=2,
        )
    offsets = coef[:, -1] + centre
    return LinearFit(basis.scaling.mean, slopes, offsets, chosen, int(n_iter.max()))


def _batches(
    continuous: np.ndarray, n_samples: int, multiple: int
) -> Iterator[tuple[Loss, np.ndarray]]:
    """Batches of concepts: small enough for the cache, and tall enough for fast products."""
    size = max((1 << 18) // n_samples, min(64, (1 << 25) // multiple // n_samples), 1)
    for loss, concepts in (Logistic(), ~continuous), (Squared(), continuous):
        if count := int(concepts.sum()):
            n_batches = -(-count // size)
            if count * n_samples > 1 << 15:
                n_batches = min(n_batches + -n_batches % multiple, count)
            for batch in np.array_split(np.flatnonzero(concepts), n_batches):
                yield loss, batch


def _prepare(design: Design, loss: Loss, values: np.ndarray, weights: np.ndarray | None) -> _Labels:
    targets = values.astype(design.dtype, order="C")
    varies = np.fmax.reduce(targets, axis=1) > np.fmin.reduce(targets, axis=1)
    blank = np.isnan(targets)
    if weights is None and not blank.any():
        cell_weights, mean = None, targets.mean(axis=1)
    else:
        targets[blank] = 0
        cell_weights = (~blank).astype(design.dtype)
        cell_weights *= 1 if weights is None else weights.astype(design.dtype)
        mean = row_dot(cell_weights, targets) / cell_weights.sum(axis=1).clip(min=1e-30)
        cell_weights = design.backend.put(cell_weights)
    start = np.zeros((len(values), len(design.spectrum)), design.dtype)
    start[:, -1] = loss.link(mean.astype(float))
    return _Labels(design.backend.put(targets), cell_weights, start, varies, ~blank.all(axis=1))


def _affordable(splits: Sequence[Split], embeddings: Embeddings) -> Sequence[Split]:
    """Thin the splits of a very long layer: by then the choice of C hardly matters."""
    budget = max(MEMORY_CELLS // 2 // embeddings.width, 4096)
    if len(embeddings) <= budget:
        return splits
    kept = np.random.default_rng(0).random(len(embeddings)) < budget / len(embeddings)
    thinned = [(train[kept[train]], test[kept[test]]) for train, test in splits]
    return [new if min(map(len, new)) else old for new, old in zip(thinned, splits, strict=True)]


def _search(
    design: Design,
    loss: Loss,
    values: np.ndarray,
    weights: np.ndarray | None,
    splits: Sequence[Split],
) -> np.ndarray:
    """Each concept's C with the least held-out loss, walking up the grid from warm starts."""
    backend = design.backend

    def part(rows: np.ndarray) -> tuple[Design, _Labels]:
        share = None if weights is None else weights[rows]
        return design.take(rows), _prepare(design, loss, values.take(rows, axis=1), share)

    # The values race: each fold drops those that the folds so far leave clearly behind.
    losses = np.zeros((len(C_GRID), len(values)))
    for fold, (train, test) in enumerate(splits):
        undecided = np.isfinite(losses).sum(axis=0) > 1
        if not undecided.any():
            break
        (seen, labels), (unseen, truth) = part(train), part(test)
        coef, racing = labels.start, undecided & labels.varies & truth.observed
        for step, C in enumerate(C_GRID):
            live = np.flatnonzero(racing & np.isfinite(losses[step]))
            if len(live) == 0:
                continue
            strength = np.full(len(live), 1 / C)
            coef[live], _ = lbfgs.minimise(
                seen, loss, *labels.take(backend, live), strength, coef[live], SEARCH_TOLERANCE
            )
            targets, cell_weights = truth.take(backend, live)
            cells = loss.cells(backend.xp, unseen.scores(backend.put(coef[live])), targets)
            total = cells.sum(1) if cell_weights is None else row_dot(cells, cell_weights)
            losses[step, live] += backend.get(total)
            # Past its minimum the held-out loss only climbs, and those fits are the slowest.
            climbing = losses[step, live] > 1.03 * losses[: step + 1, live].min(axis=0)
            losses[step + 1 :, live[climbing]] = np.inf
        losses[losses > (1 + RACE_MARGIN / (fold + 1)) * losses.min(axis=0)] = np.inf
    # A concept that no split could judge keeps LogisticRegression's default.
    return np.where(losses.any(axis=0), C_GRID[losses.argmin(axis=0)], 1.0)
