"""Removing some covariates' effect from a matrix with one affine map, while keeping the others'.

Regress the rows on the kept and the erased covariates together, ``x = k A + z B + e``, so that B
is the effect of z with k held fixed. The map is ``x - (x - mean) R B``, where R is the reader of z
with the least variance ``Rᵀ S R`` among those with ``B R = I`` and ``A R = 0``, and S is the
covariance of e. With nothing kept and no shrinkage of S, it is LEACE (Belrose et al. 2023).
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from skanycbm._numerics.backend import Backend
from skanycbm._numerics.blocks import Matrix, precision, read, read_blocks
from skanycbm._numerics.scaling import Scaling, standardised_copy

MAX_RANK = 16_384
"""The longest side of a covariance; decomposing this one takes minutes and about 8 GB."""

SHARED_UNIT = 10
"""Features share a unit if none varies this many times as much as the median one.

`benchmarks.shortcuts.shared_unit` checks it, on networks that did not choose it.
"""

RIDGE_ON_KEPT = 0.01
"""With shrinkage, ``A R = 0`` gives way for a kept effect of under a tenth of the noise's size.

Such an effect is mostly sampling error, and in a narrow layer a few would dictate the reader.
"""


class Erasure(NamedTuple):
    """``x - (x - mean) @ reader @ directions``, in the matrix's own units."""

    mean: np.ndarray
    reader: np.ndarray
    directions: np.ndarray
    shrinkage: float


class _Moments(NamedTuple):
    mean: np.ndarray
    features: np.ndarray
    covariates: np.ndarray
    cross: np.ndarray


class _Effects(NamedTuple):
    """A, B and S."""

    kept: np.ndarray
    erased: np.ndarray
    noise: np.ndarray
    total_variance: float

    @property
    def stacked(self) -> np.ndarray:
        return np.vstack([self.kept, self.erased])


def fit_erasure(
    X: Matrix,
    covariates: Matrix,
    n_kept: int,
    weights: np.ndarray | None,
    shrinkage: float | None,
) -> Erasure:
    """Keep the first `n_kept` covariates, and erase the rest. A `shrinkage` of None is chosen."""
    n_samples, n_features = X.shape
    if min(X.shape) > MAX_RANK:
        raise ValueError(
            f"X has {n_samples} labelled rows and {n_features} features, and erasing needs one of "
            f"the two to be at most {MAX_RANK}. Pool the features, or label fewer rows."
        )
    # Weights that sum to less than the number of rows are shares, not counts.
    mass = n_samples if weights is None else max(weights.sum(), n_samples)
    if n_samples < n_features:
        # Everything happens in the span of the rows.
        rows, scaling = standardised_copy(X, weights, np.float64)
        gain = feature_gain(scaling, shrinkage)
        rows *= np.sqrt(scaling.variance) * gain
        basis, triangle = scipy.linalg.qr(rows.T, mode="economic", overwrite_a=True)
        moments = _moments(triangle.T, covariates, weights)._replace(mean=scaling.mean)
    else:
        basis, moments = None, _moments(X, covariates, weights)
        variance = moments.features.diagonal().clip(min=0)
        gain = feature_gain(Scaling(moments.mean.astype(precision(X.dtype)), variance), shrinkage)
        moments.features[:] *= np.outer(gain, gain)
        moments.cross[:] *= gain
    effects = _regress(moments, n_kept)
    if shrinkage is None:
        shrinkage = _oas(effects.noise, mass, n_features)
    eps = float(np.finfo(precision(X.dtype) if basis is None else float).eps)
    readers = _regression_readers(effects, shrinkage, n_features, eps)
    reader, directions = _constrained(readers, effects, shrinkage), effects.erased
    if basis is not None:
        reader, directions = basis @ reader, directions @ basis.T
    directions = np.divide(directions, gain, out=np.zeros_like(directions), where=gain > 0)
    return Erasure(moments.mean, reader * gain[:, None], directions, float(shrinkage))


def feature_gain(scaling: Scaling, shrinkage: float | None = None) -> np.ndarray:
    """What to multiply features by, since shrinkage draws their covariance towards the identity.

    A table's columns come in units of their own, and are standardised. A layer's features share
    one, and there a unit that is seldom active must not be magnified.
    """
    gain = scaling.gain
    if shrinkage == 0 or not gain.any():
        return (gain > 0).astype(float)
    typical, least = np.median(gain[gain > 0]), gain[gain > 0].min()
    share_a_unit = typical < SHARED_UNIT * least
    return gain.clip(max=typical) if share_a_unit else gain


def _moments(X: Matrix, covariates: Matrix, weights: np.ndarray | None) -> _Moments:
    """Covariances in one pass. Sums are taken about the first block's means, to keep them small."""
    d, p, total = X.shape[1], covariates.shape[1], len(X) if weights is None else weights.sum()
    xx, cc, cx = np.zeros((d, d)), np.zeros((p, p)), np.zeros((p, d))
    x_sum, c_sum = np.zeros(d), np.zeros(p)
    for rows, x in read_blocks(X, width=p):
        c = read(covariates, rows, float)
        if rows.start == 0:
            x_origin, c_origin = x[0] + (x[:256] - x[0]).mean(axis=0), c.mean(axis=0)
        x -= x_origin
        c -= c_origin
        roots = np.ones(len(x), x.dtype)
        if weights is not None:
            roots = np.sqrt(weights[rows], dtype=x.dtype)
            x *= roots[:, None]
            c *= roots[:, None]
        xx += x.T @ x
        cc += c.T @ c
        cx += c.T.astype(x.dtype) @ x
        x_sum += roots @ x
        c_sum += roots @ c
    x_mean, c_mean = x_sum / total, c_sum / total
    return _Moments(
        x_origin + x_mean,
        xx / total - np.outer(x_mean, x_mean),
        cc / total - np.outer(c_mean, c_mean),
        cx / total - np.outer(c_mean, x_mean),
    )


def roots_of(covariance: np.ndarray, floor: float = 1e-10) -> tuple[np.ndarray, np.ndarray]:
    """L with ``L.T @ L`` the covariance, and its pseudo-inverse, for variances above `floor`."""
    variances, vectors = np.linalg.eigh(covariance)
    deviations, vectors = np.sqrt(variances[variances > floor]), vectors[:, variances > floor]
    return (vectors * deviations).T, vectors / deviations


def _regress(moments: _Moments, n_kept: int) -> _Effects:
    """Fit ``x = k A + z B + e``, for k and z in bases in which each has unit covariance."""
    kept, erased = slice(n_kept), slice(n_kept, None)
    covariates, cross = moments.covariates, moments.cross
    _, whiten_kept = roots_of(covariates[kept, kept])
    z_on_kept = whiten_kept.T @ covariates[kept, erased]
    x_on_kept = whiten_kept.T @ cross[kept]
    # Frisch, Waugh and Lovell: B is the regression of x on what k leaves of z.
    _, whiten_rest = roots_of(covariates[erased, erased] - z_on_kept.T @ z_on_kept)
    x_on_rest = whiten_rest.T @ (cross[erased] - z_on_kept.T @ x_on_kept)
    # Scaled to z's whole variance, an effect's length says how much of x's variance it is.
    root, _ = roots_of(whiten_rest.T @ covariates[erased, erased] @ whiten_rest)
    return _Effects(
        kept=x_on_kept - z_on_kept @ whiten_rest @ x_on_rest,
        erased=root @ x_on_rest,
        noise=moments.features - x_on_kept.T @ x_on_kept - x_on_rest.T @ x_on_rest,
        total_variance=moments.features.trace(),
    )


def _regression_readers(
    effects: _Effects, shrinkage: float, n_features: int, eps: float
) -> np.ndarray:
    """``(S + Eᵀ E)⁻¹ Eᵀ`` for the effects E: the readers of k and z with the least squared error.

    S is drawn towards its mean variance. Adding ``Eᵀ E`` changes no reader that meets the
    constraints, and makes the sum invertible where the effects have no noise.
    """
    stacked = effects.stacked
    covariance = (1 - shrinkage) * effects.noise + stacked.T @ stacked
    if shrinkage == 0:
        variances, vectors = Backend().eigh(covariance)
        real = variances > variances[-1] * len(covariance) * eps
        return vectors[:, real] / variances[real] @ (vectors[:, real].T @ stacked.T)
    mean_variance = max(effects.noise.trace(), 1e-30) / n_features
    # S is a difference of sums, and must stay above their rounding error.
    rounding = 10 * eps * effects.total_variance / n_features
    covariance[np.diag_indices_from(covariance)] += shrinkage * mean_variance + rounding
    return np.linalg.solve(covariance, stacked.T)


def _constrained(readers: np.ndarray, effects: _Effects, shrinkage: float) -> np.ndarray:
    """The combination of `readers` with ``A R = 0`` and ``B R = I``, by Lagrange's multipliers."""
    # SciPy 1.12 cannot invert an empty matrix.
    if len(effects.erased) == 0:
        return readers[:, :0]
    n_kept, responses = len(effects.kept), effects.stacked @ readers
    responses[range(n_kept), range(n_kept)] += RIDGE_ON_KEPT if shrinkage else 1e-9
    return readers @ scipy.linalg.pinvh(responses, atol=1e-12)[:, n_kept:]


def _oas(covariance: np.ndarray, n_samples: float, n_features: int) -> float:
    """Oracle approximating shrinkage (Chen et al. 2010), which needs no second pass."""
    trace, squares = covariance.trace(), np.vdot(covariance, covariance)
    excess = (n_samples + 1) * (squares - trace**2 / n_features)
    return min((squares + trace**2) / excess, 1.0) if excess > 0 else 1.0
