"""Arguments that do not match the fit, and results that would mislead without a word."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.decomposition import NMF
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer
from torch import nn

from skanycbm import (
    AnyCBMRegressor,
    ConceptEraser,
    ConceptProbe,
    LayerSelector,
    LayerStack,
    concept_scorer,
    extract_layers,
)


@pytest.mark.parametrize("kind", ["probe", "anycbm", "eraser"])
def test_a_stack_that_was_extracted_otherwise_is_refused(linear, kind):
    torch.manual_seed(0)
    net, other = (nn.Sequential(nn.Linear(8, 16), nn.Tanh()) for _ in range(2))
    inputs, new = torch.randn(2, 1000, 6, 8)
    model = {
        "probe": ConceptProbe(C=1.0),
        "anycbm": AnyCBMRegressor(C=1.0, **linear),
        "eraser": ConceptEraser(keep_task=False, random_state=0),
    }[kind].fit(extract_layers(net, [inputs], "1", pool="last", concepts=inputs[:, -1, 0] > 0))
    model.transform(extract_layers(net, [new], "1", pool="last"))
    with pytest.raises(ValueError, match="with pool='mean', but had pool='last' in fit"):
        model.transform(extract_layers(net, [new], "1"))
    with pytest.raises(ValueError, match="from a network with other weights"):
        model.transform(stack := extract_layers(other, [new], "1", pool="last"))
    assert len(model.transform(stack["1"])) == 1000


@pytest.mark.parametrize("form", [dict, pd.DataFrame, np.asarray, lambda y: y.to_numpy().tolist()])
def test_a_probe_refuses_a_y_beside_another_table(form):
    X = np.random.default_rng(0).normal(size=(60, 2))
    table, other = (pd.DataFrame({"first": column > 0}) for column in X.T)
    stack, probe = LayerStack({"a": X}, concepts=table), ConceptProbe(C=1.0)
    assert probe.fit(stack, dict(table)).score(stack, table) > 0.99
    for call in probe.score, partial(concept_scorer, probe), probe.fit:
        with pytest.raises(ValueError, match="y differs from the table"):
            call(stack, form(other))


def test_a_probe_behind_a_selector_is_scored_on_the_y_that_it_learnt():
    X = np.random.default_rng(0).normal(size=(60, 2))
    stack, y = LayerStack({"a": X}, concepts=X[:, 0] > 0), X[:, 1] > 0
    pipeline = make_pipeline(LayerSelector("a"), ConceptProbe(C=1.0)).fit(stack, y)
    assert concept_scorer(pipeline, stack, y) > 0.99


@pytest.mark.parametrize("columns", [0, slice(2)])
def test_a_probe_that_learnt_the_table_is_not_scored_on_the_task(columns):
    X = np.random.default_rng(0).normal(size=(60, 3))
    table, y = X[:, columns] > 0, X[:, 2] > 0
    stack = LayerStack({"a": X}, concepts=table)
    pipeline = make_pipeline(LayerSelector("a"), ConceptProbe(C=1.0))
    pipeline.fit(stack, y, conceptprobe__concepts=table)
    assert concept_scorer(pipeline, stack, y) > 0.99


def test_a_probe_takes_the_stacks_own_table_as_an_array():
    X = np.random.default_rng(0).normal(size=(60, 2))
    stack = LayerStack({"a": X}, concepts=pd.DataFrame(X > 0, columns=["red", "round"]))
    probe = ConceptProbe(C=1.0).fit(stack, X > 0)
    assert list(probe.concept_names_) == ["red", "round"]
    assert probe.score(stack, X > 0) > 0.99


@pytest.mark.parametrize("scale", [0.01, 100])
def test_a_transformers_numbers_are_quantities_at_any_scale(linear, scale):
    rng = np.random.default_rng(0)
    X = scale * rng.random((200, 4)) @ rng.random((4, 10))
    model = AnyCBMRegressor(labeler=NMF(4, tol=0.05), **linear).fit(X)
    assert {column["kind"] for column in model._columns} == {"continuous"}


def test_a_labeler_of_zeros_and_ones_or_of_concepts_stays_binary(reviews, linear):
    probe = FrozenEstimator(ConceptProbe(C=0.01).fit(reviews.X, reviews.cells))
    for labeler in Binarizer(threshold=5.5), probe:
        model = AnyCBMRegressor(labeler=labeler, **linear).fit(reviews.X[:, :8])
        assert {column["kind"] for column in model._columns} == {"binary"}


def test_a_list_of_one_value_for_many_rows_is_refused(reviews, model):
    with pytest.raises(ValueError, match="list of one value for 'loud', but X has 900 rows"):
        model.intervene(reviews.X, {"loud": [1]})


def test_the_scorer_sees_through_a_frozen_estimator(reviews):
    probe = ConceptProbe(C=1.0).fit(reviews.stack)
    assert concept_scorer(FrozenEstimator(probe), reviews.stack) == probe.score(reviews.stack)


def test_a_concept_that_copies_a_column_warns_if_others_go_with_it(linear):
    """The head never receives age, yet the decoder moves income along with it."""
    age, noise = np.random.default_rng(0).normal(size=(2, 1000))
    model = AnyCBMRegressor(lambda X: 2 * X[:, 1], concept_types="continuous", **linear)
    X = np.c_[age, 0.8 * age + 0.6 * noise]
    with pytest.warns(UserWarning, match="'age' is a copy of a column of X.*pairs="):
        model.fit(X, concepts={"age": np.where(noise > 1, np.nan, 40 + 10 * age)})
    model.fit(np.c_[age, noise], concepts={"age": age})
    model.fit(X, concepts={"age": age, "income": X[:, 1]})
