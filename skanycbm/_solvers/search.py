"""Choosing each concept's C by its held-out loss."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from skanycbm._solvers import blocks, lbfgs
from skanycbm._solvers.backend import row_dot
from skanycbm._solvers.design import Design
from skanycbm._solvers.problem import Batch, Problem, Targets, make_targets

Split = tuple[np.ndarray, np.ndarray]
"""Training rows and test rows."""

C_GRID = 10.0 ** np.arange(-4, 3)
"""The values that ``C="auto"`` tries."""

SEARCH_TOLERANCE = 3e-2
"""How far above its optimum an objective may be while only the order of losses matters."""

RACE_MARGIN = 0.1
"""A value of C whose held-out loss is this far behind after one fold is not tried again."""

CLIMB = 1.03
"""A held-out loss this many times the least so far has passed its minimum."""


def choose_C(problem: Problem, splits: Sequence[Split]) -> np.ndarray:
    """The value in `C_GRID` with the least held-out loss, for each concept."""
    splits = _affordable(splits, len(problem.design), len(problem.basis.scaling.mean))
    chosen = np.empty(problem.labels.shape[1])
    found = problem.map(partial(_search, problem, splits), problem.batches)
    for batch, values in zip(problem.batches, found, strict=True):
        chosen[batch.concepts] = values
    return chosen


def _affordable(splits: Sequence[Split], n_samples: int, n_features: int) -> Sequence[Split]:
    """Thin the splits of a very long layer: by then the choice of C hardly matters."""
    budget = max(blocks.MEMORY_SIZE // 2 // n_features, 4096)
    if n_samples <= budget:
        return splits
    kept = np.random.default_rng(0).random(n_samples) < budget / n_samples
    thinned = [(train[kept[train]], test[kept[test]]) for train, test in splits]
    return [new if min(map(len, new)) else old for new, old in zip(thinned, splits, strict=True)]


def _search(problem: Problem, splits: Sequence[Split], batch: Batch) -> np.ndarray:
    """Walk up the grid from warm starts. Each fold drops the values that are clearly behind."""
    backend, loss, (labels, _) = problem.design.backend, batch.loss, problem.centred_labels(batch)

    def part(rows: np.ndarray) -> tuple[Design, Targets]:
        weights = None if problem.weights is None else problem.weights[rows]
        targets = make_targets(problem.design, loss, labels.take(rows, axis=1), weights)
        return problem.design.take(rows), targets

    losses = np.zeros((len(C_GRID), len(labels)))
    for fold, (train, test) in enumerate(splits):
        undecided = np.isfinite(losses).sum(axis=0) > 1
        if not undecided.any():
            break
        (seen, targets), (unseen, truth) = part(train), part(test)
        coef, racing = targets.start, undecided & targets.varies & truth.observed
        for step, C in enumerate(C_GRID):
            live = np.flatnonzero(racing & np.isfinite(losses[step]))
            if len(live) == 0:
                continue
            penalty = np.full(len(live), 1 / C)
            coef[live], _ = lbfgs.minimise(
                seen, loss, *targets.take(backend, live), penalty, coef[live], SEARCH_TOLERANCE
            )
            held_out, weights = truth.take(backend, live)
            terms = loss.terms(backend.xp, unseen.scores(backend.put(coef[live])), held_out)
            total = terms.sum(1) if weights is None else row_dot(terms, weights)
            losses[step, live] += backend.get(total)
            # Past its minimum the held-out loss only climbs, and those fits are the slowest.
            climbing = losses[step, live] > CLIMB * losses[: step + 1, live].min(axis=0)
            losses[step + 1 :, live[climbing]] = np.inf
        losses[losses > (1 + RACE_MARGIN / (fold + 1)) * losses.min(axis=0)] = np.inf
    # A concept that no split could judge keeps LogisticRegression's default.
    return np.where(losses.any(axis=0), C_GRID[losses.argmin(axis=0)], 1.0)
