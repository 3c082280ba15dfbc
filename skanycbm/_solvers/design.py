"""The linear map from a column's coefficients to its scores, and a guess at its curvature.

Coefficients are ``(n_columns, width + 1)`` with the intercept last. They belong to features that
are standardised on the column's own rows, perhaps in another orthonormal basis, so the penalty is
always their squared length.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from skanycbm._solvers.backend import Array, Backend, row_dot
from skanycbm._solvers.features import Features


class Standardising(NamedTuple):
    """Each column's own ``(features - mean) * gain``, as ``(n_columns, n_features)`` arrays."""

    mean: Array
    gain: Array


@dataclass(frozen=True)
class Design:
    """`spectrum` has the standardised features' variance along each of `axes`.

    Without `axes`, the features are in their eigenbasis already. Any other direction is taken to
    have the variance `rest`.
    """

    features: Features
    spectrum: Array
    axes: Array | None = None
    """``(rank, n_features)``, orthonormal."""
    rest: float = 0.0

    def __len__(self) -> int:
        return len(self.features)

    @property
    def backend(self) -> Backend:
        return self.features.backend

    @property
    def dtype(self) -> Any:
        return self.features.dtype

    @property
    def width(self) -> int:
        return self.features.values.shape[1]

    def scores(self, coef: Array, own: Standardising | None) -> Array:
        """``(n_columns, n_samples)`` decision values."""
        slopes, intercepts = coef[:, :-1], coef[:, -1]
        if own is not None:
            slopes = slopes * own.gain
            intercepts = intercepts - row_dot(slopes, own.mean)
        scores = self.features.times(slopes)
        scores += intercepts[:, None]
        return scores

    def gradient(self, residuals: Array, own: Standardising | None) -> Array:
        """The transpose of `scores`, applied to one residual per column and sample."""
        xp, slopes = self.backend.xp, self.features.weighted_sums(residuals)
        totals = xp.einsum("ij->i", residuals)[:, None]
        if own is not None:
            slopes -= totals * own.mean
            slopes *= own.gain
        return xp.hstack([slopes, totals])

    def newton_step(self, descent: Array, mass: Array, penalty: Array) -> Array:
        """Solve with the Hessian that gives every sample the mean curvature, ``mass / n``."""
        slopes, mass, penalty = descent[:, :-1], mass[:, None], penalty[:, None]
        along = 1 / (mass * self.spectrum + penalty)
        if self.axes is None:
            step = slopes * along
        elif len(self.axes) == self.width:
            step = (slopes @ self.axes.T * along) @ self.axes
        else:
            elsewhere = 1 / (mass * self.rest + penalty)
            step = (slopes @ self.axes.T * (along - elsewhere)) @ self.axes + slopes * elsewhere
        return self.backend.xp.hstack([step, descent[:, -1:] / (mass + 1e-20)])

    def doubt(self, mass: Array, penalty: Array) -> Array:
        """By how much `newton_step` may understate what is left to gain, from 1.

        Off the axes, the true curvature can be as low as the penalty alone. The root of that ratio
        is enough on the steepest spectra of the tests, and costs a gentle one few iterations.
        """
        return (mass * self.rest / penalty / 2).clip(min=1) ** 0.5

    def take(self, rows: np.ndarray) -> "Design":
        return replace(self, features=self.features.take(rows))

    def on_one_thread(self) -> "Design":
        """For a batch of columns that has a thread to itself."""
        return replace(self, features=replace(self.features, parallel=map))
