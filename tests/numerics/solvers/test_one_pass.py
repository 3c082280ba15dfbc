"""What is computed in one pass over blocks of rows, against the same with all rows at once."""

import numpy as np
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge

from skanycbm._numerics import blocks, scaling
from skanycbm._numerics.solvers import closed_forms


def test_the_variance_counts_the_gaps_between_blocks():
    rng, n_rows = np.random.default_rng(0), 3 * blocks.BLOCK_SIZE // 1024
    X = rng.normal(size=(n_rows, 1024)) + np.linspace(0, 10, n_rows)[:, None]
    weights = rng.random(n_rows)
    fitted, mean = scaling.fit_scaling(X, weights), np.average(X, axis=0, weights=weights)
    assert_allclose(fitted.mean, mean)
    assert_allclose(fitted.variance, np.average((X - mean) ** 2, axis=0, weights=weights))


def test_each_output_gets_the_ridge_of_least_generalised_cross_validation_error():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(40, 10))
    targets = inputs @ rng.normal(size=(10, 6)) + rng.normal(size=(40, 6)) * np.arange(1, 7)
    mean, slopes, offsets = closed_forms.fit_ridge(inputs, targets, None)
    penalties = closed_forms.PENALTIES * np.linalg.norm(inputs - mean, 2) ** 2
    fits = np.array([Ridge(penalty).fit(inputs, targets).predict(inputs) for penalty in penalties])
    hats = [Ridge(penalty).fit(inputs, np.eye(40)).predict(inputs) for penalty in penalties]
    freedom = 40 - np.trace(hats, axis1=1, axis2=2)
    best = (((fits - targets) ** 2).sum(axis=1) / freedom[:, None] ** 2).argmin(axis=0)
    assert len(set(best)) > 1
    assert_allclose((inputs - mean) @ slopes.T + offsets, fits[best, :, range(6)].T)
