"""Pipelines, cross-validation and searches, with metadata routing on and off."""

import numpy as np
import pytest
import sklearn
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer, roc_auc_score
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    cross_val_predict,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skanycbm import (
    AnyCBMClassifier,
    AnyCBMRegressor,
    ConceptProbe,
    LayerSelector,
    LayerStack,
    concept_scorer,
)

STRICT = {"cv": 3, "error_score": "raise"}
# scikit-learn 1.6 cannot route params=None.
NO_PARAMS = STRICT | {"params": {}}


@pytest.fixture(params=[False, True], ids=["unrouted", "routed"])
def routing(request):
    with sklearn.config_context(enable_metadata_routing=request.param):
        yield request.param


def test_a_search_over_layer_and_c_picks_the_planted_layer(reviews, routing, tmp_path):
    layers = {name: reviews.stack[name] for name in ("middle", "noise")}
    LayerStack(layers, concepts=reviews.table).save(tmp_path / "layers")
    grid = {"layer": ["noise", "middle"], "C": [1e-4, 1]}
    search = GridSearchCV(ConceptProbe(), grid, n_jobs=2, **STRICT)
    search.fit(LayerStack.open(tmp_path / "layers"))
    assert search.best_params_ == {"layer": "middle", "C": 1}


@pytest.mark.parametrize("scoring", [None, concept_scorer])
def test_a_fixed_target_or_the_concepts_pick_the_layer(reviews, linear, routing, scoring):
    grid = {"layer": ["noise", "middle"], "C": [1e-4, 1]}
    search = GridSearchCV(AnyCBMRegressor(**linear), grid, scoring=scoring, n_jobs=2, **STRICT)
    assert search.fit(reviews.stack).best_params_ == {"layer": "middle", "C": 1}
    assert concept_scorer(search, reviews.stack) > 0.97


@pytest.mark.parametrize("on_stack", [False, True])
def test_cross_val_score_of_nets(reviews, routing, on_stack):
    model = AnyCBMClassifier(reviews.head, max_iter=4, random_state=0)
    X, params = (reviews.stack, {}) if on_stack else (reviews.X, {"concepts": reviews.table})
    assert cross_val_score(model, X, reviews.y, params=params, n_jobs=2, **STRICT).min() > 0.9


def test_pipelines(reviews, linear, routing):
    steps = LayerSelector("middle"), StandardScaler(), ConceptProbe(C=1)
    for scoring in None, concept_scorer:
        pipeline = make_pipeline(*steps)
        scores = cross_val_score(
            pipeline, reviews.stack, reviews.table, scoring=scoring, **NO_PARAMS
        )
        assert scores.min() > 0.97
    bottleneck = make_pipeline(ConceptProbe(layer="middle", C=1), LogisticRegression())
    assert cross_val_score(bottleneck, reviews.stack, reviews.y, n_jobs=2, **NO_PARAMS).min() > 0.9
    pipeline = make_pipeline(LayerSelector("final"), AnyCBMClassifier(reviews.head, **linear))
    params = {"concepts" if routing else "anycbmclassifier__concepts": reviews.table}
    assert cross_val_score(pipeline, reviews.stack, reviews.y, params=params, **STRICT).min() > 0.9


def test_concepts_reach_a_scorer_only_by_routing(reviews, linear, routing):
    model = AnyCBMClassifier(reviews.head, **linear)
    search = GridSearchCV(model, {"C": [1e-4, 1]}, scoring=concept_scorer, **STRICT)
    if routing:
        assert search.fit(reviews.X, reviews.y, concepts=reviews.table).best_score_ > 0.97
    else:
        with pytest.raises(ValueError, match="enable_metadata_routing=True"):
            search.fit(reviews.X, reviews.y, concepts=reviews.table)


def test_routed_groups_reach_the_choice_of_c():
    """Rows repeat within groups, so row folds reward memorising and group folds do not."""
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(40), 6)
    X, y = rng.normal(size=(40, 60))[groups], rng.integers(2, size=(40, 1))[groups]
    search = GridSearchCV(ConceptProbe(random_state=0), {"cv": [3]}, cv=GroupKFold(2))
    assert search.fit(X, y, groups=groups).best_estimator_.C_ >= 10
    with sklearn.config_context(enable_metadata_routing=True):
        assert search.fit(X, concepts=y, groups=groups).best_estimator_.C_ <= 0.1


def test_blanks_survive_default_folds_and_cross_val_predict(reviews, routing):
    labels = np.where(np.arange(900) % 4, reviews.cells[:, 3], np.nan)
    assert cross_val_score(ConceptProbe(C=1), reviews.X, labels, **NO_PARAMS).min() > 0.95
    probabilities = cross_val_predict(
        ConceptProbe(C=1), reviews.X, params={"concepts": labels}, method="predict_proba"
    )
    assert roc_auc_score(reviews.cells[:, 3], probabilities[:, 1]) > 0.95


def test_our_own_folds_shuffle_sorted_data(reviews):
    order = np.argsort(reviews.cells[:, 3])
    X, table = reviews.X[order], reviews.cells[order][:, [4, 3]]
    assert ConceptProbe(cv=2, random_state=0).fit(X, table).C_[1] > 1e-3
    with pytest.warns(UserWarning, match="Shuffle the folds"):
        cross_val_score(ConceptProbe(C=1), X, table[:, 1:], cv=KFold(5))


@pytest.mark.skipif(
    tuple(map(int, sklearn.__version__.split(".")[:2])) < (1, 9), reason="needs scikit-learn 1.9"
)
@pytest.mark.parametrize("scoring", ["roc_auc", "average_precision"])
@pytest.mark.parametrize("columns", [3, [3], [3, 4], [0, 1, 2, 3, 4]])
def test_stock_scorers(reviews, scoring, columns):
    y = reviews.cells[:, columns].astype(int)
    probe = ConceptProbe(C=1).fit(reviews.X, y)
    assert cross_val_score(probe, reviews.X, y, scoring=scoring, **STRICT).min() > 0.95
    assert get_scorer("roc_auc")(probe, reviews.X, y) == pytest.approx(probe.score(reviews.X, y))


def test_pandas_output_is_named_and_leaves_prediction_alone(reviews, linear, model):
    named = AnyCBMClassifier(reviews.head, **linear).set_output(transform="pandas")
    frame = named.fit_transform(reviews.stack[:600])
    assert list(frame.columns) == list(model.concept_names_)
    np.testing.assert_array_equal(named.predict(reviews.X), model.predict(reviews.X))
    np.testing.assert_array_equal(named.decode(frame), model.decode(frame.to_numpy()))
