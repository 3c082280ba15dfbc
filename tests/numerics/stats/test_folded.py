"""Cross-validated scores, against scikit-learn and DeLong's formulas."""

import numpy as np
import pytest
from scipy.stats import t as student
from sklearn.metrics import average_precision_score, r2_score, roc_auc_score

from skanycbm._numerics.stats import folded

RNG = np.random.default_rng(0)
LABELS = (RNG.random(600) < 0.3).astype(float)
SCORES, OTHER = (LABELS + RNG.normal(size=(2, 600))).round(1)
PARTS = np.split(np.arange(600), [150, 300])


def folds_of(labels, parts, units=None, continuous=False):
    units = np.arange(len(labels)) if units is None else units
    return [folded.make_fold(labels[None, p], np.array([continuous]), units[p]) for p in parts]


def estimate(scores, parts=(slice(None),), labels=LABELS, units=None, others=None):
    held_out, others = (
        [s[None, p] for p in parts] for s in (scores, others if others is not None else scores)
    )
    return folded.estimate(folds_of(labels, parts, units), held_out, others)


def placements(scores):
    """DeLong's: each positive's share of the negatives below it, and the reverse."""
    gaps = scores[LABELS == 1, None] - scores[LABELS == 0]
    wins = (np.sign(gaps) + 1) / 2
    return wins.mean(axis=1), wins.mean(axis=0)


def delong_variance(sides):
    return sum(side.var(ddof=1) / len(side) for side in sides)


def test_folds_count_by_their_pairs():
    result = estimate(SCORES, PARTS)
    aucs = [roc_auc_score(LABELS[p], SCORES[p]) for p in PARTS]
    pairs = [LABELS[p].sum() * (1 - LABELS[p]).sum() for p in PARTS]
    np.testing.assert_allclose(result.fold_scores[0], aucs)
    np.testing.assert_allclose(result.fold_pairs[0], pairs)
    assert result.score[0] == pytest.approx(np.average(aucs, weights=pairs))


def test_the_variance_is_delongs():
    result = estimate(SCORES)
    assert result.variance[0] == pytest.approx(delong_variance(placements(SCORES)), rel=0.01)
    low, high = folded.interval(result)
    assert (high - low)[0] == pytest.approx(2 * 1.96 * result.variance[0] ** 0.5, rel=0.02)


def test_a_difference_has_delongs_paired_interval():
    sides = [a - b for a, b in zip(placements(SCORES), placements(OTHER), strict=True)]
    gap, low, high = folded.difference(estimate(SCORES), estimate(OTHER))
    assert gap[0] == pytest.approx(roc_auc_score(LABELS, SCORES) - roc_auc_score(LABELS, OTHER))
    assert (high - low)[0] == pytest.approx(2 * 1.96 * delong_variance(sides) ** 0.5, rel=0.02)


def test_copies_of_a_row_count_once():
    copies = np.arange(600).repeat(4)
    result = estimate(SCORES[copies], labels=LABELS[copies], units=copies)
    assert result.variance[0] == pytest.approx(estimate(SCORES).variance[0])


def test_few_groups_get_students_quantile():
    labels, units = np.tile([0.0, 1.0], 300), np.arange(600) // 100
    result = estimate(SCORES, labels=labels, units=units)
    assert result.quantile[0] == pytest.approx(student.ppf(0.975, 5))
    shares = result.terms[0] / np.sqrt(6 / 5)
    wins = (np.sign(SCORES[1::2, None] - SCORES[::2]) + 1) / 2 - result.score[0]
    influence = (wins.mean(axis=1) + wins.mean(axis=0)).reshape(6, 50).sum(axis=1) / 300
    np.testing.assert_allclose(shares, influence, atol=1e-6)


def test_probes_that_disagree_add_the_covariance_of_the_folds():
    """Of three folds' probes, two differ in half of their rows."""
    assert estimate(SCORES, PARTS).covariance[0] == pytest.approx(0, abs=1e-12)
    others = SCORES + 0.5 * OTHER
    result = estimate(SCORES, PARTS, others=others)
    share = 2 * (1 - np.corrcoef(SCORES, others)[0, 1])
    assert result.covariance[0] == pytest.approx(share * result.variance[0], rel=0.1)


def test_a_difference_is_wider_by_both_covariances_up_to_its_own_variance():
    first, second = estimate(SCORES), estimate(OTHER)
    gap, _, plain = folded.difference(first, second)
    variance = ((plain - gap) / first.quantile) ** 2
    for share, factor in (0.25, 1.5), (5, 2):
        both = (score._replace(covariance=share * variance) for score in (first, second))
        _, _, high = folded.difference(*both)
        assert high - gap == pytest.approx(factor**0.5 * (plain - gap), rel=0.01)


def test_a_perfect_score_keeps_some_doubt():
    low, high = folded.interval(estimate(LABELS[:30], labels=LABELS[:30]))
    assert 0.7 < low[0] < 0.95
    assert high[0] == 1


def test_average_precision_and_r_squared_are_scikit_learns():
    folds, pairs = folds_of(LABELS, [slice(None)]), np.ones((1, 1))
    result = folded.average_precision(folds, [SCORES[None]], pairs)
    assert result[0] == pytest.approx(average_precision_score(LABELS, SCORES))
    folds = folds_of(SCORES, PARTS, continuous=True)
    result = folded.r_squared(folds, [LABELS[None, p] for p in PARTS])
    assert result[0] == pytest.approx(r2_score(SCORES, LABELS))
