"""Rules: a planted one is recovered, and a null one is not believed."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy.special import softmax
from sklearn.linear_model import LinearRegression
from sklearn.metrics import precision_score, recall_score

from skanycbm import AnyCBMClassifier, AnyCBMRegressor, class_rules
from skanycbm._anycbm.rules.study import split_rows
from skanycbm._numerics.solvers.sparse import fit_sparse

NAMES = [f"<c{index}>" for index in range(12)]


@pytest.fixture(scope="module")
def cells():
    """Twelve concepts, each in a feature of its own, beside 30 features of noise."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(2, size=(800, 12)), columns=NAMES)
    return np.hstack([table, rng.normal(size=(800, 30))]), table


def fitted(cells, linear, weight, bias, kind=AnyCBMClassifier):
    head = np.pad(weight, ((0, 0), (0, 42 - np.shape(weight)[1]))), np.array(bias, float)
    return kind(head, C=1e3, **linear).fit(cells[0], concepts=cells[1])


def test_a_planted_rule_is_recovered_in_its_own_units_and_beats_the_control(cells, linear):
    rules = class_rules(fitted(cells, linear, [[6, -4, 3]], [-2.5]), cells[0], random_state=0)
    assert rules.table[["class", "concept"]].values.tolist() == [
        [0, "<c1>"],
        [1, "<c0>"],
        [1, "<c2>"],
    ]
    np.testing.assert_allclose(rules.table["weight"], [4, 6, 3], rtol=0.05)
    assert rules.fidelity == 1
    assert rules.random_fidelity < 0.75
    assert rules.concepts["concept"].tolist() == ["<c0>", "<c1>", "<c2>"]
    assert "<c0>" in repr(rules)


def test_a_black_box_that_ignores_the_concepts_is_imitated_no_better_than_chance(cells, linear):
    model = fitted(cells, linear, [[0] * 12 + [3] * 30], [0])
    rules = class_rules(model, cells[0], random_state=0)
    assert rules.summary["low"][0] < 0.5 < rules.summary["high"][0]
    assert rules.random_fidelity > rules.summary["high"][0]


def test_the_tables_reproduce_the_scores_on_held_out_groups(cells, linear):
    weight = np.random.default_rng(0).normal(0, 3, size=(5, 12))
    model, X = fitted(cells, linear, weight, [*-weight.sum(axis=1)[:4] / 2, -99]), cells[0]
    groups = np.arange(800) // 4
    rules = class_rules(model, X, max_concepts=3, groups=groups, random_state=1)
    assert rules.classes["class"].tolist() == [0, 1, 2, 3]
    assert rules.table.groupby("class").size().tolist() == [3] * 4
    weights = rules.table.pivot(index="concept", columns="class", values="weight").fillna(0)
    read = pd.DataFrame(model.transform(X), columns=NAMES)[weights.index]
    held = split_rows(800, groups, np.random.default_rng(1), "X")[1]
    answers = (read @ weights + rules.classes["intercept"]).idxmax(axis=1)[held]
    truth = model.intervene(X[held], {}, residual="keep")
    assert 0.6 < rules.fidelity == np.mean(answers == truth) < 1
    for name, metric in ("precision", precision_score), ("recall", recall_score):
        np.testing.assert_allclose(rules.classes[name], metric(truth, answers, average=None))


def test_a_regressor_gets_a_rule_for_each_output(cells, linear, tmp_path):
    model = fitted(cells, linear, [[500, -200], [0, 0.01]], [7, 0], AnyCBMRegressor)
    rules = class_rules(model, cells[0], random_state=0)
    np.testing.assert_allclose(rules.table["weight"], [500, -200, 0.01], rtol=0.02)
    assert rules.classes["r_squared"].min() > 0.999 > 0.5 > rules.random_fidelity
    rules.to_html(tmp_path / "rules.html")
    assert "Output 1" in (tmp_path / "rules.html").read_text(encoding="utf-8")


def test_an_exchange_finds_the_best_subset_that_forward_selection_misses():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 6))
    y = X[:, 0] + X[:, 1]
    X[:, 2] = y + rng.normal(0, 0.8, 500)
    best = max(
        combinations(range(6), 2),
        key=lambda c: LinearRegression().fit(X[:, c], y).score(X[:, c], y),
    )
    scores = fit_sparse(X, y[:, None], 2, classifies=False)
    assert tuple(np.flatnonzero(scores.weights)) == best == (0, 1)


def test_a_softmax_of_few_terms_is_recovered_and_a_constant_feature_left_out():
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(3000, 8)), 2 * np.eye(8, 4)
    X[:, 7] = 0.3
    scores = fit_sparse(X, softmax(X @ weights, axis=1), 1, classifies=True)
    np.testing.assert_allclose(scores.weights, weights, atol=0.02)


def test_the_report_and_the_plot_give_the_control_and_keep_text(cells, linear, tmp_path):
    rules = class_rules(fitted(cells, linear, [[6, -4]], [-1]), cells[0], random_state=0)
    rules.to_html(tmp_path / "rules.html")
    page = (tmp_path / "rules.html").read_text(encoding="utf-8")
    assert f"random directions do so for {rules.random_fidelity:.0%}" in page
    assert "&lt;c0&gt;" in page
    ax = rules.plot(classes=1)
    assert f"{rules.random_fidelity:.2f} with random directions" in ax.get_title()
    assert [bar.get_width() for bar in ax.patches] == rules.table["weight"][1:].tolist()
    pyplot.close("all")
    with pytest.raises(ValueError, match="classes has 5, with no rule"):
        rules.plot(classes=5)


def test_what_cannot_be_studied_is_named(cells, linear):
    model = fitted(cells, linear, [[1]], [-0.5])
    with pytest.warns(UserWarning, match="answers 1 for every fitted row"):
        class_rules(model, cells[0][cells[0][:, 0] == 1])
    with pytest.raises(ValueError, match="X has 19 samples, which is too few"):
        class_rules(model, cells[0][:19])
    with pytest.raises(ValueError, match="X has 2 groups"):
        class_rules(model, cells[0], groups=np.arange(800) % 2)
    with pytest.raises(ValueError, match="max_concepts=0 is not valid"):
        class_rules(model, cells[0], max_concepts=0)


def test_the_rules_of_a_seeded_model_repeat(reviews, linear):
    model = AnyCBMClassifier(reviews.head, C=1.0, **linear).fit(reviews.stack)
    seeded = class_rules(model, reviews.stack, random_state=model.random_state)
    assert class_rules(model, reviews.stack).table.equals(seeded.table)
