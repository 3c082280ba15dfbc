"""A small version of the coverage benchmark."""

import pytest

from benchmarks.coverage import coverage


@pytest.mark.parametrize(("kind", "size"), [("classifier", 5), ("regressor", 1)])
def test_intervals_cover_the_truth(kind, size):
    rates = coverage(kind, size, 100)
    assert 0.92 <= rates.mean() <= 0.98
    assert rates.min() >= 0.88


def test_related_rows_need_groups():
    assert coverage("regressor", 5, 40, pass_groups=False).mean() < 0.85
