"""Standardised features in the eigenbasis of their Gram matrix, shared by all concepts and all C.

The basis is orthonormal, so it leaves the L2 penalty as it is and makes the Hessian nearly
diagonal. Coefficients are laid out as ``(n_concepts, rank + 1)`` with the intercept last, and
anything per sample as ``(n_concepts, n_samples)``, so that each concept is one contiguous row.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skanycbm._solvers.backend import Array, Backend
from skanycbm._solvers.blocks import Matrix, fits_in_memory, read, row_blocks
from skanycbm._solvers.scaling import Scaling, fit_scaling, standardised_copy
from skanycbm._solvers.threads import ParallelMap

MAX_RANK = 16_384
"""The longest side of a Gram matrix; decomposing this one takes minutes and about 8 GB."""


@dataclass(frozen=True)
class Streamed:
    """Features too large to hold, standardised block by block at every use."""

    X: Matrix
    scaling: Scaling
    dtype: Any
    backend: Backend
    parallel: ParallelMap

    def __len__(self) -> int:
        return len(self.X)

    def load(self, rows: slice | np.ndarray) -> Array:
        return self.backend.put(self.scaling.apply(read(self.X, rows, self.dtype)))

    def total(self, term: Callable[[slice, Array], Array]) -> Array:
        """The sum of ``term(rows, block)`` over all blocks of rows."""
        cuts = row_blocks(len(self), 4 * self.X.shape[1])
        return sum(self.parallel(lambda rows: term(rows, self.load(rows)), cuts))


@dataclass(frozen=True)
class Design:
    """The linear map from coefficients to scores, ``features @ rotation``, and its transpose."""

    features: Array | Streamed
    rotation: Array | None
    spectrum: Array
    """Variance along each direction, then 1 for the intercept."""
    dtype: Any
    backend: Backend

    def __len__(self) -> int:
        return len(self.features)

    def scores(self, coef: Array) -> Array:
        """``(n_concepts, n_samples)`` decision values."""
        slopes = coef[:, :-1] if self.rotation is None else coef[:, :-1] @ self.rotation.T
        if isinstance(self.features, Streamed):
            scores = self.backend.put(np.empty((len(coef), len(self)), self.dtype))

            def fill(rows: slice, block: Array) -> int:
                scores[:, rows] = slopes @ block.T
                return 0

            self.features.total(fill)
        else:
            scores = slopes @ self.features.T
        scores += coef[:, -1:]
        return scores

    def gradient(self, residuals: Array) -> Array:
        """The transpose of `scores`, applied to one residual per concept and sample."""
        if isinstance(self.features, Streamed):
            slopes = self.features.total(lambda rows, block: residuals[:, rows] @ block)
        else:
            slopes = residuals @ self.features
        if self.rotation is not None:
            slopes = slopes @ self.rotation
        xp = self.backend.xp
        return xp.hstack([slopes, xp.einsum("ij->i", residuals)[:, None]])

    def take(self, rows: np.ndarray) -> "Design":
        """Some rows, in memory and in the same basis."""
        if isinstance(self.features, Streamed):
            return replace(self, features=self.features.load(rows))
        return replace(self, features=self.features[self.backend.put(rows)])

    def rotated(self, parallel: ParallelMap) -> "Design":
        """Rotate features that are in memory once, which pays when many iterations follow."""
        if self.rotation is None or isinstance(self.features, Streamed):
            return self
        features = self.features
        parts = parallel(lambda rows: features[rows] @ self.rotation, _halves(len(self)))
        return replace(self, features=self.backend.xp.vstack(list(parts)), rotation=None)


@dataclass(frozen=True)
class Basis:
    """The way back from a design's coefficients to the embedding's own units."""

    scaling: Scaling
    factors: tuple[Array, ...]
    backend: Backend

    def slopes(self, coef: np.ndarray) -> np.ndarray:
        """``(n_concepts, n_features)`` weights on the centred embedding."""
        slopes = self.backend.put(coef[:, :-1])
        for factor in self.factors:
            slopes = slopes @ factor
        return self.backend.get(slopes) * self.scaling.gain


def decompose(
    X: Matrix, weights: np.ndarray | None, backend: Backend, dtype: Any, parallel: ParallelMap
) -> tuple[Design, Basis]:
    """Standardise with positive sample `weights`, and diagonalise the smaller Gram matrix."""
    n_samples, n_features = X.shape
    if min(n_samples, n_features) > MAX_RANK:
        raise ValueError(
            f"X has {n_samples} labelled rows and {n_features} features, and the exact solver "
            f"needs one of the two to be at most {MAX_RANK}. Reduce the features first (pooling "
            "or PCA), or use a net by setting hidden layer sizes such as (256,)."
        )
    share = np.full(n_samples, 1 / n_samples) if weights is None else weights / weights.sum()
    roots = backend.put(np.sqrt(share)[:, None], dtype)
    features: Array | Streamed
    if fits_in_memory(X) or n_samples < n_features:
        copy, scaling = standardised_copy(X, weights, dtype)
        features = backend.put(copy)
        if n_samples < n_features:
            return _decompose_wide(features, roots, scaling, backend, dtype, parallel)
        if weights is None:
            gram = _gram(features, parallel) / n_samples
        else:
            gram = _gram(features * roots, parallel)
    else:
        scaling = fit_scaling(X, weights)
        features = Streamed(X, scaling, dtype, backend, parallel)
        gram = features.total(lambda rows, block: _scatter(block * roots[rows]))
    variances, rotation = backend.eigh(gram)
    design = Design(features, rotation, _spectrum(variances, backend, dtype), dtype, backend)
    return design, Basis(scaling, (rotation.T,), backend)


def _halves(length: int) -> list[slice]:
    return [slice(length // 2), slice(length // 2, length)]


def _scatter(block: Array) -> Array:
    return block.T @ block


def _gram(features: Array, parallel: ParallelMap) -> Array:
    return sum(parallel(lambda rows: _scatter(features[rows]), _halves(len(features))))


def _decompose_wide(
    features: Array,
    roots: Array,
    scaling: Scaling,
    backend: Backend,
    dtype: Any,
    parallel: ParallelMap,
) -> tuple[Design, Basis]:
    """With more features than rows, the optimum lies in the span of the rows."""
    features *= roots
    variances, vectors = backend.eigh(_gram(features.T, parallel))
    # A direction at the level of rounding error is no direction of the data.
    real = variances > variances[-1].clip(min=0) * np.finfo(dtype).eps
    variances, vectors = variances[real], vectors[:, real]
    lengths = variances**0.5
    spectrum = _spectrum(variances, backend, dtype)
    design = Design(vectors * lengths / roots, None, spectrum, dtype, backend)
    return design, Basis(scaling, ((vectors / lengths).T, features), backend)


def _spectrum(variances: Array, backend: Backend, dtype: Any) -> Array:
    spectrum = np.append(backend.get(variances), 1.0)
    return backend.put(spectrum.clip(min=spectrum.max() * np.finfo(dtype).eps), dtype)
