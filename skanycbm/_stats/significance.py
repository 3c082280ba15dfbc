"""The forward rank test, and corrections for testing many layers and concepts."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import false_discovery_control

from skanycbm._stats.folded import Fold, centred_ranks, ratio

CORRECTIONS = ("fdr_bh", "fdr_by", "holm", "bonferroni")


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
