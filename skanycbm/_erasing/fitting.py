"""From a concept table to an eraser: which rows to use, and what stands in the blanks."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from skanycbm._data.examples import Examples
from skanycbm._data.targets import Target
from skanycbm._messages import listing, warn
from skanycbm._solvers import blocks
from skanycbm._solvers.erasure import Erasure, fit_erasure, roots_of
from skanycbm._stats.controls import Control, sum_by

MOST_ROWS = 30_000
"""Most rows that blanks are filled in for. With this many complete ones, only those are used."""

HANDFUL = 10
"""Fewer rows or groups than this, in effect, separate a concept only roughly from what is kept."""


@dataclass(frozen=True)
class Covariates:
    """A lazy matrix: the target's regressors, the kept concepts and then the erased ones."""

    target: Control | None
    kept: np.ndarray
    erased: np.ndarray
    dtype: Any = float

    def __len__(self) -> int:
        return len(self.erased)

    @property
    def n_kept(self) -> int:
        return self.kept.shape[1] + (0 if self.target is None else self.target.width)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.n_kept + self.erased.shape[1]

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        target = [] if self.target is None else [self.target.design(rows)]
        return np.hstack([*target, self.kept[rows], self.erased[rows]], dtype=float)


def fit_eraser(
    data: Examples,
    erased: np.ndarray,
    kept: np.ndarray,
    target: Target | None,
    shrinkage: float | None,
    rng: np.random.Generator,
) -> tuple[Erasure, int]:
    """Return the map for two masks of concepts, and the number of rows that it rests on."""
    rows = _choose_rows(data, erased, kept, rng)
    covariates = _covariates(data, rows, erased, kept, target)
    used = data.take(rows)
    _check_separable(covariates, used, erased)
    return fit_erasure(used.source, covariates, covariates.n_kept, used.weights, shrinkage), len(
        rows
    )


def _choose_rows(
    data: Examples, erased: np.ndarray, kept: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The rows that label something to erase. Of very many, the complete ones come first."""
    blank = np.isnan(data.labels)
    usable = ~blank[:, erased].all(axis=1)
    if data.weights is not None:
        usable &= data.weights > 0
    is_complete = ~blank[:, erased | kept].any(axis=1)
    complete, others = np.flatnonzero(usable & is_complete), np.flatnonzero(usable & ~is_complete)
    limit = max(min(MOST_ROWS, blocks.MEMORY_SIZE // 2 // data.source.width), 2000)
    return np.sort(np.r_[complete, rng.permutation(others)[: max(limit - len(complete), 0)]])


def _covariates(
    data: Examples, rows: np.ndarray, erased: np.ndarray, kept: np.ndarray, target: Target | None
) -> Covariates:
    """Quantities are standardised, and each blank is what the target and the table predict."""
    values = data.labels[rows]
    if data.schema.continuous.any():
        values = (values - data.means * data.schema.continuous) / data.scales
    held = None if target is None else target.held(rows)
    if np.isnan(values).any():
        known = np.ones((len(rows), 1)) if held is None else held.design()
        values = _filled(values, known, data.schema.spans)
    return Covariates(held, values[:, kept], values[:, erased])


def _filled(values: np.ndarray, known: np.ndarray, columns: list[slice]) -> np.ndarray:
    """Regress each column with blanks on `known`, and then on the other columns too.

    An expected value in place of a blank leaves the effects of the concepts unbiased.
    """
    blank, design = np.isnan(values), np.hstack([np.nan_to_num(values), known], dtype=float)
    gaps = [(own, blank[:, own].any(axis=1)) for own in columns if blank[:, own].any()]
    for others in False, True, True:
        gram = design.T @ design
        for own, missing in gaps:
            used = np.arange(design.shape[1]) >= (0 if others else values.shape[1])
            used[own] = False
            seen = gram - design[missing].T @ design[missing]
            # The ridge steadies a column with few labels, and the intercepts are spared it.
            ridge = np.where(np.arange(len(used)) < values.shape[1], 1.0, 1e-6)[used]
            slopes = np.linalg.solve(seen[np.ix_(used, used)] + np.diag(ridge), seen[used, own])
            design[missing, own] = design[np.ix_(missing, used)] @ slopes
            gram[:, own] = design.T @ design[:, own]
            gram[own] = gram[:, own].T
    return design[:, : values.shape[1]]


def _separated(covariates: Covariates) -> np.ndarray:
    """What is left of the erased concepts once everything kept is known."""
    values = np.hstack([covariates.kept, covariates.erased], dtype=float)
    held, n_kept = covariates.target, covariates.kept.shape[1]
    values = values - values.mean(axis=0) if held is None else held.residuals(values)
    kept, erased = values[:, :n_kept], values[:, n_kept:]
    kept = kept @ roots_of(kept.T @ kept, 1e-10 * len(kept))[1]
    return erased - kept @ (kept.T @ erased)


def _check_separable(covariates: Covariates, data: Examples, erased: np.ndarray) -> None:
    names = np.array(data.schema.names, dtype=object)[erased]
    if covariates.n_kept == 0:
        return
    squares = _separated(covariates) ** 2 * ~np.isnan(data.labels[:, erased])
    unit = "rows"
    if data.groups is not None:
        squares, unit = sum_by(data.groups, squares), "groups"
    totals = squares.sum(axis=0)
    kept = "the other columns"
    if covariates.target is not None:
        kept = "y and the other columns" if covariates.kept.size else "y"
    if (determined := totals < 1e-4).any():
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
