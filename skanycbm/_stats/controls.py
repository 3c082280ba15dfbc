"""Holding a target fixed: what is left of other values once its class or its size is known."""

from abc import ABC, abstractmethod

import numpy as np
import scipy.linalg
from scipy.sparse import csr_array
from sklearn.preprocessing import SplineTransformer

MOST_LEVELS = 10
"""A quantity with no more values than this is held as classes are."""

ROWS_PER_KNOT, MOST_KNOTS = 60, 8


class Control(ABC):
    strata: np.ndarray
    """Codes from 0 of the rows that are compared with each other."""
    width: int

    @abstractmethod
    def design(self, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        """``(n_rows, width)`` regressors, of about unit size."""

    @abstractmethod
    def residuals(self, values: np.ndarray) -> np.ndarray:
        """``(n_samples, n_columns)`` values, less what the target predicts of them."""


class Classes(Control):
    def __init__(self, y: np.ndarray) -> None:
        _, self.strata, self.sizes = np.unique(y, return_inverse=True, return_counts=True)
        self.width = len(self.sizes)

    def design(self, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        return (self.strata[rows, None] == np.arange(self.width)).astype(float)

    def residuals(self, values: np.ndarray) -> np.ndarray:
        means = sum_by(self.strata, values) / self.sizes[:, None]
        return values - means.astype(values.dtype)[self.strata]


class Quantity(Control):
    """Cubic splines of each output, so that a concept may follow the target in any smooth way."""

    def __init__(self, y: np.ndarray) -> None:
        n_knots = min(len(y) // ROWS_PER_KNOT // y.shape[1], MOST_KNOTS)
        parts = [np.ones((len(y), 1)), *(_splines(column, n_knots) for column in y.T)]
        self.basis = scipy.linalg.orth(np.hstack(parts), rcond=1e-8)
        self.strata, self.width = np.zeros(len(y), dtype=int), self.basis.shape[1]

    def design(self, rows: slice | np.ndarray = slice(None)) -> np.ndarray:
        return self.basis[rows] * np.sqrt(len(self.basis))

    def residuals(self, values: np.ndarray) -> np.ndarray:
        basis = self.basis.astype(values.dtype)
        return values - basis @ (basis.T @ values)


def _splines(column: np.ndarray, n_knots: int) -> np.ndarray:
    column = (column - column.mean()) / (column.std() or 1)
    knots = np.unique(np.quantile(column, np.linspace(0, 1, max(n_knots, 1))))
    if len(knots) < 2:
        return column[:, None]
    return SplineTransformer(knots=knots[:, None]).fit_transform(column[:, None])


def control(y: np.ndarray, classifies: bool) -> Control:
    """For class codes, or for the ``(n_samples, n_outputs)`` values of a quantity."""
    if classifies:
        return Classes(y)
    few = y.shape[1] == 1 and len(np.unique(y)) <= min(MOST_LEVELS, len(y) // 5)
    return Classes(y[:, 0]) if few else Quantity(y.astype(float))


def sum_by(codes: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Sum the rows of `values` that share a code."""
    return csr_array((np.ones(len(codes), values.dtype), (codes, np.arange(len(codes))))) @ values
