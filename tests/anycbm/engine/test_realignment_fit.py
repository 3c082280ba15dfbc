"""Realignment's clusters, steps and trust, on labels whose structure is known."""

import numpy as np
import pytest
from scipy.stats import norm

from skanycbm._anycbm.engine import realignment
from skanycbm._anycbm.engine.realignment import Clusters, Realignment
from skanycbm._data.concepts.kinds import DECILES, Column, Profile
from skanycbm._data.concepts.schema import Schema

N = 4000


def fitted(labels, predicted, weights=None):
    n_samples, n_concepts = labels.shape
    schema = Schema([Column(name=str(j), kind="binary", labels=[0, 1]) for j in range(n_concepts)])
    ones = np.ones(n_concepts)
    deciles = np.zeros((len(DECILES), n_concepts))
    profile = Profile(np.nanmean(labels, axis=0), ones, deciles, ones > 0, ones)
    weights = np.ones(n_samples) if weights is None else weights
    split = np.split(np.arange(n_samples), 2)
    return realignment.fit_clusters(
        schema, profile, labels, predicted, weights, split, np.random.default_rng(0)
    )


def coins(n_concepts):
    return np.random.default_rng(1).integers(2, size=(N, n_concepts)).astype(float)


def test_each_distinct_row_is_a_cluster_with_its_weight():
    labels = coins(2)
    weights = 1 + 3 * labels[:, 0]
    clusters = fitted(labels, np.full((N, 2), 0.5), weights).clusters
    sizes = dict(zip(map(tuple, clusters.centres), clusters.sizes, strict=True))
    assert len(sizes) == 4
    for centre, size in sizes.items():
        is_member = (labels == centre).all(axis=1)
        assert size == pytest.approx(weights[is_member].sum() / weights.mean())


def test_many_distinct_rows_are_clustered_around_their_means():
    labels = coins(12)
    clusters = fitted(labels, np.full((N, 12), 0.5)).clusters
    assert len(clusters.sizes) <= realignment.MAX_CLUSTERS
    np.testing.assert_allclose(clusters.sizes @ clusters.centres / N, labels.mean(0), atol=1e-5)


def test_a_correction_moves_a_twin_and_leaves_a_stranger():
    labels = coins(2)[:, [0, 0, 1]]
    model, doubt = fitted(labels, np.full((N, 3), 0.5)), np.full((1, 3), 0.5)
    given = np.array([[1, np.nan, np.nan]])
    _, twin, stranger = model.correct(doubt, given, realign=True, auto_trust=False)[0]
    assert twin > 0.95
    assert stranger == pytest.approx(0.5, abs=0.03)


def test_each_concept_follows_as_far_as_that_helps_it():
    """All are twins in the clustered rows. In the held-out ones, the last goes its own way."""
    labels = coins(2)[:, [0, 0, 0, 0, 1]]
    labels[: N // 2, 4] = labels[: N // 2, 0]
    follow = fitted(labels, np.full((N, 5), 0.5)).clusters.follow
    assert follow[:4].min() > follow[4] + 0.3


@pytest.mark.parametrize("flipped", [0.0, 0.1, 0.25, 0.5])
def test_trust_is_the_square_of_a_labels_predictable_share(flipped):
    """The encoder knows the truth, and the labels are flipped at random."""
    truth = coins(3)
    labels = np.where(np.random.default_rng(2).random((N, 3)) < flipped, 1 - truth, truth)
    trust = fitted(labels, truth.clip(flipped, 1 - flipped)).clusters.trust
    explained = 1 - 4 * ((labels - truth.clip(flipped, 1 - flipped))[N // 2 :] ** 2).mean(axis=0)
    np.testing.assert_allclose(trust, explained**2, atol=0.03)


def test_a_quantitys_likelihood_is_that_of_a_normal_distribution():
    schema = Schema([Column(name="length", kind="continuous", labels=[])])
    centres, within, given = np.array([[-0.4], [0.1], [0.6]]), np.array([0.05]), np.array([[0.3]])
    clusters = Clusters(centres, np.full(3, 1e6), 1.0, 1.0, within, np.ones(1), np.ones(1))
    likelihood = Realignment(schema, None, clusters).log_likelihood(given, 1.0)[0]
    expected = norm.logpdf(0.3, centres[:, 0], np.sqrt(within))
    np.testing.assert_allclose(np.diff(likelihood), np.diff(expected), atol=1e-4)
