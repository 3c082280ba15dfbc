"""Rescaling a layer inside a fit, so that a frozen head keeps its own units.

`Scaling` standardises. `StandardScaler` gives the same numbers, but widens every block to double
precision and takes three to five times as long.

`Damping` weakens the few axes that can hold most of a layer's variance, as sentiment does in a
sentiment classifier's last layer. Gradient steps and dropout's noise would follow those alone.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils.extmath import randomized_svd

from skanycbm._numerics.blocks import Matrix, precision, read, read_blocks
from skanycbm._numerics.threads import single_threaded_blas

MOST_VARIANCE = 15.0
"""What is left to any axis, where a feature has 1. On validation rows, 10 to 30 did as well."""

N_AXES, N_ROWS = 32, 1000


@dataclass(frozen=True)
class Scaling:
    """``(x - mean) * gain``. A constant feature has gain 0."""

    mean: np.ndarray
    variance: np.ndarray

    @property
    def gain(self) -> np.ndarray:
        varies = self.variance > (4 * np.finfo(self.mean.dtype).eps * self.mean.astype(float)) ** 2
        return varies / np.sqrt(np.where(varies, self.variance, 1))

    def apply(self, block: np.ndarray) -> np.ndarray:
        """Standardise in place."""
        block -= self.mean
        block *= self.gain.astype(block.dtype)
        return block


def _centre(block: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Centre a block in place, and return its mean and variance in double precision."""
    share = np.full(len(block), 1 / len(block)) if weights is None else weights / weights.sum()
    share = share.astype(block.dtype)
    # Subtracting one row first makes a constant feature exactly zero, and keeps the sums small.
    origin = block[0].copy()
    block -= origin
    offset = share @ block
    block -= offset
    return origin.astype(float) + offset, (share @ (block * block)).astype(float)


def standardised_copy(
    X: Matrix, weights: np.ndarray | None, dtype: Any
) -> tuple[np.ndarray, Scaling]:
    """All rows, standardised, in memory."""
    features = read(X, dtype=dtype)
    mean, variance = _centre(features, weights)
    scaling = Scaling(mean.astype(dtype), variance)
    features *= scaling.gain.astype(dtype)
    return features, scaling


def fit_scaling(X: Matrix, weights: np.ndarray | None) -> Scaling:
    """The weighted mean and variance of each feature, in one pass over blocks of rows."""
    total, mean, scatter = 0.0, np.zeros(X.shape[1]), np.zeros(X.shape[1])
    for rows, block in read_blocks(X):
        part = None if weights is None else weights[rows]
        mass = len(block) if part is None else part.sum()
        block_mean, block_variance = _centre(block, part)
        shift = block_mean - mean
        scatter += mass * block_variance + shift**2 * (total * mass / (total + mass))
        total += mass
        mean += shift * (mass / total)
    return Scaling(mean.astype(precision(X.dtype)), scatter / total)


class Damping(NamedTuple):
    """A symmetric linear map that takes a share `cuts` off each of the orthonormal `axes`."""

    axes: np.ndarray
    cuts: np.ndarray

    @classmethod
    def of(cls, X: Matrix, scaling: Scaling) -> Self:
        """For the standardised features, from a sample of the rows."""
        rows = np.linspace(0, len(X) - 1, min(len(X), N_ROWS)).astype(int)
        sample = scaling.apply(read(X, rows))
        # BLAS's threads would go on spinning, and slow torch's.
        with single_threaded_blas():
            _, lengths, axes = randomized_svd(sample, N_AXES, n_iter=2, random_state=0)
        variances = lengths**2 / len(sample)
        # No axis ends weaker than those that were not found.
        limit = max(MOST_VARIANCE, variances[-1])
        strong = variances > limit
        return cls(axes[strong], 1 - np.sqrt(limit / variances[strong]))

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return rows - (rows @ self.axes.T * self.cuts) @ self.axes
