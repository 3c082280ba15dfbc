"""What an embedding is regressed on: the kept things, and then the concepts to erase."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skanycbm._data.examples import Examples
from skanycbm._data.targets import Target
from skanycbm._numerics.solvers.erasure import roots_of
from skanycbm._numerics.stats.controls import Classes, Control


@dataclass(frozen=True)
class Task:
    """Labelled rows, and masks of the concepts to erase and to keep."""

    data: Examples
    erased: np.ndarray
    kept: np.ndarray
    target: Target | None
    sets: np.ndarray | None
    """Each row's set of versions. Concepts are then compared within those, and not given `y`."""

    def take(self, rows: np.ndarray) -> "Task":
        target = self.target and self.target._replace(values=self.target.values[rows])
        sets = None if self.sets is None else self.sets[rows]
        return replace(self, data=self.data.take(rows), target=target, sets=sets)

    @property
    def known(self) -> list[np.ndarray]:
        """What copies of a row agree in, beside the embedding."""
        return [self.data.labels] if self.target is None else [self.data.labels, self.target.values]

    def erased_columns(self) -> list[np.ndarray]:
        """For each column of the table, the positions of its concepts among the erased."""
        places = np.cumsum(self.erased) - 1
        spans = self.data.schema.spans
        return [places[span][self.erased[span]] for span in spans if self.erased[span].any()]

    def covariates(self) -> "Covariates":
        """Quantities are standardised, and each blank is what the target and the table predict."""
        data, values = self.data, self.data.labels
        if data.schema.continuous.any():
            values = (values - data.means * data.schema.continuous) / data.scales
        held = self.target.held() if self.target and self.sets is None else None
        if np.isnan(values).any():
            known = np.ones((len(data), 1)) if held is None else held.design()
            values = _filled(values, known, data.schema.spans)
        if self.sets is None:
            return Covariates(held, values[:, self.kept], values[:, self.erased])
        within = Classes(self.sets).residuals(values.astype(float))
        kept = np.hstack([values[:, self.kept], within[:, self.kept]])
        return Covariates(None, kept, within[:, self.erased])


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

    def separated(self, values: np.ndarray) -> np.ndarray:
        """What is left of `values` once everything kept is known."""
        both = np.hstack([self.kept, values], dtype=float)
        both = both - both.mean(axis=0) if self.target is None else self.target.residuals(both)
        kept, values = np.split(both, [self.kept.shape[1]], axis=1)
        return beyond(values, kept)


def orthonormal(columns: np.ndarray) -> np.ndarray:
    """A basis of the span of columns whose entries are of about unit size, or else rounding."""
    return columns @ roots_of(columns.T @ columns, 1e-10 * len(columns))[1]


def beyond(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """What a regression on such `columns` leaves of `values`."""
    basis = orthonormal(columns).astype(values.dtype, copy=False)
    return values - basis @ (basis.T @ values)


def _filled(values: np.ndarray, known: np.ndarray, columns: list[slice]) -> np.ndarray:
    """Regress each column with blanks on `known`, and then on the other columns too.

    An expected value in place of a blank leaves the effects of the concepts unbiased.
    """
    blank, design = np.isnan(values), np.hstack([np.nan_to_num(values), known], dtype=float)
    gaps = [(span, blank[:, span].any(axis=1)) for span in columns if blank[:, span].any()]
    for others in False, True, True:
        gram = design.T @ design
        for span, missing in gaps:
            used = np.arange(design.shape[1]) >= (0 if others else values.shape[1])
            used[span] = False
            seen = gram - design[missing].T @ design[missing]
            # The ridge steadies a column with few labels, and the intercepts are spared it.
            ridge = np.where(np.arange(len(used)) < values.shape[1], 1.0, 1e-6)[used]
            slopes = np.linalg.solve(seen[np.ix_(used, used)] + np.diag(ridge), seen[used, span])
            design[missing, span] = design[np.ix_(missing, used)] @ slopes
            gram[:, span] = design.T @ design[:, span]
            gram[span] = gram[:, span].T
    return design[:, : values.shape[1]]
