"""Effects that add up, against Shapley's definition."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

from skanycbm import AnyCBMClassifier, AnyCBMRegressor, LayerStack
from skanycbm._anycbm.engine.effects import every_subset, sampled_orders


def totals(table):
    return table.groupby("row")["effect"].sum().to_numpy()


def by_definition(value, n_groups):
    """The mean gain of each group over all orders."""
    orders = np.array(list(permutations(range(n_groups))))
    subsets = np.pad((1 << orders).cumsum(axis=1), ((0, 0), (1, 0)))
    members = [[g for g in range(n_groups) if bits >> g & 1] for bits in range(1 << n_groups)]
    gains = np.diff(np.array([value(present) for present in members])[subsets])
    return np.bincount(orders.ravel(), gains.ravel()) / len(orders)


def test_effects_are_the_shapley_values_of_a_nonlinear_bottleneck(reviews):
    model = AnyCBMClassifier(reviews.head, max_iter=5, random_state=0).fit(reviews.stack)
    X, groups = reviews.stack[[7]], list(model.concept_groups_.values())
    table, read = model.explain(X, additive=True), model.transform(X)[0]
    first, second = table["output"][0], table["versus"][0]

    def value(present):
        names = [name for group in present for name in groups[group]]
        mixed = np.where(np.isin(model.concept_names_, names), read, model.concept_means_)
        logits = model.decode(mixed[None])[0] @ reviews.head[0].T + reviews.head[1]
        return logits[first] - logits[second]

    assert table["concept_group"].tolist() == ["food", "loud", "view", "(base)", "(residual)"]
    np.testing.assert_allclose(table["effect"][:3], by_definition(value, 3), atol=1e-4)
    assert table["effect"][3] == pytest.approx(value(()), abs=1e-4)


def test_eight_groups_are_exact_and_sampling_comes_close():
    rng = np.random.default_rng(0)
    weights, exact, sampled = rng.normal(size=(8, 5)), every_subset(8), sampled_orders(8, rng)
    values = np.tanh(exact.present @ weights).sum(axis=1)
    expected = by_definition(lambda present: values[sum(1 << group for group in present)], 8)
    np.testing.assert_allclose(exact.shares(values), expected, atol=1e-10)
    estimated = sampled.shares(np.tanh(sampled.present @ weights).sum(axis=1))
    np.testing.assert_allclose(estimated, expected, atol=0.1)
    assert estimated.sum() == pytest.approx(expected.sum())


@pytest.mark.parametrize("scale", [1, 300])
def test_effects_sum_to_the_black_boxs_margin_even_where_probabilities_round(
    reviews, linear, scale
):
    head = tuple(scale * part for part in reviews.head)
    model = AnyCBMClassifier(head, classes=["a", "b", "c"], **linear).fit(reviews.stack)
    logits = scale * reviews.logits[:20]
    table, ordered = model.explain(reviews.stack[:20], additive=True), np.sort(logits, axis=1)
    np.testing.assert_allclose(totals(table), ordered[:, -1] - ordered[:, -2], atol=1e-6, rtol=0)
    assert table["output"][::5].tolist() == [*np.array(["a", "b", "c"])[logits.argmax(axis=1)]]
    table = model.explain(reviews.stack[:20], additive=True, output="a", versus="c")
    np.testing.assert_allclose(totals(table), logits[:, 0] - logits[:, 2], atol=1e-6, rtol=0)


def test_many_groups_are_sampled_alike_for_every_row_and_still_add_up():
    rng = np.random.default_rng(0)
    X, head = rng.normal(size=(200, 20)).astype(np.float32), (rng.normal(size=(1, 20)), [0.5])
    model = AnyCBMClassifier(head, max_iter=3, random_state=0).fit(X, concepts=X > 0)
    table = model.explain(X[:3], additive=True)
    np.testing.assert_allclose(totals(table), np.abs(X[:3] @ head[0][0] + 0.5), atol=1e-6)
    alone = model.explain(X[2:3], additive=True)
    np.testing.assert_allclose(alone["effect"], table["effect"][-22:], atol=1e-5)


def test_an_estimators_margin_is_its_logit_or_else_that_of_its_probabilities(reviews, linear):
    X, y = reviews.X - 5, reviews.y > 0
    head = LogisticRegression().fit(X, y)
    head.coef_ *= 50
    model = AnyCBMClassifier(head, **linear).fit(X, concepts=reviews.table)
    expected = np.abs(head.decision_function(X[:9]))
    np.testing.assert_allclose(totals(model.explain(X[:9], additive=True)), expected, atol=1e-6)
    head = RandomForestClassifier(5, max_depth=1, max_features=None, random_state=0).fit(
        X, reviews.y == 2
    )
    model = AnyCBMClassifier(head, **linear).fit(X, concepts=reviews.table)
    expected = np.abs(np.diff(np.log(head.predict_proba(X[:9]).clip(min=1e-12))))[:, 0]
    np.testing.assert_allclose(totals(model.explain(X[:9], additive=True)), expected, atol=1e-6)


def test_a_regressors_effects_sum_to_its_corrected_output(reviews, linear):
    model = AnyCBMRegressor(reviews.head, **linear).fit(reviews.stack)
    X, change = LayerStack(reviews.stack[:4], ids=list("abcd")), {"loud": 1}
    table = model.explain(X, additive=True, output=2, corrections=change)
    expected = model.intervene(X, change, residual="keep")[:, 2]
    np.testing.assert_allclose(totals(table), expected, atol=1e-6)
    assert list(table) == ["row", "concept_group", "value", "effect", "id", "output", "versus"]
    assert pd.isna(table["versus"]).all()
    with pytest.raises(ValueError, match="is a regressor"):
        model.explain(X, additive=True, output=0, versus=1)


def test_mistakes_are_named(model, reviews, linear):
    X = reviews.stack[:20]
    with pytest.raises(ValueError, match="Pass additive=True"):
        model.explain(X, versus=1)
    with pytest.raises(ValueError, match="versus=7 is not a class"):
        model.explain(X, additive=True, versus=7)
    with pytest.raises(ValueError, match="the explained class itself"):
        model.explain(X, additive=True, versus=2)
    early = AnyCBMClassifier(reviews.head, layer="middle", **linear).fit(reviews.stack)
    with pytest.raises(ValueError, match="additive=True needs the target layer"):
        early.explain(X["middle"], additive=True)
