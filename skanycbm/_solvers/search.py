"""Choosing each column's C by its held-out loss."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skanycbm._solvers import blocks, lbfgs
from skanycbm._solvers.backend import Array, row_dot
from skanycbm._solvers.problem import SEVERAL, Batch, Problem, Split

C_GRID = 10.0 ** np.arange(-4, 3)
"""The values that ``C="auto"`` tries."""

SEARCH_TOLERANCE = 3e-2
"""How far above its optimum an objective may be while only the order of losses matters."""

RACE_MARGIN = 0.1
"""A value of C whose held-out loss is this far behind after one fold is not tried again."""

CLIMB = 1.03
"""A held-out loss this many times the least so far has passed its minimum."""


class Choice(NamedTuple):
    C: np.ndarray
    start: np.ndarray
    """The mean of the folds' coefficients at that C; NaN for a column that no split could judge."""


def choose_C(problem: Problem, batch: Batch, splits: Sequence[Sequence[Split]]) -> Choice:
    """The value in `C_GRID` with the least held-out loss. Each fit has its own `splits`."""
    search, n_folds = _Search(problem, batch, splits), max(map(len, splits))
    # A few columns are bound by reading the features, so their folds share each pass.
    together = len(batch.columns) < SEVERAL // 2 or len(splits) > 1
    for folds in [range(n_folds)] if together else [[fold] for fold in range(n_folds)]:
        search.walk(folds)
    best, columns = search.losses.argmin(axis=0), np.arange(len(batch.columns))
    visits = search.visits[best, columns]
    start = search.coefs[best, columns] / np.where(visits, visits, np.nan)[:, None]
    # A column that no split could judge keeps LogisticRegression's default.
    return Choice(np.where(visits, C_GRID[best], 1.0), start)


class _Search:
    """`losses` sums the folds so far, by step of the grid and column; inf where it is dropped."""

    def __init__(self, problem: Problem, batch: Batch, splits: Sequence[Sequence[Split]]) -> None:
        self.problem, self.batch, self.splits = problem, batch, splits
        design, shape = problem.design, (len(C_GRID), len(batch.columns))
        self.losses, self.visits = np.zeros(shape), np.zeros(shape, dtype=int)
        self.coefs = np.zeros((*shape, design.width + 1), design.dtype)

    def walk(self, folds: Sequence[int]) -> None:
        """Go up the grid on these folds at once, and then drop the values that are behind."""
        problem, loss = self.problem, self.batch.loss
        backend, undecided = problem.design.backend, np.isfinite(self.losses).sum(axis=0) > 1
        if not undecided.any():
            return
        owners = np.tile(np.flatnonzero(undecided), len(folds))
        batch = Batch(loss, self.batch.columns[owners])
        seen, unseen = self._counts(batch.columns, np.repeat(folds, undecided.sum()))
        train, test = (np.flatnonzero(counts.any(axis=0)) for counts in (seen, unseen))
        if len(train) == 0 or len(test) == 0:
            return
        is_apart = len(folds) == 1 and len(self.splits) == 1
        if not is_apart:
            train = test = np.union1d(train, test)
        design = problem.design.take(train)
        held_out = problem.design.take(test) if is_apart else None
        targets = problem.targets(batch, seen.take(train, axis=1), train)
        truth = problem.targets(batch, unseen.take(test, axis=1), test)
        live = np.flatnonzero(targets.varies & truth.observed)
        if len(live) == 0:
            return
        owners, columns = owners[live], batch.columns[live]
        losses = np.where(np.isfinite(self.losses[:, owners]), np.nan, np.inf)
        steps = np.isnan(losses).argmax(axis=0)

        def onward(done: np.ndarray, coef: Array, scores: Array) -> np.ndarray:
            if held_out is not None:
                scores = held_out.scores(coef, problem.basis.standardising(columns[done]))
            labels, weights = truth.take(backend.put(live[done]))
            terms = loss.terms(backend.xp, scores, labels)
            total = backend.get(terms.sum(1) if weights is None else row_dot(terms, weights))
            step, owner = steps[done], owners[done]
            losses[step, done] = total
            for place, row in zip(zip(step, owner, strict=True), backend.get(coef), strict=True):
                self.coefs[place] += row
                self.visits[place] += 1
            # Past its minimum the held-out loss only climbs, and those fits are the slowest.
            climbing = total > CLIMB * np.nanmin(losses[:, done], axis=0)
            left = np.isnan(losses[:, done])
            steps[done] = left.argmax(axis=0)
            return np.where(left.any(axis=0) & ~climbing, 1 / C_GRID[steps[done]], np.nan)

        own = problem.basis.standardising(columns)
        start = problem.start(loss, targets)[live]
        given = lbfgs.Columns(*targets.take(backend.put(live)), own, 1 / C_GRID[steps], start)
        lbfgs.minimise(design, loss, given, SEARCH_TOLERANCE, onward)
        np.add.at(self.losses.T, owners, np.nan_to_num(losses, nan=np.inf, posinf=np.inf).T)
        margin = 1 + RACE_MARGIN / (max(folds) + 1)
        self.losses[self.losses > margin * self.losses.min(axis=0)] = np.inf

    def _counts(self, columns: np.ndarray, folds: np.ndarray) -> np.ndarray:
        """How often each column trains on each row, and how often it is tested on it."""
        problem, n_samples = self.problem, len(self.problem.design)
        counts = np.zeros((2, len(columns), n_samples), dtype=np.uint8)
        fits = problem.fits[columns]
        for fit, fold in set(zip(fits.tolist(), folds.tolist(), strict=True)):
            for side, rows in enumerate(
                self.splits[fit][fold] if fold < len(self.splits[fit]) else ()
            ):
                counts[side, (fits == fit) & (folds == fold)] = np.bincount(
                    rows, minlength=n_samples
                )
        budget = max(blocks.MEMORY_SIZE // 2 // problem.data.X.shape[1], 4096)
        if n_samples > budget:
            # On so many rows, the choice of C hardly matters.
            known = (
                ~np.isnan(problem.data.labels[problem.concepts[columns]]) & problem.members[fits]
            )
            shares = budget / known.sum(axis=1, keepdims=True).clip(min=1)
            thinned = counts * (known & (np.random.default_rng(0).random(n_samples) < shares))
            counts = np.where(thinned.any(axis=2).all(axis=0)[:, None], thinned, counts)
        return counts
