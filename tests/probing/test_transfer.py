import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold

from skanycbm import ConceptProbe, LayerStack, probe_transfer

NAMES = ["home", "shared", "opposite", "unrelated"]
QUICK = {"probe": ConceptProbe(C=0.1), "random_state": 0}


@pytest.fixture(scope="module")
def planted():
    rng, domains = np.random.default_rng(0), np.repeat(NAMES, 150)
    label, X = rng.random(600) < 0.5, rng.normal(size=(600, 6))
    X[:, :2] += 3 * label[:, None] * np.repeat([[1, 0], [1, 0], [-1, 0], [0, 1]], 150, axis=0)
    layers = {"noise": rng.normal(size=(600, 6)), "signal": X}
    return LayerStack(layers, concepts={"true": label}), domains


def test_planted_directions_get_the_three_verdicts(planted):
    stack, domains = planted
    table = probe_transfer(stack, domains=domains, correction="holm", **QUICK).table
    verdicts = table.query("layer == 'signal' and source == 'home'")["verdict"]
    assert verdicts.tolist() == ["transfers", "transfers", "inverted", "not detected"]
    assert set(table.query("layer == 'noise'")["verdict"]) == {"not detected"}
    assert len(table) == 2 * 4 * 4


def test_a_score_is_that_of_the_sources_probes_on_the_targets_folds(planted):
    (stack, domains), folds = planted, KFold(3, shuffle=True, random_state=0)
    X, y = stack["signal"], stack.concepts["true"].to_numpy()
    table = probe_transfer(X, y, domains=domains, cv=folds, **QUICK).table
    scores, pairs = [], []
    for train, test in folds.split(X):
        train, test = train[domains[train] == "home"], test[domains[test] == "unrelated"]
        probe = ConceptProbe(C=0.1).fit(X[train], y[train])
        scores.append(roc_auc_score(y[test], probe.decision_function(X[test])))
        pairs.append(y[test].sum() * (~y[test]).sum())
    pooled = table.query("source == 'home' and target == 'unrelated'")["score"].item()
    assert pooled == pytest.approx(np.average(scores, weights=pairs), abs=0.003)


@pytest.mark.parametrize("n_domains", [2, 6])
def test_no_group_is_on_both_sides_and_targets_cost_no_fits(n_domains):
    fits = []

    class Spy(ClassifierMixin, BaseEstimator):
        """Its score is high only for a group that it was fitted on, with that group's label."""

        def fit(self, X, y):
            fits.append(len(X))
            self.seen_ = dict(zip(X[:, 0], y, strict=True))
            return self

        def decision_function(self, X):
            return np.array([self.seen_.get(group, 0.5) for group in X[:, 0]])

    groups, domains = np.tile(np.arange(60), n_domains), np.repeat(np.arange(n_domains), 60)
    X = np.column_stack([groups, domains]).astype(float)
    result = probe_transfer(X, groups % 2, domains=domains, groups=groups, probe=Spy(), cv=3)
    assert (result.table["score"] == 0.5).all()
    assert len(fits) == n_domains * 4  # Three folds, and one more for the forward test.


def test_fake_concepts_keep_the_level_when_groups_span_domains():
    rng, groups = np.random.default_rng(0), np.tile(np.arange(200), 2)
    X = rng.normal(size=(200, 12))[groups] + 0.3 * rng.normal(size=(400, 12))
    fakes, domains = (rng.random((200, 400)) < 0.4)[groups], np.repeat(["a", "b"], 200)
    with pytest.warns(UserWarning, match="below chance in their own domain"):
        table = probe_transfer(X, fakes, domains=domains, groups=groups, **QUICK).table
    between = table.query("source != target")
    assert 0.025 < (between["p_value"] < 0.05).mean() < 0.08
    assert 0.92 < ((between["low"] <= 0.5) & (between["high"] >= 0.5)).mean() < 0.985


def test_workers_give_the_same_table(planted):
    stack, domains = planted
    alone, shared = (probe_transfer(stack, domains=domains, n_jobs=n, **QUICK) for n in (1, 2))
    pd.testing.assert_frame_equal(alone.table, shared.table)


@pytest.mark.parametrize(
    ("domains", "message"),
    [
        ("source", r"domains is 'source', of shape \(\)"),
        (["a"] * 600, "names 1 data sets"),
        (np.arange(600), "names 600 data sets"),
        ([None, *["a", "b"] * 299, "b"], "domains is blank in row 0"),
    ],
)
def test_bad_domains_are_named(planted, domains, message):
    with pytest.raises(ValueError, match=message):
        probe_transfer(planted[0], domains=domains)


def test_a_domain_with_one_value_is_told(planted):
    stack, domains = planted
    label = stack.concepts["true"] | (domains == "shared")
    with pytest.warns(UserWarning, match="score NaN"):
        table = probe_transfer(stack, label, domains=domains, layers="signal", **QUICK).table
    is_empty = (table["source"] == "shared") | (table["target"] == "shared")
    assert table["score"].isna().equals(is_empty)


def test_nothing_transfers_from_a_source_that_is_below_chance_at_home():
    """Each object is in one true statement and one false, so held-out rows are ranked backwards.

    The negations have the opposite labels, and so seem to be read perfectly.
    """
    rng = np.random.default_rng(0)
    subjects, objects = rng.normal(size=(2, 30, 200))
    subject, true = np.arange(30).repeat(2), np.tile([1, 0], 30)
    plain = subjects[subject] + objects[np.where(true, subject, (subject + 7) % 30)]
    X = np.r_[plain, plain + rng.normal(size=200)] + 0.01 * rng.normal(size=(120, 200))
    arguments = {"domains": np.repeat(["plain", "negated"], 60), "groups": np.tile(subject, 2)}
    with pytest.warns(UserWarning, match="below chance in their own domain"):
        table = probe_transfer(X, np.r_[true, 1 - true], **arguments, random_state=0).table
    assert (table.query("source != target")["low"] > 0.5).all()
    assert "transfers" not in table["verdict"].tolist()


@pytest.mark.parametrize("probe", [None, Ridge()])
def test_a_probe_can_rank_well_elsewhere_and_be_right_half_the_time(probe):
    rng = np.random.default_rng(0)
    true, shifted = rng.integers(2, size=400), np.arange(400) >= 200
    X = rng.normal(size=(400, 2)) + np.outer(5 * true + 20 * shifted, [1, 0])
    table = probe_transfer(X, true, domains=shifted, probe=probe, random_state=0).table
    assert table["score"].min() > 0.99
    expected = [0.99, true[shifted].mean(), 1 - true[~shifted].mean(), 0.99]
    np.testing.assert_allclose(table["accuracy"], expected, atol=0.015)
