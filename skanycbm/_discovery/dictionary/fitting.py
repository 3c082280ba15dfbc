"""Finding a dictionary's directions, and how well each comes back from other rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.utils import get_tags

from skanycbm._data.embeddings import Embeddings
from skanycbm._data.folds import hold_out, seeded_clone
from skanycbm._discovery.dictionary.directions import Directions, agreement, with_scale
from skanycbm._messages.wording import brief, counted, warn
from skanycbm._numerics.blocks import MEMORY_SIZE
from skanycbm._numerics.solvers import spherical
from skanycbm._numerics.solvers.spherical import normalise
from skanycbm._numerics.stats.controls import sum_by
from skanycbm._numerics.threads import one_thread_each

N_STEPS, N_FINAL_STEPS = 10, 5
"""Of k-means on each half of the samples, and then on all."""

N_SCALE_ROWS, N_AGREEMENT_ROWS = 16_384, 2048


@dataclass(frozen=True)
class Sampler:
    """Random rows of a layer."""

    layer: Embeddings
    mean: np.ndarray
    rng: np.random.Generator

    def raw(self, count: int) -> np.ndarray:
        if count >= len(self.layer):
            return self.layer[:]
        return self.layer[np.sort(self.rng.choice(len(self.layer), count, replace=False))]

    def units(self, count: int) -> np.ndarray:
        """Centred, and of length 1."""
        rows = self.raw(count)
        rows -= self.mean
        return normalise(rows)

    def halves(self, groups: np.ndarray | None) -> list["Sampler"]:
        """They share no group. With one group, the rows are split."""
        groups = groups if groups is not None and np.ptp(groups) else None
        parts = hold_out(len(self.layer), 0.5, groups, self.rng)
        seeds = self.rng.integers(2**31, size=2)
        return [
            replace(self, layer=self.layer.take(rows), rng=np.random.default_rng(seed))
            for rows, seed in zip(parts, seeds, strict=True)
        ]


def fit_directions(
    layer: Embeddings,
    method: Any,
    n_concepts: int,
    groups: np.ndarray | None,
    rng: np.random.Generator,
) -> tuple[Directions, np.ndarray]:
    """The directions, and each one's stability. `method` is "auto", an estimator or an array."""
    sampler = Sampler(layer, np.zeros(layer.width), rng)
    sampler = replace(sampler, mean=spherical.robust_mean(sampler.raw(2 * N_AGREEMENT_ROWS)))
    halves: list[np.ndarray] = []
    if isinstance(method, np.ndarray):
        components = normalise(method.astype(layer.dtype))
    elif isinstance(method, str):
        components, halves = _by_k_means(sampler, n_concepts, groups)
    else:
        components, halves = _by_estimator(sampler, method, groups)
    units = sampler.units(N_SCALE_ROWS)
    directions, sizes = with_scale(sampler.mean, components, units)
    stability = _stability(components, halves, units[:: -(-len(units) // N_AGREEMENT_ROWS)])
    order = np.argsort(-sizes, kind="stable") if isinstance(method, str) else np.arange(len(sizes))
    return directions.take(order), stability[order]


def _stability(components: np.ndarray, halves: list[np.ndarray], units: np.ndarray) -> np.ndarray:
    """How well a concept's match in the first half's fit agrees with any of the second's."""
    if not halves or not all(map(len, halves)):
        return np.full(len(components), np.nan)
    first, second = halves
    with_first = agreement(components, first, units)
    across = agreement(first, second, units).max(axis=1)
    return np.minimum(with_first.max(axis=1), across[with_first.argmax(axis=1)]).astype(float)


def _by_k_means(
    sampler: Sampler, n_concepts: int, groups: np.ndarray | None
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The centres for all rows, which go on from the first half's, and those for each half."""

    def fit(part: Sampler) -> np.ndarray:
        seeds = spherical.spread_seeds(part.units, n_concepts, part.rng)
        return spherical.improve(seeds, part.units, N_STEPS) if len(seeds) else seeds

    with one_thread_each() as parallel:
        halves = list(parallel(fit, sampler.halves(groups)))
    start = halves[0] if len(halves[0]) == n_concepts else fit(sampler)
    if len(start) == 0:
        raise ValueError(
            f"{sampler.layer.label} is the same in nearly every row, so no concept can be found. "
            "Choose another layer."
        )
    if len(start) < n_concepts:
        warn(
            f"{sampler.layer.label} has rows in only {counted(len(start), 'direction')}, so the "
            f"dictionary has that many concepts, and not n_concepts={n_concepts}."
        )
    return spherical.improve(start, sampler.units, N_FINAL_STEPS), halves


def _by_estimator(
    sampler: Sampler, method: Any, groups: np.ndarray | None
) -> tuple[np.ndarray, list[np.ndarray]]:
    components = _directions_from(method, sampler)
    try:
        return components, [_directions_from(method, half) for half in sampler.halves(groups)]
    except ValueError as error:
        warn(f"method cannot be fitted on half of the rows, so stability_ is NaN. Cause: {error}")
        return components, []


def _directions_from(method: Any, sampler: Sampler) -> np.ndarray:
    """A clusterer gets centred rows of length 1, and a decomposition the rows as they are."""
    estimator, count = seeded_clone(method, sampler.rng), MEMORY_SIZE // sampler.layer.width
    if get_tags(estimator).estimator_type in ("clusterer", "density_estimator"):
        units = sampler.units(count)
        labels = estimator.fit_predict(units)
        if not (is_member := labels >= 0).any():
            raise ValueError("method put no row in a cluster. Loosen its settings.")
        clusters, labels = np.unique(labels[is_member], return_inverse=True)
        return normalise(sum_by(labels, units[is_member], len(clusters)))
    components = getattr(estimator.fit(sampler.raw(count)), "components_", [])
    if np.shape(components)[1:] != (sampler.layer.width,):
        raise ValueError(
            f"method={brief(method)} has no components_ of shape (n_concepts, n_features). Pass a "
            "linear decomposition such as PCA or NMF, a clusterer, or an array of directions."
        )
    components = normalise(np.array(components, dtype=sampler.layer.dtype))
    if (components < 0).any():
        # Such a component's sign is arbitrary. The concept is at the end with the longer tail.
        cosines = sampler.units(N_SCALE_ROWS) @ components.T
        components[((cosines - cosines.mean(axis=0)) ** 3).sum(axis=0) < 0] *= -1
    return components
