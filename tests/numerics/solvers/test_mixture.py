"""The hidden concept's EM, against the Bayes rule of the model that made the rows."""

import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.utils import Bunch

from skanycbm._numerics.solvers.mixture import Mixture
from skanycbm._numerics.stats.controls import Classes

RATES, UNITS = np.array([0.2, 0.7]), np.array([1, 10, 0.1, 1])


def planted(n_samples=6000, size=1.0):
    """Correlated noise in unequal units, a class effect, and a hidden concept's."""
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=n_samples)
    z = rng.random(n_samples) < RATES[y]
    mixing = np.eye(4) + 0.3 * rng.normal(size=(4, 4))
    a, b = np.array([2, 0, 1, 0]) * UNITS, size * np.array([1, 3, -1, 2]) * UNITS
    X = np.outer(y, a) + np.outer(z, b) + rng.normal(size=(n_samples, 4)) @ mixing * UNITS
    reader = np.linalg.solve((mixing * UNITS).T @ (mixing * UNITS), b)
    log_odds = logit(RATES[y]) + (X - np.outer(y, a) - b / 2) @ reader
    noisy_start = z ^ (rng.random(n_samples) < 0.2)
    mixture = Mixture.of(X, Classes(y).residuals)
    return Bunch(z=z, reader=reader, log_odds=log_odds, start=noisy_start, mixture=mixture)


def test_it_finds_the_bayes_rule():
    data = planted()
    concept = data.mixture.fit(data.start)
    np.testing.assert_allclose(concept.reader * UNITS, data.reader * UNITS, atol=0.15)
    assert np.abs(expit(concept.log_odds) - expit(data.log_odds)).mean() < 0.01


def test_the_opposite_start_gives_the_opposite_concept():
    data = planted()
    concept, opposite = data.mixture.fit(data.start), data.mixture.fit(~data.start)
    np.testing.assert_allclose(concept.log_odds, -opposite.log_odds, atol=0.01)
    assert concept.evidence == pytest.approx(opposite.evidence, abs=1e-4)


def test_the_evidence_is_the_gain_over_one_gaussian():
    """Far apart, that is half the log of the variance explained, less the concept's entropy."""
    data, null = planted(size=2), planted(size=0)
    rates, distance = RATES[:, None], data.reader @ (2 * np.array([1, 30, -0.1, 2]))
    entropy = -(rates * np.log(rates) + (1 - rates) * np.log(1 - rates)).mean()
    expected = np.log1p(distance * np.mean(rates * (1 - rates))) / 2 - entropy
    assert data.mixture.fit(data.start).evidence == pytest.approx(expected, abs=0.04)
    assert abs(null.mixture.fit(null.start).evidence) < 0.005


def test_more_features_than_rows():
    rng = np.random.default_rng(0)
    y, z = rng.integers(2, size=(2, 80))
    X = rng.normal(size=(80, 200)) + np.outer(z, rng.normal(size=200))
    concept = Mixture.of(X, Classes(y).residuals).fit(z)
    np.testing.assert_array_equal(concept.log_odds > 0, z)
