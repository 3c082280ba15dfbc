"""Cosines with a planted signal become values in [0, 1]."""

import numpy as np
from numpy.testing import assert_allclose
from scipy.stats import kstest
from sklearn.metrics import roc_auc_score

from skanycbm._discovery.phrases.function import spread_out


def test_what_a_groups_phrases_share_is_taken_away_whatever_their_scales():
    rng = np.random.default_rng(0)
    present = np.eye(4)[rng.integers(4, size=500)]
    cosines = (present + 5 * rng.normal(size=(500, 1))) * [0.001, 0.002, 0.004, 0.008] + 0.1
    assert roc_auc_score(present, spread_out(cosines, [[0], [1], [2], [3]])) < 0.6
    assert roc_auc_score(present, spread_out(cosines, [[0, 1, 2, 3]])) > 0.99


def test_normal_cosines_are_spread_evenly():
    cosines = np.random.default_rng(0).normal(0.1, 0.01, size=(2000, 4))
    for column in spread_out(cosines, [[0], [1, 2, 3]]).T:
        assert kstest(column, "uniform").pvalue > 0.05


def test_phrases_that_say_the_same_leave_no_magnified_rounding():
    rng = np.random.default_rng(0)
    cosines = rng.normal(0.1, 0.01, size=(100, 1)) + rng.normal(0, 1e-7, size=(100, 3))
    assert_allclose(spread_out(cosines, [[0, 1, 2]]), 0.5, atol=0.02)
