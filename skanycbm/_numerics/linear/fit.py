"""Logistic and ridge fits of every concept, on several sets of rows at once.

Each minimises ``C * sum_i w_i loss_i + |slopes|² / 2``, as `LogisticRegression` does, with the
squared loss for a continuous concept. Features are standardised on the fit's own labelled rows.
"""

import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from skanycbm._numerics.backend import Backend
from skanycbm._numerics.blocks import precision
from skanycbm._numerics.linear import lbfgs
from skanycbm._numerics.linear.lbfgs import Logistic
from skanycbm._numerics.linear.problem import Batch, Data, Fit, Problem, Split, make_problem, plan
from skanycbm._numerics.linear.search import choose_C
from skanycbm._numerics.threads import one_thread_each

TOLERANCE = 8e-4
"""How far above its optimum a final objective may be, as a share of it."""

SINGLE_PRECISION_C = 200.0
"""Above this C, a separable concept's ``1 - p`` is too small for single precision."""


class LinearFit(NamedTuple):
    """``scores = (x - mean) @ slopes.T + offsets``."""

    mean: np.ndarray
    slopes: np.ndarray
    offsets: np.ndarray
    C: np.ndarray
    n_iter: np.ndarray


def fit_linear(
    data: Data,
    fits: Sequence[Fit],
    backend: Backend,
    progress: Callable[[int], object] = lambda n_done: None,
) -> list[LinearFit]:
    """One result for each of `fits`. `progress` is told the number of columns that are done."""
    (n_concepts, n_samples), n_features = data.labels.shape, data.X.shape[1]
    members = np.zeros((len(fits), n_samples), dtype=bool)
    C = np.ones((len(fits), n_concepts))
    for index, (rows, penalty) in enumerate(fits):
        members[index, rows] = True
        if not isinstance(penalty, list):
            C[index] = penalty
    mean_weight = 1 if data.weights is None else data.weights.mean()
    needs_double = C.max() * mean_weight > SINGLE_PRECISION_C
    wanted = np.float64 if needs_double else precision(data.X.dtype)
    dtype = backend.precision(wanted, is_needed=needs_double)
    slopes, offsets = np.zeros((*C.shape, n_features)), np.zeros(C.shape)
    n_iter = np.zeros(C.shape, dtype=int)
    means: dict[int, np.ndarray] = {}
    threads = one_thread_each() if backend.device is None else nullcontext(map)
    with backend.full_precision(), threads as parallel:
        for group in plan(members, ~np.isnan(data.labels), n_features):
            problem = make_problem(data, members, group, backend, dtype, parallel)
            columns = group.fits[problem.fits], group.concepts[problem.concepts]
            splits = [_splits_within(fits[fit], problem.rows, n_samples) for fit in group.fits]
            slopes[columns], offsets[columns], C[columns], n_iter[columns] = _solve(
                problem, C[columns], splits, progress
            )
            for fit in group.fits:
                origin = problem.basis.origin
                moved = means.setdefault(fit, origin) - origin.astype(float)
                offsets[fit, group.concepts] += slopes[fit, group.concepts] @ moved
            del problem
    if n_stuck := int((n_iter == lbfgs.MAX_ITERATIONS).any(axis=0).sum()):
        warnings.warn(
            f"The linear solver did not converge for {n_stuck} of {n_concepts} concepts in "
            f"{lbfgs.MAX_ITERATIONS} iterations. Use a smaller C, or C='auto'.",
            ConvergenceWarning,
            stacklevel=2,
        )
    origins = [means.get(fit, np.zeros(n_features, dtype)) for fit in range(len(fits))]
    return list(map(LinearFit, origins, slopes, offsets, C, n_iter))


def _splits_within(fit: Fit, rows: np.ndarray, n_samples: int) -> list[Split]:
    """A fit's splits as positions in a problem's `rows`; none if its C is given."""
    if not isinstance(fit.penalty, list):
        return []
    places = np.full(n_samples, -1)
    places[rows] = np.arange(len(rows))
    sides = [(places[fit.rows[train]], places[fit.rows[test]]) for train, test in fit.penalty]
    return [(train[train >= 0], test[test >= 0]) for train, test in sides]


def _solve(
    problem: Problem, C: np.ndarray, splits: list[list[Split]], progress: Callable[[int], object]
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each column's slopes, offset, C and number of iterations."""
    coef = np.zeros((len(C), problem.design.width + 1), problem.design.dtype)
    centres, n_iter = np.zeros(len(C)), np.zeros(len(C), dtype=int)
    for batch, solved in problem.over_batches(partial(_solve_batch, C=C.copy(), splits=splits)):
        coef[batch.columns], C[batch.columns], n_iter[batch.columns] = solved
        centres[batch.columns] = problem.centres(batch)
        progress(len(batch.columns))
    slopes, offsets = problem.basis.affine(coef)
    return slopes, offsets + centres, C, n_iter


def _solve_batch(
    problem: Problem, batch: Batch, C: np.ndarray, splits: list[list[Split]]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    design, (loss, columns) = problem.design, batch
    C, choice = C[columns], choose_C(problem, batch, splits) if any(splits) else None
    targets = problem.targets(batch, problem.members[problem.fits[columns]])
    coef, live = problem.start(loss, targets), np.flatnonzero(targets.varies)
    if choice is not None:
        chosen, start = choice
        # A column that no split could judge keeps LogisticRegression's default.
        judged = ~np.isnan(start[:, -1]) & targets.varies
        C[judged], coef[judged] = chosen[judged], start[judged]
    # So weak a penalty leaves the solver's estimate of what is left to gain too hopeful.
    tol = TOLERANCE / 4 if C.max() > SINGLE_PRECISION_C else TOLERANCE
    if not isinstance(loss, Logistic):
        # In its eigenbasis, a ridge regression is solved by the first step.
        tol = np.finfo(design.dtype).eps ** 0.9 if design.axes is None else TOLERANCE / 100
    n_iter, scaling = np.zeros(len(C), dtype=int), problem.basis.standardising(columns[live])
    given = lbfgs.Columns(*targets.take(design.backend.put(live)), scaling, 1 / C[live], coef[live])
    del targets
    if len(live):
        coef[live], n_iter[live] = lbfgs.minimise(design, loss, given, tol)
    return coef, C, n_iter
