"""The features of a linear fit, and the map from a column's coefficients to its scores.

Anything per sample is laid out as ``(n_columns, n_samples)``, so that each column, which is one
concept's fit on one set of rows, is contiguous. Rows are cut the same way for any number of
threads, which makes the results the same to the last bit.

Coefficients are ``(n_columns, width + 1)`` with the intercept last. They belong to features that
are standardised on the column's own rows, perhaps in another orthonormal basis, so the penalty is
always their squared length.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import iadd
from typing import Any, NamedTuple

import numpy as np

from skanycbm._numerics import blocks
from skanycbm._numerics.backend import Array, Backend, row_dot
from skanycbm._numerics.threads import ParallelMap

PART_SIZE = 1 << 21
"""The fewest entries that are worth a thread's while."""

MOST_PARTS = 16


@dataclass(frozen=True)
class Features:
    """``values - shift``. Without a `shift` they are held, as an array on the device; else lazy."""

    values: Any
    dtype: Any
    backend: Backend
    parallel: ParallelMap = map
    shift: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.values)

    @property
    def is_held(self) -> bool:
        return self.shift is None

    def times(self, slopes: Array) -> Array:
        """``slopes @ features.T``."""
        if self.is_held and len(self._parts) == 1:
            return slopes @ self._transposed
        scores = self.backend.zeros((len(slopes), len(self)), self.dtype)

        def fill(rows: slice, block: Array) -> int:
            scores[:, rows] = (block @ slopes.T).T
            return 0

        self.total(fill)
        return scores

    def weighted_sums(self, weights: Array) -> Array:
        """``weights @ features``."""
        return self.total(lambda rows, block: weights[:, rows] @ block)

    def total(self, term: Callable[[slice, Array], Array]) -> Array:
        """The sum of ``term(rows, block)`` over all blocks of rows."""

        def of_part(part: slice) -> Array:
            if self.is_held:
                return term(part, self.values[part])
            cuts = self._blocks(part)
            return reduce(iadd, (term(rows, self.backend.put(self.read(rows))) for rows in cuts))

        parts = self._parts
        return of_part(parts[0]) if len(parts) == 1 else reduce(iadd, self.parallel(of_part, parts))

    def read(self, rows: slice | np.ndarray) -> np.ndarray:
        """Some rows of features that are not held, on the host."""
        block = blocks.read(self.values, rows, np.promote_types(self.dtype, self.values.dtype))
        block -= self.shift
        return block.astype(self.dtype, copy=False)

    def take(self, rows: np.ndarray) -> "Features":
        """Some rows, which are sorted and distinct; held if they can be."""
        if len(rows) == len(self):
            return self
        if self.is_held:
            return replace(self, values=self.values[self.backend.put(rows)])
        return replace(self, values=self.values.take(rows)).load()[0]

    def load(
        self, term: Callable[[slice, np.ndarray], Any] | None = None
    ) -> tuple["Features", Any]:
        """Hold streamed features if there is room, and in the same pass sum `term` on the host."""
        backend, shape = self.backend, self.values.shape
        held = backend.zeros(shape, self.dtype) if backend.can_hold(shape, self.dtype) else None
        if held is None and term is None:
            return self, 0

        def of_block(rows: slice) -> Any:
            block = self.read(rows)
            if held is not None:
                held[rows] = backend.put(block)
            return 0 if term is None else term(rows, block)

        sums = self.parallel(
            lambda part: reduce(iadd, map(of_block, self._blocks(part))), self._parts
        )
        total = reduce(iadd, sums)
        return self if held is None else replace(self, values=held, shift=None), total

    @cached_property
    def _transposed(self) -> Array:
        """A copy on the CPU, since BLAS would otherwise transpose it in every iteration."""
        return np.ascontiguousarray(self.values.T) if self.backend.device is None else self.values.T

    @property
    def _parts(self) -> list[slice]:
        """A power of two, so that cores get even shares. A GPU is parallel by itself."""
        n_parts = min(len(self) * self.values.shape[1] // PART_SIZE, MOST_PARTS)
        if self.backend.device is not None or n_parts < 2:
            return [slice(0, len(self))]
        return blocks.cuts(len(self), -(-len(self) // (1 << n_parts.bit_length() - 1)))

    def _blocks(self, part: slice) -> list[slice]:
        width = self.values.shape[1]
        if self.backend.device is not None:
            return blocks.row_blocks(len(self), width)
        # A block of a very wide layer needs enough rows to outweigh the slopes that it meets.
        return blocks.cached_blocks(part, min(width, 4096))


class Standardising(NamedTuple):
    """Each column's own ``(features - mean) * gain``, as ``(n_columns, n_features)`` arrays."""

    mean: Array
    gain: Array


@dataclass(frozen=True)
class Design:
    """`spectrum` has the standardised features' variance along each of `axes`.

    Without `axes`, the features are in their eigenbasis already. Any other direction is taken to
    have the variance `rest`.
    """

    features: Features
    spectrum: Array
    axes: Array | None = None
    """``(rank, n_features)``, orthonormal."""
    rest: float = 0.0

    def __len__(self) -> int:
        return len(self.features)

    @property
    def backend(self) -> Backend:
        return self.features.backend

    @property
    def dtype(self) -> Any:
        return self.features.dtype

    @property
    def width(self) -> int:
        return self.features.values.shape[1]

    def scores(self, coef: Array, standardising: Standardising | None) -> Array:
        """``(n_columns, n_samples)`` decision values."""
        slopes, intercepts = coef[:, :-1], coef[:, -1]
        if standardising is not None:
            slopes = slopes * standardising.gain
            intercepts = intercepts - row_dot(slopes, standardising.mean)
        scores = self.features.times(slopes)
        scores += intercepts[:, None]
        return scores

    def gradient(self, residuals: Array, standardising: Standardising | None) -> Array:
        """The transpose of `scores`, applied to one residual per column and sample."""
        xp, slopes = self.backend.xp, self.features.weighted_sums(residuals)
        totals = xp.einsum("ij->i", residuals)[:, None]
        if standardising is not None:
            slopes -= totals * standardising.mean
            slopes *= standardising.gain
        return xp.hstack([slopes, totals])

    def newton_step(self, descent: Array, mass: Array, penalty: Array) -> Array:
        """Solve with the Hessian that gives every sample the mean curvature, ``mass / n``."""
        slopes, mass, penalty = descent[:, :-1], mass[:, None], penalty[:, None]
        along = 1 / (mass * self.spectrum + penalty)
        if self.axes is None:
            step = slopes * along
        elif len(self.axes) == self.width:
            step = (slopes @ self.axes.T * along) @ self.axes
        else:
            elsewhere = 1 / (mass * self.rest + penalty)
            step = (slopes @ self.axes.T * (along - elsewhere)) @ self.axes + slopes * elsewhere
        return self.backend.xp.hstack([step, descent[:, -1:] / (mass + 1e-20)])

    def doubt(self, mass: Array, penalty: Array) -> Array:
        """By how much `newton_step` may understate what is left to gain, from 1.

        Off the axes, the true curvature can be as low as the penalty alone. The root of that ratio
        is enough on the steepest spectra of the tests, and costs a gentle one few iterations.
        """
        return (mass * self.rest / penalty / 2).clip(min=1) ** 0.5

    def take(self, rows: np.ndarray) -> "Design":
        return replace(self, features=self.features.take(rows))
