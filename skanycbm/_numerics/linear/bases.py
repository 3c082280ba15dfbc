"""Two designs in which many fits share one decomposition of the features.

`decompose` finds the eigenbasis of one set of rows. That is dear, and then each iteration is as
cheap and as good as it can be.

`share` keeps one copy of the features for many sets of rows. Each column is standardised on its own
rows, by a diagonal on its coefficients. The preconditioner comes from a sample of all rows and sees
no label: it shapes the path, and never the optimum.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg

from skanycbm._numerics import blocks
from skanycbm._numerics.backend import Array, Backend
from skanycbm._numerics.blocks import Matrix, cuts
from skanycbm._numerics.linear.design import Design, Features, Standardising
from skanycbm._numerics.scaling import Scaling, standardised_copy
from skanycbm._numerics.threads import ParallelMap

CANCELLATION = 1e-3
"""A variance below this share of the mean square is computed again, in double precision."""

OUTLIER = 10.0
"""Standard deviations beyond which a value would only distort the preconditioner."""

ROWS_PER_AXIS = 8

RANKS = 64, 256
"""The least and the greatest rank of a preconditioner. Very wide layers may have an eighth of their
features, since their iterations cost more."""

REST = 1.5
"""The variance assumed off the top axes, as a multiple of the least along them. It is above 1 since
a sample's axes leave part of the true top ones outside; from 1 to 2 it matters little."""


@dataclass(frozen=True)
class Eigenbasis:
    """The way back from the design's coefficients to the embedding's own units."""

    scaling: Scaling
    factors: tuple[Array, ...]
    backend: Backend

    @property
    def origin(self) -> np.ndarray:
        return self.scaling.mean

    def standardising(self, columns: np.ndarray) -> None:
        """The features are standardised already."""

    def affine(self, coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every column's slopes on ``x - origin``, and its offset."""
        slopes = self.backend.put(coef[:, :-1])
        for factor in self.factors:
            slopes = slopes @ factor
        return self.backend.get(slopes) * self.scaling.gain, coef[:, -1]


def decompose(
    X: Matrix, weights: np.ndarray | None, backend: Backend, dtype: Any, parallel: ParallelMap
) -> tuple[Design, Eigenbasis]:
    """Standardise with positive sample `weights`, and diagonalise the smaller Gram matrix."""
    n_samples, n_features = X.shape
    share = np.full(n_samples, 1 / n_samples) if weights is None else weights / weights.sum()
    roots = backend.put(np.sqrt(share)[:, None], dtype)
    copy, scaling = standardised_copy(X, weights, dtype)
    features = backend.put(copy)
    factors: tuple[Array, ...]
    if n_samples < n_features:
        # The optimum lies in the span of the rows.
        features *= roots
        variances, vectors = backend.eigh(_gram(features.T, parallel))
        # A direction at the level of rounding error is no direction of the data.
        real = variances > variances[-1].clip(min=0) * np.finfo(dtype).eps
        variances, vectors = variances[real], vectors[:, real]
        lengths = variances**0.5
        values, factors = vectors * lengths / roots, ((vectors / lengths).T, features)
    else:
        if weights is None:
            gram = _gram(features, parallel) / n_samples
        else:
            gram = _gram(features * roots, parallel)
        variances, vectors = backend.eigh(gram)
        parts = parallel(lambda rows: features[rows] @ vectors, _halves(n_samples))
        values, factors = backend.xp.vstack(list(parts)), (vectors.T,)
    spectrum = backend.get(variances)
    spectrum = spectrum.clip(min=spectrum.max(initial=1) * np.finfo(dtype).eps)
    design = Design(Features(values, dtype, backend, parallel), backend.put(spectrum, dtype))
    return design, Eigenbasis(scaling, factors, backend)


@dataclass(frozen=True)
class SharedBasis:
    """`means` and `gains` have a row for each set of rows, and `sets` names each column's."""

    origin: np.ndarray
    means: np.ndarray
    gains: np.ndarray
    sets: np.ndarray
    backend: Backend

    def standardising(self, columns: np.ndarray) -> Standardising:
        sets = self.sets[columns]
        return Standardising(self.backend.put(self.means[sets]), self.backend.put(self.gains[sets]))

    def affine(self, coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every column's slopes on ``x - origin``, and its offset."""
        slopes = coef[:, :-1] * self.gains[self.sets].astype(float)
        return slopes, coef[:, -1] - np.einsum("ij,ij->i", slopes, self.means[self.sets])


def share(
    X: Matrix,
    members: np.ndarray,
    sets: np.ndarray,
    weights: np.ndarray | None,
    backend: Backend,
    dtype: Any,
    parallel: ParallelMap,
) -> tuple[Design, SharedBasis]:
    """`members` marks the rows of each set, as ``(n_sets, n_samples)``."""
    rng, (n_samples, n_features) = np.random.default_rng(0), X.shape
    rank, n_chosen = _preconditioner_size(n_samples, n_features)
    chosen = np.sort(rng.permutation(n_samples)[:n_chosen])
    # A median leaves a constant feature exactly 0, and no outlier can move it far.
    few = blocks.read(X, chosen[:: len(chosen) // 16 + 1])
    origin = np.sort(few, axis=0)[len(few) // 2]
    streamed = Features(X, dtype, backend, parallel, origin)
    features, means, gains = _load(streamed, members, weights)
    is_on_host = features.is_held and backend.device is None
    sample = features.values[chosen] if is_on_host else streamed.read(chosen)
    widest = members.sum(axis=1).argmax()
    sample -= means[widest]
    sample *= gains[widest]
    sample.clip(-OUTLIER, OUTLIER, out=sample)
    spectrum, axes, rest = _principal_axes(sample, rank, parallel)
    design = Design(features, backend.put(spectrum, dtype), backend.put(axes, dtype), rest)
    return design, SharedBasis(origin, means, gains, sets, backend)


def _preconditioner_size(n_samples: int, n_features: int) -> tuple[int, int]:
    """Its rank, and the rows to estimate it from. Near the full rank, all axes cost no more."""
    least, greatest = RANKS
    rank = int(np.clip(n_samples // (2 * ROWS_PER_AXIS), least, max(greatest, n_features // 8)))
    if 2 * rank >= n_features:
        return n_features, 2 * ROWS_PER_AXIS * n_features
    return rank, ROWS_PER_AXIS * rank


def _load(
    streamed: Features, members: np.ndarray, weights: np.ndarray | None
) -> tuple[Features, np.ndarray, np.ndarray]:
    """The features, held if they can be, and each set's means and gains."""
    dtype = streamed.dtype
    weights = np.ones(members.shape[1]) if weights is None else weights
    totals = np.array([weights @ is_member for is_member in members]).clip(min=1e-300)[:, None]

    def shares(rows: slice) -> np.ndarray:
        return members[:, rows] * weights[rows] / totals

    def moments(rows: slice, block: np.ndarray) -> np.ndarray:
        share = shares(rows).astype(dtype)
        return np.array([share @ block, share @ np.square(block, out=block)], dtype=float)

    features, (means, squares) = streamed.load(moments)
    variances = squares - means**2
    doubtful = np.flatnonzero((variances < CANCELLATION * squares).any(axis=0))
    if doubtful.size:
        exact = np.zeros((2, len(members), len(doubtful)))
        for rows in blocks.row_blocks(len(streamed), streamed.values.shape[1]):
            block = streamed.read(rows)[:, doubtful].astype(float)
            exact += shares(rows) @ block, shares(rows) @ block**2
        means[:, doubtful], variances[:, doubtful] = exact[0], exact[1] - exact[0] ** 2
    # As in `Scaling`, with the rounding of the shift and of the sums beside that of the values.
    eps = np.finfo(blocks.precision(streamed.values.dtype)).eps
    noise = np.maximum((4 * eps * (means + streamed.shift)) ** 2, 1e-13 * squares)
    varies = variances > np.maximum(noise, np.finfo(dtype).tiny)
    gains = varies / np.sqrt(np.where(varies, variances, 1))
    return features, means.astype(dtype), gains.astype(dtype)


def _principal_axes(
    sample: np.ndarray, rank: int, parallel: ParallelMap
) -> tuple[np.ndarray, np.ndarray, float]:
    """The variances along the top axes, those axes, and the variance to assume elsewhere.

    Short of all axes, it is one pass of subspace iteration (Halko, Martinsson and Tropp 2011).
    """
    n_samples, n_features = sample.shape
    halves, sides, eps = _halves(n_samples), _halves(n_features), np.finfo(sample.dtype).eps
    if rank == n_features:
        variances, vectors = Backend().eigh(_gram(sample, parallel) / n_samples)
        return variances.clip(min=max(variances[-1], 1) * eps), vectors.T, 0.0
    # Rows of the sample are the start: like its top axes, they lean towards high variance.
    start = sample[:: -(-n_samples // rank)]
    scores = np.vstack(list(parallel(lambda rows: sample[rows] @ start.T, halves)))
    basis = scipy.linalg.qr(scores, mode="economic", check_finite=False)[0].T
    axes = np.hstack(list(parallel(lambda side: basis @ sample[:, side], sides)))
    wide = axes.astype(float)
    variances, vectors = Backend().eigh(wide @ wide.T)
    real = variances > 1e-6 * max(variances[-1], 1e-20)
    axes = (vectors[:, real] / np.sqrt(variances[real])).T.astype(sample.dtype) @ axes
    variances = variances[real] / n_samples
    return variances, axes, REST * float(variances[0]) if len(variances) else 1.0


def _halves(length: int) -> list[slice]:
    return cuts(length, -(-length // 2))


def _gram(features: Array, parallel: ParallelMap) -> Array:
    return sum(parallel(lambda rows: features[rows].T @ features[rows], _halves(len(features))))
