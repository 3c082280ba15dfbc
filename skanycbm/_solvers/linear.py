"""Logistic and ridge fits of every concept at once.

Each concept minimises ``C * sum_i w_i loss_i + |slopes|² / 2`` on standardised features, as
`LogisticRegression` does, with the squared loss where it is continuous.
"""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from skanycbm._solvers import lbfgs
from skanycbm._solvers.losses import Logistic
from skanycbm._solvers.problem import Batch, Problem, make_targets

TOLERANCE = 8e-4
"""How far above its optimum a final logistic objective may be, as a share of it."""


class LinearFit(NamedTuple):
    """``scores = (x - mean) @ slopes.T + offsets``."""

    mean: np.ndarray
    slopes: np.ndarray
    offsets: np.ndarray
    n_iter: int


def solve(
    problem: Problem, C: np.ndarray, progress: Callable[[int], object] = lambda n_done: None
) -> LinearFit:
    """Fit each concept with its own `C`."""
    design, n_concepts = problem.design, len(C)
    coef = np.zeros((n_concepts, len(design.spectrum)), design.dtype)
    offsets, n_iter = np.zeros(n_concepts), np.zeros(n_concepts, dtype=int)

    def solve_batch(batch: Batch) -> int:
        loss, concepts = batch
        labels, offsets[concepts] = problem.centred_labels(batch)
        targets = make_targets(design, loss, labels, problem.weights)
        coef[concepts], live = targets.start, np.flatnonzero(targets.varies)
        tol = TOLERANCE if isinstance(loss, Logistic) else np.finfo(design.dtype).eps ** 0.9
        arguments = *targets.take(design.backend, live), 1 / C[concepts[live]], targets.start[live]
        del labels, targets
        coef[concepts[live]], n_iter[concepts[live]] = lbfgs.minimise(design, loss, *arguments, tol)
        return len(concepts)

    for n_done in problem.map(solve_batch, problem.batches):
        progress(n_done)
    if n_stuck := int((n_iter == lbfgs.MAX_ITERATIONS).sum()):
        warnings.warn(
            f"The linear solver did not converge for {n_stuck} of {n_concepts} concepts in "
            f"{lbfgs.MAX_ITERATIONS} iterations. Use a smaller C, or C='auto'.",
            ConvergenceWarning,
            stacklevel=2,
        )
    basis = problem.basis
    return LinearFit(
        basis.scaling.mean, basis.slopes(coef), coef[:, -1] + offsets, int(n_iter.max())
    )
