"""Whether a concept and a model's output go together among rows with the same target."""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import gammaincc

from skanycbm._stats.controls import Control


def centred_ranks(outputs: np.ndarray, held: Control) -> np.ndarray:
    """``(n_samples, n_outputs)`` ranks within each stratum, less what the target predicts."""
    residuals = pd.DataFrame(held.residuals(outputs))
    return held.residuals(residuals.groupby(held.strata).rank(pct=True).to_numpy())


def dependence_p_value(
    concept: np.ndarray, ranks: np.ndarray, strata: np.ndarray, units: np.ndarray
) -> float:
    """A two-sided test on centred values, in which each stratum may have an effect of its own sign.

    With ``u[g, s]`` the sum of concept × rank over unit g's rows in stratum s, scaled to unit norm
    per stratum, the statistic is ``Σ_s (Σ_g u)²``. Under the null each unit's u is symmetric about
    0, so its distribution is that over random signs: a gamma with the same mean and variance. This
    is the generalised covariance measure of Shah and Peters (2020), on ranks and by unit.
    """
    n_outputs, sizes = ranks.shape[1], np.bincount(strata)
    columns = (strata[:, None] * n_outputs + np.arange(n_outputs)).ravel()
    places = units.repeat(n_outputs), columns
    sums = csr_array(((concept[:, None] * ranks).ravel(), places))
    counts = csr_array((np.ones(ranks.size), places))
    # Centring within a stratum shrinks a unit's sum by its share of the stratum's rows.
    others = 1 - counts.data / sizes[counts.indices // n_outputs]
    counts.data = np.where(others > 1e-9, 1 / np.sqrt(others.clip(min=1e-9)), 0)
    restored = sums.multiply(counts)
    norms = np.sqrt(restored.power(2).sum(axis=0))
    gain = np.divide(1, norms, out=np.zeros(len(norms)), where=norms > 1e-9)
    u = csr_array(restored.multiply(gain))
    statistic, mean = np.square(sums.sum(axis=0) * gain).sum(), np.count_nonzero(gain)
    variance = 2 * ((u.T @ u).power(2).sum() - np.square(u.power(2).sum(axis=1)).sum())
    if variance < 1e-9:
        return 1.0
    return float(gammaincc(mean**2 / variance, statistic * mean / variance))
