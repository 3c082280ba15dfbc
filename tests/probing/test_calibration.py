"""The study's p-values, intervals and warnings, where the truth is known."""

import numpy as np
import pytest
from scipy.stats import norm
from sklearn.model_selection import LeaveOneGroupOut

from skanycbm import ConceptProbe, LayerStack, probe_layers

QUICK = ConceptProbe(C=0.1)


def birds(rng, sizes):
    """Embeddings that cluster by species, and the species."""
    species = np.repeat(np.arange(len(sizes)), sizes)
    X = rng.normal(size=(len(sizes), 24))[species] + 0.5 * rng.normal(size=(len(species), 24))
    return X.astype(np.float32), species


def covers(table, truth):
    return (table["low"] <= truth) & (truth <= table["high"])


@pytest.mark.parametrize("shift", [1.0, 2.5])
def test_intervals_cover_a_known_auc(shift):
    """With one feature, every probe ranks by it, so the truth has a closed form."""
    rng, covered = np.random.default_rng(0), []
    x = norm.ppf((np.arange(2500) + 0.5) / 2500)
    rates = 1 / (1 + np.exp(1 - shift * x))
    truth = rates @ (np.cumsum(1 - rates) - (1 - rates) / 2) / rates.sum() / (1 - rates).sum()
    for _ in range(10):
        rows = rng.integers(len(x), size=300)
        labels = rng.random((300, 50)) < rates[rows, None]
        covered += [
            covers(probe_layers(x[rows, None], labels, probe=QUICK, random_state=0).table, truth)
        ]
    assert 0.92 <= np.mean(covered) <= 0.98


@pytest.mark.filterwarnings("ignore:These concepts score well but are not detected")
def test_one_group_a_fold_is_calibrated():
    rng = np.random.default_rng(0)
    X, species = birds(rng, [30] * 12)
    labels = rng.random((len(X), 500)) < 0.4
    cv = LeaveOneGroupOut()
    table = probe_layers(X, labels, probe=QUICK, groups=species, cv=cv, random_state=0).table
    assert (table["p_value"] < 0.05).mean() <= 0.075
    assert 0.92 <= covers(table, 0.5).mean() <= 0.98


@pytest.mark.filterwarnings("ignore:.*labelled rows equal another")
@pytest.mark.filterwarnings("ignore:.*at most one observed value")
def test_a_rare_concept_does_not_pass_by_missing_a_rare_feature():
    rng = np.random.default_rng(0)
    X, labels = rng.random((600, 1)) < 0.05, rng.random((600, 300)).argsort(axis=0) < 10
    table = probe_layers(X.astype(float), labels, probe=QUICK, random_state=0).table
    assert (table["p_value"] < 0.05).mean() <= 0.075


def test_a_perfect_score_on_few_positives_has_a_wide_interval():
    X = np.arange(200.0)[:, None]
    row = probe_layers(X, X[:, 0] >= 190, random_state=0).table.iloc[0]
    assert row["score"] == row["high"] == 1
    assert 0.75 < row["low"] < 0.95


def test_a_planted_concept_is_found_in_its_layer_alone():
    rng = np.random.default_rng(0)
    cube, labels = rng.normal(size=(500, 4, 12)), rng.random(500) < 0.3
    cube[labels, 2, 0] += 1
    result = probe_layers(LayerStack(cube), {"planted": labels}, random_state=0)
    assert list(result.table["encoded"]) == [False, False, True, False]
    assert result.best_layer == {"planted": "layer2"}


@pytest.mark.parametrize("blanks", [0, 0.02])
def test_the_species_trap_is_real_and_warned_of(blanks):
    rng = np.random.default_rng(0)
    X, species = birds(rng, [15] * 40)
    labels = (rng.random((40, 30)) < 0.4)[species].astype(float)
    labels[rng.random(labels.shape) < blanks] = np.nan
    with pytest.warns(UserWarning, match="40 distinct combinations.*groups="):
        assert probe_layers(X, labels, probe=QUICK, random_state=0).table["encoded"].mean() > 0.9
    grouped = probe_layers(X, labels, probe=QUICK, groups=species, random_state=0)
    assert not any("groups=" in caution for caution in grouped.cautions)
    assert not grouped.table["encoded"].any()


@pytest.mark.parametrize(
    "kind", ["three", "correlated", "many", "categories", "one-hot", "ordinal"]
)
def test_independent_rows_raise_no_alarm(kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 2))
    concepts = {
        "three": rng.random((1000, 3)) < 0.5,
        "correlated": X[:, :1] + rng.normal(size=(1000, 10)) > 0,
        "many": rng.random((1000, 40)) < 0.3,
        "categories": rng.choice(["good", "bad", "unknown"], (1000, 4)),
        "one-hot": np.eye(20)[rng.integers(20, size=1000)],
        "ordinal": X[:, :1] > np.linspace(-1, 1, 6),
    }[kind]
    assert probe_layers(X, concepts, probe=QUICK, random_state=0).cautions == ()


@pytest.mark.filterwarnings("ignore:.*at most one observed value")
def test_cub_needs_groups_and_has_power_with_them(cub):
    with pytest.warns(UserWarning, match="100 distinct combinations"):
        probe_layers(cub.train["final"][:, :4], cub.train.concepts, probe=QUICK)
    table = probe_layers(cub.train, layers="final", groups=cub.y_train, random_state=0).table
    assert (table["p_value"] < 0.05).mean() >= 0.85
