"""Damping a layer's strongest principal axes, so that a net also learns from the faint ones.

A few axes can hold most of a layer's variance, as sentiment does in a sentiment classifier's last
layer. Gradient steps and dropout's noise then follow those alone.
"""

from typing import NamedTuple, Self

import numpy as np
from sklearn.utils.extmath import randomized_svd

from skanycbm._solvers.blocks import Matrix, read
from skanycbm._solvers.scaling import Scaling
from skanycbm._solvers.threads import single_threaded_blas

MOST_VARIANCE = 15.0
"""What is left to any axis, where a feature has 1. On validation rows, 10 to 30 did as well."""

N_AXES, N_ROWS = 32, 1000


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
