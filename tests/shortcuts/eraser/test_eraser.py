"""The eraser, against planted directions, LEACE's closed form and scikit-learn's tools."""

import numpy as np
import pandas as pd
import pytest
import skops.io
import torch
from sklearn import config_context
from sklearn.covariance import oas
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import Bunch

from skanycbm import ConceptEraser, LayerStack

DIRECTIONS = np.random.default_rng(0).normal(size=(7, 20))
OWN = {"y": [0], "colour": [1], "site": [2, 3, 4], "age": [5], "kept": [6]}
TYPES = {"age": "continuous"}

# These fits draw their held-out rows at random, so that check may warn. test_checks.py tests it.
pytestmark = pytest.mark.filterwarnings("ignore:On held-out rows")


def plant(n=3000, agreement=0.9, seed=0):
    """Every concept goes with y, and adds a direction of its own."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=n)
    colour, kept = y ^ (rng.random((2, n)) > [[agreement], [0.7]])
    site = np.where(rng.random(n) < 0.5, y, rng.integers(3, size=n))
    age = y + rng.normal(size=n)
    causes = np.column_stack([0.15 * y, colour, np.eye(3)[site], age, kept])
    table = {"colour": colour, "site": np.array(list("abc"))[site], "age": 40 + 10 * age}
    X = causes @ DIRECTIONS + 0.3 * rng.normal(size=(n, 20))
    return Bunch(X=X, y=y, table=pd.DataFrame(table | {"kept": kept}))


def surviving(eraser, name):
    """The share of a planted direction's length that comes through the map."""
    planted = DIRECTIONS[OWN[name]]
    planted = planted if len(planted) == 1 else planted[1:] - planted[0]
    moved = eraser.transform(planted) - eraser.transform(0 * planted)
    return np.linalg.norm(moved) / np.linalg.norm(planted)


@pytest.fixture(scope="module")
def data():
    return plant()


@pytest.mark.parametrize("blanks", [0, 0.5])
@pytest.mark.parametrize("erase", ["colour", "site", "age", ["colour", "site", "age"]])
def test_named_concepts_go_and_the_rest_stays(data, erase, blanks):
    table = data.table.mask(np.random.default_rng(1).random(data.table.shape) < blanks)
    eraser = ConceptEraser(erase, concept_types=TYPES, random_state=0).fit(
        data.X, data.y, concepts=table
    )
    tolerance = 0.25 if blanks else 0.1
    for name in table:
        assert surviving(eraser, name) == pytest.approx(float(name not in erase), abs=tolerance)


@pytest.mark.parametrize("columns", ["colour", ["site", "age"]])
def test_with_nothing_kept_it_is_leace(data, columns):
    eraser = ConceptEraser(
        keep_task=False, shrinkage=0, concept_types=TYPES if "age" in columns else None
    )
    eraser.fit(data.X, concepts=data.table[columns])
    Z = pd.get_dummies(pd.DataFrame(data.table[columns]), drop_first=True).to_numpy(float)
    X = data.X - data.X.mean(axis=0)
    variances, vectors = np.linalg.eigh(X.T @ X)
    whiten = vectors / np.sqrt(variances) @ vectors.T
    cross = whiten @ X.T @ Z
    removed = np.linalg.inv(whiten) @ cross @ np.linalg.pinv(cross) @ whiten
    np.testing.assert_allclose(eraser.transform(data.X), data.X - X @ removed.T, atol=1e-7)


@pytest.mark.parametrize("n_labels", [400, 3000])
def test_a_frozen_head_recovers_on_rows_without_the_shortcut(n_labels):
    seen, fit, test = plant(seed=1), plant(seed=2), plant(agreement=0.5, seed=3)
    head = LogisticRegression(C=0.01).fit(seen.X, seen.y)
    colour = fit.table["colour"].where(fit.table.index < n_labels)
    eraser = ConceptEraser(random_state=0).fit(fit.X, fit.y, concepts=colour)
    against = test.table["colour"] != test.y
    before, after = (
        head.score(X[against], test.y[against]) for X in (test.X, eraser.transform(test.X))
    )
    assert after > before + 0.3


def test_a_quantity_is_kept_for_a_regressor():
    rng = np.random.default_rng(0)
    y = rng.normal(size=4000)
    site = y + 0.5 * rng.normal(size=4000)
    X = np.c_[y, site] @ DIRECTIONS[:2] + 0.3 * rng.normal(size=(4000, 20))
    eraser = ConceptEraser(concept_types="continuous").fit(X, y, concepts=site)
    slopes = LinearRegression().fit(np.c_[y, site], eraser.transform(X)).coef_.T
    np.testing.assert_allclose(slopes, [DIRECTIONS[0], np.zeros(20)], atol=0.06)


def test_it_is_searched_in_a_pipeline_before_a_frozen_head(data):
    head = FrozenEstimator(LogisticRegression().fit(data.X, data.y))
    pipeline = make_pipeline(ConceptEraser(concept_types=TYPES), head)
    search = GridSearchCV(
        pipeline,
        {"concepteraser__erase": ["colour", "age"]},
        scoring="accuracy",
        cv=2,
        error_score="raise",
    )
    on_stack = search.fit(LayerStack({"h": data.X}, concepts=data.table), data.y).cv_results_
    with config_context(enable_metadata_routing=True):
        routed = search.fit(data.X, data.y, concepts=data.table).cv_results_
    np.testing.assert_allclose(on_stack["mean_test_score"], routed["mean_test_score"])
    assert len(set(routed["mean_test_score"])) == 2


def test_it_is_saved_with_skops(data):
    eraser = ConceptEraser().fit(data.X, data.y, concepts=data.table["site"])
    loaded = skops.io.loads(skops.io.dumps(eraser), trusted=[ConceptEraser])
    np.testing.assert_array_equal(loaded.transform(data.X), eraser.transform(data.X))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float16, 0.05)])
def test_the_module_matches_transform_on_any_leading_shape(data, dtype, tolerance):
    eraser = ConceptEraser(concept_types=TYPES).fit(data.X, data.y, concepts=data.table)
    erased = eraser.to_torch()(torch.tensor(data.X, dtype=dtype).reshape(30, 100, 20))
    assert erased.dtype == dtype
    np.testing.assert_allclose(erased.reshape(-1, 20), eraser.transform(data.X), atol=tolerance)


@pytest.mark.parametrize("wrap", [lambda x: x, torch.nn.utils.parametrizations.weight_norm])
def test_a_folded_layer_erases_by_its_weights_alone(data, wrap):
    eraser = ConceptEraser(concept_types=TYPES).fit(data.X + 3, data.y, concepts=data.table)
    layer, X = wrap(torch.nn.Linear(20, 3).double()), torch.tensor(data.X + 3)
    before, loaded = layer(X), torch.nn.Linear(20, 3).double()
    loaded.load_state_dict(eraser.fold_into(layer).state_dict())
    torch.testing.assert_close(loaded(X), layer(torch.tensor(eraser.transform(data.X + 3))))
    assert torch.equal(layer(X), before)


def test_what_the_eraser_cannot_go_before_is_refused(data):
    eraser = ConceptEraser(concept_types=TYPES).fit(data.X, data.y, concepts=data.table)
    for layer in torch.nn.Linear(20, 2, bias=False), torch.nn.Sequential(torch.nn.Linear(20, 2)):
        with pytest.raises(ValueError, match="Linear with a bias"):
            eraser.fold_into(layer)
    with pytest.raises(ValueError, match="takes 21 features"):
        eraser.fold_into(torch.nn.Linear(21, 2))
    with pytest.raises(ValueError, match=r"last axis, but got shape \[8, 20, 1, 1\]"):
        eraser.to_torch()(torch.ones(8, 20, 1, 1))


@pytest.mark.parametrize("shrinkage", ["auto", 0])
def test_more_features_than_rows(shrinkage):
    rng = np.random.default_rng(0)
    y, z = rng.integers(2, size=(2, 200))
    X = rng.normal(size=(200, 4096)) + np.outer(z, rng.normal(size=4096))
    X[:, :50] = 3
    erased = ConceptEraser(shrinkage=shrinkage).fit_transform(X, y, concepts=z)
    assert abs(LinearRegression().fit(np.c_[y, z], erased).coef_[:, 1]).max() < 1e-4
    np.testing.assert_allclose(erased[:, :50], 3)


@pytest.mark.parametrize(
    ("parameters", "change", "message"),
    [
        ({}, lambda d: {"y": None}, "y is None.*keep_task=False"),
        ({"erase": "color"}, lambda d: {}, "color.*colour"),
        ({"erase": []}, lambda d: {}, "erase"),
        ({}, lambda d: {"concepts": {"copy": d.y}}, "'copy'.*determined.*Label rows"),
        ({}, lambda d: {"y": 0 * d.y}, "1 class.*Pass rows"),
        ({}, lambda d: {"y": np.arange(len(d.y))}, "task="),
        ({}, lambda d: {"concepts": {"flat": 0 * d.y}}, "'flat'.*one observed value"),
        ({"shrinkage": 2}, lambda d: {}, "shrinkage"),
    ],
)
def test_bad_input_names_the_cause(data, parameters, change, message):
    with pytest.raises(ValueError, match=message):
        ConceptEraser(**parameters).fit(
            data.X, **{"y": data.y, "concepts": data.table[["colour"]]} | change(data)
        )


@pytest.mark.filterwarnings("ignore:'near' cannot be read from X")
def test_a_handful_of_separating_rows_is_a_warning(data):
    with pytest.warns(UserWarning, match="handful.*'near'"):
        ConceptEraser().fit(data.X, data.y, concepts={"near": data.y ^ (np.arange(3000) < 4)})


@pytest.mark.filterwarnings("ignore:'near' cannot be read from X")
def test_copies_of_a_handful_of_rows_are_still_a_handful(data):
    groups = np.arange(300).repeat(10)
    X, y, near = data.X[groups], data.y[groups], data.y[groups] ^ (groups < 4)
    for marked in groups, None:
        with pytest.warns(UserWarning, match="handful of labelled groups.*'near'"):
            ConceptEraser().fit(X, y, concepts={"near": near}, groups=marked)


def test_rows_that_label_nothing_to_erase_are_not_used(data):
    colour = data.table["colour"].where(data.table.index < 400)
    with_blanks = ConceptEraser().fit(data.X, data.y, concepts=colour)
    alone = ConceptEraser().fit(data.X[:400], data.y[:400], concepts=colour[:400])
    assert with_blanks.n_samples_used_ == 400
    np.testing.assert_allclose(with_blanks.transform(data.X), alone.transform(data.X))


def test_kept_columns_of_noise_do_not_dictate_the_reader_of_a_narrow_layer():
    rng = np.random.default_rng(0)
    y, z, *noise = rng.integers(2, size=(6, 20_000))
    X = np.c_[2 * y, 4 * z, np.zeros((20_000, 4))] + rng.normal(size=(20_000, 6))
    table = pd.DataFrame(np.column_stack([z, *noise])).add_prefix("c")
    erased = ConceptEraser("c0").fit_transform(X, y, concepts=table)
    assert erased[:, 1].std() < 0.3


def test_a_seldom_active_unit_is_not_magnified():
    """The last unit goes with the concept in the fitted rows, and then fires far more often."""
    rng = np.random.default_rng(0)
    y, z = rng.integers(2, size=(2, 2000))
    X = np.c_[rng.normal(size=(2000, 5)), 0.01 * (z + rng.normal(size=2000))]
    X[:, 0] += z
    eraser = ConceptEraser(shrinkage=0.15).fit(X, y, concepts=z)
    moved = np.ptp(eraser.transform(np.array([[0] * 6, [0] * 5 + [1.0]])), axis=0)
    assert moved[0] < 0.5


def test_the_automatic_shrinkage_is_scikit_learns_oas():
    rng = np.random.default_rng(0)
    z = rng.integers(3, size=60)
    X = rng.normal(size=(60, 10)) @ rng.normal(size=(10, 10)) + 5 * np.eye(10)[z]
    X = X / X.std(axis=0)
    noise = X - pd.DataFrame(X).groupby(z).transform("mean").to_numpy()
    eraser = ConceptEraser(keep_task=False).fit(X, concepts=pd.Categorical(z))
    assert eraser.shrinkage_ == pytest.approx(oas(noise)[1])
