"""ROC AUC and concordance of many concepts at once, with each sample's share in them.

Arrays are ``(n_concepts, n_samples)``. A pair of samples is comparable when their labels differ,
and won when the scores are in the same order; a tie in the scores is half a win.
"""

import numpy as np

from skanycbm._numerics.blocks import cuts


def mass_below(scores: np.ndarray, *masses: np.ndarray) -> list[np.ndarray]:
    """For each entry, the mass of its row that scores lower, plus half of what ties with it."""
    n_rows, n_samples = scores.shape
    order = (np.argsort(scores, axis=1) + n_samples * np.arange(n_rows)[:, None]).ravel()
    ordered = scores.ravel()[order]
    opens = np.ones(order.size, dtype=bool)
    opens[1:] = ordered[1:] != ordered[:-1]
    opens[::n_samples] = True
    starts, run = np.flatnonzero(opens), np.cumsum(opens) - 1
    results = []
    for mass in masses:
        sorted_mass = mass.ravel()[order].astype(float)
        through = sorted_mass.reshape(scores.shape).cumsum(axis=1).ravel()
        tied = np.add.reduceat(sorted_mass, starts)
        result = np.empty(order.size)
        result[order] = (through[starts] - sorted_mass[starts] + tied / 2)[run]
        results.append(result.reshape(scores.shape))
    return results


def pair_counts(
    scores: np.ndarray,
    labels: np.ndarray,
    continuous: np.ndarray,
    weights: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The weight of won pairs and of comparable pairs that each sample is in.

    NaN labels are in no pair, and labels that are not `continuous` are cut at 0.5.
    """
    mass = ~np.isnan(labels) * (1.0 if weights is None else weights)
    high = labels >= 0.5
    positive, negative = mass * high, mass * ~high
    positives_below, negatives_below = mass_below(scores, positive, negative)
    n_positive, n_negative = positive.sum(axis=1)[:, None], negative.sum(axis=1)[:, None]
    wins = positive * negatives_below + negative * (n_positive - positives_below)
    pairs = positive * n_negative + negative * n_positive
    for row in np.flatnonzero(continuous):
        wins[row], pairs[row] = _graded_pair_counts(scores[row], labels[row], mass[row])
    return wins, pairs


def _graded_pair_counts(
    scores: np.ndarray, labels: np.ndarray, mass: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Count each pair at the highest bit in which the ranks of its two labels differ."""
    levels = np.unique(np.nan_to_num(labels), return_inverse=True)[1]
    ranks = np.unique(scores, return_inverse=True)[1]
    wins, pairs = np.zeros(len(mass)), np.zeros(len(mass))
    for bit in range(int(levels.max()).bit_length()):
        block, high = levels >> (bit + 1), (levels >> bit) & 1
        upper, lower = mass * high, mass * (1 - high)
        below = mass_below((block * len(mass) + ranks)[None], upper[None], lower[None])
        n_upper, n_lower = np.bincount(block, upper), np.bincount(block, lower)
        wins += upper * (below[1][0] - (n_lower.cumsum() - n_lower)[block])
        wins += lower * (n_upper.cumsum()[block] - below[0][0])
        pairs += upper * n_lower[block] + lower * n_upper[block]
    return wins, pairs


def concordance(
    scores: np.ndarray,
    labels: np.ndarray,
    continuous: np.ndarray,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """Each concept's share of won pairs: ROC AUC for binary labels, NaN without a pair."""
    result = np.full(len(scores), np.nan)
    for batch in cuts(len(scores), max(1, (1 << 20) // scores.shape[1])):
        wins, pairs = pair_counts(scores[batch], labels[batch], continuous[batch], weights)
        np.divide(wins.sum(axis=1), pairs.sum(axis=1), out=result[batch], where=pairs.any(axis=1))
    return result
