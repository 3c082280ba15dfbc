"""How much of a correction moves an embedding whose residual is kept.

An embedding that is read with doubt may hold the given value already, and adding that value again
would overshoot. The manual's page on theory derives the rule.
"""

from collections.abc import Sequence

import numpy as np

from skanycbm._data.concepts.schema import Schema
from skanycbm._numerics.backend import Array
from skanycbm._numerics.scaling import fit_scaling

LEAST = 0.1
"""The floor of each factor of a reliability, so that a correction never does nothing."""

RELIABLE = 0.8
"""From this reliability, tempering gains nothing on validation rows, and it counts as 1."""

SLOPE_POWER = 3
"""The lowest with which no training mode lost accuracy on CEBaB's dev rows."""


def tempered(
    read: Array, corrected: Array, reliability: Array, exclusive: Sequence[slice]
) -> Array:
    """Take back the part of a correction that the embedding probably holds already.

    A correction that moves a probability by d moves it by ``r d / (r d + 1 - d)``, for the
    reliability r. So it counts in full where it contradicts a sure reading, or where r is 1.
    """
    if (reliability == 1).all():
        return corrected
    change = corrected - read
    distance = abs(change)
    for members in exclusive:
        distance[:, members] = distance[:, members].sum(axis=1, keepdims=True) / 2
    agreement = (1 - distance).clip(min=0)
    excess = (1 - reliability) * agreement / (reliability * distance + agreement)
    return corrected - excess * change


def fit_reliability(schema: Schema, trust: np.ndarray, slope: float) -> np.ndarray:
    """Each concept's held-out R², lowered if the decoder exaggerates. A quantity's is 1."""
    r_squared = np.sqrt(trust)
    # A category's levels are tempered alike, so that they still sum to 1.
    for members in schema.exclusive:
        r_squared[members] = r_squared[members].mean()
    reliability = r_squared.clip(min=LEAST) * np.clip(slope, LEAST, 1) ** SLOPE_POWER
    return np.where(schema.continuous | (reliability >= RELIABLE), 1, reliability)


def decoder_slope(decoded: np.ndarray, target: np.ndarray, weights: np.ndarray) -> float:
    """The regression of standardised embeddings on the decodings of their true concepts.

    It is 1 for a decoder that learnt from true concepts. One that learnt from readings, which
    hedge, writes too much for 0 and 1.
    """
    scaling = fit_scaling(target, weights)
    real = scaling.apply(target)
    written = (decoded - np.average(decoded, axis=0, weights=weights)) * scaling.gain
    variance = weights @ np.square(written).sum(axis=1)
    return float(weights @ (written * real).sum(axis=1) / variance) if variance > 0 else 1.0
