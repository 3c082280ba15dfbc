"""Exact corrections must not lower accuracy where the residual is kept."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.utils import Bunch

from skanycbm import AnyCBMClassifier, AnyCBMRegressor, audit, intervention_curve


def nearest(centres):
    return centres, -np.square(centres).sum(axis=1) / 2


@pytest.fixture(scope="module")
def species():
    """About as many concepts as species, so that their labels are nearly collinear."""
    rng = np.random.default_rng(0)
    centres, traits = rng.normal(size=(40, 48)), rng.random((40, 40)) < 0.3
    y = rng.integers(40, size=1600)
    X = centres[y] + 1.5 * rng.normal(size=(1600, 48))
    return Bunch(X=X, table=pd.DataFrame(traits[y]).add_prefix("trait"), y=y, head=nearest(centres))


@pytest.fixture(scope="module")
def ratings():
    """Stars follow how good three aspects are, and a label says only whether one is good."""
    rng = np.random.default_rng(0)
    aspects = rng.normal(size=(4000, 3))
    X = aspects + 0.5 * rng.normal(size=aspects.shape)
    table = pd.DataFrame(aspects + 0.5 * rng.normal(size=aspects.shape) > 0).add_prefix("good")
    table["good0"] = np.where(table["good0"], "yes, it is", "not at all")
    levels = np.array([-2.0, -1, 0, 1, 2])
    y = abs(aspects.sum(axis=1, keepdims=True) - levels).argmin(axis=1)
    return Bunch(X=X, table=table, y=y, head=(0.8 * np.outer(levels, np.ones(3)), -(levels**2) / 2))


def curve_of(data, **parameters):
    model = AnyCBMClassifier(data.head, **parameters).fit(data.X[:1000], concepts=data.table[:1000])
    new = data.X[1000:], data.table[1000:], data.y[1000:]
    return intervention_curve(model, *new, policy="random", residual="keep").table["score"]


def test_a_linear_decoder_does_not_magnify_the_errors_of_the_readings(species, linear):
    scores = curve_of(species, **linear)
    # A few of the 600 rows change either way at each step.
    assert scores.min() >= scores.iloc[0] - 0.005
    assert scores.iloc[-1] > 0.995


@pytest.mark.parametrize("training", ["independent", "sequential"])
def test_what_the_embedding_holds_already_is_not_added_again(ratings, linear, training):
    scores = curve_of(ratings, training=training, **linear)
    assert scores.min() >= scores.iloc[0]


@pytest.fixture(scope="module")
def mirror(ratings, linear):
    return AnyCBMRegressor(**linear).fit(ratings.X, concepts=ratings.table)


def test_a_correction_counts_in_full_only_against_a_sure_reading(mirror):
    X = np.outer([-8, 0], [0, 1, 0])
    read = mirror.transform(X)
    whole = mirror.decode(np.where([0, 0, 1, 0], 1, read)) - mirror.decode(read)
    share = (mirror.intervene(X, {"good1": 1}, residual="keep") - X)[:, 1] / whole[:, 1]
    # By Bayes' rule, the odds that the row lacks the concept are the encoder's times its R².
    odds = np.sqrt(mirror.concept_trust_[2]) * (1 - read[:, 2]) / read[:, 2]
    np.testing.assert_allclose(share * (1 - read[:, 2]), odds / (1 + odds))
    assert share[0] > 0.999 > 0.7 > share[1]


@pytest.mark.parametrize("realign", [False, True])
def test_every_method_makes_the_same_move(ratings, mirror, linear, realign):
    X, table, y = ratings.X[:200], ratings.table[:200], ratings.y[:200]
    options = {"residual": "keep", "realign": realign}
    moved = mirror.intervene(X, corrections=table, **options)
    net = torch.nn.Sequential(torch.nn.Identity())
    with mirror.attach(net, table, layer="0", realign=realign):
        np.testing.assert_allclose(net(torch.tensor(X)), moved, atol=1e-5)
    shares = mirror.explain(X, output=0, corrections=table, additive=True, **options)
    np.testing.assert_allclose(shares.groupby("row")["effect"].sum(), moved[:, 0], atol=1e-6)

    model = AnyCBMClassifier(ratings.head, **linear).fit(ratings.X, concepts=ratings.table)
    before, after = (model.intervene(X, corrections=given, **options) for given in ({}, table))
    scores = audit(model, X, table, y, **options).table.set_index("check")["score"]
    assert scores["broken"] == pytest.approx(np.mean((before == y) & (after != y)))
    for row, lines in model.counterfactual(X[:20], realign=realign).groupby("row"):
        changes = dict(zip(lines["concept_group"], lines["new_value"], strict=True))
        assert model.intervene(X[[row]], changes, **options) != before[row]
