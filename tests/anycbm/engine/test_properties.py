"""Seeded properties that hold for any fitted model and any correction."""

import copy

import joblib
import numpy as np
import pytest

from skanycbm import AnyCBMClassifier, ConceptProbe, LayerStack, audit, intervention_curve
from skanycbm._numerics import blocks


@pytest.fixture(scope="module", params=[((), "full"), ((16,), "full"), ((16,), "auto")], ids=str)
def fitted(request, reviews):
    hidden, trust = request.param
    sizes = {"encoder_hidden_layer_sizes": hidden, "decoder_hidden_layer_sizes": hidden}
    model = AnyCBMClassifier(reviews.head, trust=trust, random_state=0, **sizes)
    model.set_params(max_iter=5 if hidden else "auto")
    return model.fit(reviews.stack)


@pytest.fixture(params=range(4))
def case(request, reviews):
    """Rows, a random mask, their true values and options."""
    rng = np.random.default_rng(request.param)
    rows = rng.choice(900, 50)
    options = {"residual": ["drop", "keep"][request.param % 2], "realign": request.param > 1}
    return reviews.X[rows], rng.random((50, 6)) < 0.3, reviews.cells[rows], options


def test_row_order_and_batch_size_change_nothing(fitted, case, monkeypatch):
    *arrays, options = case
    whole, order = (
        fitted.intervene_proba(*arrays, **options),
        np.random.default_rng(0).permutation(50),
    )
    asked = fitted.suggest(*arrays, policy="random", **options)
    shuffled = fitted.intervene_proba(*(array[order] for array in arrays), **options)
    np.testing.assert_allclose(shuffled, whole[order], atol=1e-5)
    monkeypatch.setattr(blocks, "BLOCK_SIZE", 7 * 1024)
    np.testing.assert_allclose(fitted.intervene_proba(*arrays, **options), whole, atol=1e-5)
    np.testing.assert_array_equal(fitted.suggest(*arrays, policy="random", **options), asked)


def test_dtype_and_memory_layout_change_nothing(fitted, case):
    X, *corrections, options = case
    half = X.astype(np.float16)
    expected = fitted.intervene_proba(half.astype(float), *corrections, **options)
    for same in half, np.asfortranarray(half), half.astype(np.float32), half.astype(">f4"):
        probabilities = fitted.intervene_proba(same, *corrections, **options)
        np.testing.assert_allclose(probabilities, expected, atol=1e-4)


def test_probabilities_stay_valid_even_far_from_the_data(fitted, case):
    X, mask, values, options = case
    for scale in 1, 1e4:
        outputs = fitted.intervene_proba(X * scale, mask, 1 - values, **options)
        for probabilities in outputs, fitted.transform(X * scale)[:, :3]:
            assert (probabilities >= 0).all()
            np.testing.assert_allclose(probabilities.sum(axis=1), 1)


def test_corrections_are_idempotent(fitted, case):
    """Saying what the model already believes changes nothing, and neither does saying it twice."""
    X, mask, _, options = case
    residual = {"residual": options["residual"]}
    agreed = fitted.intervene_proba(X, mask, fitted.transform(X), **residual)
    np.testing.assert_allclose(agreed, fitted.intervene_proba(X, [], [], **residual), atol=1e-9)
    # The concepts that a correction leaves, the other levels' shares included, are a fixed point.
    once = fitted.transform(X)
    once[:, 1:3] *= 0.7 / once[:, 1:3].sum(axis=1, keepdims=True)
    once[:, 0] = 0.3
    exact = copy.copy(fitted).set_params(trust="full")
    np.testing.assert_allclose(
        exact.intervene_proba(X, np.ones(6, bool), once, **residual),
        exact.intervene_proba(X, {"food::Negative": 0.3}, **residual),
    )


def test_column_order_changes_nothing(reviews, fitted):
    table = reviews.table
    np.testing.assert_array_equal(
        fitted.intervene_proba(reviews.X, ["view", "food"], table.iloc[:, ::-1]),
        fitted.intervene_proba(reviews.X, ["food", "view"], table),
    )
    first = ConceptProbe(C=1).set_output(transform="pandas").fit_transform(reviews.X, table)
    second = ConceptProbe(C=1).set_output(transform="pandas")
    second = second.fit_transform(reviews.X[::-1, ::-1], table.iloc[::-1, ::-1])
    np.testing.assert_allclose(second[first.columns][::-1], first, atol=1e-6)


@pytest.mark.parametrize("hidden", [(), (8,)])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_inputs_are_never_modified_or_kept(reviews, dtype, hidden):
    X, y, weights = reviews.X[:200].astype(dtype), reviews.y[:200].copy(), np.ones(200)
    table, cells = reviews.table[:200].mask(np.eye(200, 4, dtype=bool)), reviews.cells[:200].copy()
    inputs = X, y, weights, table, cells, reviews.head
    before = joblib.hash(inputs)
    sizes = {"encoder_hidden_layer_sizes": hidden, "decoder_hidden_layer_sizes": hidden}
    model = AnyCBMClassifier(reviews.head, max_iter=2 if hidden else "auto", **sizes)
    model.fit(LayerStack({"final": X}), y, weights, concepts=table)
    state = joblib.hash(model)
    model.intervene(X, np.ones(6, bool), cells, residual="keep", realign=True)
    model.explain(X, residual="keep")
    audit(model, X, table, y, residual="keep")
    intervention_curve(model, X, table, y, policy="expected_change")
    assert joblib.hash(inputs) == before
    X[:] = 0
    assert joblib.hash(model) == state
