"""Cross-validated ROC AUC and concordance, with intervals that allow for dependent folds.

Arrays are ``(n_concepts, n_samples)``. A *unit* is what was sampled independently: a group of
related rows, or else one row.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import t as student

from skanycbm._numerics.stats.intervals import wilson
from skanycbm._numerics.stats.ranking import mass_below, pair_counts

MAX_TERMS = 2048
"""Units are merged at random into this many, so that comparing layers takes no memory per row."""


class Fold(NamedTuple):
    """One test fold's labels, NaN where blank. Each unit's rows begin at one of `starts`."""

    labels: np.ndarray
    continuous: np.ndarray
    starts: np.ndarray
    centred: np.ndarray
    """The labels' centred ranks; 0 where blank."""

    def by_unit(self, values: np.ndarray) -> np.ndarray:
        alone = len(self.starts) == values.shape[1]
        return values if alone else np.add.reduceat(values, self.starts, axis=1, dtype=float)


class FoldedScore(NamedTuple):
    """Each concept's score over all folds, and what its interval is made from."""

    score: np.ndarray
    fold_scores: np.ndarray
    fold_pairs: np.ndarray
    terms: np.ndarray
    """The units' shares in the score's error."""
    variance: np.ndarray
    """The sum of their squares, which takes the fitted probes as given."""
    covariance: np.ndarray
    """What the dependence between folds adds to that."""
    n_units: np.ndarray
    """The effective number of units."""
    quantile: np.ndarray


def ratio(top: np.ndarray, bottom: np.ndarray, otherwise: float = np.nan) -> np.ndarray:
    result = np.full(np.broadcast(top, bottom).shape, otherwise)
    return np.divide(top, bottom, out=result, where=bottom > 0)


def correlations(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Pearson's r of each column of `values` with each of `labels`; 0 if either is flat.

    A label may be NaN, and each column of labels is compared on its own rows.
    """
    known = (~np.isnan(labels)).astype(float)
    counts = np.maximum(known.sum(axis=0), 1)
    labels = np.nan_to_num(labels - np.nansum(labels, axis=0, dtype=float) / counts)
    values = values - values.mean(axis=0, dtype=float)
    squares = (values**2).T @ known
    spreads = squares - (values.T @ known) ** 2 / counts
    spreads[spreads < 1e-12 * squares] = 0  # What rounding leaves of a flat column.
    scale = np.sqrt(spreads * (labels**2).sum(axis=0))
    return ratio(values.T @ labels, scale, 0.0).clip(-1, 1)


def centred_ranks(values: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Mid-ranks among the `observed` entries of each row, from −0.5 to 0.5; 0 elsewhere."""
    below = mass_below(np.where(observed, values, 0), observed)[0]
    return (ratio(below, observed.sum(axis=1, keepdims=True), 0.5) - 0.5) * observed


def make_fold(labels: np.ndarray, continuous: np.ndarray, units: np.ndarray) -> Fold:
    """Prepare what all layers share. Equal `units` are adjacent."""
    observed = ~np.isnan(labels)
    hard = np.where(continuous[:, None] | ~observed, labels, labels >= 0.5)
    starts = np.flatnonzero(np.r_[True, units[1:] != units[:-1]])
    return Fold(hard, continuous, starts, centred_ranks(hard, observed))


def estimate(
    folds: Sequence[Fold], scores: Sequence[np.ndarray], other_scores: Sequence[np.ndarray]
) -> FoldedScore:
    """Average within folds, weighted by comparable pairs.

    `scores` come from the probe that did not see the fold. `other_scores` are for the same rows,
    from another fold's probe.
    """
    counts = [
        [fold.by_unit(part) for part in pair_counts(held_out, fold.labels, fold.continuous)]
        for fold, held_out in zip(folds, scores, strict=True)
    ]
    # Every pair is counted at both of its ends.
    totals = np.array([[part.sum(axis=1) / 2 for part in fold] for fold in counts])
    fold_wins, fold_pairs = totals.T.swapaxes(0, 1)
    n_pairs = fold_pairs.sum(axis=1)
    score = ratio(fold_wins.sum(axis=1), n_pairs)
    excess = [
        _excess(fold, wins - score[:, None] * pairs)
        for fold, (wins, pairs) in zip(folds, counts, strict=True)
    ]
    terms = ratio(np.hstack(excess), n_pairs[:, None])
    squares = ratio(np.hstack([pairs for _, pairs in counts]), 2 * n_pairs[:, None]) ** 2
    freedom = (squares.sum(axis=1) ** 2 / (squares**2).sum(axis=1) - 1).clip(min=1)
    terms *= np.sqrt(1 + 1 / freedom)[:, None]
    variance = (terms**2).sum(axis=1)
    return FoldedScore(
        score,
        ratio(fold_wins, fold_pairs),
        fold_pairs,
        _merged(terms),
        variance,
        variance * _noise_share(folds, scores, other_scores, fold_pairs),
        1 / squares.sum(axis=1),
        student.ppf(0.975, freedom),
    )


def _excess(fold: Fold, wins: np.ndarray) -> np.ndarray:
    """Each unit's influence on the score, as in DeLong, DeLong and Clarke-Pearson (1988).

    `wins` is ``W_g = wins_g - score * pairs_g``. A group with a share p of the fold's positives and
    q of its negatives is on both sides of the fold's own error ``ΣW / 2``, so the result is
    ``W_g - min(p, q) ΣW / 2``. For single rows, ``min(p, q) = 0``.
    """
    sides = [fold.by_unit((sign * fold.centred).clip(min=0)) for sign in (1, -1)]
    high, low = (ratio(side, side.sum(axis=1, keepdims=True), 0.0) for side in sides)
    return wins - np.minimum(high, low) * wins.sum(axis=1, keepdims=True) / 2


def _noise_share(
    folds: Sequence[Fold],
    scores: Sequence[np.ndarray],
    other_scores: Sequence[np.ndarray],
    fold_pairs: np.ndarray,
) -> np.ndarray:
    """How much of a probe's output is noise fitted to its training labels, from 0 to 1.

    A chance likeness of two rows in different folds is scored twice, once with each as the test
    row, so this share of the variance counts double. Two of K probes differ in 1 / (K − 1) of their
    training rows, and their outputs' correlation falls short of 1 by that part of the share.
    """
    agreement = np.empty(fold_pairs.shape)
    for index, pair in enumerate(zip(scores, other_scores, strict=True)):
        first, second = (part - part.mean(axis=1, keepdims=True, dtype=float) for part in pair)
        spread = np.sqrt((first**2).sum(axis=1) * (second**2).sum(axis=1))
        agreement[:, index] = ratio((first * second).sum(axis=1), spread, 0.0)
    return ((len(folds) - 1) * (1 - _pooled(agreement, fold_pairs))).clip(0, 1)


def _pooled(by_fold: np.ndarray, fold_pairs: np.ndarray) -> np.ndarray:
    return ratio((by_fold * fold_pairs).sum(axis=1), fold_pairs.sum(axis=1))


def _merged(terms: np.ndarray) -> np.ndarray:
    if (n_units := terms.shape[1]) > MAX_TERMS:
        shuffled = terms[:, np.random.default_rng(0).permutation(n_units)]
        terms = np.add.reduceat(shuffled, np.arange(MAX_TERMS) * n_units // MAX_TERMS, axis=1)
    return terms.astype(np.float32)


def _unseen(folded: FoldedScore) -> np.ndarray:
    """The share of errors that so few units may have missed, when the score is nearly perfect."""
    return (1 / folded.n_units - folded.score * (1 - folded.score)).clip(min=0)


def interval(folded: FoldedScore) -> tuple[np.ndarray, np.ndarray]:
    """Wilson's 95% interval, for the number of coin flips that would have this variance."""
    score, unseen = folded.score, _unseen(folded)
    variance = folded.variance + folded.covariance + unseen / folded.n_units
    pull = folded.quantile**2 * variance / (score * (1 - score) + unseen)
    return wilson(score, pull)


def difference(
    first: FoldedScore, second: FoldedScore
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The first score minus the second on the same folds, with its paired 95% interval."""
    variance = ((first.terms - second.terms) ** 2).sum(axis=1, dtype=float)
    variance += np.minimum(variance, first.covariance + second.covariance)
    variance += np.maximum(_unseen(first), _unseen(second)) / first.n_units
    gap, half = first.score - second.score, first.quantile * np.sqrt(variance)
    return gap, (gap - half).clip(min=-1), (gap + half).clip(max=1)


def average_precision(
    folds: Sequence[Fold], scores: Sequence[np.ndarray], fold_pairs: np.ndarray
) -> np.ndarray:
    """Binary concepts' average precision, pooled over folds as the score is."""
    by_fold = np.empty(fold_pairs.shape)
    for index, (fold, held_out) in enumerate(zip(folds, scores, strict=True)):
        order = np.argsort(-held_out, axis=1)
        ordered, labels = (np.take_along_axis(part, order, 1) for part in (held_out, fold.labels))
        hits, seen = (labels == 1).cumsum(axis=1), (~np.isnan(labels)).cumsum(axis=1)
        # Tied scores pass a threshold together, so only the last of each run counts.
        closes = np.diff(ordered, axis=1, append=-np.inf) != 0
        gained = np.diff(np.maximum.accumulate(hits * closes, axis=1), axis=1, prepend=0)
        by_fold[:, index] = ratio((gained * ratio(hits, seen, 0.0)).sum(axis=1), hits[:, -1], 0.0)
    return np.where(folds[0].continuous, np.nan, _pooled(by_fold, fold_pairs))


def r_squared(folds: Sequence[Fold], scores: Sequence[np.ndarray]) -> np.ndarray:
    """Continuous concepts' R² over all held-out predictions."""
    continuous = folds[0].continuous
    labels = np.hstack([fold.labels[continuous] for fold in folds])
    errors = labels - np.hstack([part[continuous] for part in scores])
    mean = ratio(np.nansum(labels, axis=1), np.isfinite(labels).sum(axis=1))
    result = np.full(len(continuous), np.nan)
    total = np.nansum((labels - mean[:, None]) ** 2, axis=1)
    result[continuous] = 1 - ratio(np.nansum(errors**2, axis=1), total)
    return result
