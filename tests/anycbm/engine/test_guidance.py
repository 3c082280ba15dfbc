"""Realignment, trust, suggestions and explanations, each with a planted and a null case."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from skanycbm import AnyCBMClassifier, AnyCBMRegressor, LayerStack, intervention_curve


def mirror(X, concepts, linear, **parameters):
    """A regressor whose outputs are its concepts."""
    stack = LayerStack({"X": X, "cells": concepts.astype(float)}, concepts=concepts)
    return AnyCBMRegressor(layer="X", **linear | parameters).fit(stack)


def test_a_correction_spreads_to_its_twin_and_not_to_a_stranger(linear):
    rng = np.random.default_rng(0)
    concepts = rng.integers(2, size=(3000, 2))[:, [0, 0, 1]]
    X = concepts + 1.5 * rng.normal(size=concepts.shape)
    model = mirror(X, concepts, linear)
    before = model.predict(X)
    after = model.intervene(X, ["concept0"], [concepts[:, 0]], realign=True)
    np.testing.assert_allclose(after[:, 0], concepts[:, 0], atol=0.01)
    assert np.abs(before - concepts)[:, 1].mean() > 0.3
    assert np.abs(after - concepts)[:, 1].mean() < 0.05
    assert np.abs(after - before)[:, 2].mean() < 0.04


def test_independent_concepts_are_not_realigned_into_error(linear):
    rng = np.random.default_rng(0)
    concepts = rng.integers(2, size=(3000, 12))
    X = concepts + 0.5 * rng.normal(size=concepts.shape)
    model, mask = mirror(X[:2000], concepts[:2000], linear), np.arange(12) < 4
    plain, realigned = (
        np.square(model.intervene(X[2000:], mask, concepts[2000:], realign=flag) - concepts[2000:])
        for flag in (False, True)
    )
    assert realigned.mean() < 1.02 * plain.mean()


@pytest.fixture(scope="module")
def species():
    """Twelve classes that share six concept rows in pairs, which concepts cannot tell apart."""
    rng = np.random.default_rng(0)
    y, traits = rng.integers(12, size=4000), rng.integers(2, size=(6, 14))
    X = rng.normal(size=(12, 16))[y] * 0.4 + rng.normal(size=(6, 16))[y // 2] * 0.4
    X += rng.normal(size=X.shape)
    return X, traits[y // 2], y, LogisticRegression().fit(X[:2000], y[:2000])


def curve(species, concepts, trust, **options):
    X, _, y, head = species
    sizes = {"encoder_hidden_layer_sizes": (32,), "decoder_hidden_layer_sizes": (32,)}
    model = AnyCBMClassifier(head, trust=trust, max_iter=12, random_state=0, **sizes)
    model.fit(X[:2000], concepts=concepts[:2000])
    result = intervention_curve(
        model, X[2000:], concepts[2000:], y[2000:], residual="keep", **options
    )
    return result.table["score"].to_numpy()


@pytest.mark.filterwarnings("ignore:2 of 14 concepts have at most one observed value")
def test_corrections_help_where_concepts_do_not_determine_the_class(species):
    plain, realigned = (curve(species, species[1], "full", realign=flag) for flag in (False, True))
    assert plain[-1] > plain[0] + 0.08
    assert (realigned >= plain - 0.005).all()
    assert realigned[2] > plain[2] + 0.02


@pytest.mark.filterwarnings("ignore:2 of 14 concepts have at most one observed value")
def test_automatic_trust_follows_clean_labels_and_shrugs_off_noisy_ones(species):
    clean = curve(species, species[1], "auto", realign=True)
    assert clean[3] > clean[0] + 0.08
    noisy = np.where(np.random.default_rng(1).random((4000, 14)) < 0.35, 1 - species[1], species[1])
    doubting = curve(species, noisy, "auto", realign=True)
    assert doubting.min() > doubting[0] - 0.005


def test_trust_is_chosen_per_concept(linear):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 2))
    concepts = np.c_[X[:, 0] > 0, rng.random(1500) < 0.5]
    model = mirror(X, concepts, linear, trust="auto")
    assert model.concept_trust_[0] > 0.85
    assert model.concept_trust_[1] < 0.1
    believed = model.transform(X) + model.concept_trust_ * (1 - model.transform(X))
    np.testing.assert_allclose(model.intervene(X, np.ones(2, bool), 1), believed, atol=1e-5)
    model.set_params(trust="full")
    np.testing.assert_allclose(model.intervene(X, np.ones(2, bool), 1), 1, atol=1e-5)


def test_uncertainty_asks_what_is_unclear_and_expected_change_what_matters(model):
    """The review's loudness is fairly clear and decides its class; its view is anyone's guess."""
    X = 5 + np.array([[0, 1, 0, 0.35, 0.5, 0.5, 0, 0]])
    assert list(model.suggest(X)) == ["view"]
    assert list(model.suggest(X, policy="expected_change")) == ["loud"]


@pytest.mark.parametrize("policy", ["random", "uncertainty", "expected_change"])
def test_nothing_is_suggested_twice(reviews, model, policy):
    X = reviews.X[:50]
    assert set(model.suggest(X, ["food", "view"], policy=policy)) == {"loud"}
    assert set(model.suggest(X, ["food::Positive", "loud"], [1, np.nan], policy=policy)) == {"view"}
    assert set(model.suggest(X, np.ones(6, bool), policy=policy)) == {None}


def test_the_random_policy_is_even_and_seeded(reviews, model):
    asked = model.suggest(reviews.X, policy="random")
    assert pd.Series(asked).value_counts(normalize=True).between(0.28, 0.39).sum() == 3
    np.testing.assert_array_equal(model.suggest(reviews.X, policy="random"), asked)
    assert (model.suggest(reviews.X, policy="random", random_state=1) != asked).any()


@pytest.mark.parametrize("residual", ["drop", "keep"])
def test_an_effect_is_the_output_less_the_output_at_the_training_mean(reviews, model, residual):
    X, means = reviews.X[:20], reviews.cells[:600].mean(axis=0)
    outputs = model.intervene_proba(X, [], [], residual=residual)
    for output, column in (None, outputs.argmax(axis=1)), (1, 1):
        table = model.explain(X, output=output, residual=residual)
        assert list(table.columns) == ["row", "concept_group", "value", "effect"]
        for group, rows in table.groupby("concept_group"):
            typical = model.intervene_proba(X, [group], means, residual=residual)
            np.testing.assert_allclose(
                rows["effect"], (outputs - typical)[range(20), column], atol=1e-9
            )
    values = table.pivot(index="row", columns="concept_group", values="value")
    assert np.mean(values["food"] == reviews.table["food"][:20]) > 0.9
    np.testing.assert_allclose(values["loud"].astype(float), model.transform(X)[:, 3])


def test_a_regressors_effect_has_a_closed_form(reviews, linear):
    model = AnyCBMRegressor(**linear).fit(reviews.stack, reviews.cells[:, 3:5] * [10, 1])
    effects = model.explain(reviews.X, output=0).query("concept_group == 'loud'")["effect"]
    expected = 10 * (model.transform(reviews.X)[:, 3] - reviews.cells[:, 3].mean())
    np.testing.assert_allclose(effects, expected, atol=1e-4)
    with pytest.raises(ValueError, match=r"output=None.*from 0 to 1"):
        model.explain(reviews.X)
