"""L-BFGS for many penalised linear models at once, each with its own history and step.

Each concept minimises ``sum_i w_i loss(z_i, y_i) + strength * |slopes|² / 2``, where z are the
design's scores and ``strength = 1 / C``. An iteration costs two matrix products for the whole
batch, and a concept leaves the batch when it has converged.
"""

from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from skanycbm._solvers.backend import Array, row_dot
from skanycbm._solvers.design import Design
from skanycbm._solvers.losses import Loss

MEMORY = 10
MAX_ITERATIONS = 2000
MAX_STEP_TRIALS = 30


@dataclass
class _Batch:
    """The concepts still being solved; every array has one row per concept."""

    index: Array
    targets: Array
    weights: Array | None
    strength: Array
    """The penalty's weight on each coefficient: 0 for the intercept."""
    coef: Array
    scores: Array
    first: Array
    second: Array
    gradient: Array
    last_gain: Array
    history: list[tuple[Array, Array, Array]] = field(default_factory=list)
    """Recent steps, changes of gradient, and the reciprocals of their products."""

    def keep(self, rows: Array) -> None:
        self.history = [(step[rows], change[rows], rho[rows]) for step, change, rho in self.history]
        for name in (part.name for part in fields(self) if part.name != "history"):
            if getattr(self, name) is not None:
                setattr(self, name, getattr(self, name)[rows])


def minimise(
    design: Design,
    loss: Loss,
    targets: Array,
    weights: Array | None,
    strength: np.ndarray,
    start: np.ndarray,
    tol: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Return coefficients within a share `tol` of each optimum, and the iterations they took.

    `targets` and `weights` are ``(n_concepts, n_samples)`` on the design's device, `strength` is
    ``(n_concepts,)`` and `start` is ``(n_concepts, rank + 1)``.
    """
    backend, xp = design.backend, design.backend.xp
    batch = _begin(design, loss, targets, weights, strength, start)
    solution = xp.zeros_like(batch.coef)
    n_iter = np.zeros(len(start), dtype=int)
    for iteration in range(MAX_ITERATIONS):
        mass = batch.second.sum(1)
        direction = _direction(
            batch, 1 / (mass[:, None] * design.spectrum + batch.strength + 1e-20)
        )
        slope = row_dot(batch.gradient, direction)
        penalty = row_dot(batch.coef * batch.strength, batch.coef) / 2
        # The Newton decrement, -slope / 2, estimates what is left to gain. It is too hopeful on
        # badly conditioned problems, which are those that take many iterations or still move fast.
        floor = loss.floor(xp, batch.first, batch.second, mass, penalty)
        allowed = tol * floor / (1.5 + iteration / 5)
        unfinished = (-slope / 2 > allowed) | ((batch.last_gain > 15 * allowed) & (slope < 0))
        solution[batch.index] = batch.coef
        if not unfinished.all():
            batch.keep(unfinished)
            direction, slope = direction[unfinished], slope[unfinished]
        if len(batch.index) == 0:
            break
        n_iter[backend.get(batch.index)] += 1
        _advance(batch, design, loss, direction, slope)
    return backend.get(solution), n_iter


def _begin(
    design: Design,
    loss: Loss,
    targets: Array,
    weights: Array | None,
    strength: np.ndarray,
    start: np.ndarray,
) -> _Batch:
    backend, xp = design.backend, design.backend.xp
    penalised = np.arange(start.shape[1]) < start.shape[1] - 1
    strengths = backend.put(np.outer(strength, penalised), design.dtype)
    coef = backend.put(start.astype(design.dtype))
    scores = design.scores(coef) if start[:, :-1].any() else xp.zeros_like(targets) + coef[:, -1:]
    first, second = loss.derivatives(xp, scores, targets, weights)
    gradient = design.gradient(first) + strengths * coef
    index, gain = backend.put(np.arange(len(start))), xp.full_like(coef[:, 0], float("inf"))
    return _Batch(index, targets, weights, strengths, coef, scores, first, second, gradient, gain)


def _direction(batch: _Batch, inverse_diagonal: Array) -> Array:
    """The two-loop recursion, from a first Hessian that gives every sample the mean curvature."""
    direction = -batch.gradient
    alphas = []
    for step, change, rho in reversed(batch.history):
        alphas.append(rho * row_dot(step, direction))
        direction -= alphas[-1][:, None] * change
    direction *= inverse_diagonal
    for (step, change, rho), alpha in zip(batch.history, reversed(alphas), strict=True):
        direction += (alpha - rho * row_dot(change, direction))[:, None] * step
    return direction


def _advance(batch: _Batch, design: Design, loss: Loss, direction: Array, slope: Array) -> None:
    """Step along `direction`, and update the gradient and the history."""
    xp = design.backend.xp
    length = _line_search(xp, batch, loss, direction, design.scores(direction), slope)
    step = length[:, None] * direction
    batch.coef = batch.coef + step
    gradient = design.gradient(batch.first) + batch.strength * batch.coef
    change = gradient - batch.gradient
    product = row_dot(step, change)
    # A convex objective makes the product positive; where rounding does not, the pair is ignored.
    rho = (product > 1e-30) / product.clip(min=1e-30)
    batch.history = [*batch.history[1 - MEMORY :], (step, change, rho)]
    batch.gradient, batch.last_gain = gradient, -slope * length / 2


def _line_search(
    xp: Any, batch: _Batch, loss: Loss, direction: Array, motion: Array, slope: Array
) -> Array:
    """Move the scores by a Newton step along `motion`, and return the step's length.

    Nearly separable concepts can make that step far too long or short. Those alone are tried
    again, inside a bracket that closes on the point where the slope is zero.
    """
    pull = batch.strength * direction
    penalty_slope, penalty_bend = row_dot(pull, batch.coef), row_dot(pull, direction)
    batch.second *= motion
    length = -slope / (row_dot(batch.second, motion) + penalty_bend + 1e-30)
    batch.scores += length[:, None] * motion
    batch.first, batch.second = loss.derivatives(xp, batch.scores, batch.targets, batch.weights)
    reached = row_dot(batch.first, motion) + penalty_slope + length * penalty_bend
    low, high = xp.zeros_like(length), xp.full_like(length, float("inf"))
    for _ in range(MAX_STEP_TRIALS):
        (rows,) = xp.where((reached > -0.5 * slope) | (reached < 0.9 * slope))
        if len(rows) == 0:
            break
        tried, along, past = length[rows], motion[rows], reached[rows] > 0
        low[rows], high[rows] = xp.where(past, low[rows], tried), xp.where(past, tried, high[rows])
        bend = row_dot(batch.second[rows] * along, along) + penalty_bend[rows] + 1e-30
        newton = tried - reached[rows] / bend
        inside = (newton > low[rows]) & (newton < xp.minimum(high[rows], 8 * tried))
        fallback = xp.where(high[rows] < float("inf"), (3 * low[rows] + high[rows]) / 4, 8 * tried)
        length[rows] = xp.where(inside, newton, fallback)
        scores = batch.scores[rows] + (length[rows] - tried)[:, None] * along
        weights = None if batch.weights is None else batch.weights[rows]
        first, second = loss.derivatives(xp, scores, batch.targets[rows], weights)
        batch.scores[rows], batch.first[rows], batch.second[rows] = scores, first, second
        reached[rows] = row_dot(first, along) + penalty_slope[rows] + (length * penalty_bend)[rows]
    return length
