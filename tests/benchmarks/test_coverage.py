"""A small version of the coverage benchmark. Each rate is the worst of several, so it runs low."""

import pytest

from benchmarks.anycbm.coverage import coverage


@pytest.mark.parametrize(
    ("kind", "regime"), [("classifier", "150 groups"), ("regressor", "400 rows")]
)
def test_intervals_cover_the_truth(kind, regime):
    rates = coverage(kind, regime, 100)
    assert 0.92 <= rates.mean() <= 0.98
    assert rates.min() >= 0.88


@pytest.mark.parametrize(
    ("kind", "regime"),
    [("classifier", "5 positives"), ("regressor", "5 groups"), ("classifier", "one large group")],
)
def test_intervals_cover_the_truth_with_few_units(kind, regime):
    rates = coverage(kind, regime, 100)
    assert rates.mean() >= 0.92
    assert rates.min() >= 0.86


def test_related_rows_need_groups():
    assert coverage("regressor", "150 groups", 40, pass_groups=False).mean() < 0.85
