"""Standardisation, done inside each fit so that a frozen head keeps its own units.

`StandardScaler` gives the same numbers, but widens every block to double precision and takes three
to five times as long.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skanycbm._solvers.blocks import Matrix, precision, read, read_blocks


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
