"""95% intervals for means, ratios and scores of per-row terms, with whole groups as the unit.

`units` are codes from 0 for groups of related rows, or None when rows are independent. With unit
weights w that sum to 1, the variance of a ratio is the sandwich ``Σ residual² / (1 - w)`` of Bell
and McCaffrey (2002), with Satterthwaite's ``(Σw²)² / Σw⁴ - 1`` degrees of freedom.

A few units often agree by luck, and then that variance is far too small. So it is averaged with a
pessimistic one, whose weight fades quickly as units are added.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaincinv, stdtr, stdtrit

from skanycbm._numerics.stats.controls import sum_by

JACKKNIFE_BLOCKS = 40

PRIOR_UNITS = 2
"""Chosen by simulation, as is the next: few units are covered, and many are not over-covered."""

SURPRISE_WEIGHT = 3

SQUARES_VARIANCE = 4.0
"""The relative variance of one unit's ratio of two squared Gaussians, to first order."""


class Estimate(NamedTuple):
    score: float
    low: float
    high: float


UNDEFINED = Estimate(np.nan, np.nan, np.nan)


class _Ratio(NamedTuple):
    value: float
    variance: float
    """NaN with fewer than two units."""
    concentration: float
    """``Σw²``: one over the effective number of units."""
    freedom: float

    @property
    def quantile(self) -> float:
        return stdtrit(self.freedom + PRIOR_UNITS, 0.975)


def effective_units(sizes: np.ndarray) -> float:
    """The number of equal units that would estimate a variance as well as these do."""
    squares = (sizes / sizes.sum()) ** 2
    return squares.sum() ** 2 / (squares**2).sum()


def _ratio(top: np.ndarray, bottom: np.ndarray | None, units: np.ndarray | None) -> _Ratio | None:
    top = top.astype(float)
    bottom = np.ones(len(top)) if bottom is None else bottom.astype(float)
    if units is not None:
        top, bottom = np.bincount(units, top), np.bincount(units, bottom)
    if (total := bottom.sum()) <= 0:
        return None
    value, weights = top.sum() / total, bottom / total
    squares = (top - value * bottom) ** 2 / (1 - weights).clip(min=1e-12)
    variance = squares.sum() / total**2 if np.count_nonzero(bottom) > 1 else np.nan
    return _Ratio(value, variance, weights @ weights, effective_units(bottom) - 1)


def _cautious(variance: float, pessimistic: float, freedom: float) -> float:
    """The pessimistic variance's weight is a ninth with five units, and 1/400 with forty."""
    return variance + max(pessimistic - variance, 0) * (PRIOR_UNITS / (PRIOR_UNITS + freedom)) ** 2


def share(
    top: np.ndarray, bottom: np.ndarray | None, units: np.ndarray | None, overlap: int = 1
) -> Estimate:
    """A ratio between 0 and 1: Wilson's interval, at the sample size that its variance implies.

    `overlap` is the number of rows that each term is counted in: 2 for the pairs of a ROC AUC. The
    pessimistic variance is that of units which are all 0 or all 1.
    """
    if (ratio := _ratio(top, bottom, units)) is None:
        return UNDEFINED
    rate = min(max(ratio.value, 0.0), 1.0)
    if np.isnan(ratio.variance):
        return Estimate(rate, np.nan, np.nan)
    spread = rate * (1 - rate)
    # Near 0 and 1, only the few units on the rare side say anything of the variance.
    per_flip = ratio.variance / max(spread, 1e-12)
    per_flip = _cautious(per_flip, ratio.concentration, ratio.freedom * 4 * spread)
    n_flips = 1 / (overlap**2 * per_flip)
    low, high = wilson(rate, ratio.quantile**2 / n_flips)
    low, high = _rare_bound(rate, low, n_flips), 1 - _rare_bound(1 - rate, 1 - high, n_flips)
    return Estimate(rate, low, max(high, rate))


def wilson(rate: Any, pull: Any) -> tuple[Any, Any]:
    """Wilson's bounds; `pull` is the squared quantile over the number of coin flips."""
    centre, reach = rate + pull / 2, np.sqrt(pull * rate * (1 - rate) + pull**2 / 4)
    low, high = (centre - reach) / (1 + pull), (centre + reach) / (1 + pull)
    return np.clip(low, 0, rate), np.clip(high, rate, 1)


def _rare_bound(rate: float, low: float, n_flips: float) -> float:
    """With up to three events, Poisson's lower bound (Brown, Cai and DasGupta 2001)."""
    events = rate * n_flips
    return min(low, gammaincinv(events, 0.05) / n_flips) if 0 < events <= 3 else low


def positive(top: np.ndarray, bottom: np.ndarray | None, units: np.ndarray | None) -> Estimate:
    """A ratio of sums of squares, whose interval is symmetric on a log scale."""
    if (ratio := _ratio(top, bottom, units)) is None:
        return UNDEFINED
    relative = ratio.variance / max(ratio.value, 1e-150) ** 2
    relative = _cautious(relative, SQUARES_VARIANCE * ratio.concentration, ratio.freedom)
    factor = np.exp(np.minimum(ratio.quantile * np.sqrt(relative), 50))
    return Estimate(ratio.value, ratio.value / factor, ratio.value * factor)


def r_squared(errors: np.ndarray, spreads: np.ndarray, units: np.ndarray | None) -> Estimate:
    unexplained = positive(errors, spreads, units)
    return Estimate(1 - unexplained.score, 1 - unexplained.high, 1 - unexplained.low)


def signed(top: np.ndarray, bottom: np.ndarray | None, units: np.ndarray | None) -> Estimate:
    """A paired difference of two scores from 0 to 1. At worst, each unit's is as large as 1."""
    if (ratio := _ratio(top, bottom, units)) is None:
        return UNDEFINED
    sizes = np.ones(len(top)) if units is None else np.bincount(units)
    variance = _cautious(
        ratio.variance, float(sizes @ sizes) / len(top) ** 2, effective_units(sizes) - 1
    )
    if bottom is None:
        # One made-up unit on each side, or a sample without a difference would have no doubt.
        variance += 2 * np.mean(sizes**2) / len(top) ** 2
    reach = ratio.quantile * np.sqrt(variance)
    return Estimate(ratio.value, ratio.value - reach, ratio.value + reach)


def jackknife(
    statistic: Callable[[np.ndarray], float], blocks: np.ndarray, surprises: Sequence[float]
) -> Estimate:
    """Any statistic of a set of rows, by leaving out each of a few random `blocks` in turn.

    Nothing bounds its variance, so `surprises` gives the values that it would take if one unit had
    turned out otherwise. The square of the furthest is added. There is no interval if the
    statistic fails without some block.
    """
    score, sizes = statistic(np.arange(len(blocks))), np.bincount(blocks)
    if len(sizes) < 2:
        return Estimate(score, np.nan, np.nan)
    try:
        partial = [statistic(np.flatnonzero(blocks != block)) for block in range(len(sizes))]
    except ValueError:
        return Estimate(score, np.nan, np.nan)
    surprise = np.fmax.reduce(np.abs(np.subtract(surprises, score)), initial=0)
    variance = (len(sizes) - 1) * np.var(partial) + SURPRISE_WEIGHT * surprise**2
    reach = stdtrit(max(effective_units(sizes) - 1, 1), 0.975) * np.sqrt(variance)
    return Estimate(score, score - reach, score + reach)


class Means(NamedTuple):
    """Several means with their standard errors, which are NaN from a single unit.

    The test and the bounds are Student's, with Bonferroni's correction for `n_tests`. So `p_value`
    is below alpha just when some interval leaves out 0.
    """

    mean: np.ndarray
    error: np.ndarray
    n_units: float
    """The effective number."""

    def bounds(self, alpha: float = 0.05, n_tests: int = 1) -> tuple[np.ndarray, np.ndarray]:
        reach = stdtrit(max(self.n_units - 1, 1), 1 - alpha / (2 * n_tests)) * self.error
        return self.mean - reach, self.mean + reach

    def p_value(self, n_tests: int = 1) -> float:
        furthest = np.max(np.abs(self.mean) / self.error)
        return float(np.fmin(2 * n_tests * stdtr(max(self.n_units - 1, 1), -furthest), 1))


def means(values: np.ndarray, units: np.ndarray) -> Means:
    """Of each column."""
    mean, sizes = values.mean(axis=0), np.bincount(units)
    if np.count_nonzero(sizes) < 2:
        return Means(mean, mean * np.nan, 1.0)
    squares = sum_by(units, values - mean) ** 2 / (1 - sizes[:, None] / len(values))
    return Means(mean, np.sqrt(squares.sum(axis=0)) / len(values), effective_units(sizes))


def macro_f1(truth: np.ndarray, predicted: np.ndarray, units: np.ndarray | None) -> Estimate:
    """The mean F1 of the levels that are true or predicted somewhere, as scikit-learn takes it.

    The interval is that of the mean of each row's first-order share in it (the delta method).
    """
    n_levels, right = max(truth.max(), predicted.max()) + 1, truth == predicted
    sizes = np.bincount(truth, minlength=n_levels) + np.bincount(predicted, minlength=n_levels)
    present, sizes = sizes > 0, sizes.clip(min=1)
    f1 = 2 * np.bincount(truth, right, n_levels) / sizes
    influence = (2 * right - f1[truth]) / sizes[truth] - f1[predicted] / sizes[predicted]
    return share(f1[present].mean() + len(truth) * influence / present.sum(), None, units)
