"""95% intervals for means and ratios of per-row terms, with whole groups as the unit.

`units` are codes from 0 for groups of related rows, or None when rows are independent. Variances
come from each unit's share in the estimate, and quantiles from Student's t.
"""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

JACKKNIFE_BLOCKS = 40


class Estimate(NamedTuple):
    score: float
    low: float
    high: float


UNDEFINED = Estimate(np.nan, np.nan, np.nan)


def _ratio(
    top: np.ndarray, bottom: np.ndarray | None, units: np.ndarray | None
) -> tuple[float, float, float, int] | None:
    """The ratio of the sums, its standard error, the t quantile and the number of units."""
    top = top.astype(float)
    bottom = np.ones(len(top)) if bottom is None else bottom.astype(float)
    if units is not None:
        top, bottom = np.bincount(units, top), np.bincount(units, bottom)
    total, n_units = bottom.sum(), int(np.count_nonzero(bottom))
    if total <= 0:
        return None
    ratio = top.sum() / total
    if n_units < 2:
        return ratio, np.nan, np.nan, n_units
    # Dividing by one less a unit's leverage keeps a few large groups from hiding their variance.
    squares = (top - ratio * bottom) ** 2 / (1 - bottom / total).clip(min=1e-12)
    return ratio, np.sqrt(squares.sum()) / total, stdtrit(n_units - 1, 0.975), n_units


def share(
    top: np.ndarray, bottom: np.ndarray | None, units: np.ndarray | None, overlap: int = 1
) -> Estimate:
    """A ratio between 0 and 1: Wilson's interval, at the sample size that its variance implies.

    `overlap` is the number of rows that each term is counted in: 2 for the pairs of a ROC AUC.
    """
    if (found := _ratio(top, bottom, units)) is None:
        return UNDEFINED
    rate, error, quantile, n_units = found
    rate = min(max(rate, 0.0), 1.0)
    spread = rate * (1 - rate)
    pull = quantile**2 * ((overlap * error) ** 2 / spread if spread > 1e-12 else 1 / n_units)
    return Estimate(rate, *wilson(rate, pull))


def wilson(rate: Any, pull: Any) -> tuple[Any, Any]:
    """Wilson's bounds; `pull` is the squared quantile over the number of coin flips."""
    centre, reach = rate + pull / 2, np.sqrt(pull * rate * (1 - rate) + pull**2 / 4)
    low, high = (centre - reach) / (1 + pull), (centre + reach) / (1 + pull)
    return np.clip(low, 0, rate), np.clip(high, rate, 1)


def positive(top: np.ndarray, bottom: np.ndarray, units: np.ndarray | None) -> Estimate:
    """A ratio of sums of squares, whose interval is symmetric on a log scale."""
    if (found := _ratio(top, bottom, units)) is None:
        return UNDEFINED
    ratio, error, quantile, _ = found
    factor = np.exp(min(quantile * error / ratio, 50)) if ratio > 0 else 1.0
    return Estimate(ratio, ratio / factor, ratio * factor)


def r_squared(errors: np.ndarray, spreads: np.ndarray, units: np.ndarray | None) -> Estimate:
    unexplained = positive(errors, spreads, units)
    return Estimate(1 - unexplained.score, 1 - unexplained.high, 1 - unexplained.low)


def signed(top: np.ndarray, bottom: np.ndarray | None, units: np.ndarray | None) -> Estimate:
    """A paired difference, of either sign."""
    if (found := _ratio(top, bottom, units)) is None:
        return UNDEFINED
    ratio, error, quantile, _ = found
    return Estimate(ratio, ratio - quantile * error, ratio + quantile * error)


def jackknife(statistic: Callable[[np.ndarray], float], blocks: np.ndarray) -> Estimate:
    """Any statistic of a set of rows, by leaving out each of a few random `blocks` in turn."""
    score, n_blocks = statistic(np.arange(len(blocks))), blocks.max() + 1
    if n_blocks < 2:
        return Estimate(score, np.nan, np.nan)
    try:
        partial = [statistic(np.flatnonzero(blocks != block)) for block in range(n_blocks)]
    except ValueError:
        warnings.warn(
            "scoring fails when a few rows are left out, as it does for a class with one row, so "
            "it has no interval. Score more rows, or give the metric its labels=.",
            stacklevel=2,
        )
        return Estimate(score, np.nan, np.nan)
    reach = stdtrit(n_blocks - 1, 0.975) * np.sqrt((n_blocks - 1) * np.var(partial))
    return Estimate(score, score - reach, score + reach)
