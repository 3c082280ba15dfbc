"""The intervals, against SciPy's and against closed forms."""

import numpy as np
import pytest
from scipy import stats

from skanycbm._numerics.stats import intervals

RNG = np.random.default_rng(0)
HITS = RNG.random(2000) < 0.3
VALUES = RNG.normal(0.1, 0.3, 2000)


def bounds(estimate):
    return estimate.low, estimate.high


@pytest.mark.parametrize(("hits", "n"), [(0, 10), (3, 10), (37, 50)])
def test_wilsons_bounds_are_scipys(hits, n):
    expected = stats.binomtest(hits, n).proportion_ci(method="wilson")
    interval = intervals.wilson(hits / n, stats.norm.ppf(0.975) ** 2 / n)
    np.testing.assert_allclose(interval, expected, atol=1e-12)


def test_a_share_of_many_rows_gets_wilsons_interval():
    expected = stats.binomtest(HITS.sum(), 2000).proportion_ci(method="wilson")
    np.testing.assert_allclose(bounds(intervals.share(HITS, None, None)), expected, atol=1e-4)


def test_a_roc_auc_counts_each_pair_in_both_its_rows():
    """With equal classes and no signal, its variance is Mann and Whitney's."""
    wins = VALUES[:1000, None] > VALUES[1000:]
    by_row = np.concatenate([wins.sum(axis=1), wins.sum(axis=0)])
    interval = intervals.share(by_row, np.full(2000, 1000), None, overlap=2)
    assert interval.high - interval.low == pytest.approx(2 * 1.96 * (2001 / 12e6) ** 0.5, rel=0.02)


def test_a_rare_event_gets_poissons_lower_bound():
    interval = intervals.share(np.arange(2000) == 0, None, None)
    assert interval.low == pytest.approx(-np.log(0.95) / 2000, rel=0.01)


def test_copies_of_a_row_count_once():
    copies = np.arange(200).repeat(5)
    assert intervals.share(HITS[copies], None, copies) == pytest.approx(
        intervals.share(HITS[:200], None, None)
    )


def test_a_few_units_that_agree_still_leave_doubt():
    interval = intervals.share(np.tile([0, 1], 500), None, np.arange(1000) // 200)
    assert interval.low < 0.35 < 0.65 < interval.high


def test_a_signed_mean_has_students_interval():
    expected = stats.ttest_1samp(VALUES, 0).confidence_interval()
    interval = intervals.signed(VALUES, np.ones(2000), None)
    np.testing.assert_allclose(bounds(interval), expected, atol=1e-5)


def test_the_variance_of_few_units_is_unbiased():
    """The values are so spread that no pessimistic variance is added."""
    values = 10 * VALUES[:6]
    reach = stats.t.ppf(0.975, 5 + intervals.PRIOR_UNITS) * stats.sem(values)
    assert intervals.signed(values, np.ones(6), None).high == pytest.approx(values.mean() + reach)


def test_a_ratio_of_squares_follows_the_delta_method():
    top, bottom = RNG.normal(size=(2, 2000)) ** 2
    ratio = top.sum() / bottom.sum()
    error = np.std(top - ratio * bottom) / top.mean() / np.sqrt(2000)
    expected = ratio * np.exp(np.array([-1.96, 1.96]) * error)
    np.testing.assert_allclose(bounds(intervals.positive(top, bottom, None)), expected, rtol=1e-3)
    interval = intervals.r_squared(top, bottom, None)
    np.testing.assert_allclose(bounds(interval), 1 - expected[::-1], atol=1e-3)


def test_the_jackknife_of_a_mean_is_students_interval_of_the_blocks():
    blocks = np.arange(2000) % 20
    expected = stats.ttest_1samp(VALUES.reshape(-1, 20).mean(axis=0), 0).confidence_interval()
    interval = intervals.jackknife(lambda rows: VALUES[rows].mean(), blocks, [VALUES.mean()])
    np.testing.assert_allclose(bounds(interval), expected)


def test_one_large_unit_counts_as_about_one():
    assert intervals.effective_units(np.full(7, 3)) == pytest.approx(7)
    assert intervals.effective_units(np.r_[1000, np.ones(50)]) == pytest.approx(1, abs=0.01)
