"""Damping, on a layer with one planted strong axis."""

import numpy as np
from numpy.testing import assert_allclose

from skanycbm._numerics.scaling import MOST_VARIANCE, Damping, standardised_copy


def test_a_strong_axis_is_cut_to_the_limit_and_the_others_stay():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 100)) + rng.normal(size=(500, 1))
    standardised, scaling = standardised_copy(X, None, float)
    before, after = (
        np.linalg.svd(rows, compute_uv=False) ** 2 / 500
        for rows in (standardised, Damping.of(X, scaling)(standardised))
    )
    assert before[0] > 3 * MOST_VARIANCE
    assert_allclose(after, [MOST_VARIANCE, *before[1:]], rtol=1e-4)
