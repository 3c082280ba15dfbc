"""From an image-text model's cosines, which have no natural threshold, to values in [0, 1]."""

import numpy as np
from scipy.special import expit

ROUNDING = 1e-5
"""Cosines that vary less than this differ by single precision's error, which is not magnified."""


def spread_out(cosines: np.ndarray, names: list[str]) -> np.ndarray:
    centred = cosines - cosines.mean(axis=0)
    return expit(centred / np.maximum(centred.std(axis=0), ROUNDING))
