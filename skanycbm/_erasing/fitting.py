"""From a concept table to an eraser: which rows to use, and which concepts can be erased."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skanycbm._erasing import checks
from skanycbm._erasing.covariates import Covariates, Task
from skanycbm._messages import listing, warn
from skanycbm._solvers import blocks
from skanycbm._solvers.erasure import Erasure, fit_erasure
from skanycbm._stats.controls import sum_by

MOST_ROWS = 30_000
"""Rows with blanks are used only until there are this many in all."""

HANDFUL = 10
"""Fewer rows or groups than this, in effect, separate a concept only roughly from what is kept."""


class EraserFit(NamedTuple):
    erasure: Erasure
    erased: np.ndarray
    """A mask of the concepts that the map removes."""
    n_samples: int
    remaining: dict[str, float]
    task_loss: float


def fit_eraser(task: Task, shrinkage: float | None, rng: np.random.Generator) -> EraserFit:
    """With a `shrinkage` of None, it is chosen, and what cannot be read is left alone."""
    task = task.take(_choose_rows(task, rng))
    names, covariates = np.array(task.data.schema.names, dtype=object), task.covariates()
    separated = covariates.separated(covariates.erased)
    _check_separable(task, covariates, separated)
    sample, remaining = checks.sample_of(task, separated, rng), {}
    if shrinkage is None and not (is_read := checks.is_readable(sample)).all():
        unread = names[task.erased][~is_read]
        warn(
            f"{listing(unread)} cannot be read from X on these rows, and is left alone: erasing "
            "would only add noise. Choose a layer that encodes it, or label more rows. To erase it "
            "all the same, pass a number as shrinkage."
        )
        remaining, erased = dict.fromkeys(unread, 1.0), task.erased.copy()
        erased[erased] = is_read
        task, sample = replace(task, erased=erased), replace(sample, erased=erased)
        covariates = replace(covariates, erased=covariates.erased[:, is_read])
    data = task.data
    erasure = fit_erasure(data.source, covariates, covariates.n_kept, data.weights, shrinkage)
    shares, task_loss = checks.held_out(sample, shrinkage, rng)
    checks.warn_of_faults(names[task.erased], shares, task_loss)
    remaining |= dict(zip(names[task.erased], shares.tolist(), strict=True))
    return EraserFit(erasure, task.erased, len(data), remaining, task_loss)


def _choose_rows(task: Task, rng: np.random.Generator) -> np.ndarray:
    """The rows that label something to erase. Of very many, the complete ones come first."""
    data, blank = task.data, np.isnan(task.data.labels)
    usable = ~blank[:, task.erased].all(axis=1)
    if data.weights is not None:
        usable &= data.weights > 0
    is_complete = ~blank[:, task.erased | task.kept].any(axis=1)
    complete, others = np.flatnonzero(usable & is_complete), np.flatnonzero(usable & ~is_complete)
    limit = max(min(MOST_ROWS, blocks.MEMORY_SIZE // 2 // data.source.width), 2000)
    return np.sort(np.r_[complete, rng.permutation(others)[: max(limit - len(complete), 0)]])


def _check_separable(task: Task, covariates: Covariates, separated: np.ndarray) -> None:
    data, names = task.data, np.array(task.data.schema.names, dtype=object)[task.erased]
    squares, unit = separated**2 * ~np.isnan(data.labels[:, task.erased]), "rows"
    if data.groups is not None:
        squares, unit = sum_by(data.groups, squares), "groups"
    totals = squares.sum(axis=0)
    determined = totals < 1e-4
    if task.sets is not None and determined.any():
        raise ValueError(
            f"{listing(names[determined])} cannot be erased, since within the sets of pairs it "
            "never varies, or only together with a column that is kept. Add versions that differ "
            "in it alone, or name the columns to erase with erase=."
        )
    if task.sets is not None or covariates.n_kept == 0:
        return
    kept = "the other columns"
    if covariates.target is not None:
        kept = "y and the other columns" if covariates.kept.size else "y"
    if determined.any():
        raise ValueError(
            f"{listing(names[determined])} cannot be erased while keeping {kept}, since it is "
            "determined by that in every labelled row. Label rows in which they disagree, or keep "
            "less: leave columns out of the table, or pass keep_task=False, which also erases "
            "whatever goes with the concept."
        )
    if (few := totals**2 / (squares**2).sum(axis=0) < HANDFUL).any():
        warn(
            f"Only a handful of labelled {unit} separate {listing(names[few])} from {kept}, so "
            f"its direction is rough. Label more {unit} in which they disagree."
        )
