"""What a dictionary finds, on what scale, and what it refuses."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn.base import clone
from sklearn.cluster import DBSCAN, AgglomerativeClustering, KMeans
from sklearn.decomposition import NMF, PCA, KernelPCA
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits

from skanycbm import AnyCBMClassifier, ConceptDictionary, LayerStack, extract_layers


@pytest.fixture(scope="module")
def blobs():
    rng = np.random.default_rng(0)
    kinds = rng.integers(6, size=900)
    return 2 + np.eye(20)[kinds] + rng.normal(0, 0.03, (900, 20)), kinds


def matches(table, truth):
    """Whether each true column is one of the table's, cut at 0.5."""
    present = np.asarray(table) >= 0.5
    return all((present == column[:, None]).all(axis=0).any() for column in truth.T)


def test_planted_clusters_are_found_and_are_stable(blobs):
    X, kinds = blobs
    dictionary = ConceptDictionary(6, random_state=0).fit(X)
    values = dictionary.transform(X)
    assert matches(values, np.eye(6, dtype=bool)[kinds])
    assert 0 < values.min() < np.median(values) < 0.1
    np.testing.assert_allclose(
        [np.median(column[column >= 0.5]) for column in values.T], 0.9, atol=0.01
    )
    assert dictionary.stability_.min() > 0.99
    assert (np.diff((values >= 0.5).sum(axis=0)) <= 0).all()


def test_noise_is_not_stable_and_yet_every_concept_crosses_a_half():
    X = np.random.default_rng(0).normal(size=(600, 100))
    dictionary = ConceptDictionary(20, random_state=0).fit(X)
    assert dictionary.stability_.max() < 0.6
    shares = (dictionary.transform(X) >= 0.5).mean(axis=0)
    assert 0 < shares.min() <= shares.max() < 0.2


def test_copies_of_rows_feign_stability_unless_they_are_grouped():
    X = np.random.default_rng(0).normal(size=(30, 100)).repeat(10, axis=0)
    dictionary = ConceptDictionary(10, random_state=0)
    grouped = dictionary.fit(X, groups=np.arange(300) // 10).stability_.mean()
    assert grouped < dictionary.fit(X).stability_.mean() - 0.1


def test_the_objective_is_as_good_as_that_of_scikit_learns_k_means():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 16))[rng.integers(40, size=6000)] + rng.normal(0, 0.7, (6000, 16))
    dictionary = ConceptDictionary(20, random_state=0).fit(X)
    units = (X - dictionary.mean_) / np.linalg.norm(X - dictionary.mean_, axis=1, keepdims=True)
    centres = KMeans(20, random_state=0).fit(units).cluster_centers_
    centres /= np.linalg.norm(centres, axis=1, keepdims=True)
    ours, theirs = (
        (units @ fitted.T).max(axis=1).mean() for fitted in (dictionary.components_, centres)
    )
    assert ours > 0.98 * theirs


def test_each_piece_of_a_thing_that_is_cut_up_covers_it():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6400, 30))
    X[:100, 0] += 12
    pieces = np.eye(30)[0] + 0.2 * np.eye(30)[1:5]
    dictionary = ConceptDictionary(method=np.vstack([pieces, rng.normal(size=(40, 30))])).fit(X)
    assert (dictionary.transform(X)[:100, :4] >= 0.5).mean() > 0.95


def test_a_few_very_long_rows_do_not_hide_the_others(blobs):
    X, kinds = blobs[0].copy(), blobs[1].copy()
    X[::30], kinds[::30] = 3000 * np.eye(20)[19], 6
    dictionary = ConceptDictionary(7, random_state=0).fit(X)
    assert adjusted_rand_score(kinds, dictionary.transform(X).argmax(axis=1)) > 0.99


def test_a_seed_gives_the_same_bits_on_any_number_of_threads_and_from_disk(tmp_path):
    np.save(tmp_path / "layer.npy", X := np.random.default_rng(0).normal(size=(9000, 40)))
    with threadpool_limits(1):
        first = ConceptDictionary(8, random_state=0).fit(X)
    with threadpool_limits(2):
        again = clone(first).fit(LayerStack.open(tmp_path / "layer.npy"))
    np.testing.assert_array_equal(again.components_, first.components_)
    np.testing.assert_array_equal(again.stability_, first.stability_)
    other = ConceptDictionary(8, random_state=1).fit(X)
    assert not np.allclose(other.components_, first.components_)


def test_a_mapped_layer_is_never_read_whole(tmp_path):
    X = np.random.default_rng(0).standard_normal((200_000, 64), np.float32)
    np.save(tmp_path / "layer.npy", X)
    tracemalloc.start()
    ConceptDictionary(8, random_state=0).fit(LayerStack.open(tmp_path / "layer.npy"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 3


def test_a_samples_label_is_its_strongest_token_and_special_tokens_have_none(words):
    values, table = words.dictionary.transform(words.stack), words.dictionary.label(words.stack)
    assert not values[words.stack.tokens["special"]].any()
    np.testing.assert_allclose(table, pd.DataFrame(values).groupby(words.stack.groups).max(), 1e-5)
    assert matches(table, words.has)


def test_labels_of_some_rows_in_any_order_keep_their_samples_and_ids(words, monkeypatch):
    monkeypatch.setattr("skanycbm._numerics.blocks.BLOCK_SIZE", 1000)
    stack = LayerStack(words.stack, ids=[f"r{sample}" for sample in range(240)])
    rows = np.random.default_rng(0).permutation(np.flatnonzero(stack.groups % 3 == 1))
    table = words.dictionary.label(stack[rows])
    pd.testing.assert_frame_equal(table, words.dictionary.label(stack)[1::3], atol=1e-5)
    assert table.index[0] == "r1"
    assert len(LayerStack(stack[rows], concepts=table).concepts) == len(rows)


def test_a_decomposition_gives_its_own_components_turned_to_their_longer_tails():
    rng = np.random.default_rng(0)
    X = -rng.exponential(size=(2000, 3)) * [4, 2, 1]
    dictionary = ConceptDictionary(method=PCA(2)).fit(X)
    np.testing.assert_allclose(np.abs(dictionary.components_), np.abs(PCA(2).fit(X).components_))
    assert dictionary.components_[0, 0] < -0.99
    assert dictionary.stability_.min() > 0.95


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("method", [AgglomerativeClustering(6), DBSCAN(), NMF(6, init="nndsvd")])
def test_other_methods_find_the_planted_clusters(blobs, method):
    X = (blobs[0] - 2).clip(min=0)
    dictionary = ConceptDictionary(method=method, random_state=0).fit(X)
    assert adjusted_rand_score(blobs[1], dictionary.transform(X).argmax(axis=1)) == 1
    assert not hasattr(method, "n_features_in_")


def test_given_directions_keep_their_order_and_one_that_no_row_has_stays_absent(blobs):
    X, directions = np.pad(blobs[0], ((0, 0), (0, 1))), 3 * np.eye(21)[[4, 20, 1]]
    dictionary = ConceptDictionary(method=directions).fit(X)
    expected = np.column_stack([blobs[1] == 4, np.zeros(900), blobs[1] == 1])
    np.testing.assert_array_equal(dictionary.transform(X) >= 0.5, expected)
    assert np.isnan(dictionary.stability_).all()
    assert directions.max() == 3


def test_it_works_in_a_search_and_as_a_frozen_labeler(blobs, linear):
    X, kinds = blobs
    pipeline = make_pipeline(ConceptDictionary(random_state=0), LogisticRegression())
    search = GridSearchCV(pipeline, {"conceptdictionary__n_concepts": [1, 6]}, cv=2).fit(X, kinds)
    assert search.best_score_ == 1
    dictionary = search.best_estimator_[0].rename({"concept0": "first"})
    model = AnyCBMClassifier(labeler=FrozenEstimator(dictionary), **linear).fit(X, kinds)
    assert model.concept_names_[0] == "first"
    assert model.score(X, kinds) == 1
    assert dictionary.set_output(transform="pandas").transform(X).columns[0] == "first"


def test_a_saved_dictionary_is_plain_arrays(words):
    named = words.dictionary.name(words.stack, texts=words.texts)
    saved, trusted = skops.io.dumps(named), ["skanycbm.ConceptDictionary"]
    assert skops.io.get_untrusted_types(data=saved) == trusted
    for loaded in skops.io.loads(saved, trusted=trusted), pickle.loads(pickle.dumps(named)):
        pd.testing.assert_frame_equal(loaded.label(words.stack), named.label(words.stack))


@pytest.mark.parametrize(
    ("options", "rows", "message"),
    [
        (
            {"n_concepts": 11},
            np.eye(10),
            "10 samples or tokens, which is too few for n_concepts=11",
        ),
        ({"n_concepts": 2}, np.ones((10, 3)), "X is the same in every row"),
        ({"n_concepts": 0}, np.eye(10), "n_concepts=0 is not valid"),
        ({"n_concepts": 10**6}, np.eye(10), "from 1 to 8192"),
        ({"method": "pca"}, np.eye(10), "method='pca' is not valid"),
        ({"method": PCA}, np.eye(10), "is not valid"),
        ({"method": np.eye(3)}, np.eye(10), r"shape \(3, 3\), but the layer has 10"),
        ({"method": [[np.nan] * 10]}, np.eye(10), "method contains NaN"),
        ({"method": KernelPCA()}, np.eye(10), "has no components_"),
        ({"method": DBSCAN()}, np.eye(10), "no row in a cluster"),
    ],
)
def test_what_cannot_be_fitted_is_refused(options, rows, message):
    with pytest.raises(ValueError, match=message):
        ConceptDictionary(**options).fit(rows)


def test_what_is_fitted_otherwise_than_asked_is_warned_of():
    X = np.eye(3).repeat(20, axis=0)
    with pytest.warns(UserWarning, match="only 3 directions"):
        assert ConceptDictionary(8).fit(X).transform(X).shape == (60, 3)
    with pytest.warns(UserWarning, match="n_concepts=8 has no effect"):
        ConceptDictionary(8, method=PCA(2)).fit(X)
    with pytest.warns(UserWarning, match="cannot be fitted on half"):
        ConceptDictionary(method=PCA(8)).fit(np.eye(10))


def test_a_stack_from_another_layer_pool_or_network_is_noticed():
    import torch

    torch.manual_seed(0)
    nets, batch = [torch.nn.Sequential(torch.nn.Linear(3, 4)) for _ in "ab"], torch.randn(20, 5, 3)
    dictionary = ConceptDictionary(2).fit(extract_layers(nets[0], [batch], "0", pool="tokens"))
    with pytest.raises(ValueError, match="other weights"):
        dictionary.label(extract_layers(nets[1], [batch], "0", pool="tokens"))
    with pytest.raises(ValueError, match="pool='mean', but had pool='tokens'"):
        dictionary.label(extract_layers(nets[0], [batch], "0"))
    with pytest.raises(ValueError, match="layer='0' is not in X"):
        dictionary.label(extract_layers(nets[0], [batch], "0:input", pool="tokens"))
