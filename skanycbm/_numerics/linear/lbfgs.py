"""L-BFGS for many penalised linear models at once, and the two losses that it minimises.

Each column minimises ``sum_i w_i loss(z_i, y_i) + penalty * |slopes|² / 2``, where z are the
design's scores and ``penalty = 1 / C``. An iteration costs two matrix products for the whole
batch, and a column that has converged leaves it, or goes on to its next penalty.

A loss has `link`, the constant score that predicts a mean; `terms`, its value for each column and
sample; `derivatives`, which writes the weighted `first` and `second` ones to `out`; and `floor`, a
cheap lower estimate of the objective near its optimum, where `mass` sums `second`. `weights` is
None when every term counts once.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from skanycbm._numerics.backend import Array, Backend, row_dot
from skanycbm._numerics.linear.design import Design, Standardising

MEMORY = 8
MAX_ITERATIONS = 2000
MAX_STEP_TRIALS = 30

STOP_MARGIN, STOP_MARGIN_GROWTH, FAST_GAIN = 1.5, 1 / 6, 15
"""Safety factors on the estimate of what is left to gain, which is too hopeful when a problem is
badly conditioned. The tolerance is divided by a margin that grows with each iteration, and no
concept stops right after a step that gained `FAST_GAIN` times the result. The values are
empirical: they keep the objectives of the solver's tests, from noisy to separable and for C from
1e-3 to 1e4, within the tolerance of `LogisticRegression`'s.
"""

CHECK_EVERY = 4
"""On a device, converged columns stand still for up to this many iterations before the host asks
which they are, since each question makes it wait."""

Onward = Callable[[np.ndarray, Array, Array], np.ndarray]
"""From converged columns, their coefficients and their scores, to their next penalties or NaN."""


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
        out: tuple[Array, Array],
    ) -> None:
        first, second = out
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
        out: tuple[Array, Array],
    ) -> None:
        first, second = out
        second[:] = 1 if weights is None else weights
        xp.subtract(scores, targets, out=first)
        first *= second

    def floor(self, xp: Any, first: Array, second: Array, mass: Array, penalty: Array) -> Array:
        return row_dot(first, first / second.clip(min=1e-30)) / 2 + penalty


Loss = Logistic | Squared


class Columns(NamedTuple):
    """What to solve, with one row per column. The arrays on the design's device get reordered."""

    targets: Array
    weights: Array | None
    standardising: Standardising | None
    penalty: np.ndarray
    start: np.ndarray


def minimise(
    design: Design, loss: Loss, columns: Columns, tol: float, onward: Onward | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return coefficients within a share `tol` of each optimum, and the iterations they took."""
    backend, xp = design.backend, design.backend.xp
    batch = _Batch(design, loss, columns)
    solution, n_iter = xp.zeros_like(batch.coef), np.full(len(batch.coef), MAX_ITERATIONS)
    check_every = CHECK_EVERY if backend.device is not None and onward is None else 1
    ones = backend.put(np.ones(len(design), design.dtype))
    for iteration in range(MAX_ITERATIONS):
        mass = batch.second @ ones
        _find_direction(batch, design, mass, slice(None))
        doubt = 1 if onward else design.doubt(mass, batch.penalty[:, 0])
        batch.done |= _has_converged(xp, batch, loss, mass, tol / doubt)
        if check_every > 1:
            batch.direction *= ~batch.done[:, None]
            batch.slope *= ~batch.done
        if iteration % check_every == 0:
            rows = np.flatnonzero(backend.get(batch.done))
            if len(rows):
                done, there = batch.index[rows], backend.put(rows)
                solution[backend.put(done)], n_iter[done] = batch.coef[there], iteration
                following = np.full(len(rows), np.nan)
                if onward is not None:
                    following = onward(done, batch.coef[there], batch.scores[there])
                if (goes_on := ~np.isnan(following)).any():
                    _change_penalty(batch, design, rows[goes_on], following[goes_on], mass)
                if not goes_on.all():
                    batch.drop(backend, rows[~goes_on])
        if len(batch.index) == 0:
            break
        length = _line_search(xp, batch, loss, design.scores(batch.direction, batch.standardising))
        _advance(batch, design, length, iteration % MEMORY)
    solution[backend.put(batch.index)] = batch.coef
    return backend.get(solution), n_iter


class _Batch:
    """The columns still being solved; every attribute has one row per column, or is None."""

    def __init__(self, design: Design, loss: Loss, columns: Columns) -> None:
        self.targets, self.weights, standardising, penalty, start = columns
        backend, (n_columns, width) = design.backend, start.shape

        def zeros(*shape: int) -> Array:
            return backend.zeros((n_columns, *shape), design.dtype)

        self.index = np.arange(n_columns)
        self.mean: Array = standardising.mean if standardising else None
        self.gain: Array = standardising.gain if standardising else None
        self.penalty = _penalties(design, penalty)
        self.coef = backend.put(start.astype(design.dtype))
        if start[:, :-1].any():
            self.scores = design.scores(self.coef, standardising)
        else:
            self.scores = zeros(len(design)) + self.coef[:, -1:]
        self.first, self.second = (backend.xp.empty_like(self.scores) for _ in range(2))
        self.differentiate(backend.xp, loss)
        self.gradient = design.gradient(self.first, standardising) + self.penalty * self.coef
        self.direction, self.slope = zeros(width), zeros()
        self.last_gain, self.done = zeros() + float("inf"), zeros() > 0
        self.age = zeros()  # Iterations at this penalty.
        # The last MEMORY steps s in a ring, the gradient's changes y, and the products s_i · y_i.
        self.steps, self.changes = zeros(MEMORY, width), zeros(MEMORY, width)
        self.products = zeros(MEMORY, 1)
        # The inverse of the matrix with s_i · y_j wherever step j is no older than step i.
        self.inverse = zeros(MEMORY, MEMORY)

    @property
    def standardising(self) -> Standardising | None:
        return None if self.mean is None else Standardising(self.mean, self.gain)

    def differentiate(self, xp: Any, loss: Loss) -> None:
        loss.derivatives(xp, self.scores, self.targets, self.weights, (self.first, self.second))

    def drop(self, backend: Backend, rows: np.ndarray) -> None:
        """Move the last rows into their places, so that few are copied."""
        n_kept = len(self.index) - len(rows)
        stays = np.ones(len(self.index), dtype=bool)
        stays[rows] = False
        holes, movers = rows[rows < n_kept], n_kept + np.flatnonzero(stays[n_kept:])
        there = backend.put(holes), backend.put(movers)
        for name, array in vars(self).items():
            if array is not None:
                to, source = (holes, movers) if name == "index" else there
                if len(holes):
                    array[to] = array[source]
                setattr(self, name, array[:n_kept])


def _penalties(design: Design, penalty: np.ndarray) -> Array:
    """The penalty's weight on each coefficient: 0 for the intercept."""
    is_slope = np.arange(design.width + 1) < design.width
    return design.backend.put(np.outer(penalty, is_slope), design.dtype)


def _has_converged(xp: Any, batch: _Batch, loss: Loss, mass: Array, tol: Any) -> Array:
    penalty_term = row_dot(batch.coef * batch.penalty, batch.coef) / 2
    # The Newton decrement, -slope / 2, estimates what is left to gain.
    allowed = loss.floor(xp, batch.first, batch.second, mass, penalty_term)
    allowed *= tol / (STOP_MARGIN + STOP_MARGIN_GROWTH * batch.age)
    moving = (batch.last_gain > FAST_GAIN * allowed) & (batch.slope < 0)
    return ~((batch.slope < -2 * allowed) | moving)


def _change_penalty(
    batch: _Batch, design: Design, rows: np.ndarray, penalty: np.ndarray, mass: Array
) -> None:
    """Send some columns on from where they are, which takes no product with the features.

    Their history is that of the old penalty, and still saves a quarter of the iterations.
    """
    rows, penalties = design.backend.put(rows), _penalties(design, penalty)
    batch.gradient[rows] += (penalties - batch.penalty[rows]) * batch.coef[rows]
    batch.penalty[rows], batch.last_gain[rows] = penalties, float("inf")
    batch.age[rows], batch.done[rows] = 0, False
    _find_direction(batch, design, mass, rows)


def _find_direction(batch: _Batch, design: Design, mass: Array, rows: Any) -> None:
    """The two-loop recursion as a few matrix products (Byrd, Nocedal and Schnabel 1994)."""
    steps, changes, inverse = batch.steps[rows], batch.changes[rows], batch.inverse[rows]
    descent = -batch.gradient[rows][:, :, None]
    alpha = inverse @ (steps @ descent)
    rest = (descent - changes.swapaxes(1, 2) @ alpha)[:, :, 0]
    direction = design.newton_step(rest, mass[rows], batch.penalty[rows, 0])[:, :, None]
    beta = inverse.swapaxes(1, 2) @ (batch.products[rows] * alpha - changes @ direction)
    direction = (direction + steps.swapaxes(1, 2) @ beta)[:, :, 0]
    batch.direction[rows], batch.slope[rows] = direction, -row_dot(descent[:, :, 0], direction)


def _advance(batch: _Batch, design: Design, length: Array, slot: int) -> None:
    """Take the step, and put it in the history in place of the oldest."""
    step = length[:, None] * batch.direction
    batch.coef += step
    batch.age += 1
    gradient = design.gradient(batch.first, batch.standardising) + batch.penalty * batch.coef
    change = gradient - batch.gradient
    batch.gradient, batch.last_gain = gradient, batch.slope * length / -2
    batch.steps[:, slot], batch.changes[:, slot] = step, change
    column = batch.steps @ change[:, :, None]
    product = batch.products[:, slot] = column[:, slot]
    # A convex objective makes the product positive; where rounding does not, the pair is ignored.
    rho = (product > 1e-30) / (abs(product) + 1e-30)
    batch.inverse[:, slot] = batch.inverse[:, :, slot] = 0
    batch.inverse[:, :, slot] = (batch.inverse @ column)[:, :, 0] * -rho
    batch.inverse[:, slot, slot] = rho[:, 0]


def _line_search(xp: Any, batch: _Batch, loss: Loss, motion: Array) -> Array:
    """Move the scores by a Newton step along `motion`, and return the step's length.

    Nearly separable concepts can make that step far too long or short. Those alone are tried
    again, inside a bracket that closes on the point where the slope is zero.
    """
    slope, pull = batch.slope, batch.penalty * batch.direction
    penalty_slope, penalty_bend = row_dot(pull, batch.coef), row_dot(pull, batch.direction) + 1e-30
    batch.second *= motion
    length = -slope / (row_dot(batch.second, motion) + penalty_bend)
    batch.scores += xp.multiply(motion, length[:, None], out=batch.second)
    batch.differentiate(xp, loss)
    reached = row_dot(batch.first, motion) + penalty_slope + length * penalty_bend
    low, high = xp.zeros_like(length), xp.full_like(length, float("inf"))
    for _ in range(MAX_STEP_TRIALS):
        (rows,) = xp.where((reached > -0.5 * slope) | (reached < 0.9 * slope))
        if len(rows) == 0:
            break
        tried, along, past = length[rows], motion[rows], reached[rows] > 0
        first, second = batch.first[rows], batch.second[rows]
        low[rows], high[rows] = xp.where(past, low[rows], tried), xp.where(past, tried, high[rows])
        newton = tried - reached[rows] / (row_dot(second * along, along) + penalty_bend[rows])
        inside = (newton > low[rows]) & (newton < xp.minimum(high[rows], 8 * tried))
        fallback = xp.where(high[rows] < float("inf"), (3 * low[rows] + high[rows]) / 4, 8 * tried)
        length[rows] = xp.where(inside, newton, fallback)
        scores = batch.scores[rows] + (length[rows] - tried)[:, None] * along
        weights = None if batch.weights is None else batch.weights[rows]
        loss.derivatives(xp, scores, batch.targets[rows], weights, (first, second))
        batch.scores[rows], batch.first[rows], batch.second[rows] = scores, first, second
        reached[rows] = row_dot(first, along) + penalty_slope[rows] + (length * penalty_bend)[rows]
    return length
