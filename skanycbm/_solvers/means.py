"""The mean-difference probe (Marks and Tegmark 2023), in closed form."""

from typing import NamedTuple

import numpy as np

from skanycbm._solvers.blocks import Matrix, read, read_blocks

LEAST_NOISE = 1e-4
"""The least share of a projection's variance that is taken to lie within the two classes."""


class MeanDifference(NamedTuple):
    """``scores = (x - mean) @ slopes.T + offsets``: log-odds, or a quantity in its own units."""

    mean: np.ndarray
    slopes: np.ndarray
    offsets: np.ndarray
    scales: np.ndarray
    """What a binary concept's slopes are multiplied by to give the difference itself."""


def fit_mean_difference(
    X: Matrix, labels: np.ndarray, continuous: np.ndarray, weights: np.ndarray | None
) -> MeanDifference:
    """Each concept's direction is ``cov(x, c) / var(c)``, over its own labelled rows.

    For 0 and 1 that is the difference of the two means. The log-odds are those of two equally
    likely Gaussians along it, and a quantity is regressed on it.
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
    return MeanDifference(origin, gain[:, None] * directions, offsets, scales)
