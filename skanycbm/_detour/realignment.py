"""How corrections spread to other concepts, and how far they are believed.

The training rows are clustered by their labels. A row's predicted concepts give a prior over the
clusters, its corrections are evidence, and its concepts move by the change in the expected centre.
Within a cluster, a probability is Bernoulli and a quantity Gaussian.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from skanycbm._concepts.profile import Profile
from skanycbm._concepts.schema import Schema
from skanycbm._tensors import Array, library_of

VARIANCE = 0.25
"""Quantities are centred and scaled to the variance of a fair coin, so that both weigh alike."""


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
