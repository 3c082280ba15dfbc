"""Every check finds a planted case and clears a null one."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import brier_score_loss, r2_score, roc_auc_score

from skanycbm import AnyCBMClassifier, AnyCBMRegressor, audit
from skanycbm._numerics import blocks

KINDS = pytest.mark.parametrize("kind", [AnyCBMClassifier, AnyCBMRegressor])


def findings(*arguments, **options):
    return audit(*arguments, random_state=0, **options).table.set_index(["check", "concept"])


def whole(table):
    return table.xs("", level="concept")


@KINDS
def test_fidelity_and_residual_share_tell_a_full_layer_from_an_empty_one(reviews, linear, kind):
    test = reviews.stack[600:]
    models = [
        kind(reviews.head, layer=n, **linear).fit(reviews.stack[:600]) for n in ("final", "noise")
    ]
    full, empty = (whole(findings(model, test)) for model in models)
    assert full.loc["fidelity", "score"] == pytest.approx(models[0].score(test))
    assert full.loc["fidelity", "low"] > 0.8
    assert empty.loc["fidelity", "low"] <= empty.loc["fidelity", "baseline"]
    rebuilt = models[0].decode(models[0].transform(test))
    expected = 1 - r2_score(test["final"], rebuilt, multioutput="variance_weighted")
    assert full.loc["residual_share", "score"] == pytest.approx(expected)
    assert full.loc["residual_share", "high"] < 0.3
    assert empty.loc["residual_share", "high"] > 0.99


def test_concept_checks_match_scikit_learn_and_expose_a_fake(reviews, linear):
    rng = np.random.default_rng(0)
    X = np.c_[reviews.X, rng.normal(size=(900, 40))]
    table = pd.DataFrame({"loud": reviews.table["loud"], "fake": rng.integers(2, size=900)})
    model = AnyCBMRegressor(**linear | {"C": 10}).fit(X[:150], concepts=table[:150])
    X, table = X[150:], table[150:].mask(rng.random((750, 2)) < 0.2)
    checks, known = findings(model, X, table), table["loud"].notna()
    truth, read = table["loud"][known], model.transform(X)[known, 0]
    auc, brier = checks.loc["concept_auc"], checks.loc["concept_brier"]
    assert auc.loc["loud", "score"] == pytest.approx(roc_auc_score(truth, read))
    assert brier.loc["loud", "score"] == pytest.approx(brier_score_loss(truth, read))
    assert auc.loc["fake", "low"] < 0.5 < auc.loc["fake", "high"] < 0.9 < auc.loc["loud", "low"]
    assert brier.loc["loud", "high"] < brier.loc["loud", "baseline"]
    assert brier.loc["fake", "low"] > brier.loc["fake", "baseline"]


@KINDS
def test_influence_separates_a_used_concept_from_one_that_is_only_encoded(reviews, linear, kind):
    model, X = kind(reviews.head, **linear).fit(reviews.stack[:600]), reviews.X[600:]
    checks = findings(model, reviews.stack[600:])
    used, ignored = checks.loc["influence", "loud"], checks.loc["influence", "view::sea"]
    assert checks.loc["concept_auc", "view::sea"]["low"] > 0.95
    assert used["low"] > 2 * used["baseline"]
    assert ignored["high"] < ignored["baseline"] / 2
    steer = getattr(model, "intervene_proba", model.intervene)
    change = steer(X, ["loud"], [1], residual="keep") - steer(X, ["loud"], [0], residual="keep")
    if kind is AnyCBMClassifier:
        assert used["score"] == pytest.approx(np.abs(change).sum(axis=1).mean() / 2)
    else:
        spread = reviews.logits[600:].var(axis=0).mean()
        assert used["score"] == pytest.approx(np.sqrt(np.mean(change**2) / spread))


@KINDS
def test_leakage_and_steering_separate_a_leaky_model_from_a_clean_one(kind):
    """The head reads a signal. The clean concept is its sign; the leaky one hints at it faintly."""
    rng = np.random.default_rng(0)
    sign = rng.choice([-1.0, 1.0], 3000)
    X, head = (sign + 0.1 * rng.normal(size=3000))[:, None], (np.array([[5.0]]), np.zeros(1))
    hint = rng.random(3000) < 0.2 + 0.1 * sign
    results = []
    for concept, training in (sign > 0, "independent"), (hint, "sequential"):
        sizes = {"encoder_hidden_layer_sizes": (), "decoder_hidden_layer_sizes": (16,)}
        model = kind(head, training=training, max_iter=10, random_state=0, **sizes)
        model.fit(X[:2000], concepts=concept[:2000])
        results.append(whole(findings(model, X[2000:], concept[2000:])))
    clean, leaky = results
    assert min(clean.loc["fidelity", "low"], leaky.loc["fidelity", "low"]) > 0.95
    assert clean.loc["leakage", "high"] < 0.01 < 0.3 < leaky.loc["leakage", "low"]
    assert leaky.loc["steering", "high"] < 0.7 < 0.95 < clean.loc["steering", "low"]


@pytest.mark.parametrize("residual", ["drop", "keep"])
def test_true_corrections_fix_and_false_ones_break(reviews, model, residual):
    X, y, table = reviews.X[600:], reviews.y[600:], reviews.table[600:]
    true = whole(findings(model, X, table, y, residual=residual))
    before = model.intervene(X, [], [], residual=residual) == y
    after = model.intervene(X, np.ones(6, bool), table, residual=residual) == y
    assert true.loc["fixed", "score"] == np.mean(after & ~before) > 0
    assert true.loc["broken", "score"] == np.mean(before & ~after) < 0.01
    false = whole(findings(model, X, table.assign(loud=1 - table["loud"]), y, residual=residual))
    assert false.loc["broken", "low"] > 0.4
    blank = whole(findings(model, X, np.full((300, 6), np.nan), y, residual=residual))
    assert blank.loc["fixed", "score"] == blank.loc["broken", "score"] == 0


def test_a_regressors_errors_fall_and_rise(reviews, linear):
    y = reviews.cells[:, 3] + 2 * reviews.cells[:, 0]
    model = AnyCBMRegressor(**linear).fit(reviews.stack, y)
    result = audit(model, reviews.stack, y=y)
    assert whole(result.table.set_index(["check", "concept"])).loc["fixed", "score"] > 0.95
    assert "fidelity       not run: needs the target layer in X" in repr(result)
    assert whole(findings(model, reviews.X, reviews.table[::-1], y)).loc["broken", "low"] > 0.5


def test_options_touch_only_fixed_and_broken_and_blocks_nothing(reviews, model, monkeypatch):
    expected = findings(model, reviews.stack, y=reviews.y)
    other = findings(model, reviews.stack, y=reviews.y, residual="keep", realign=True)
    untouched = ~expected.index.isin(["fixed", "broken"], level="check")
    pd.testing.assert_frame_equal(other[untouched], expected[untouched])
    monkeypatch.setattr(blocks, "BLOCK_SIZE", 100 * 1024)
    pd.testing.assert_frame_equal(findings(model, reviews.stack, y=reviews.y), expected)


def test_checks_without_their_inputs_are_left_out(reviews, model):
    checks = set(audit(model, reviews.X).table["check"])
    assert checks == {"fidelity", "influence", "leakage", "steering", "residual_share"}


def test_trust_leaves_the_influence_of_a_noisy_concept_as_it_is(linear):
    X, noise = np.random.default_rng(0).normal(size=(2, 200, 3))
    head = np.ones((1, 3)), np.zeros(1)
    model = AnyCBMRegressor(head, **linear).fit(X, concepts=X + noise > 0)
    assert model.concept_trust_.max() < 0.5
    full = findings(model, X).loc["influence"]
    pd.testing.assert_frame_equal(
        findings(model.set_params(trust="auto"), X).loc["influence"], full
    )
