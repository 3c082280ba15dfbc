"""Tests of whether two things go together, and corrections for making many of them.

`dependence_p_value` sums concept × rank over each unit's rows, for every column of either. Under
the null these sums u are centred at 0, and independent between units. With each column of u scaled
to unit norm, the statistic is ``Σ_columns (Σ_units u)²``. Its distribution is taken to be that over
random signs: a gamma with the same mean and variance. This is the generalised covariance measure of
Shah and Peters (2020), on ranks and by unit.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import chdtrc, gammaincc
from scipy.stats import false_discovery_control, rankdata

from skanycbm._numerics.stats.controls import Control, sum_by
from skanycbm._numerics.stats.folded import Fold, centred_ranks, ratio

CORRECTIONS = ("fdr_bh", "fdr_by", "holm", "bonferroni")


def residual_ranks(outputs: np.ndarray, held: Control) -> np.ndarray:
    """``(n_samples, n_outputs)`` ranks within each stratum, less what the target predicts."""
    return held.residuals(pd.DataFrame(outputs).groupby(held.strata).rank(pct=True).to_numpy())


def with_bends(values: np.ndarray) -> np.ndarray:
    """Each column's ranks, and their squared distance from the middle, both of about unit variance.

    The second shows a U-shaped relation, and a change of spread.
    """
    ranks = np.sqrt(12) * ((rankdata(values, axis=0) - 0.5) / len(values) - 0.5)
    return np.hstack([ranks, ranks**2 / np.sqrt(0.8)])


def dependence_p_value(
    concept: np.ndarray, ranks: np.ndarray, held: Control, units: np.ndarray
) -> float:
    """For columns that `held` has centred. Each stratum may have an effect of its own sign."""
    totals, sums = _sums(concept, ranks, held, units)
    gain = _gain(sums)
    u = sums * gain
    statistic, mean = np.square(totals * gain).sum(), np.count_nonzero(gain)
    variance = 2 * (((u.T @ u) ** 2).sum() - np.square((u**2).sum(axis=1)).sum())
    if variance < 1e-9:
        return 1.0
    return float(gammaincc(mean**2 / variance, statistic * mean / variance))


def opposition_p_value(
    sides: np.ndarray, ranks: np.ndarray, held: Control, units: np.ndarray
) -> float:
    """Whether the two columns of `sides` go with the ranks in opposite ways, within strata.

    A stratum counts for the weaker of its two z, or for nothing if they have one sign. The sum of
    those squares is at most χ². Several columns of ranks get Bonferroni's correction.
    """
    z = []
    for side in sides.T:
        totals, sums = _sums(side, ranks, held, units)
        z.append((totals * _gain(sums)).reshape(-1, ranks.shape[1]))
    weaker = np.where(z[0] * z[1] < 0, np.abs(z).min(axis=0), 0)
    n_strata = max(np.count_nonzero((z[0] * z[1]).any(axis=1)), 1)
    return min(ranks.shape[1] * chdtrc(n_strata, np.square(weaker).sum(axis=0).max()), 1.0)


def _sums(
    concept: np.ndarray, ranks: np.ndarray, held: Control, units: np.ndarray
) -> tuple[np.ndarray, np.ndarray | csr_array]:
    """The total of concept × rank for each stratum and column, and each unit's part in it."""
    products = (concept.reshape(len(ranks), -1, 1) * ranks[:, None]).reshape(len(ranks), -1)
    n_columns, sizes = products.shape[1], np.bincount(held.strata)
    # Centring shrinks a row's product by its leverage, and a unit's sum by its share of a stratum.
    unshrunk = products / np.sqrt(np.maximum(1 - held.leverage, 0.1)).reshape(-1, 1)
    if len(sizes) == 1:
        others = 1 - np.bincount(units) / len(units)
        return products.sum(axis=0), sum_by(units, unshrunk) * _restoring(others)[:, None]
    columns = (held.strata[:, None] * n_columns + np.arange(n_columns)).ravel()
    places = units.repeat(n_columns), columns
    counts = csr_array((np.ones(products.size), places))
    counts.data = _restoring(1 - counts.data / sizes[counts.indices // n_columns])
    sums = csr_array(csr_array((unshrunk.ravel(), places)).multiply(counts))
    return np.bincount(columns, products.ravel()), sums


def _restoring(others: np.ndarray) -> np.ndarray:
    """A unit that fills its stratum shows nothing."""
    return np.where(others > 1e-9, 1 / np.sqrt(others.clip(min=1e-9)), 0)


def _gain(sums: np.ndarray | csr_array) -> np.ndarray:
    """What scales each column to unit norm."""
    norms = np.sqrt((sums**2).sum(axis=0))
    return np.divide(1, norms, out=np.zeros(len(norms)), where=norms > 1e-9)


def rank_statistic(folds: Sequence[Fold], scores: Sequence[np.ndarray]) -> np.ndarray:
    """A standard normal z under the null, for scores fitted on earlier folds or on other data.

    It is ``Σu / √Σu²``, where a unit's u sums centred rank × centred label, and NaN if no u varies.
    No fold's labels shape an earlier fold's scores, so the folds' sums are uncorrelated.
    """
    total, observed_variance, by_row, by_unit = np.zeros((4, len(scores[0])))
    for fold, ahead in zip(folds, scores, strict=True):
        observed = ~np.isnan(fold.labels)
        ranks, sizes = centred_ranks(ahead, observed), fold.by_unit(observed)
        u = fold.by_unit(ranks * fold.centred)
        total += u.sum(axis=1)
        # Centring within the fold shrinks a unit's u² by its share of the fold's rows.
        n_rows = sizes.sum(axis=1, keepdims=True)
        observed_variance += (u**2 * ratio(n_rows, n_rows - sizes, 1.0)).sum(axis=1)
        by_row += _shuffled_variance(ranks, fold.centred, observed)
        by_unit += _shuffled_variance(fold.by_unit(ranks), fold.by_unit(fold.centred), sizes)
    # Σu² is far too small when a few positives all miss a few low scores; shuffling sees those.
    variance = np.maximum.reduce([observed_variance, by_row, by_unit])
    return ratio(total, np.sqrt(variance))


def _shuffled_variance(ranks: np.ndarray, labels: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The variance of ``Σ rank × label`` if units of equal size swapped their mean labels."""
    product = ratio(ranks**2, sizes, 0.0).sum(axis=1) * ratio(labels**2, sizes, 0.0).sum(axis=1)
    return ratio(product, np.count_nonzero(sizes, axis=1) - 1, 0.0)


def adjust(p_values: np.ndarray, correction: str | None) -> np.ndarray:
    """Correct over all p-values that are not NaN."""
    adjusted, tested = p_values.copy(), ~np.isnan(p_values)
    p = p_values[tested]
    if correction is None or len(p) == 0:
        return adjusted
    if correction == "bonferroni":
        p = p * len(p)
    elif correction == "holm":
        order = np.argsort(p)
        p[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    else:
        p = false_discovery_control(p, method=correction.removeprefix("fdr_"))
    adjusted[tested] = np.minimum(p, 1)
    return adjusted
