"""From an image-text model's cosines, which have no natural threshold, to values in [0, 1]."""

from collections.abc import Iterable

import numpy as np
from scipy.special import ndtr

ROUNDING = 1e-5
"""Cosines that vary less than this differ by single precision's error, which is not magnified."""

FEWEST_CONTRASTED = 3
"""Two phrases, each less their mean, would be mirror images whatever they said."""


def spread_out(cosines: np.ndarray, groups: Iterable[list[int]]) -> np.ndarray:
    """The normal distribution function of each cosine's standard score among the pictures.

    The phrases of a concept group share most of their words, and so rise and fall together. Taking
    away their mean leaves what each says of its own.
    """
    centred = cosines - cosines.mean(axis=0)
    for members in groups:
        if len(members) >= FEWEST_CONTRASTED:
            spreads = _spreads(centred[:, members])
            levelled = centred[:, members] / spreads * spreads.mean()
            centred[:, members] = levelled - levelled.mean(axis=1, keepdims=True)
    return ndtr(centred / _spreads(centred))


def _spreads(columns: np.ndarray) -> np.ndarray:
    return np.maximum(columns.std(axis=0), ROUNDING)
