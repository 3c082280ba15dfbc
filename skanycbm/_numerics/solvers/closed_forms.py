"""Linear fits that need no iteration: ridge from a few concepts, and the mean difference."""

from typing import NamedTuple

import numpy as np

from skanycbm._numerics.blocks import Matrix, read, read_blocks

PENALTIES = 10.0 ** np.arange(-8, 2, 0.5)
"""The penalties tried, as shares of the largest eigenvalue of the inputs' scatter."""

AS_GOOD = 0.01
"""An error within this share of the least one is as good."""

LEAST_NOISE = 1e-4
"""The least share of a projection's variance that is taken to lie within the two classes."""


class NoisyRows(NamedTuple):
    """Rows whose inputs have the errors that a fitted map will meet in use."""

    inputs: np.ndarray
    targets: np.ndarray
    weights: np.ndarray


def fit_ridge(
    inputs: np.ndarray, targets: Matrix, weights: np.ndarray | None, noisy: NoisyRows | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return `mean`, `slopes` and `offsets` of ``targets ≈ (inputs - mean) @ slopes.T + offsets``.

    One pass over the targets is enough. Each output gets the penalty with its least generalised
    cross-validation error (Golub, Heath and Wahba 1979), so their units do not matter. Exact
    inputs that are nearly collinear need almost none, and the slopes would then magnify any error
    in them. So no output gets less than the penalty that the `noisy` rows need.
    """
    weights = np.ones(len(inputs)) if weights is None else weights
    total = weights.sum()
    mean, origin = weights @ inputs / total, read(targets, slice(1), float)[0]
    scatter, cross = np.zeros((len(mean), len(mean))), np.zeros((len(mean), targets.shape[1]))
    shift, squares = np.zeros((2, targets.shape[1]))
    for rows, block in read_blocks(targets, float):
        block -= origin
        centred = inputs[rows] - mean
        weighted = centred.T * weights[rows]
        scatter += weighted @ centred
        cross += weighted @ block
        shift += weights[rows] @ block / total
        squares += weights[rows] @ (block * block)
    variances, rotation = np.linalg.eigh(scatter)
    real = variances > 1e-10 * max(variances[-1], 1e-20)
    variances, rotation = variances[real], rotation[:, real]
    cross = rotation.T @ cross
    kept = variances / (variances + PENALTIES[:, None] * variances.max(initial=0))
    explained = kept * (2 - kept) @ (cross**2 / variances[:, None])
    spread = squares - total * shift**2
    errors = (spread - explained).clip(min=0)
    # Weights that sum to less than the number of rows are shares, not counts.
    freedom = max(total, len(inputs)) - 1 - kept.sum(axis=1, keepdims=True)
    best = np.where(freedom >= 0.5, errors / freedom.clip(min=0.5) ** 2, np.inf).argmin(axis=0)
    if noisy is not None:
        gain, roots = np.where(spread > 0, spread, np.inf) ** -0.5, np.sqrt(noisy.weights)[:, None]
        rotated = roots * (noisy.inputs - mean) @ rotation
        standardised = roots * (noisy.targets - origin - shift) * gain
        needed = _least_penalty(rotated, standardised, cross * gain, kept / variances)
        # One step more, since noisy inputs that are partly corrected contradict each other.
        best = best.clip(min=min(needed + 1, len(PENALTIES) - 1))
    return mean, (kept[best] / variances * cross.T) @ rotation.T, origin + shift


def _least_penalty(
    inputs: np.ndarray, targets: np.ndarray, cross: np.ndarray, factors: np.ndarray
) -> int:
    """The first row f of `factors` for which ``(inputs * f) @ cross`` is as good as any."""
    linear = (inputs.T @ targets * cross).sum(axis=1)
    quadratic = (inputs.T @ inputs) * (cross @ cross.T)
    errors = np.square(targets).sum() + ((factors @ quadratic - 2 * linear) * factors).sum(axis=1)
    return int(np.argmax(errors <= errors.min() + AS_GOOD * abs(errors.min())))


def fit_mean_difference(
    X: Matrix, labels: np.ndarray, continuous: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return what `fit_ridge` does, and the `scales` that turn slopes into the differences.

    Each concept's direction is ``cov(x, c) / var(c)`` over its labelled rows: for 0 and 1, the
    difference of the two means. The scores are the log-odds of two equally likely Gaussians along
    it, or a quantity's regression on it, in its own units.
    """
    mass = ~np.isnan(labels) * (1.0 if weights is None else weights[:, None])
    shares = mass / mass.sum(axis=0).clip(min=1e-300)
    rates = (shares * np.nan_to_num(labels)).sum(axis=0)
    centred = np.nan_to_num(labels - rates)
    variance = (shares * centred**2).sum(axis=0)
    contrast = shares * centred / np.where(variance > 0, variance, np.inf)
    origin = read(X, slice(1))[0]
    means, directions = np.zeros((2, labels.shape[1], X.shape[1]))
    for rows, block in read_blocks(X, float):
        block -= origin
        means += shares[rows].T @ block
        directions += contrast[rows].T @ block
    centres, lengths = (means * directions).sum(axis=1), (directions**2).sum(axis=1)
    spread = np.zeros(len(rates))
    for rows, block in read_blocks(X, float, labels.shape[1]):
        spread += (shares[rows] * ((block - origin) @ directions.T - centres) ** 2).sum(axis=0)
    noise = (spread - variance * lengths**2).clip(min=LEAST_NOISE * spread)
    with np.errstate(invalid="ignore"):
        gain = np.where(continuous, variance * lengths / spread, lengths / noise)
    gain = np.where(lengths > 0, gain, 1)
    offsets = np.where(continuous, rates, gain * lengths * (rates - 0.5)) - gain * centres
    scales = np.where(continuous, 1, 1 / gain)
    return origin, gain[:, None] * directions, offsets, scales
