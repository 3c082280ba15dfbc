"""Small seeded versions of the scenarios of `benchmarks.probing.calibration`."""

import numpy as np
import pytest

from benchmarks.probing import calibration
from benchmarks.shortcuts import regimes


@pytest.mark.parametrize("kind", calibration.NULLS)
def test_fake_concepts_pass_at_the_stated_rate(kind):
    rng = np.random.default_rng(0)
    species = np.repeat(np.arange(80), rng.geometric(0.2, 80) if kind == "unequal groups" else 5)
    centres = rng.normal(size=(80, 24))[species]
    X = (centres + 0.5 * rng.normal(size=centres.shape)).astype(np.float32)
    labels, options = calibration.fake_concepts(kind, species, 500, rng)
    table = calibration.study(X, labels, **options)[0].dropna(subset="score")
    assert (0 if kind == "ten positives" else 0.03) <= (table["p_value"] < 0.05).mean() <= 0.075
    assert 0.92 <= calibration.covers(table, 0.5).mean() <= 0.98
    assert not table["encoded"].any()


@pytest.mark.parametrize("regime", ["a regressor, 110 rows", "a skewed y", "copied rows"])
def test_fake_shortcuts_pass_at_about_the_stated_rate(regime):
    measures = regimes.shortcuts(regime, None, 150, np.random.default_rng(0))
    rates = {name: np.mean(cases) for name, cases, _ in measures}
    assert 0 < rates["p < 0.05"] < 0.11
    assert rates["a caution"] == (regime == "copied rows")
