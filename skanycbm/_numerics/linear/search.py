"""Choosing each column's C on held-out rows.

It is the value with the least held-out loss, except in a small sample. There a weakly penalised
probe can rank far better and still lose, by being too sure of itself, so C rises as long as that
clearly raises the held-out ROC AUC.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from skanycbm._numerics import blocks
from skanycbm._numerics.backend import Array, row_dot
from skanycbm._numerics.linear import lbfgs
from skanycbm._numerics.linear.lbfgs import Logistic
from skanycbm._numerics.linear.problem import SEVERAL, Batch, Problem, Split

C_GRID = 10.0 ** np.arange(-4, 3)
"""The values that ``C="auto"`` tries."""

SEARCH_TOLERANCE = 3e-2
"""How far above its optimum an objective may be while only the order of losses matters."""

CLIMB = 1.03
"""A held-out loss this many times the least so far has passed its minimum."""

RACE_MARGIN, RACE_EVIDENCE = 0.1, 3.0
"""After a fold, a value of C is dropped if its loss is behind by the first of these over the number
of folds, or by the second over the number of held-out rows in the rarer class."""

SMALL_SAMPLE = 500
"""The most rows in a small sample, which also has fewer than two for each feature."""

SAME_RANKING, CLEAR_RANKING = 0.005, 2.0
"""ROC AUCs within the first are equal, and count only if the second, in standard errors, above
chance. Both were chosen on samples of 80 to 500 rows from image and text models."""


def choose_C(
    problem: Problem, batch: Batch, splits: Sequence[Sequence[Split]]
) -> tuple[np.ndarray, np.ndarray]:
    """A value in `C_GRID` for each column, and the mean of the folds' coefficients there.

    Each of the problem's fits has its own `splits`. The mean is NaN if none could judge the column.
    """
    tally, n_folds = _Tally(problem, batch), max(map(len, splits))
    # A few columns are bound by reading the features, so their folds share each pass.
    together = len(batch.columns) < SEVERAL // 2 or len(splits) > 1
    for folds in [range(n_folds)] if together else [range(k, k + 1) for k in range(n_folds)]:
        if (undecided := np.flatnonzero(np.isfinite(tally.losses).sum(axis=0) > 1)).size:
            owners = np.tile(undecided, len(folds))
            trials = Batch(batch.loss, batch.columns[owners])
            counts = _counts(problem, splits, trials.columns, np.repeat(folds, len(undecided)))
            _walk(problem, trials, counts, tally, owners)
            tally.drop_stragglers(folds.stop)
    best, columns = tally.best(), np.arange(len(batch.columns))
    visits = tally.visits[best, columns]
    start = tally.coefs[best, columns] / np.where(visits, visits, np.nan)[:, None]
    return C_GRID[best], start


class _Tally:
    """Sums over the folds so far, by step of the grid and column. A dropped step's loss is inf."""

    def __init__(self, problem: Problem, batch: Batch) -> None:
        data, shape = problem.data, (len(C_GRID), len(batch.columns))
        self.losses, self.wins = np.zeros((2, *shape))
        self.visits = np.zeros(shape, dtype=int)
        self.coefs = np.zeros((*shape, problem.design.width + 1), problem.design.dtype)
        self.pairs, self.positives, self.negatives = np.zeros((3, len(batch.columns)))
        known = problem.known(batch.columns)
        sizes = known.sum(axis=1) if data.weights is None else known @ data.weights.clip(min=1)
        self.is_small = (sizes <= SMALL_SAMPLE) & (sizes < 2 * data.X.shape[1])
        self.is_small &= isinstance(batch.loss, Logistic)
        self.sizes = sizes

    def add(self, owners: np.ndarray, losses: np.ndarray, mass: np.ndarray, share: Any) -> None:
        """Count some folds, whose held-out rows have this `mass` and this `share` of positives."""
        np.add.at(self.losses.T, owners, losses.T)
        np.add.at(self.positives, owners, mass * share)
        np.add.at(self.negatives, owners, mass * (1 - share))
        np.add.at(self.pairs, owners, mass**2 * share * (1 - share))

    def drop_stragglers(self, n_folds: int) -> None:
        rarer = np.minimum(self.positives, self.negatives).clip(min=1)
        margin = np.minimum(RACE_MARGIN / n_folds, RACE_EVIDENCE / rarer)
        behind = self.losses > (1 + margin) * self.losses.min(axis=0)
        self.losses[behind & ~self.is_small] = np.inf

    def best(self) -> np.ndarray:
        least, steps = self.losses.argmin(axis=0), np.arange(len(C_GRID))[:, None]
        auc = np.where(steps >= least, self.wins / self.pairs.clip(min=1e-30), 0)
        # The standard error of a useless score's ROC AUC, from Mann and Whitney's variance.
        rate = self.positives / (self.positives + self.negatives).clip(min=1e-30)
        error = (12 * self.sizes * rate * (1 - rate)).clip(min=1e-9) ** -0.5
        is_clear = self.is_small & (auc.max(axis=0) > 0.5 + CLEAR_RANKING * error)
        ranks_best = np.where(auc >= auc.max(axis=0) - SAME_RANKING, self.losses, np.inf)
        return np.where(is_clear, ranks_best.argmin(axis=0), least)


def _counts(
    problem: Problem, splits: Sequence[Sequence[Split]], columns: np.ndarray, folds: np.ndarray
) -> np.ndarray:
    """How often each column trains on each row, and how often it is tested on it."""
    n_samples, fits = len(problem.design), problem.fits[columns]
    counts = np.zeros((2, len(columns), n_samples), dtype=np.uint8)
    for fit, fold in set(zip(fits.tolist(), folds.tolist(), strict=True)):
        for side, rows in enumerate(splits[fit][fold] if fold < len(splits[fit]) else ()):
            counts[side, (fits == fit) & (folds == fold)] = np.bincount(rows, minlength=n_samples)
    budget = max(blocks.MEMORY_SIZE // 2 // problem.data.X.shape[1], 4096)
    if n_samples <= budget:
        return counts
    # On so many rows the choice of C hardly matters, and a sample of them will do.
    known = problem.known(columns)
    shares = budget / known.sum(axis=1, keepdims=True).clip(min=1)
    thinned = counts * (known & (np.random.default_rng(0).random(n_samples) < shares))
    return np.where(thinned.any(axis=2).all(axis=0)[:, None], thinned, counts)


def _walk(
    problem: Problem, trials: Batch, counts: np.ndarray, tally: _Tally, owners: np.ndarray
) -> None:
    """Take each trial, which is one fold of the column `owners` names, up the grid."""
    train, test = (np.flatnonzero(side.any(axis=0)) for side in counts)
    if len(train) == 0 or len(test) == 0:
        return
    if overlap := len(np.intersect1d(train, test, assume_unique=True)) > 0:
        # Then the scores that the solver keeps for every row hold the held-out ones too.
        train = test = np.union1d(train, test)
    targets = problem.targets(trials, counts[0].take(train, axis=1), train)
    truth = problem.targets(trials, counts[1].take(test, axis=1), test)
    if (live := np.flatnonzero(targets.varies & (truth.mass > 0))).size == 0:
        return
    design, backend, loss = problem.design.take(train), problem.design.backend, trials.loss
    held_out = None if overlap else problem.design.take(test)
    columns, owners = trials.columns[live], owners[live]
    # The held-out loss of each trial at each step of the grid; NaN for one that is still to come.
    losses = np.where(np.isfinite(tally.losses[:, owners]), np.nan, np.inf)
    steps = np.isnan(losses).argmax(axis=0)

    def onward(done: np.ndarray, coef: Array, scores: Array) -> np.ndarray:
        """Judge these trials' fits, and return their next penalties."""
        if held_out is not None:
            scores = held_out.scores(coef, problem.basis.standardising(columns[done]))
        labels, weights = truth.take(backend.put(live[done]))
        terms = loss.terms(backend.xp, scores, labels)
        total = backend.get(terms.sum(1) if weights is None else row_dot(terms, weights))
        losses[steps[done], done] = total
        for step, owner, row in zip(steps[done], owners[done], backend.get(coef), strict=True):
            tally.coefs[step, owner] += row
            tally.visits[step, owner] += 1
        if (is_small := tally.is_small[owners[done]]).any():
            mass = 1 if weights is None else backend.get(weights)
            wins = _wins(backend.get(scores), backend.get(labels), mass)
            np.add.at(tally.wins, (steps[done], owners[done]), wins)
        # Past its minimum the held-out loss only climbs, and those fits are the slowest.
        climbing = ~is_small & (total > CLIMB * np.fmin.reduce(losses[:, done]))
        to_come = np.isnan(losses[:, done])
        steps[done] = to_come.argmax(axis=0)
        return np.where(to_come.any(axis=0) & ~climbing, 1 / C_GRID[steps[done]], np.nan)

    start, scaling = problem.start(loss, targets)[live], problem.basis.standardising(columns)
    given = lbfgs.Columns(*targets.take(backend.put(live)), scaling, 1 / C_GRID[steps], start)
    del targets
    lbfgs.minimise(design, loss, given, SEARCH_TOLERANCE, onward)
    share = truth.mean[live] if isinstance(loss, Logistic) else 0.5
    tally.add(owners, np.where(np.isnan(losses), np.inf, losses), truth.mass[live], share)


def _wins(scores: np.ndarray, labels: np.ndarray, weights: np.ndarray | int) -> np.ndarray:
    """The weight of the pairs of a positive and a negative that are in the right order."""
    order = np.argsort(scores, axis=1)
    yes, no = (np.take_along_axis(weights * side, order, axis=1) for side in (labels, 1 - labels))
    return row_dot(yes, no.cumsum(axis=1) - no / 2)
