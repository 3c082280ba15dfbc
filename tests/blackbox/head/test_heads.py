"""Every kind of head gives the black box back, and none is ever changed."""

import copy

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit, softmax
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from skanycbm import AnyCBMClassifier, AnyCBMRegressor, audit, find_shortcuts

# The old weight_norm makes a head that cannot be deep-copied.
pytestmark = pytest.mark.filterwarnings("ignore:.*weight_norm", "ignore:The head gives")


def black_box(model, X):
    return model.intervene_proba(X, [], [], residual="keep")


def logistic():
    return LogisticRegression(max_iter=2000)


def torch_head(dtype=torch.float32):
    torch.manual_seed(0)
    return torch.nn.Sequential(
        torch.nn.ReLU(inplace=True),
        torch.nn.BatchNorm1d(8),
        torch.nn.Dropout(0.5),
        torch.nn.utils.weight_norm(torch.nn.Linear(8, 3)),
    ).to(dtype)


@pytest.mark.parametrize("kind", ["estimator", "pipeline", "frozen"])
def test_estimator_heads(reviews, linear, kind):
    X, y = reviews.X, np.array(["bad", "good", "meh"])[reviews.y]
    head = make_pipeline(StandardScaler(), logistic()).fit(X, y)
    if kind == "estimator":
        head = logistic().fit(X, y)
    elif kind == "frozen":
        head = FrozenEstimator(head)
    model = AnyCBMClassifier(head, **linear).fit(reviews.stack, y)
    assert list(model.classes_) == ["bad", "good", "meh"]
    np.testing.assert_array_equal(black_box(model, X), head.predict_proba(X))
    assert model.score(X) > 0.9


@pytest.mark.parametrize("kind", ["pair", "tensors", "logits", "proba"])
def test_heads_of_numbers(reviews, linear, kind):
    weight, bias = reviews.head
    head = {
        "pair": reviews.head,
        "tensors": (torch.nn.Parameter(torch.tensor(weight)), torch.tensor(bias)),
        "logits": lambda h: h @ weight.T + bias,
        "proba": lambda h: softmax(h @ weight.T + bias, axis=1),
    }[kind]
    output = "proba" if kind == "proba" else "logits"
    model = AnyCBMClassifier(head, head_output=output, classes=["x", "y", "z"], **linear)
    model.fit(reviews.stack)
    np.testing.assert_array_equal(black_box(model, reviews.X), softmax(reviews.logits, axis=1))
    labels = model.intervene(reviews.X, [], [], residual="keep")
    np.testing.assert_array_equal(labels, np.array(["x", "y", "z"])[reviews.logits.argmax(axis=1)])


@pytest.mark.parametrize("output", ["logits", "proba"])
def test_one_column_means_two_classes(reviews, linear, output):
    def head(h):
        return expit(h[:, 3] - 5.5) if output == "proba" else h[:, 3:4] - 5.5

    model = AnyCBMClassifier(head, head_output=output, **linear).fit(reviews.stack)
    np.testing.assert_allclose(black_box(model, reviews.X)[:, 1], expit(reviews.X[:, 3] - 5.5))


def test_an_estimator_keeps_its_own_decisions(reviews, linear):
    X, y = reviews.X, reviews.y == 1
    strict = FixedThresholdClassifier(logistic(), threshold=0.95).fit(X, y)
    for head in strict, LinearSVC().fit(X, y):
        model = AnyCBMClassifier(head, **linear).fit(reviews.stack)
        np.testing.assert_array_equal(model.intervene(X, [], [], residual="keep"), head.predict(X))


def test_a_head_gets_its_column_names_back(reviews, linear):
    frame = pd.DataFrame(reviews.X, columns=list("abcdefgh"))
    columns = ColumnTransformer([("scaled", StandardScaler(), list("dcba"))])
    head = make_pipeline(columns, logistic()).fit(frame, reviews.y)
    for X in frame, frame[list("hgfedcba")], reviews.X:
        model = AnyCBMClassifier(head, **linear).fit(X, concepts=reviews.table)
        np.testing.assert_allclose(black_box(model, X), head.predict_proba(frame))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_a_torch_head_runs_in_eval_mode_and_is_left_as_found(reviews, linear, dtype):
    head, X = torch_head(dtype), reviews.X - 5
    head[2].eval()
    state, modes = copy.deepcopy(head.state_dict()), [part.training for part in head.modules()]
    model = AnyCBMClassifier(head, **linear)
    search = GridSearchCV(model, {"C": [0.1, 1]}, cv=2, error_score="raise")
    actual = black_box(search.fit(X, concepts=reviews.table).best_estimator_, X)
    assert clone(model).head is search.best_estimator_.head is head
    assert [part.training for part in head.modules()] == modes
    assert all(torch.equal(state[name], value) for name, value in head.state_dict().items())
    np.testing.assert_array_equal(X, reviews.X - 5)
    expected = head.eval()(torch.tensor(X, dtype=dtype)).double().softmax(dim=1)
    np.testing.assert_allclose(actual, expected.detach(), rtol=1e-12)


def test_an_estimator_head_survives_cloning_and_searching(reviews, linear):
    head = logistic().fit(reviews.X, reviews.y)
    fingerprint, model = joblib.hash(head), AnyCBMClassifier(head, **linear)
    GridSearchCV(model, {"C": [0.1, 1]}, cv=2, error_score="raise").fit(reviews.stack, reviews.y)
    assert not any(name.startswith("head__") for name in model.get_params())
    with pytest.raises(ValueError, match=r"head__C.*frozen"):
        model.set_params(head__C=7)
    assert joblib.hash(head) == fingerprint


def test_regression_and_multi_label_heads_go_to_the_regressor(reviews, linear):
    ridge = Ridge().fit(reviews.X, reviews.logits[:, 0])
    tags = MultiOutputClassifier(logistic()).fit(reviews.X, reviews.cells[:, :4])
    for head in ridge, tags:
        model = AnyCBMRegressor(head, **linear).fit(reviews.stack)
        actual = model.intervene(reviews.X, [], [], residual="keep")
        np.testing.assert_array_equal(actual, head.predict(reviews.X))
        with pytest.raises(ValueError, match="Use AnyCBMRegressor"):
            AnyCBMClassifier(head, **linear).fit(reviews.stack)
    with pytest.raises(ValueError, match="Use AnyCBMClassifier"):
        AnyCBMRegressor(logistic().fit(reviews.X, reviews.y)).fit(reviews.stack)


def test_without_a_head_one_is_fitted_on_every_row(reviews, linear):
    few = reviews.table.where(pd.Series(np.arange(900) < 30), axis=0)
    model = AnyCBMClassifier(**linear).fit(reviews.X, reviews.y, concepts=few)
    everyone = AnyCBMClassifier(**linear).fit(reviews.X, reviews.y, concepts=reviews.table)
    np.testing.assert_array_equal(black_box(model, reviews.X), black_box(everyone, reviews.X))
    assert np.mean(black_box(model, reviews.X).argmax(axis=1) == reviews.y) > 0.9


@pytest.mark.parametrize(
    ("head", "message"),
    [
        (logistic(), r"(?s)head failed.*not fitted"),
        ((np.ones((8, 3)), np.zeros(3)), r"\(n_outputs, n_features\)"),
        ((np.ones((3, 8)), np.zeros(1)), "bias has 1 entries for 3 outputs"),
        (lambda h: h[:5], r"head returned shape \(5, 8\) for 900 rows"),
        (lambda h: h.argmax(axis=1), "look like labels"),
        (lambda h: h * np.nan, "head returned NaN"),
        ("head.npz", "head is a str"),
    ],
)
def test_a_head_that_does_not_fit_is_refused(reviews, linear, head, message):
    with pytest.raises((TypeError, ValueError), match=message):
        AnyCBMClassifier(head, **linear).fit(reviews.stack)


def test_a_scaler_before_a_frozen_head_warns(reviews, linear):
    head = reviews.head[0] + [[0], [0], [1]], reviews.head[1] - [0, 0, 43]
    model = AnyCBMClassifier(head, **linear).fit(reviews.X, reviews.y, concepts=reviews.table)
    with pytest.warns(UserWarning, match="no scaler or other transformer"):
        make_pipeline(StandardScaler(), model).fit(
            reviews.X, reviews.y, anycbmclassifier__concepts=reviews.table
        )


def test_a_head_that_ends_in_a_softmax_gets_no_second_one(reviews, linear):
    def head(h):
        return softmax(h @ reviews.head[0].T + reviews.head[1], axis=1)

    model = AnyCBMClassifier(head, **linear).fit(reviews.stack)
    np.testing.assert_allclose(black_box(model, reviews.X), head(reviews.X))


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_a_head_that_was_trained_on_a_pandas_column_of_text(dtype):
    X = np.random.default_rng(0).normal(size=(300, 4))
    y = pd.Series(np.where(X[:, 0] + X[:, 1] > 0, "cat", "dog"), dtype=dtype)
    concepts = X[:, :2] > 0
    head = logistic().fit(X, y)
    model = AnyCBMClassifier(head, max_iter=2, random_state=0).fit(X, y, concepts=concepts)
    assert model.intervene(X, {}, residual="keep").tolist() == head.predict(X).tolist()
    assert "reliance" in audit(model, X, concepts, y=y).table["check"].tolist()
    assert find_shortcuts(head, X, y, concepts=concepts).table["worst_score"].min() > 0.8
