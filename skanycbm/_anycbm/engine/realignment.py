"""How corrections spread to other concepts and how far they are believed, fitted without any `y`.

The training rows are clustered by their labels. A row's predicted concepts give a prior over the
clusters, its corrections are evidence, and its concepts move by the change in the expected centre.
Within a cluster, a probability is Bernoulli and a quantity Gaussian.

How sharp the prior is, how much the evidence weighs and how far each concept follows are chosen on
rows that the encoder did not see, by how well corrections predict the labels not revealed.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import logit
from sklearn.exceptions import ConvergenceWarning

from skanycbm._data.concepts.kinds import Profile
from skanycbm._data.concepts.schema import Schema
from skanycbm._data.folds import Split
from skanycbm._numerics.backend import Array, library_of
from skanycbm._numerics.stats.controls import sum_by
from skanycbm._numerics.threads import single_threaded_openmp

VARIANCE = 0.25
"""Quantities are centred and scaled to the variance of a fair coin, so that both weigh alike."""

MAX_CLUSTERS = 400
SHARPNESS = (0.03, 0.06, 0.12, 0.25, 0.5, 1.0)
EVIDENCE = (0.25, 0.5, 1.0, 2.0, 4.0)

MIN_WITHIN = VARIANCE / 16
"""No cluster is taken to be narrower than a quarter of a standard deviation."""


class Clusters(NamedTuple):
    """The fitted arrays. The last three have one entry per concept."""

    centres: np.ndarray
    sizes: np.ndarray
    sharpness: float
    """The power of the prior."""
    evidence: float
    """The power of the likelihood."""
    within: np.ndarray
    """The variance within a cluster."""
    follow: np.ndarray
    """The share of its shift that a concept takes."""
    trust: np.ndarray


@dataclass(frozen=True)
class Realignment:
    """Except for `correct` and `realigned`, methods take concepts as `scaled` gives them."""

    schema: Schema
    profile: Profile
    clusters: Clusters

    def correct(
        self, predicted: np.ndarray, given: np.ndarray, *, realign: bool, auto_trust: bool
    ) -> np.ndarray:
        """The concepts after corrections; `given` is NaN where there is none."""
        rows = np.flatnonzero(~np.isnan(given).all(axis=1))
        result = predicted.copy()
        if len(rows) == 0:
            return result
        beliefs, given = predicted[rows], given[rows]
        if realign:
            beliefs = self.realigned(beliefs, given, auto_trust)
        trust = self.clusters.trust if auto_trust else None
        result[rows] = set_given(beliefs, given, self.schema.exclusive, trust)
        return result

    def realigned(self, predicted: np.ndarray, given: np.ndarray, auto_trust: bool) -> np.ndarray:
        """What to believe of every concept, once some are given."""
        read, told = (scaled(self.schema, self.profile, part) for part in (predicted, given))
        evidence = self.log_likelihood(told, self.clusters.trust if auto_trust else 1.0)
        shift = self.clusters.follow * self.shift(read, self.affinity(read), evidence)
        return (predicted + shift * _unit(self.schema, self.profile)).clip(*self.schema.bounds)

    @cached_property
    def means(self) -> np.ndarray:
        return self.clusters.sizes @ self.clusters.centres / self.clusters.sizes.sum()

    def affinity(self, predicted: np.ndarray) -> np.ndarray:
        """The log of how much likelier each cluster's centre is given `predicted` than without."""
        centres, quantity = self.clusters.centres, self.schema.continuous
        slopes = logit(predicted.clip(1e-6, 1 - 1e-6)) - logit(self.means.clip(1e-6, 1 - 1e-6))
        variance = (VARIANCE * self.profile.error**2 + self.clusters.within).clip(max=VARIANCE)
        slopes[:, quantity] = predicted[:, quantity] / variance[quantity]
        bends = centres[:, quantity] ** 2 @ (1 / VARIANCE - 1 / variance[quantity]) / 2
        return slopes.astype(np.float32) @ centres.T + bends.astype(np.float32)

    def log_likelihood(self, given: np.ndarray, credit: np.ndarray | float) -> np.ndarray:
        """That of the given values in each cluster, with each counted `credit` times."""
        known = ~np.isnan(given)
        counts = np.hstack([np.where(known, given, 0) * credit, known * credit])
        return counts.astype(np.float32) @ self._natural_parameters.T

    @cached_property
    def _natural_parameters(self) -> np.ndarray:
        """A value x has the log-likelihood ``a x + b``, up to a term that all clusters share."""
        sizes, quantity = self.clusters.sizes[:, None], self.schema.continuous
        # One made-up row at the overall mean keeps a small cluster from ruling anything out.
        centres = (sizes * self.clusters.centres + self.means) / (sizes + 1)
        rates, within = centres.clip(1e-4, 1 - 1e-4), self.clusters.within
        a = np.where(quantity, centres / within, logit(rates))
        b = np.where(quantity, -(centres**2) / within / 2, np.log1p(-rates))
        return np.hstack([a, b]).astype(np.float32)

    def shift(
        self, predicted: np.ndarray, affinity: np.ndarray, evidence: np.ndarray
    ) -> np.ndarray:
        """How far the evidence moves each concept."""
        clusters = self.clusters
        logits = clusters.sharpness * affinity + np.log(clusters.sizes)
        prior, posterior = _softmax(logits), _softmax(logits + clusters.evidence * evidence)
        # What the encoder saw beyond the centres holds only while the row stays in its clusters.
        overlap = np.minimum(prior, posterior).sum(axis=1, keepdims=True)
        return (posterior - overlap * prior) @ clusters.centres - (1 - overlap) * predicted


def _unit(schema: Schema, profile: Profile) -> np.ndarray:
    return np.where(schema.continuous, profile.scale / VARIANCE**0.5, 1)


def scaled(schema: Schema, profile: Profile, concepts: np.ndarray) -> np.ndarray:
    """Quantities with mean 0 and `VARIANCE`, and probabilities as they are."""
    if not schema.continuous.any():
        return concepts
    return (concepts - profile.mean * schema.continuous) / _unit(schema, profile)


def set_given(
    beliefs: Array, given: Array, exclusive: Sequence[slice], trust: Array | None = None
) -> Array:
    """Set the concepts that are not NaN in `given`, or move them a share `trust` of the way.

    The other members of an `exclusive` concept group share what is left, as they did before.
    """
    xp = library_of(beliefs).xp
    known = ~xp.isnan(given)
    # Blanks become zeros, since a NaN would reach the gradient even where it is not chosen.
    given = xp.where(known, given, 0)
    if trust is not None:
        given = beliefs + trust * (given - beliefs)
    result = xp.where(known, given, beliefs)
    is_corrected = known.any(axis=1, keepdims=True)
    # LAPACK's smallest safe divisor. It shares evenly among members that all had probability 0.
    least = xp.finfo(beliefs.dtype).tiny / xp.finfo(beliefs.dtype).eps
    for members in exclusive:
        fixed, before = known[:, members], beliefs[:, members]
        left = (1 - (given[:, members] * fixed).sum(axis=1, keepdims=True)).clip(min=0)
        free = (before + least) * ~fixed
        share = free / free.sum(axis=1, keepdims=True).clip(min=least)
        after = xp.where(fixed, given[:, members], left * share)
        result[:, members] = xp.where(is_corrected, after, before)
    return result


def _softmax(logits: np.ndarray) -> np.ndarray:
    # The floor keeps subnormal numbers out of the matrix product that follows.
    weights = np.exp((logits - logits.max(axis=1, keepdims=True)).clip(min=-40))
    return weights / weights.sum(axis=1, keepdims=True)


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
    centres = (sum_by(assigned, weights[:, None] * points) / sizes[:, None]).astype(np.float32)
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
    # A quantity that is read well only loses by moving to a centre, whatever suits the others. So
    # its pull towards them falls steeply with its error: half the error leaves a sixteenth.
    pooling = np.where(model.schema.continuous, model.profile.error.clip(max=1) ** 4, 1)
    best = -1.0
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
