"""The test of dependence within strata, against random signs and a planted effect."""

import numpy as np
import pytest
from scipy.stats import spearmanr

from skanycbm._numerics.stats.controls import Classes
from skanycbm._numerics.stats.significance import dependence_p_value, residual_ranks


def p_value(concept, outputs, y, units=None):
    held, units = Classes(y), np.arange(len(y)) if units is None else units
    centred = held.residuals(concept[:, None])[:, 0]
    return dependence_p_value(centred, residual_ranks(outputs[:, None], held), held, units)


def test_in_one_stratum_it_is_spearmans_test():
    rng = np.random.default_rng(0)
    concept = rng.integers(2, size=3000).astype(float)
    outputs = rng.normal(size=3000) + 0.08 * concept
    expected = spearmanr(concept, outputs).pvalue
    assert 1e-3 < expected < 0.3
    assert p_value(concept, outputs, np.zeros(3000, int)) == pytest.approx(expected, rel=0.05)


def test_effects_of_opposite_signs_do_not_cancel():
    rng = np.random.default_rng(0)
    y, concept = rng.integers(2, size=(2, 400))
    outputs = rng.normal(size=400) + (2 * y - 1) * concept
    assert spearmanr(concept, outputs).pvalue > 0.05
    assert p_value(concept.astype(float), outputs, y) < 1e-6


@pytest.mark.parametrize(("n_strata", "n_units", "copies"), [(2, 200, 1), (3, 60, 5), (10, 300, 1)])
def test_what_only_goes_with_the_stratum_passes_at_the_stated_rate(n_strata, n_units, copies):
    rng, units = np.random.default_rng(0), np.arange(n_units).repeat(copies)
    y = units % n_strata
    draws = y + rng.normal(size=(500, 2, n_units))[..., units]
    p_values = np.array([p_value(concept, outputs, y, units) for concept, outputs in draws])
    assert 0.025 < np.mean(p_values < 0.05) < 0.075
    assert 0.42 < np.mean(p_values < 0.5) < 0.58


def test_a_single_unit_shows_nothing():
    values = np.arange(50.0)
    assert p_value(values, values, np.zeros(50, int), np.zeros(50, int)) == 1


def test_strata_of_four_rows_raise_no_more_alarms():
    y = np.arange(160) % 40
    draws = y + np.random.default_rng(0).normal(size=(300, 2, 160))
    assert np.mean([p_value(concept, outputs, y) < 0.05 for concept, outputs in draws]) < 0.075
