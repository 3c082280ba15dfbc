"""Holding a target fixed: what is left of other values once its class or its size is known."""

from abc import ABC, abstractmethod

import numpy as np
import scipy.linalg
from scipy.sparse import csr_array
from scipy.stats import rankdata
from sklearn.preprocessing import SplineTransformer

MOST_LEVELS = 10
"""A quantity with no more values than this is held as classes are."""

LEAST_KNOTS, MOST_KNOTS = 4, 12
ROWS_PER_REGRESSOR = 5


class Control(ABC):
    strata: np.ndarray
    """Codes from 0 of the rows that are compared with each other."""
    width: int
    is_rough = False
    """Whether the rows are too few for the target to be held in any smooth way."""

    @abstractmethod
    def design(self, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        """``(n_rows, width)`` regressors, of about unit size."""

    @abstractmethod
    def residuals(self, values: np.ndarray) -> np.ndarray:
        """``(n_samples, n_columns)`` values, less what the target predicts of them."""

    @abstractmethod
    def extend(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        """What the target predicts for every row, from one value for each of `rows`."""

    @property
    def leverage(self) -> np.ndarray | float:
        """Each row's weight in its own prediction, beyond that in its stratum's mean."""
        return 0.0


class Classes(Control):
    def __init__(self, y: np.ndarray) -> None:
        _, self.strata, self.sizes = np.unique(y, return_inverse=True, return_counts=True)
        self.width = len(self.sizes)

    def design(self, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        return (self.strata[rows, None] == np.arange(self.width)).astype(float)

    def residuals(self, values: np.ndarray) -> np.ndarray:
        means = sum_by(self.strata, values) / self.sizes[:, None]
        return values - means.astype(values.dtype)[self.strata]

    def extend(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        sums = np.bincount(self.strata[rows], values, self.width)
        sizes = np.bincount(self.strata[rows], minlength=self.width)
        return np.where(sizes > 0, sums / sizes.clip(min=1), values.mean())[self.strata]


class Quantity(Control):
    """Each output and cubic splines of its ranks, so that a concept may follow it smoothly.

    What splines miss of two smooth curves must shrink faster than chance does, so the knots grow
    as the cube root of the rows.
    """

    def __init__(self, y: np.ndarray) -> None:
        n_samples, n_outputs = y.shape
        # An output with k knots takes k + 2 regressors.
        affordable = n_samples // (ROWS_PER_REGRESSOR * n_outputs) - 2
        n_knots = min(round(n_samples ** (1 / 3)), MOST_KNOTS, affordable)
        self.is_rough = n_knots < LEAST_KNOTS
        deviations = y.std(axis=0)
        parts = [
            np.ones((n_samples, 1)),
            (y - y.mean(axis=0)) / np.where(deviations, deviations, 1),
        ]
        if n_knots >= 2:
            splines = SplineTransformer(n_knots)
            parts += [
                splines.fit_transform(rankdata(column)[:, None]) for column in y.T[deviations > 0]
            ]
        self.basis = scipy.linalg.orth(np.hstack(parts), rcond=1e-8)
        self.strata, self.width = np.zeros(len(y), dtype=int), self.basis.shape[1]

    def design(self, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        return self.basis[rows] * np.sqrt(len(self.basis))

    def residuals(self, values: np.ndarray) -> np.ndarray:
        basis = self.basis.astype(values.dtype)
        return values - basis @ (basis.T @ values)

    def extend(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        return self.basis @ np.linalg.lstsq(self.basis[rows], values, rcond=None)[0]

    @property
    def leverage(self) -> np.ndarray:
        return (self.basis**2).sum(axis=1) - 1 / len(self.basis)


def control(y: np.ndarray, classifies: bool) -> Control:
    """For class codes, or for the ``(n_samples, n_outputs)`` values of a quantity."""
    if classifies:
        return Classes(y)
    few = y.shape[1] == 1 and len(np.unique(y)) <= min(MOST_LEVELS, len(y) // 5)
    return Classes(y[:, 0]) if few else Quantity(y.astype(float))


def sum_by(codes: np.ndarray, values: np.ndarray, n_codes: int | None = None) -> np.ndarray:
    """Sum the rows of `values` that share a code; by default for the codes up to the highest."""
    ones = np.ones(len(codes), values.dtype)
    shape = None if n_codes is None else (n_codes, len(codes))
    return csr_array((ones, (codes, np.arange(len(codes)))), shape) @ values
