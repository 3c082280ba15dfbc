"""Logistic and ridge fits of every concept at once, with C given or chosen on held-out rows."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from skanycbm._data.embeddings import MEMORY_CELLS, Embeddings
from skanycbm._data.folds import Split
from skanycbm._solvers import lbfgs
from skanycbm._solvers.backend import Array, Backend, row_dot
from skanycbm._solvers.design import Design, decompose
from skanycbm._solvers.losses import Logistic, Loss, Squared

C_GRID = 10.0 ** np.arange(-4, 3)
"""The values that ``C="auto"`` tries."""

TOLERANCE = 5e-4
"""How far above its optimum a final logistic objective may be, as a share of it."""

SEARCH_TOLERANCE = 3e-2
"""The same while C is searched, where only the order of the held-out losses matters."""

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

    def take(self, backend: Backend, concepts: np.ndarray) -> tuple[Array, Array | None]:
        if len(concepts) == len(self.varies):
            return self.targets, self.weights
        index = backend.put(concepts)
        return self.targets[index], None if self.weights is None else self.weights[index]


def fit_linear(
    embeddings: Embeddings,
    labels: np.ndarray,
    weights: np.ndarray | None,
    continuous: np.ndarray,
    C: float | np.ndarray | Sequence[Split],
    backend: Backend,
    progress: Callable[[int], object] = lambda n_done: None,
) -> LinearFit:
    """Fit ``(n_samples, n_concepts)`` labels with NaN blanks, on standardised features.

    Each concept minimises ``C * sum_i w_i loss_i + |slopes|² / 2``, as `LogisticRegression` does,
    with the squared loss where `continuous`. `C` is a number, one per concept, or a list of
    splits on which to choose it. Sample `weights` are positive.
    """
    n_concepts = labels.shape[1]
    splits = C if isinstance(C, list) else None
    chosen = np.ones(n_concepts) * (1.0 if splits is not None else C)
    largest = chosen.max() * (1 if weights is None else weights.mean())
    dtype = np.float64 if largest > SINGLE_PRECISION_C else embeddings.dtype
    design, basis = decompose(embeddings, weights, backend, dtype)
    if n_concepts * (4 if splits else 1) > embeddings.width:
        design = design.rotated()
    coef = np.zeros((n_concepts, len(design.spectrum)), dtype)
    centre, n_iter = np.zeros(n_concepts), np.zeros(n_concepts, dtype=int)
    for loss, batch in _batches(continuous, len(embeddings)):
        values = labels.T[batch]
        if isinstance(loss, Squared):
            # Centred in double precision, or a large offset would round the signal away.
            centre[batch] = np.nansum(values, 1) / np.isfinite(values).sum(1).clip(min=1)
            values = values - centre[batch, None]
        if splits:
            chosen[batch] = _search(design, loss, values, weights, _affordable(splits, embeddings))
        cells = _prepare(design, loss, values, weights)
        coef[batch], live = cells.start, np.flatnonzero(cells.varies)
        tol = TOLERANCE if isinstance(loss, Logistic) else np.finfo(dtype).eps ** 0.9
        coef[batch[live]], n_iter[batch[live]] = lbfgs.minimise(
            design,
            loss,
            *cells.take(backend, live),
            1 / chosen[batch[live]],
            cells.start[live],
            tol,
        )
        progress(len(batch))
    if n_stuck := int((n_iter == lbfgs.MAX_ITERATIONS).sum()):
        warnings.warn(
            f"The linear solver did not converge for {n_stuck} of {n_concepts} concepts in "
            f"{lbfgs.MAX_ITERATIONS} iterations. Use a smaller C, or C='auto'.",
            ConvergenceWarning,
            stacklevel=2,
        )
    offsets = coef[:, -1] + centre
    return LinearFit(basis.scaling.mean, basis.slopes(coef), offsets, chosen, int(n_iter.max()))


def _batches(continuous: np.ndarray, n_samples: int) -> Iterator[tuple[Loss, np.ndarray]]:
    """Batches of concepts: small enough to stay in cache, tall enough for fast products."""
    size = max((1 << 19) // n_samples, min(64, (1 << 25) // n_samples), 1)
    for loss, concepts in (Logistic(), ~continuous), (Squared(), continuous):
        if concepts.any():
            for batch in np.array_split(np.flatnonzero(concepts), -(-concepts.sum() // size)):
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
    return _Labels(design.backend.put(targets), cell_weights, start, varies)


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

    losses = np.zeros((len(C_GRID), len(values)))
    # How far up the grid each concept is still worth following, given the folds so far.
    reach = np.full(len(values), len(C_GRID))
    for fold, (train, test) in enumerate(splits):
        (seen, labels), (unseen, truth) = part(train), part(test)
        coef = labels.start
        for step, C in enumerate(C_GRID):
            live = np.flatnonzero(labels.varies & (reach > step))
            if len(live) == 0:
                break
            strength = np.full(len(live), 1 / C)
            coef[live], _ = lbfgs.minimise(
                seen, loss, *labels.take(backend, live), strength, coef[live], SEARCH_TOLERANCE
            )
            targets, cell_weights = truth.take(backend, live)
            cells = loss.cells(backend.xp, unseen.scores(backend.put(coef[live])), targets)
            total = cells.sum(1) if cell_weights is None else row_dot(cells, cell_weights)
            losses[step, live] += backend.get(total)
            # Past its minimum the held-out loss climbs fast, and those fits are the slowest.
            margin = 1.02 if fold else 1.1
            climbing = losses[step, live] > margin * losses[: step + 1, live].min(axis=0)
            reach[live[climbing]] = step + 1
    losses[np.arange(len(C_GRID))[:, None] >= reach] = np.inf
    return C_GRID[losses.argmin(axis=0)]
