"""Spherical k-means (Dhillon and Modha 2001), on random batches of rows.

It maximises the sum of each row's cosine with its nearest centre. Memory holds one batch.
"""

from collections.abc import Callable

import numpy as np

from skanycbm._numerics.backend import row_dot
from skanycbm._numerics.stats.controls import sum_by

Draw = Callable[[int], np.ndarray]
"""Gives up to that many random rows, each of length 1 or 0."""

ROWS_PER_CENTRE, SMALLEST_BATCH = 16, 2048

N_TRIALS = 4
"""Candidates for each seed, of which the one that brings the rows nearest is kept."""

LONGEST = 2.0
"""In the mean, a row counts as no longer than this many times the median row."""


def robust_mean(rows: np.ndarray) -> np.ndarray:
    """Long rows count less. GPT-2's first token is some 30 times as long as its others."""
    lengths = np.sqrt(row_dot(rows, rows))
    longest = LONGEST * np.median(lengths) or 1.0
    weights = longest / np.maximum(lengths, longest)
    return weights @ rows / weights.sum()


def normalise(rows: np.ndarray) -> np.ndarray:
    """Scale each row to length 1, in place. A row of zeros stays."""
    lengths = np.sqrt(row_dot(rows, rows))
    rows /= np.where(lengths > 0, lengths, 1)[:, None]
    return rows


def spread_seeds(draw: Draw, n_centres: int, rng: np.random.Generator) -> np.ndarray:
    """Greedy k-means++ (Arthur and Vassilvitskii 2007). Too few distinct rows give fewer."""
    rows = draw(max(ROWS_PER_CENTRE * n_centres // 4, SMALLEST_BATCH // 2))
    distances = 2 * row_dot(rows, rows)
    rounding = 100 * np.finfo(rows.dtype).eps
    chosen: list[int] = []
    while len(chosen) < n_centres and distances.max() > rounding:
        chances = np.where(distances > rounding, distances, 0).astype(float)
        trials = rng.choice(len(rows), N_TRIALS, p=chances / chances.sum())
        outcomes = np.minimum(distances[:, None], 1 - rows @ rows[trials].T)
        best = outcomes.sum(axis=0).argmin()
        chosen.append(trials[best])
        distances = outcomes[:, best]
    return rows[chosen]


def improve(centres: np.ndarray, draw: Draw, n_steps: int) -> np.ndarray:
    """Each step moves a centre to the mean of the rows that it has won, the latest counting most.

    The weights are those of polynomial-decay averaging (Shamir and Zhang 2013).
    """
    sums = np.zeros_like(centres)
    for step in range(n_steps):
        rows = draw(max(ROWS_PER_CENTRE * len(centres), SMALLEST_BATCH))
        nearest = (rows @ centres.T).argmax(axis=1)
        sums = step / (step + 3) * sums + sum_by(nearest, rows, len(centres))
        centres = np.where(sums.any(axis=1, keepdims=True), normalise(sums.copy()), centres)
    return centres
