"""Other probes than the default, and what a study keeps of them."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import accuracy_score, f1_score
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from skanycbm import ConceptProbe, probe_layers

FOLDS = KFold(4, shuffle=True, random_state=0)


@pytest.fixture(scope="module")
def noisy(reviews):
    rng = np.random.default_rng(0)
    X = (reviews.X[:400] + 0.6 * rng.normal(size=(400, 8))) * np.geomspace(0.1, 10, 8)
    table = reviews.table[:400].assign(loud=reviews.table["loud"][:400].mask(rng.random(400) < 0.3))
    return X, table


def test_a_scikit_learn_pipeline_gives_our_own_probes_scores(noisy):
    pipeline = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, tol=1e-8))
    theirs, ours = (
        probe_layers(*noisy, probe=p, cv=FOLDS) for p in (pipeline, ConceptProbe(C=0.1))
    )
    columns = ["score", "low", "high"]
    np.testing.assert_allclose(theirs.table[columns], ours.table[columns], atol=1e-3)
    assert set(ours.table["C"]) == {0.1}
    assert theirs.table["C"].isna().all()


def test_a_subclass_is_fitted_by_its_own_method(noisy):
    class Blind(ConceptProbe):
        def fit(self, X, y=None):
            return super().fit(X * (np.arange(8) > 5), y)

    table = probe_layers(*noisy, probe=Blind(C=1.0), cv=FOLDS).table
    assert table["score"].max() < 0.6


def test_a_regressor_takes_quantities_and_a_classifier_refuses_them(noisy):
    X, length = noisy[0], {"length": 40 + 3 * noisy[0][:, 7]}
    options = {"concept_types": {"length": "continuous"}, "cv": FOLDS}
    result = probe_layers(X, length, probe=Ridge(), **options)
    assert result.table["r2"].item() > 0.99
    np.testing.assert_allclose(result.directions["X"], [3 * np.eye(8)[7]], atol=0.01)
    assert (
        probe_layers(X, length, probe=ConceptProbe(concept_types="binary"), **options)
        .table["r2"]
        .item()
        > 0.99
    )
    with pytest.raises(ValueError, match="continuous concept 'length'"):
        probe_layers(X, length, probe=LogisticRegression(), **options)
    tree = probe_layers(*noisy, probe=DecisionTreeClassifier(max_depth=2), cv=FOLDS)
    assert tree.directions == {"X": None}


def test_the_mean_difference_is_its_closed_form(noisy):
    X, table = noisy
    probe = ConceptProbe(method="mean_difference").fit(X, table)
    for name, label in ("loud", table["loud"]), ("food::unknown", table["food"] == "unknown"):
        difference = X[label == 1].mean(axis=0) - X[label == 0].mean(axis=0)
        coef = probe.coef_[list(probe.concept_names_).index(name)]
        np.testing.assert_allclose(coef, difference, rtol=1e-6)


@pytest.mark.parametrize("method", ["logistic", "mean_difference"])
def test_directions_recover_a_planted_one(method):
    rng = np.random.default_rng(0)
    label, planted = rng.random(2000) < 0.4, rng.normal(size=20)
    X = rng.normal(size=(2000, 20)) + 0.4 * np.outer(label, planted)
    (direction,) = probe_layers(X, label, probe=ConceptProbe(method=method), cv=FOLDS).directions[
        "X"
    ]
    assert direction @ planted / np.linalg.norm(direction) / np.linalg.norm(planted) > 0.97


def test_the_table_has_the_chosen_c(noisy):
    X, rng = noisy[0], np.random.default_rng(1)
    table = probe_layers(
        X, {"noise": rng.random(400) < 0.5, "clear": X[:, 0] > X[:, 0].mean()}, cv=FOLDS
    ).table
    assert table["C"][0] <= 0.01 < 10 <= table["C"][1]


def test_directions_are_the_mean_of_the_folds(noisy):
    X, label = noisy[0], noisy[1]["view::sea"]
    result = probe_layers(X, label, probe=ConceptProbe(C=1.0), cv=FOLDS)
    fits = [ConceptProbe(C=1.0).fit(X[train], label[train]) for train, _ in FOLDS.split(X)]
    mean = np.mean([fit.coef_ for fit in fits], axis=0)
    np.testing.assert_allclose(result.directions["X"] * X.std(0), mean * X.std(0), atol=0.04)


def test_category_scores_are_scikit_learns(noisy):
    X, food = noisy[0], pd.Series(noisy[1]["food"], dtype="category")
    probe = ConceptProbe(C=0.1)
    (line,) = probe_layers(X, food, probe=probe, cv=FOLDS).category_scores.itertuples()
    predicted = cross_val_predict(probe, X, food, cv=FOLDS)
    assert line.accuracy == pytest.approx(accuracy_score(food, predicted), abs=0.003)
    assert line.macro_f1 == pytest.approx(f1_score(food, predicted, average="macro"), abs=0.003)
    rng = np.random.default_rng(0)
    draws = [rng.integers(400, size=400) for _ in range(100)]
    spread = np.std([f1_score(food.to_numpy()[d], predicted[d], average="macro") for d in draws])
    assert line.macro_f1_high - line.macro_f1_low == pytest.approx(2 * 1.96 * spread, rel=0.2)


def test_category_scores_stand_beside_their_baselines(noisy):
    X, food = noisy[0], pd.Series(noisy[1]["food"], dtype="category")
    options = {"probe": ConceptProbe(C=0.1), "cv": FOLDS}
    (line,) = probe_layers(X, food, baseline=X[:, :1], **options).category_scores.itertuples()
    (alone,) = probe_layers(X[:, :1], food, **options).category_scores.itertuples()
    assert line.majority == food.value_counts(normalize=True).max()
    assert line.baseline_accuracy == alone.accuracy != line.accuracy
    assert line.baseline_macro_f1 == alone.macro_f1
