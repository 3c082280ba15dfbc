import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score, log_loss, r2_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from skanycbm import AnyCBMClassifier, AnyCBMRegressor, intervention_curve
from skanycbm._anycbm.engine import suggestions
from skanycbm._numerics import blocks


def log_likelihood(estimator, X, y):
    """The scorer "neg_log_loss" without its checks, which are most of a jackknife's time."""
    return np.log(estimator.predict_proba(X)[range(len(y)), y]).mean()


@pytest.mark.parametrize("realign", [False, True])
@pytest.mark.parametrize("residual", ["drop", "keep"])
@pytest.mark.parametrize("policy", ["random", "uncertainty", "expected_change"])
def test_the_curve_is_suggest_and_intervene_by_hand(reviews, model, policy, residual, realign):
    X, y = reviews.X[600:], reviews.y[600:]
    table = reviews.table[600:].reset_index(drop=True)
    table = table.assign(food=table["food"].where(np.arange(300) % 3 > 0))
    options = {"residual": residual, "realign": realign}
    asked = pd.DataFrame({"food": table["food"].isna(), "loud": False, "view": False})
    expected = []
    for _ in range(4):
        expected.append(-log_loss(y, model.intervene_proba(X, asked, table, **options)))
        names = model.suggest(X, asked, table, policy=policy, random_state=3, **options)
        asked |= names[:, None] == np.array(asked.columns)
    curve = intervention_curve(
        model, X, table, y, policy=policy, scoring=log_likelihood, random_state=3, **options
    )
    assert list(curve.table["n_corrected"]) == [0, 1, 2, 3]
    np.testing.assert_allclose(curve.table["score"], expected)


@pytest.mark.parametrize("policy", ["uncertainty", "expected_change"])
def test_a_policy_sees_only_the_answers_that_it_asked_for(reviews, model, policy, monkeypatch):
    choose, seen = suggestions.choose, np.zeros((300, 6), bool)

    def spy(block, asked, given, *rest):
        np.testing.assert_array_equal(~np.isnan(given), seen)
        chosen = choose(block, asked, given, *rest)
        seen[block.detour.schema.group_index == chosen[:, None]] = True
        return chosen

    monkeypatch.setattr(suggestions, "choose", spy)
    intervention_curve(
        model, reviews.stack[600:], None, reviews.y[600:], policy=policy, realign=True
    )
    assert seen.all()


def test_blank_concept_groups_cost_no_step(reviews, model):
    X, y = reviews.X[600:], reviews.y[600:]
    table = reviews.table[600:].assign(**{"food": None, "view::sea": np.nan, "view::park": np.nan})
    scores = intervention_curve(model, X, table, y, policy="random").table["score"]
    assert list(scores[1:]) == [np.mean(model.intervene(X, ["loud"], table) == y)] * 3


def test_the_default_scores_and_their_ends(reviews, model, linear):
    test, y = reviews.stack[600:], reviews.y[600:]
    curve = intervention_curve(model, test, None, y, residual="keep")
    assert (
        curve.table["score"][0] == curve.black_box == np.mean(reviews.logits[600:].argmax(1) == y)
    )
    assert intervention_curve(model, test, None, None).table["score"][0] == model.score(test)
    macro = intervention_curve(model, test, None, y, scoring="f1_macro").table
    assert macro["score"][0] == f1_score(y, model.predict(test), average="macro")
    regressor, truth = AnyCBMRegressor(reviews.head, **linear), reviews.logits[600:]
    table = intervention_curve(regressor.fit(reviews.stack[:600]), test, None, truth).table
    expected = r2_score(truth, regressor.predict(test), multioutput="variance_weighted")
    assert table["score"][0] == pytest.approx(expected)
    assert ((table["low"] < table["score"]) & (table["score"] < table["high"])).all()


def test_blocks_do_not_change_the_curve(reviews, model, monkeypatch):
    arguments = model, reviews.stack, None, reviews.y
    expected = intervention_curve(*arguments, policy="random").table
    monkeypatch.setattr(blocks, "BLOCK_SIZE", 100 * 1024)
    pd.testing.assert_frame_equal(intervention_curve(*arguments, policy="random").table, expected)


def test_a_fitted_search_is_a_model_and_a_pipeline_is_not(reviews, linear):
    model = AnyCBMClassifier(reviews.head, **linear)
    search = GridSearchCV(model, {"C": [1]}, cv=2).fit(reviews.stack, reviews.y)
    assert intervention_curve(search, reviews.stack, None, reviews.y).table["score"][3] == 1
    with pytest.raises(TypeError, match=r"model is a Pipeline.*pipeline\[-1\]"):
        intervention_curve(make_pipeline(model), reviews.stack, None, reviews.y)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"concepts": None}, "concepts is None and X has no table"),
        ({"y": [0]}, "y has shape"),
        ({"policy": "best"}, "policy='best'.*'uncertainty'"),
        ({"scoring": "acuracy"}, "Did you mean 'accuracy'"),
        ({"groups": [0]}, "groups has shape"),
    ],
)
def test_bad_input(reviews, model, change, message):
    with pytest.raises(ValueError, match=message):
        intervention_curve(model, reviews.X, **{"concepts": reviews.table, "y": reviews.y} | change)


def test_a_class_with_one_row_has_a_score_and_no_interval(reviews, model):
    rows = np.r_[np.flatnonzero(reviews.y > 0)[:80], reviews.y.argmin()]
    with pytest.warns(UserWarning, match="no interval"):
        curve = intervention_curve(
            model, reviews.stack[rows], None, reviews.y[rows], scoring="neg_log_loss"
        )
    assert curve.table["score"].notna().all()
    assert curve.table["low"].isna().all()


def test_the_stacks_table_and_the_black_box_are_the_defaults(reviews, model):
    X = reviews.stack[600:]
    expected = intervention_curve(model, X, X.concepts, reviews.logits[600:].argmax(axis=1))
    np.testing.assert_array_equal(intervention_curve(model, X).table, expected.table)
