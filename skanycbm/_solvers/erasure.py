"""Removing some covariates' effect from a matrix with one affine map, while keeping the others'.

Regress the rows on the kept and the erased covariates together, ``x = k A + z B + e``, so that B
is the effect of z with k held fixed. The map is ``x - (x - mean) R B``, where R is the reader of z
with the least variance ``Rᵀ S R`` among those with ``B R = I`` and ``A R = 0``, and S is the
covariance of e. With nothing kept and no shrinkage of S, it is LEACE (Belrose et al. 2023).
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from skanycbm._solvers.blocks import Matrix, precision, read, read_blocks
from skanycbm._solvers.scaling import Scaling, standardised_copy

MAX_RANK = 16_384
"""The longest side of a covariance; decomposing this one takes minutes and about 8 GB."""

LEAST_SHRINKAGE = 0.15
"""The floor of automatic shrinkage for one erased direction; for m of them, 1 / m² of it.

A sharp reader removes only whether a concept is there. A blunter one also removes how strongly it
shows, which a head responds to; but each direction then takes some other variation with it.
"""

FEW_DIRECTIONS = 4
"""Up to this many are always erased whole."""

SLACK = 0.01
"""With shrinkage, ``A R = 0`` may give way where it would cost a hundred times as much variance."""

SHARED_UNIT = 10
"""Features share a unit if none varies this many times as much as the median one."""


class Erasure(NamedTuple):
    """``x - (x - mean) @ reader @ directions``, in the matrix's own units."""

    mean: np.ndarray
    reader: np.ndarray
    directions: np.ndarray
    loadings: np.ndarray
    """From what `reader` gives to the centred erased covariates."""
    shrinkage: float


class _Moments(NamedTuple):
    mean: np.ndarray
    features: np.ndarray
    covariates: np.ndarray
    cross: np.ndarray


def fit_erasure(
    X: Matrix,
    covariates: Matrix,
    n_kept: int,
    weights: np.ndarray | None,
    shrinkage: float | None,
    doubt: np.ndarray | float = 0.0,
) -> Erasure:
    """Keep the first `n_kept` columns of `covariates`, and erase the rest.

    `shrinkage` is None to choose it. Where erased values are only expected ones, `doubt` is their
    mean covariance about those.
    """
    n_samples, n_features = X.shape
    if min(X.shape) > MAX_RANK:
        raise ValueError(
            f"X has {n_samples} labelled rows and {n_features} features, and erasing needs one of "
            f"the two to be at most {MAX_RANK}. Pool the features, or label fewer rows."
        )
    mass = n_samples if weights is None else max(weights.sum(), n_samples)
    if n_samples < n_features:
        # Everything happens in the span of the rows.
        rows, scaling = standardised_copy(X, weights, np.float64)
        gain = _gain(scaling, shrinkage)
        rows *= np.sqrt(scaling.variance) * gain
        basis, triangle = scipy.linalg.qr(rows.T, mode="economic", overwrite_a=True)
        moments = _moments(triangle.T, covariates, weights)._replace(mean=scaling.mean)
    else:
        basis, moments = None, _moments(X, covariates, weights)
        variance = moments.features.diagonal().clip(min=0)
        gain = _gain(Scaling(moments.mean.astype(precision(X.dtype)), variance), shrinkage)
        moments.features[:] *= np.outer(gain, gain)
        moments.cross[:] *= gain
    moments.covariates[n_kept:, n_kept:] += doubt
    eps = float(np.finfo(precision(X.dtype) if basis is None else float).eps)
    reader, directions, loadings, used = _solve(moments, n_kept, shrinkage, mass, n_features, eps)
    if basis is not None:
        reader, directions = basis @ reader, directions @ basis.T
    directions = np.divide(directions, gain, out=np.zeros_like(directions), where=gain > 0)
    return Erasure(moments.mean, reader * gain[:, None], directions, loadings, used)


def _gain(scaling: Scaling, shrinkage: float | None) -> np.ndarray:
    """What to multiply features by, since shrinkage draws their covariance towards the identity.

    A table's columns come in units of their own, and are standardised. A layer's features share
    one, and there a unit that is seldom active must not be magnified.
    """
    gain = scaling.gain
    if shrinkage == 0 or not gain.any():
        return (gain > 0).astype(float)
    typical = np.median(gain[gain > 0])
    return gain.clip(max=typical) if typical < SHARED_UNIT * gain[gain > 0].min() else gain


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
        roots = (
            np.ones(len(x), x.dtype) if weights is None else np.sqrt(weights[rows], dtype=x.dtype)
        )
        if weights is not None:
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


def _solve(
    moments: _Moments,
    n_kept: int,
    shrinkage: float | None,
    mass: float,
    n_features: int,
    eps: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    _, total, covariates, cross = moments
    kept, erased = slice(n_kept), slice(n_kept, None)
    # Frisch, Waugh and Lovell: the effect of z comes from what the kept covariates leave of it.
    _, whiten_kept = roots_of(covariates[kept, kept])
    shared, kept_cross = whiten_kept.T @ covariates[kept, erased], whiten_kept.T @ cross[kept]
    _, whiten = roots_of(covariates[erased, erased] - shared.T @ shared)
    own_cross = whiten.T @ (cross[erased] - shared.T @ kept_cross)
    kept_effects = kept_cross - shared @ whiten @ own_cross
    # Scaled to z's whole variance, an effect's length says how much of x's variance it is.
    root, _ = roots_of(whiten.T @ covariates[erased, erased] @ whiten)
    directions, loadings = root @ own_cross, np.linalg.pinv(whiten @ np.linalg.pinv(root))
    noise = total - kept_cross.T @ kept_cross - own_cross.T @ own_cross
    n_erased, caution = max(len(directions), 1), 0.0
    if shrinkage is None:
        shrinkage = max(_oas(noise, mass, n_features), LEAST_SHRINKAGE / n_erased**2)
        # Among many directions, some can only be read with much noise, which an unbiased reader
        # would write into the kept ones. With a caution of 1, the reader is the Wiener filter.
        caution = max(1 - (FEW_DIRECTIONS / n_erased) ** 4, 0.0) if n_kept else 0.0
    # Adding the effects changes no reader that meets the constraints, and makes the sum invertible.
    effects = np.vstack([kept_effects, directions])
    metric = (1 - shrinkage) * noise + effects.T @ effects
    if shrinkage:
        level = max(noise.trace(), 1e-3 * total.trace(), 1e-30) / n_features
        metric[np.diag_indices_from(metric)] += (
            shrinkage * level + 10 * eps * total.trace() / n_features
        )
        solved = np.linalg.solve(metric, effects.T)
    else:
        variances, vectors = scipy.linalg.eigh(metric, driver="evd" if len(metric) > 1 else "ev")
        real = variances > variances[-1] * len(metric) * eps
        solved = vectors[:, real] / variances[real] @ (vectors[:, real].T @ effects.T)
    slack = (np.arange(len(effects)) < len(kept_effects)) * (SLACK if shrinkage else 1e-9)
    gram = (1 - caution) * (effects @ solved + np.diag(slack)) + caution * np.eye(len(effects))
    inverse = scipy.linalg.pinvh(gram, atol=1e-12)
    return solved @ inverse[:, len(kept_effects) :], directions, loadings, shrinkage


def _oas(covariance: np.ndarray, n_samples: float, n_features: int) -> float:
    """Oracle approximating shrinkage (Chen et al. 2010), which needs no second pass."""
    trace, squares = covariance.trace(), np.vdot(covariance, covariance)
    excess = (n_samples + 1) * (squares - trace**2 / n_features)
    return min((squares + trace**2) / excess, 1.0) if excess > 0 else 1.0
