"""Inferring discrete concepts that are blank, by EM on ``x = k A + z B + Gaussian noise``.

The kept covariates k also give each concept its prior. Several columns are updated one at a time,
as in mean-field inference. The rows' total covariance never changes, so it is decomposed once.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import scipy.linalg
from scipy.special import rel_entr, softmax

from skanycbm._solvers.blocks import Matrix
from skanycbm._solvers.scaling import standardised_copy

RIDGE = 1e-3
"""Added to each variance, as a share of their mean. With much more, EM drifts to other clusters."""

MAX_STEPS = 30
LEAST_PRIOR = 1e-3


class Components(NamedTuple):
    """Standardised rows along their principal axes."""

    scores: np.ndarray
    variances: np.ndarray
    axes: np.ndarray
    mean: np.ndarray
    """`scores` is ``(x - mean) @ axes``."""

    @classmethod
    def of(cls, X: Matrix, weights: np.ndarray | None) -> Self:
        rows, scaling = standardised_copy(X, weights, np.float32)
        share = np.full(len(X), 1 / len(X)) if weights is None else weights / weights.sum()
        weighted = rows * np.sqrt(share, dtype=np.float32)[:, None]
        if len(X) < X.shape[1]:
            _, singular, transposed = scipy.linalg.svd(weighted, full_matrices=False)
            variances, axes = singular**2, transposed.T
        else:
            variances, axes = np.linalg.eigh(weighted.T @ weighted)
        return cls(rows @ axes, variances.clip(min=0), axes * scaling.gain[:, None], scaling.mean)


class Inferred(NamedTuple):
    values: np.ndarray
    """The labels, with expected values in their blanks."""
    guesses: np.ndarray
    """Every value as it would be expected if it were blank."""
    doubt: np.ndarray
    """The mean covariance of the true values about `values`."""
    fit: float
    """The evidence lower bound per row, up to a constant."""
    reader: np.ndarray
    """``(n_components, n_concepts)``: how each concept's log-likelihood grows with the scores."""
    log_odds: np.ndarray
    """Those of the last column's last value against its first."""


@dataclass(frozen=True)
class Mixture:
    """`columns` cut the concepts into categories, or single binary concepts. `share` sums to 1."""

    components: Components
    kept: np.ndarray
    columns: Sequence[slice]
    share: np.ndarray

    def infer(self, labels: np.ndarray, start: np.ndarray) -> Inferred:
        """Run EM from the values in `start`. `labels` are NaN where blank."""
        design = np.column_stack([np.ones(len(labels)), self.kept])
        regress = scipy.linalg.pinvh(design.T * self.share @ design) @ (design.T * self.share)
        values, doubt = np.where(np.isnan(labels), start, labels), np.zeros((labels.shape[1],) * 2)
        for _ in range(MAX_STEPS):
            found = self._step(labels, values, doubt, design @ (regress @ values))
            change = self.share @ np.abs(found.values - values).sum(axis=1)
            values, doubt = found.values, found.doubt
            if change < 1e-4:
                break
        return found

    def _step(
        self,
        labels: np.ndarray,
        values: np.ndarray,
        doubt: np.ndarray,
        prior: np.ndarray,
    ) -> Inferred:
        scores, variances, *_ = self.components
        n_kept, values, guesses = self.kept.shape[1], values.copy(), np.empty_like(values)
        design = np.column_stack([self.kept, values])
        design -= (mean := self.share @ design)
        weighted = design.T * self.share
        covariance = weighted @ design
        covariance[n_kept:, n_kept:] += doubt
        effects = scipy.linalg.pinvh(covariance, atol=1e-9) @ (weighted.astype(np.float32) @ scores)
        # Woodbury's identity takes the effects out of the total covariance, which is diagonal.
        scaled = effects / (variances + RIDGE * variances.mean() + 1e-12)
        unexplained = np.eye(len(covariance)) - covariance @ scaled @ effects.T
        reader = scaled.T @ np.linalg.pinv(unexplained)[:, n_kept:]
        read, coupling = scores @ reader.astype(np.float32), effects @ reader
        doubt, fit = np.zeros_like(doubt), -np.linalg.slogdet(unexplained)[1] / 2
        for own in self.columns:
            place, width = slice(n_kept + own.start, n_kept + own.stop), own.stop - own.start
            states = np.eye(width) if width > 1 else np.array([[0.0], [1.0]])
            chances = prior[:, own] if width > 1 else np.hstack([1 - prior[:, own], prior[:, own]])
            chances = chances.clip(LEAST_PRIOR, 1)
            design[:, place] = -mean[place]
            logits = (read[:, own] - design @ coupling[:, own]) @ states.T + np.log(chances)
            logits -= (states @ coupling[place, own] * states).sum(axis=1) / 2
            posterior = softmax(logits, axis=1)
            guesses[:, own], blank = posterior @ states, np.isnan(labels[:, own.start])
            values[blank, own] = unsure = guesses[blank, own]
            design[:, place] += values[:, own]
            doubt[own, own] = (
                np.diag(self.share[blank] @ unsure) - unsure.T * self.share[blank] @ unsure
            )
            fit -= self.share @ rel_entr(posterior, chances).sum(axis=1)
        return Inferred(values, guesses, doubt, fit, reader, logits[:, -1] - logits[:, 0])
