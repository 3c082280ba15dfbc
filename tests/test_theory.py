"""The two theorems of docs/theory.md, each beside a case where its premise fails."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist

from skanycbm import AnyCBMRegressor

N_CONCEPTS = 3
CORNERS = np.array(list(product([0.0, 1.0], repeat=N_CONCEPTS)))
CONCEPTS = CORNERS.repeat(50, axis=0)
DIRECTIONS = np.linalg.qr(np.random.default_rng(0).normal(size=(6, 6)))[0]
"""Orthonormal, so that embeddings are as far apart as their concept vectors."""


@pytest.fixture(params=[(), (64,)], ids=["linear", "mlp"])
def model(request):
    return AnyCBMRegressor(
        encoder_hidden_layer_sizes=request.param,
        decoder_hidden_layer_sizes=request.param,
        max_iter=20 if request.param else "auto",
        random_state=0,
    )


@pytest.fixture
def varied():
    """Embeddings that also vary in three directions of which no concept speaks."""
    rest = np.random.default_rng(1).normal(scale=0.5, size=(len(CONCEPTS), 3))
    return np.hstack([CONCEPTS, rest]) @ DIRECTIONS


def n_distinct(embeddings):
    # Equal inputs may differ in their last bits, by their place in a matrix product.
    close = np.abs(embeddings[:, None] - embeddings).max(axis=2) < 1e-5
    return len(np.unique(close.argmax(axis=1)))


def test_an_exact_detour_separates_its_concept_vectors(model):
    X, distinct = CONCEPTS @ DIRECTIONS[:3], CORNERS @ DIRECTIONS[:3]
    model.fit(X, concepts=CONCEPTS)
    assert_allclose(model.predict(X), X, atol=0.05)
    read = model.transform(distinct)
    assert pdist(read).min() > 0.9
    assert pdist(model.decode(read)).min() > 0.9


def test_a_detour_to_another_layer_may_be_exact_and_merge_concept_vectors(model):
    X, target = CONCEPTS @ DIRECTIONS[:3], CONCEPTS[:, :2] @ DIRECTIONS[:2]
    model.fit(X, target, concepts=CONCEPTS)
    assert_allclose(model.predict(X), target, atol=0.05)
    read = model.transform(CORNERS @ DIRECTIONS[:3])
    assert pdist(read).min() > 0.9
    assert (pdist(model.decode(read)) < 0.05).sum() == 4


def test_hard_concepts_decode_to_at_most_two_to_the_k_embeddings(model, varied):
    soft = model.fit(varied, concepts=CONCEPTS).transform(varied)
    assert n_distinct(varied) == len(varied)
    assert n_distinct(model.decode(soft.round())) == 2**N_CONCEPTS
    between = np.random.default_rng(2).random(soft.shape)
    assert n_distinct(model.decode(between)) == len(varied)


def test_the_residual_is_the_variation_that_concepts_do_not_name(model, varied):
    model.fit(varied, concepts=CONCEPTS)
    means = varied.reshape(len(CORNERS), -1, 6).mean(axis=1).repeat(50, axis=0)
    least = np.mean((varied - means) ** 2)
    assert least * 0.999 < np.mean((varied - model.decode(CONCEPTS)) ** 2) < least * 1.05
    assert_allclose(model.intervene(varied, [], None, residual="keep"), varied, atol=1e-6)
