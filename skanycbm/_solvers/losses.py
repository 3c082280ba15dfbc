"""The two losses of the linear solver, on ``(n_concepts, n_samples)`` arrays of scores z."""

from typing import Any, Protocol

import numpy as np

from skanycbm._solvers.backend import Array, row_dot


class Loss(Protocol):
    """What the solver needs of a loss. `weights` is None when every term counts once."""

    def link(self, mean: np.ndarray) -> np.ndarray:
        """The constant score that predicts this mean."""

    def terms(self, xp: Any, scores: Array, targets: Array) -> Array:
        """The loss of each concept and sample."""

    def derivatives(
        self,
        xp: Any,
        scores: Array,
        targets: Array,
        weights: Array | None,
        first: Array,
        second: Array,
    ) -> None:
        """Write the weighted derivatives of each term into `first` and `second`."""

    def floor(self, xp: Any, first: Array, second: Array, mass: Array, penalty: Array) -> Array:
        """A cheap lower estimate of the objective near its optimum; `mass` sums `second`."""


class Logistic:
    """``log(1 + exp(z)) - y z`` for y in [0, 1]."""

    def link(self, mean: np.ndarray) -> np.ndarray:
        mean = mean.clip(1e-7, 1 - 1e-7)
        return np.log(mean / (1 - mean))

    def terms(self, xp: Any, scores: Array, targets: Array) -> Array:
        return xp.log(1 + xp.exp(-abs(scores))) + scores.clip(min=0) - targets * scores

    def derivatives(
        self,
        xp: Any,
        scores: Array,
        targets: Array,
        weights: Array | None,
        first: Array,
        second: Array,
    ) -> None:
        # Subnormal probabilities would slow the matrix products that follow.
        xp.clip(scores, -50, 50, out=first)
        xp.exp(first, out=first)
        xp.add(first, 1, out=second)
        first /= second
        xp.divide(first, second, out=second)
        first -= targets
        if weights is not None:
            first *= weights
            second *= weights

    def floor(self, xp: Any, first: Array, second: Array, mass: Array, penalty: Array) -> Array:
        # By duality the optimum is the predictions' entropy less the penalty, and entropy is at
        # least 4 log(2) p (1 - p). So no iteration has to take a logarithm.
        return xp.maximum(2.77 * mass - penalty, penalty)


class Squared:
    """``(z - y)² / 2``, which with the penalty is ridge regression with ``alpha = 1 / C``."""

    def link(self, mean: np.ndarray) -> np.ndarray:
        return mean

    def terms(self, xp: Any, scores: Array, targets: Array) -> Array:
        return (scores - targets) ** 2 / 2

    def derivatives(
        self,
        xp: Any,
        scores: Array,
        targets: Array,
        weights: Array | None,
        first: Array,
        second: Array,
    ) -> None:
        second[:] = 1 if weights is None else weights
        xp.subtract(scores, targets, out=first)
        first *= second

    def floor(self, xp: Any, first: Array, second: Array, mass: Array, penalty: Array) -> Array:
        return row_dot(first, first / second.clip(min=1e-30)) / 2 + penalty
