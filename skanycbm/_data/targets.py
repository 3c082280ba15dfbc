"""A task's `y`, as classes or as a quantity, for the calls that hold it fixed."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skanycbm._data.rows import Rows, check_y
from skanycbm._messages.arguments import check_option
from skanycbm._messages.wording import parameter
from skanycbm._numerics.stats.controls import Control, control

TASKS = ("auto", "classification", "regression")

FEW_VALUES, MOST_VALUES, ROWS_PER_VALUE = 20, 1000, 10
"""Whole numbers are classes up to the first count, and up to the second with enough rows each."""


class Target(NamedTuple):
    """`values` are class codes, or a quantity's ``(n_samples, n_outputs)`` numbers."""

    values: np.ndarray
    classifies: bool

    @classmethod
    def of(cls, y: np.ndarray, classifies: bool) -> "Target":
        if classifies:
            return cls(pd.factorize(y.ravel(), sort=True)[0], True)
        return cls(y.reshape(len(y), -1).astype(float), False)

    @classmethod
    def nothing(cls, n_samples: int) -> "Target":
        """One that holds nothing fixed."""
        return cls(np.zeros(n_samples, dtype=int), True)

    def held(self, rows: slice | np.ndarray = slice(None)) -> Control:
        return control(self.values[rows], self.classifies)


def read_target(y: Any, rows: Rows, task: str) -> tuple[np.ndarray, bool]:
    """`y` as an array, and whether it holds classes."""
    check_option("task", task, TASKS)
    values = check_y(y, rows)
    if values.dtype == object:
        values = pd.DataFrame(values).infer_objects().to_numpy().reshape(values.shape)
    numeric = values.dtype.kind in "biuf"
    if (blank := ~np.isfinite(values) if numeric else _is_blank_text(values)).any():
        raise ValueError(
            f"y is NaN, inf or blank in row {np.argwhere(blank)[0, 0]}. It is held fixed in every "
            "row, so leave out the rows that have no target."
        )
    if task == "auto":
        task = _task_of(values)
    if task == "regression" and (not numeric or values.ndim > 2):
        raise ValueError("y must be numbers for task='regression'. For classes, leave task='auto'.")
    if task == "classification" and values.size > len(values):
        raise ValueError(
            f"y has shape {values.shape}, but classes take one per row. For several targets, pass "
            "task='regression'."
        )
    return values, task == "classification"


def check_varies(y: np.ndarray) -> None:
    if (y == y[0]).all():
        raise ValueError(
            "y has only 1 class or value, so there is no task to hold fixed. Pass rows of several. "
            "If the rows are edits of each other, say which with pairs=."
        )


def _is_blank_text(values: np.ndarray) -> np.ndarray:
    return pd.isna(values) | (np.char.strip(values.astype(str)) == "")


def _task_of(values: np.ndarray) -> str:
    if values.dtype.kind not in "biuf":
        return "classification"
    if values.size > len(values) or (values % 1).any():
        return "regression"
    n_values = len(np.unique(values))
    if n_values > max(FEW_VALUES, min(MOST_VALUES, len(values) // ROWS_PER_VALUE)):
        either = parameter("task", "classification") + " or " + parameter("task", "regression")
        raise ValueError(
            f"y has {n_values} different whole numbers in {len(values)} rows, which is ambiguous: "
            "they may be classes or a quantity. Pass " + either + "."
        )
    return "classification"
