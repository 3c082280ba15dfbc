"""Finding a hidden yes-or-no concept z, by EM on ``x = k A + z b + Gaussian noise``.

The known covariates k also give z its prior. What they leave of the rows never changes, so it is
whitened once, and each step then takes two products with a vector.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import scipy.linalg
from scipy.special import expit, logit, rel_entr

from skanycbm._numerics.blocks import Matrix
from skanycbm._numerics.scaling import standardised_copy

RIDGE = 1e-3
"""Added to the variance of each standardised feature. With much more, EM finds other clusters."""

MAX_STEPS, TOLERANCE = 30, 1e-4
LEAST_PRIOR = 1e-3

Residuals = Callable[[np.ndarray], np.ndarray]
"""From ``(n_samples, n_columns)`` values to what the known covariates leave of them."""


class HiddenConcept(NamedTuple):
    log_odds: np.ndarray
    """Each row's posterior."""
    reader: np.ndarray
    """How the log-odds grow with each feature, in its own units."""
    evidence: float
    """The lower bound on the log-likelihood per row, up to a constant."""


@dataclass(frozen=True)
class Mixture:
    """`whitened` is ``residuals(X) @ whitening``, with nearly the identity as its covariance."""

    residuals: Residuals
    whitened: np.ndarray
    whitening: np.ndarray

    @classmethod
    def of(cls, X: Matrix, residuals: Residuals) -> Self:
        rows, scaling = standardised_copy(X, None, np.float32)
        rows = residuals(rows)
        if len(rows) < rows.shape[1]:
            _, lengths, transposed = scipy.linalg.svd(rows, full_matrices=False)
            variances, axes = lengths**2 / len(rows), transposed.T
        else:
            variances, axes = np.linalg.eigh(rows.T @ rows / len(rows))
        axes = axes / np.sqrt(variances.clip(min=0) + RIDGE)
        return cls(residuals, rows @ axes, axes * scaling.gain[:, None])

    def fit(self, start: np.ndarray) -> HiddenConcept:
        """Run EM from these chances of z in each row."""
        chances = start.astype(float)
        for _ in range(MAX_STEPS):
            concept = self._step(chances)
            chances, before = expit(concept.log_odds), chances
            if np.abs(chances - before).mean() < TOLERANCE:
                break
        return concept._replace(reader=self.whitening @ concept.reader)

    def _step(self, chances: np.ndarray) -> HiddenConcept:
        # The M-step regresses on z, whose variance includes that about its expected values.
        residual = self.residuals(chances[:, None])[:, 0]
        variance = max(np.mean(residual**2 + chances * (1 - chances)), 1e-9)
        effect = residual.astype(np.float32) @ self.whitened / len(residual) / variance
        # The noise's covariance is I - variance b bᵀ, which Sherman and Morrison's formula inverts.
        unexplained = 1 - variance * float(effect @ effect)
        reader = (effect / unexplained).astype(np.float32)
        # The E-step is Bayes' rule for two Gaussians, whose means lie b apart.
        rate = chances - residual
        prior = rate.clip(LEAST_PRIOR, 1 - LEAST_PRIOR)
        log_odds = logit(prior) + self.whitened @ reader + (rate - 0.5) * (effect @ reader)
        posterior = expit(log_odds)
        divergence = rel_entr(posterior, prior) + rel_entr(1 - posterior, 1 - prior)
        return HiddenConcept(log_odds, reader, -np.log(unexplained) / 2 - divergence.mean())
