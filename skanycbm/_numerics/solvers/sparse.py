"""Linear scores with a few terms each, by forward selection and exchanges.

With standardised features F, the scores are ``F @ weights + intercepts``. They minimise the summed
loss plus ``RIDGE / 2 * |weights|²``. The loss is a softmax's cross-entropy against given
probabilities, or half the squared error of standardised targets.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

RIDGE = 0.3

LEAST_GAIN = 0.2
"""The fall in the objective that a new term must promise."""

N_EXCHANGES = 3
"""Rounds in which a full score takes one more term, and gives up its weakest."""

N_STEPS = 15
"""Of L-BFGS after each change. The next round goes on from there, so none runs to convergence."""

BOUNDS = {-1: (None, 0), 0: (None, None), 1: (0, None)}


class Scores(NamedTuple):
    weights: np.ndarray
    """``(n_features, n_outputs)``, mostly zero."""
    intercepts: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return features @ self.weights + self.intercepts


def fit_sparse(
    features: np.ndarray, targets: np.ndarray, most_terms: int, *, classifies: bool
) -> Scores:
    """The scores in the features' own units.

    A weight has the sign with which its feature goes with its target, so that no term is there only
    to cancel another. With two classes, no weight is negative.
    """
    mean, spread = features.mean(axis=0, dtype=float), features.std(axis=0, dtype=float)
    # A feature that varies by rounding alone is left out.
    spread[spread <= 1e-6 * np.abs(mean)] = np.inf
    centre, unit = np.zeros(targets.shape[1]), np.ones(targets.shape[1])
    if not classifies:
        centre, unit = targets.mean(axis=0), targets.std(axis=0)
    standard = (features - mean) / spread
    signs = np.sign(standard.T @ (targets - targets.mean(axis=0)))
    if classifies and targets.shape[1] == 2:
        signs = signs.clip(min=0)
    problem = _Problem(
        np.column_stack([np.ones(len(features)), standard]).astype(np.float32),
        ((targets - centre) / np.where(unit > 0, unit, 1)).astype(np.float32),
        classifies,
        np.vstack([np.zeros(targets.shape[1]), signs]),
    )
    coefficients = problem.solve(most_terms)
    weights = coefficients[1:] * unit / spread[:, None]
    return Scores(weights, centre + coefficients[0] * unit - mean @ weights)


@dataclass(frozen=True)
class _Problem:
    """The first column of `design` is the intercept's, which every output has."""

    design: np.ndarray
    targets: np.ndarray
    classifies: bool
    signs: np.ndarray
    """Those that the coefficients may have. A term with 0 stays out, but not the intercept."""

    def solve(self, most_terms: int) -> np.ndarray:
        coefficients = np.zeros((self.design.shape[1], self.targets.shape[1]), np.float32)
        if self.classifies:
            coefficients[0] = np.log(self.targets.mean(axis=0).clip(min=1e-12))
        for _ in range(min(most_terms, len(coefficients)) + N_EXCHANGES):
            is_used = self._with_best_terms(coefficients)
            coefficients = self._refit(coefficients, is_used)
            is_used = self._without_weakest(coefficients, most_terms)
            if np.count_nonzero(coefficients[~is_used]):
                coefficients = self._refit(coefficients * is_used, is_used)
        return coefficients

    @property
    def _ridge(self) -> np.ndarray:
        return np.r_[1e-6, np.full(self.design.shape[1] - 1, RIDGE)].astype(np.float32)

    def _evaluate(self, coefficients: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The objective, its gradient, and the outputs."""
        scores = self.design @ coefficients
        if self.classifies:
            scores -= scores.max(axis=1, keepdims=True)
            outputs = np.exp(scores.clip(min=-60))
            totals = outputs.sum(axis=1, keepdims=True)
            outputs /= totals
            loss = np.log(totals).sum(dtype=float) - (self.targets * scores).sum(dtype=float)
        else:
            outputs, loss = scores, np.square(scores - self.targets).sum(dtype=float) / 2
        pull = self._ridge[:, None] * coefficients
        gradient = self.design.T @ (outputs - self.targets) + pull
        return loss + (pull * coefficients).sum(dtype=float) / 2, gradient, outputs

    def _curvatures(self, outputs: np.ndarray) -> np.ndarray:
        """The loss's second derivative in each score."""
        return outputs * (1 - outputs) + 1e-9 if self.classifies else np.ones_like(outputs)

    def _hessian(self, terms: np.ndarray, curvatures: np.ndarray) -> np.ndarray:
        """Of one output's terms."""
        features = self.design[:, terms]
        return ((features.T * curvatures) @ features).astype(float) + np.diag(self._ridge[terms])

    def _with_best_terms(self, coefficients: np.ndarray) -> np.ndarray:
        """The terms in use and, for each output, the one that a Newton step gains most from."""
        is_used, (_, gradient, outputs) = _in_use(coefficients), self._evaluate(coefficients)
        curvatures = self._curvatures(outputs)
        diagonals = np.square(self.design).T @ curvatures + self._ridge[:, None]
        for output, curvature in enumerate(curvatures.T):
            terms = np.flatnonzero(is_used[:, output])
            shared = (self.design[:, terms].T * curvature) @ self.design
            explained = np.linalg.solve(self._hessian(terms, curvature), shared)
            slopes = gradient[:, output] - gradient[terms, output] @ explained
            remaining = (diagonals[:, output] - (shared * explained).sum(axis=0)).clip(min=RIDGE)
            gains = np.minimum(self.signs[:, output] * slopes, 0) ** 2 / remaining / 2
            gains[terms] = 0
            is_used[gains.argmax(), output] |= gains.max() > LEAST_GAIN
        return is_used

    def _without_weakest(self, coefficients: np.ndarray, most_terms: int) -> np.ndarray:
        """The terms in use, less the one that costs least wherever there is one too many."""
        is_used = _in_use(coefficients)
        curvatures = self._curvatures(self._evaluate(coefficients)[2])
        for output in np.flatnonzero(is_used[1:].sum(axis=0) > most_terms):
            terms = np.flatnonzero(is_used[:, output])
            variances = np.diag(np.linalg.inv(self._hessian(terms, curvatures[:, output])))
            costs = coefficients[terms, output] ** 2 / variances
            is_used[terms[1 + costs[1:].argmin()], output] = False
        return is_used

    def _refit(self, coefficients: np.ndarray, is_used: np.ndarray) -> np.ndarray:
        """By L-BFGS, in units in which the Hessian's diagonal starts at 1."""
        curvatures = self._curvatures(self._evaluate(coefficients)[2])
        units = (np.square(self.design).T @ curvatures + RIDGE)[is_used].astype(float) ** -0.5
        refitted = coefficients.copy()

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            refitted[is_used] = point * units
            value, gradient, _ = self._evaluate(refitted)
            return value, gradient[is_used] * units

        bounds = [BOUNDS[sign] for sign in self.signs[is_used]]
        options = {"maxiter": N_STEPS, "gtol": 1e-3}
        start = coefficients[is_used] / units
        best = minimize(
            objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
        )
        refitted[is_used] = best.x * units
        return refitted


def _in_use(coefficients: np.ndarray) -> np.ndarray:
    is_used = coefficients != 0
    is_used[0] = True
    return is_used
