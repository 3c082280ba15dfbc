"""Fitting realignment and trust, without any task label.

How sharp the prior is, how much the evidence weighs and how far each concept follows are chosen on
rows that the encoder did not see, by how well corrections predict the labels not revealed.
"""

import warnings
from dataclasses import replace
from itertools import product

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from skanycbm._concepts.profile import Profile
from skanycbm._concepts.schema import Schema
from skanycbm._data.folds import Split
from skanycbm._detour.realignment import VARIANCE, Clusters, Realignment, scaled
from skanycbm._solvers.threads import single_threaded_openmp

MAX_CLUSTERS = 400
SHARPNESS = (0.03, 0.06, 0.12, 0.25, 0.5, 1.0)
EVIDENCE = (0.25, 0.5, 1.0, 2.0, 4.0)

MIN_WITHIN = VARIANCE / 16
"""No cluster is taken to be narrower than a quarter of a standard deviation."""


def fit_clusters(
    schema: Schema,
    profile: Profile,
    labels: np.ndarray,
    predicted: np.ndarray,
    weights: np.ndarray,
    split: Split,
    rng: np.random.Generator,
) -> Realignment:
    """Fit on labels with NaN blanks. The `predicted` values are held out on ``split[1]``."""
    labels, predicted = (scaled(schema, profile, x).astype(np.float32) for x in (labels, predicted))
    filled = np.where(np.isnan(labels), predicted, labels)
    assigned, (seen, held) = _cluster(filled, rng), split
    clusters = _tabulate(filled, assigned, weights)
    if len(held):
        trial = Realignment(schema, profile, _tabulate(filled[seen], assigned[seen], weights[seen]))
        tuned = _tune(trial, labels[held], predicted[held], weights[held], rng)
        clusters = tuned._replace(centres=clusters.centres, sizes=clusters.sizes)
    return Realignment(schema, profile, clusters)


def _cluster(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each distinct row is a cluster while they are few; otherwise a few rounds of k-means."""
    as_bytes = np.ascontiguousarray(points).view(np.dtype((np.void, points[0].nbytes)))
    _, first, assigned, counts = np.unique(
        as_bytes.ravel(), return_index=True, return_inverse=True, return_counts=True
    )
    if len(first) <= MAX_CLUSTERS:
        return assigned
    from sklearn.cluster import KMeans

    n_clusters = int(np.clip(len(points) // 10, 40, MAX_CLUSTERS))
    start = points[rng.choice(first, n_clusters, replace=False, p=counts / counts.sum())]
    # On one thread, ties fall the same way on every run.
    with single_threaded_openmp(), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # An empty cluster is simply dropped.
        return KMeans(n_clusters, init=start, max_iter=3, random_state=0).fit_predict(points)


def _tabulate(points: np.ndarray, assigned: np.ndarray, weights: np.ndarray) -> Clusters:
    """The clusters' centres and sizes, with settings that neither realign nor doubt."""
    _, assigned = np.unique(assigned, return_inverse=True)
    sizes = np.bincount(assigned, weights)
    sums = np.column_stack([np.bincount(assigned, weights * column) for column in points.T])
    centres = (sums / sizes[:, None]).astype(np.float32)
    within = np.average((points - centres[assigned]) ** 2, axis=0, weights=weights)
    return Clusters(
        centres=centres,
        sizes=(sizes / weights.mean()).astype(np.float32),
        sharpness=1.0,
        evidence=1.0,
        within=within.clip(min=MIN_WITHIN),
        follow=np.zeros(points.shape[1]),
        trust=np.ones(points.shape[1]),
    )


def _tune(
    model: Realignment,
    labels: np.ndarray,
    predicted: np.ndarray,
    weights: np.ndarray,
    rng: np.random.Generator,
) -> Clusters:
    """Reveal some of each held-out row's concept groups, and predict its other labels."""
    n_groups, affinity = len(model.schema.groups), model.affinity(predicted)
    errors = np.nan_to_num(labels - predicted)
    counted = ~np.isnan(labels) * weights[:, None].astype(np.float32)
    order = rng.random((len(labels), n_groups)).argsort(axis=1)[:, model.schema.group_index]

    def trial(revealed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return model.log_likelihood(np.where(revealed, labels, np.nan), 1.0), counted * ~revealed

    def shift_with(clusters: Clusters, evidence: np.ndarray) -> np.ndarray:
        return replace(model, clusters=clusters).shift(predicted, affinity, evidence)

    # People correct a few concept groups, so that is what the settings are chosen for.
    evidence, hidden = trial(order < rng.integers(1, max(min(n_groups, 7), 2), (len(labels), 1)))
    # A quantity that is read well only loses by moving to a centre, whatever suits the others.
    best, pooling = -1.0, np.where(model.schema.continuous, model.profile.error.clip(max=1) ** 4, 1)
    for sharpness, power in product(SHARPNESS, EVIDENCE):
        candidate = model.clusters._replace(sharpness=sharpness, evidence=power)
        shift = shift_with(candidate, evidence)
        agreement, size = (hidden * shift * errors).sum(axis=0), (hidden * shift**2).sum(axis=0)
        pooled = np.clip(agreement.sum() / (size.sum() + 1e-9), 0, 1)
        if (gain := 2 * pooled * agreement.sum() - pooled**2 * size.sum()) > best:
            # Each concept's least-squares step, drawn towards the step that suits them all.
            pull = size.mean() * pooling
            follow = (agreement + pooled * pull) / (size + pull + 1e-9)
            best, tuned = gain, candidate._replace(follow=follow.clip(0, 1))

    # A label is as reliable as it is predictable from the embedding and the other labels.
    unexplained = np.zeros(labels.shape[1])
    for part in range(min(n_groups, 3)):
        evidence, hidden = trial(order % 3 != part)
        shift = tuned.follow * shift_with(tuned, evidence)
        unexplained += (hidden * (errors - shift) ** 2).sum(axis=0)
    variance = (counted * np.nan_to_num(labels - model.means) ** 2).sum(axis=0)
    # Two positive rows' worth of the average concept steadies the estimate for rare ones.
    prior, average = 2 * weights.mean(), unexplained.sum() / (variance.sum() + 1e-9)
    noise = (unexplained + prior * average) / (variance + prior)
    return tuned._replace(trust=(1 - noise).clip(0, 1) ** 2)
