"""Extraction tells attached edits which of the user's rows a pass holds, for values per row."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np


class SelectedRows(NamedTuple):
    """A pass over `rows` out of `total`. A rerun is only a check, and not the user's last pass."""

    rows: np.ndarray
    total: int
    is_rerun: bool


current: ContextVar[SelectedRows | None] = ContextVar("selection", default=None)


@contextmanager
def selecting(rows: np.ndarray, total: int, *, is_rerun: bool = False) -> Iterator[None]:
    """Inside another selection, `rows` are positions in that one."""
    if (outer := current.get()) is not None:
        rows, total = outer.rows[rows], outer.total
    token = current.set(SelectedRows(rows, total, is_rerun))
    try:
        yield
    finally:
        current.reset(token)


is_trial: ContextVar[bool] = ContextVar("is_trial", default=False)


@contextmanager
def without_edits() -> Iterator[None]:
    """For a pass that only finds something out about the network."""
    token = is_trial.set(True)
    try:
        yield
    finally:
        is_trial.reset(token)
