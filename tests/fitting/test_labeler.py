"""scikit-learn estimators that make the concept table."""

import numpy as np
import pytest
import skops.io
from sklearn.cluster import DBSCAN, KMeans
from sklearn.decomposition import PCA
from sklearn.ensemble import IsolationForest
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer, FunctionTransformer

from skanycbm import AnyCBMRegressor

BLOB = np.arange(300) % 3
X = 6 * np.eye(3, 5)[BLOB] + 0.4 * np.random.default_rng(0).normal(size=(300, 5))


@pytest.mark.parametrize(
    "labeler",
    [KMeans(3, n_init=3), GaussianMixture(3), make_pipeline(PCA(2), KMeans(3, n_init=3))],
    ids=lambda labeler: type(labeler).__name__,
)
def test_a_clusterer_is_cloned_seeded_and_kept(linear, labeler):
    model = AnyCBMRegressor(labeler=labeler, **linear).fit(X)
    assert list(model.concept_names_) == ["cluster::0", "cluster::1", "cluster::2"]
    clusters = model.transform(X).argmax(axis=1)
    assert adjusted_rand_score(clusters, BLOB) == 1
    np.testing.assert_array_equal(model.labeler_.predict(X), clusters)
    assert not hasattr(labeler, "n_features_in_")
    for _ in range(3):
        np.testing.assert_array_equal(model.fit(X).labeler_.predict(X), clusters)


def test_rows_outside_every_cluster_are_blank(linear):
    strays = 100 * np.eye(5)
    model = AnyCBMRegressor(labeler=DBSCAN(eps=2), **linear).fit(np.vstack([X, strays]))
    assert list(model.labeler_.labels_[-5:]) == [-1] * 5
    np.testing.assert_allclose(model.concept_means_, [1 / 3] * 3)
    with pytest.raises(ValueError, match="labeler put no row in a cluster"):
        AnyCBMRegressor(labeler=DBSCAN(eps=1e-3), **linear).fit(X)


def test_a_transformer_names_its_concepts(linear):
    model = AnyCBMRegressor(labeler=PCA(2), concept_types="continuous", **linear).fit(X)
    assert list(model.concept_names_) == ["pca0", "pca1"]
    np.testing.assert_allclose(model.transform(X), PCA(2).fit_transform(X), atol=0.01)
    unnamed = make_pipeline(FunctionTransformer(lambda X: X[:, :2]), Binarizer(threshold=3))
    model = AnyCBMRegressor(labeler=unnamed, **linear).fit(X)
    assert list(model.concept_names_) == ["concept0", "concept1"]
    with pytest.raises(ValueError, match=r"labeler's table has the value.*'continuous'"):
        AnyCBMRegressor(labeler=np.negative, **linear).fit(X)


def test_a_frozen_labeler_is_used_as_it_is(linear):
    kmeans, pca = KMeans(3, n_init=3, random_state=0).fit(X), PCA(2).fit(X)
    model = AnyCBMRegressor(labeler=FrozenEstimator(kmeans), **linear).fit(X[100:])
    np.testing.assert_array_equal(model.transform(X).argmax(axis=1), kmeans.labels_)
    model = AnyCBMRegressor(labeler=FrozenEstimator(pca), concept_types="continuous", **linear)
    np.testing.assert_allclose(model.fit(X[100:]).transform(X), pca.transform(X), atol=0.01)


def test_a_search_reaches_the_labeler_and_the_result_saves_without_pickle(linear):
    model = AnyCBMRegressor(labeler=KMeans(n_init=3), **linear)
    best = GridSearchCV(model, {"labeler__n_clusters": [2, 3]}, cv=2).fit(X).best_estimator_
    assert best.labeler_.n_clusters == 3
    saved = skops.io.dumps(best)
    loaded = skops.io.loads(saved, trusted=skops.io.get_untrusted_types(data=saved))
    np.testing.assert_array_equal(loaded.labeler_.predict(X), best.labeler_.predict(X))
    with pytest.warns(UserWarning, match="labeler has no effect"):
        assert best.fit(X, concepts=X[:, :1] > 3).labeler_ is None


@pytest.mark.parametrize("labeler", ["kmeans", KMeans, IsolationForest()])
def test_anything_else_is_refused(labeler):
    with pytest.raises(ValueError, match=r"labeler=.*transformer or clusterer"):
        AnyCBMRegressor(labeler=labeler).fit(X)
