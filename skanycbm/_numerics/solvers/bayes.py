"""Gaussian-process classification of a few yes-or-no answers, around a reading that is given.

An answer's log-odds are ``intercept + slope * logit(given) + f(x)``. The intercept and the slope
have Gaussian priors, and f a Gaussian kernel of length 1. The posterior is Laplace's approximation
(Rasmussen and Williams 2006, algorithm 3.1), averaged over the variance of f by its evidence.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.special import expit, logit, softmax

from skanycbm._numerics.backend import row_dot
from skanycbm._numerics.threads import one_thread_each

SLOPE, SLOPE_SPREAD, INTERCEPT_SPREAD = 0.5, 0.25, 1.5

VARIANCES = 0.1, 1.0, 10.0, 100.0

TRUST = 0.6
"""With a given reading, each step up in `VARIANCES` costs this much log-likelihood."""

SUREST = 1e-4
"""A given value counts as no nearer to 0 or 1 than this."""

N_NEWTON_STEPS = 8


class Posterior(NamedTuple):
    """Gives the log-odds of rows that are scaled like the answered ones."""

    intercept: float
    slope: float
    rows: np.ndarray
    weights: np.ndarray

    def __call__(self, rows: np.ndarray, given: np.ndarray) -> np.ndarray:
        start = self.intercept + self.slope * _log_odds(given)
        if len(self.rows) == 0:
            return start
        return start + _kernel(rows, self.rows) @ self.weights.astype(rows.dtype)


def fit_answers(rows: np.ndarray, given: np.ndarray, answers: np.ndarray) -> Posterior:
    """The rows' mean squared length should be 1. `given` is 0.5 throughout if there is none."""
    if len(answers) == 0:
        return Posterior(0.0, 1.0, rows, np.empty(0))
    start, likeness = _log_odds(given), _kernel(rows.astype(float), rows.astype(float))
    shared = INTERCEPT_SPREAD**2 + SLOPE_SPREAD**2 * np.outer(start, start)
    with one_thread_each() as parallel:
        kernels = (shared + variance * likeness for variance in VARIANCES)
        fits = list(parallel(lambda kernel: _laplace(SLOPE * start, kernel, answers), kernels))
    evidence, duals = (np.array(part) for part in zip(*fits, strict=True))
    if start.any():
        evidence -= TRUST * np.arange(len(VARIANCES))
    shares = softmax(evidence)
    dual, weights = shares @ duals, (shares * VARIANCES) @ duals
    slope = SLOPE + SLOPE_SPREAD**2 * (start @ dual)
    return Posterior(INTERCEPT_SPREAD**2 * dual.sum(), slope, rows, weights)


def _kernel(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """scikit-learn's `rbf_kernel` converts every row to float64, which would be most of a wait."""
    halves = row_dot(first, first)[:, None] / 2, row_dot(second, second) / 2
    return np.exp(first @ second.T - halves[0] - halves[1])


def _log_odds(given: np.ndarray) -> np.ndarray:
    return logit(given.clip(SUREST, 1 - SUREST))


def _laplace(mean: np.ndarray, kernel: np.ndarray, y: np.ndarray) -> tuple[float, np.ndarray]:
    """The log marginal likelihood, and the a for which the mode is ``mean + kernel @ a``."""
    mode = mean
    for _ in range(N_NEWTON_STEPS):
        chances = expit(mode)
        roots = np.sqrt(chances * (1 - chances))
        factor = cho_factor(np.eye(len(y)) + roots[:, None] * kernel * roots)
        pull = roots**2 * (mode - mean) + y - chances
        dual = pull - roots * cho_solve(factor, roots * (kernel @ pull))
        mode = mean + kernel @ dual
    misfit = np.logaddexp(0, (1 - 2 * y) * mode).sum()
    return -dual @ (mode - mean) / 2 - misfit - np.log(np.diag(factor[0])).sum(), dual
