"""A design for concepts that share one set of rows: its standardised features, diagonalised.

The decomposition is dear, and then each iteration is as cheap and as good as it can be.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skanycbm._solvers.backend import Array, Backend
from skanycbm._solvers.blocks import Matrix, cuts
from skanycbm._solvers.design import Design
from skanycbm._solvers.features import Features
from skanycbm._solvers.scaling import Scaling, standardised_copy
from skanycbm._solvers.threads import ParallelMap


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
        gram = (
            _gram(features, parallel) / n_samples
            if weights is None
            else _gram(features * roots, parallel)
        )
        variances, vectors = backend.eigh(gram)
        parts = parallel(lambda rows: features[rows] @ vectors, _halves(n_samples))
        values, factors = backend.xp.vstack(list(parts)), (vectors.T,)
    spectrum = backend.get(variances)
    spectrum = spectrum.clip(min=spectrum.max(initial=1) * np.finfo(dtype).eps)
    design = Design(Features(values, dtype, backend, parallel), backend.put(spectrum, dtype))
    return design, Eigenbasis(scaling, factors, backend)


def _halves(length: int) -> list[slice]:
    return cuts(length, -(-length // 2))


def _gram(features: Array, parallel: ParallelMap) -> Array:
    return sum(parallel(lambda rows: features[rows].T @ features[rows], _halves(len(features))))
